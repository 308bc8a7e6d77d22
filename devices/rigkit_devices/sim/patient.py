"""The world that the simulated devices share: a body on a table, and the probe that touches it."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Output, Scalar, Vector, World, Wrench
from rigkit.kit import pose as p
from rigkit.kit import solids
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_struct
from rigkit.kit.quantities import Metres, Position, Radians
from rigkit_devices.arm import Arm
from rigkit_devices.sim import shapes
from rigkit_devices.sim.breathing import Breathing, compute_knots, interpolate_lift
from rigkit_devices.sim.contact import add_divot_force, compute_contact, compute_face_points

Drift = Annotated[float, Field(ge=-0.1, le=0.1)]
FaceSide = Annotated[float, Field(ge=0.002, le=0.15)]
TiltFactor = Annotated[float, Field(gt=0, le=10)]
NO_TOOL = (0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0)
"""The probe's pose when no arm holds it: 1 m above the table."""


@kernel
def _advance_body(state: Struct, grid: Array, points: Array, trace: Array, now: float, dt: float) -> tuple[float, ...]:
    body = state[0]
    lift, lift_speed = interpolate_lift(trace, now)
    body.x = body.initial_position[0] + body.drift[0] * now
    body.y = body.initial_position[1] + body.drift[1] * now
    body.lift = lift + body.drift[2] * now
    velocity = angular_velocity = (0.0, 0.0, 0.0)
    if dt > 0:
        velocity = p.scale(p.sub(p.head(body.tool), p.head(body.previous_tool)), 1 / dt)
        angular_velocity = p.scale(p.turn_between(p.orientation(body.previous_tool), p.orientation(body.tool)), 1 / dt)
    p.store(body.previous_tool, p.head(body.tool), p.orientation(body.tool))
    compute_contact(
        grid,
        body,
        points,
        p.sub(velocity, (body.drift[0], body.drift[1], body.drift[2] + lift_speed)),
        angular_velocity,
    )
    if body.has_divot:
        add_divot_force(body)
    for i in range(6):
        body.wrench[i] += body.external_wrench[i]
    return body.tilt, body.clearance, body.lift


class Patient(World):
    """A soft body on the table (z = 0) of a level world. By default the arm's base frame is the world frame.

    A simulated arm writes `tool` and `links` from a function that it adds to `movers`; sensors read `tool`
    and `wrench`.
    """

    class Settings(rigkit.Settings):
        shape: shapes.Shape = "torso"
        """A torso, or a phantom: a dome of 150 mm radius, a flat block, or a block with waves."""
        position: tuple[Metres, Metres] = (0.31, 0.0)
        """The position of its centre on the table, m."""
        heading: Radians = 0.0
        """The angle of its long axis from the world's x axis, rad."""
        height: float = Field(0.1, ge=0.05, le=0.15)
        """The height of its highest point at rest, m."""
        stiffness: float = Field(1500.0, ge=50, le=100_000)
        """The stiffness under the whole face of the probe, N/m."""
        damping: float = Field(10.0, ge=0, le=1000)
        """The damping under the whole face of the probe, N s/m."""
        friction: float = Field(0.05, ge=0, le=2)
        """The friction coefficient between probe and skin. Gel gives 0.02 to 0.1."""
        face: tuple[FaceSide, FaceSide] = (0.05, 0.012)
        """The probe's face along the tool's x and y, m."""
        tilt_factor: tuple[TiltFactor, TiltFactor] = (1.9, 3.9)
        """How much stiffer in tilt it is than a bed of springs, along and across the face.

        The default is that of an elastic half-space under the default face.
        """
        breathing: Breathing | None = None
        """A sine wave or a recorded trace; null for none."""
        anatomy: Literal["abdomen", "back"] = "abdomen"
        """What `sim.probe` sees: ribs and an organ, or a spine along the body's long axis."""
        spine: tuple[Metres, Annotated[float, Field(ge=0.7, le=1.4)]] = (0.0, 1.0)
        """A back's spine: how far it lies to the side of the body's centre, m, and its scale."""
        divot: Position | None = None
        """The bottom of a right-angled cone, open upwards, in which the tip can be seated for pivot calibration."""
        drift: tuple[Drift, Drift, Drift] = (0.0, 0.0, 0.0)
        """The body's steady velocity, m/s."""

    settings: Settings
    exclusive_types = (Arm,)
    outputs = {
        "wrench": Output(Wrench, "Contact force on the probe", frame="tool"),
        "tilt": Output(Scalar, "Tilt of the probe from the skin's normal", unit="rad"),
        "clearance": Output(Scalar, "Gap between the probe's face and the surface at rest", unit="m"),
        "lift": Output(Scalar, "Rise of the skin with breathing and drift", unit="m"),
        "centre": Output(Vector, "The body's place on the table, and its lift", unit="m", frame="base"),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._trace = compute_knots(settings.breathing, self.warn)

    def solids(self) -> list[dict[str, object]]:
        settings = self.settings
        axis = np.linspace(-shapes.HALF_WIDTH, shapes.HALF_WIDTH, 51)
        heights = shapes.compute_heights(settings.shape, settings.height, axis[:, None], axis[None, :])
        return [solids.create_surface(heights.round(4), shapes.HALF_WIDTH, settings.heading, "centre")]

    def open(self) -> None:
        self.grid = shapes.tabulate_heights(self.settings.shape, self.settings.height)
        self._points = compute_face_points(*self.settings.face)

    def reset(self, seed: int) -> None:
        settings = self.settings
        self.body = make_struct(
            **settings.model_dump(include={"stiffness", "damping", "friction", "face", "tilt_factor", "drift"}),
            **dict.fromkeys(("x", "y", "lift", "tilt", "clearance"), 0.0),
            initial_position=settings.position,
            divot=settings.divot or (0.0, 0.0, 0.0),
            has_divot=settings.divot is not None,
            cos=np.cos(settings.heading),
            sin=np.sin(settings.heading),
            tool=NO_TOOL,
            previous_tool=NO_TOOL,
            wrench=np.zeros(6),
            external_wrench=np.zeros(6),
        )
        self.tool: Array = self.body.tool[0]
        self.links: Array = np.zeros((0, 6))
        """For each link of the arm, the origin and z axis of its frame."""
        self.movers: list[Callable[[float], None]] = []
        """Called with the seconds since the last tick, before the contact is computed."""
        self.observers: list[Callable[[float], None]] = []
        """Called with the time, once the tool has moved."""
        self.wrench: Array = self.body.wrench[0]
        """The wrench on the tool at its tip, in the tool's frame, N and N m."""
        self._centre = np.ndarray(3, float, self.body, self.body.dtype.fields["x"][1])  # A view of x, y and lift.
        self._time = 0.0
        self._advance_body = compile_kernel(_advance_body, self.body, self.grid, self._points, self._trace, 0.0, 0.0)
        self.advance(0.0)

    def push(self, wrench: Array) -> None:
        """Apply the external `wrench` to the tool's tip from the next tick on, N and N m in the tool's frame."""
        self.body.external_wrench[0] = wrench

    def set_slide_velocity(self, velocity: Array) -> None:
        """Move the body at `velocity` in x and y, m/s, in addition to its drift, from the next tick on."""
        drift = self.settings.drift[:2] + velocity
        self.body.initial_position[0] += (self.body.drift[0, :2] - drift) * self._time
        self.body.drift[0, :2] = drift

    def advance(self, now: float) -> dict[str, Any]:
        dt = now - self._time
        self._time = now
        for move in self.movers:
            move(dt)
        for observer in self.observers:
            observer(now)
        tilt, clearance, lift = self._advance_body(self.body, self.grid, self._points, self._trace, now, dt)
        return {"wrench": self.wrench, "tilt": tilt, "clearance": clearance, "lift": lift, "centre": self._centre}
