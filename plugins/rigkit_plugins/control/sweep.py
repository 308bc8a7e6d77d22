"""Slides a tool over a surface of unknown shape, along a path in the horizontal plane."""

from math import hypot
from typing import Annotated

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Finished, Output, Policy, Twist
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_readonly_array, make_struct
from rigkit.kit.port_names import ACTIVE_INPUT
from rigkit.kit.quantities import Metres
from rigkit_devices.arm.gravity import compute_level_rotation, get_gravity
from rigkit_plugins.control.ports import CONTACT, POSE

Offset = Annotated[float, Field(ge=-1, le=1)]
_MAX_CORRECTION_SPEED = 0.02
"""The maximum speed that is added to return to the path, m/s."""
_MIN_SLOPE_COSINE = 0.3
"""On a steeper slope, the command is no longer scaled up to keep the horizontal speed."""


@kernel
def _follow_path(struct: Struct, path: Array, wrench: Array, pose: Array, dt: float) -> bool:
    """Fill the field `twist`, and return whether the last point of `path` has been reached."""
    state = struct[0]
    to_level = (state.to_level[0], state.to_level[1], state.to_level[2], state.to_level[3])
    position = p.rotate(to_level, p.head(pose))
    orientation = p.compose(to_level, p.orientation(pose))
    if not state.has_origin:
        state.origin[0] = position[0]
        state.origin[1] = position[1]
        state.has_origin = 1.0
    is_touching = -wrench[2] >= state.touch
    state.contact_time = state.contact_time + dt if is_touching or state.contact_time >= state.dwell else 0.0
    vx = vy = 0.0
    if is_touching and state.contact_time >= state.dwell and state.point_index < len(path):
        dx = path[int(state.point_index), 0] - state.offset[0]
        dy = path[int(state.point_index), 1] - state.offset[1]
        distance = hypot(dx, dy)
        if distance <= state.speed * dt:
            vx = dx / dt
            vy = dy / dt
            state.point_index = (state.point_index + 1) % len(path) if state.repeat else state.point_index + 1
        else:
            vx = dx * state.speed / distance
            vy = dy * state.speed / distance
    error = (state.origin[0] + state.offset[0] - position[0], state.origin[1] + state.offset[1] - position[1], 0.0)
    state.offset[0] += vx * dt
    state.offset[1] += vy * dt
    velocity = p.add((vx, vy, 0.0), p.clamp_length(p.scale(error, state.gain), _MAX_CORRECTION_SPEED))

    # Solve for the motion in the plane of the tool's face whose horizontal projection is `velocity`.
    x_axis = p.rotate(orientation, p.X)
    y_axis = p.rotate(orientation, p.Y)
    determinant = x_axis[0] * y_axis[1] - x_axis[1] * y_axis[0]
    inverse_determinant = determinant / max(determinant * determinant, _MIN_SLOPE_COSINE**2)
    state.twist[0] = (velocity[0] * y_axis[1] - velocity[1] * y_axis[0]) * inverse_determinant
    state.twist[1] = (velocity[1] * x_axis[0] - velocity[0] * x_axis[1]) * inverse_determinant
    return bool(state.point_index >= len(path))


class Sweep(Policy):
    """Moves the tool along `path` after `dwell` seconds of contact, and pauses whenever contact is lost.

    It restarts each time that `active` becomes true.
    """

    class Settings(rigkit.Settings):
        path: list[tuple[Offset, Offset]] = Field([(0.0, 0.04), (0.0, -0.04)], min_length=1, max_length=10_000)
        """The points to visit: x and y in the level frame, m from `origin`."""
        origin: tuple[Metres, Metres] | None = None
        """x and y in the level frame (a level base's own), m. By default, the tool's initial position."""
        speed: float = Field(0.01, ge=0, le=0.1)
        """The horizontal speed, m/s. Zero holds the position."""
        repeat: bool = True
        """Repeat the path. Otherwise the run ends at the last point."""
        dwell: float = Field(2.0, ge=0, le=600)
        """The contact time before the motion starts, s."""
        touch: float = Field(2.0, gt=0, le=50)
        """The pressing force that counts as contact, N."""
        gain: float = Field(5.0, ge=0, le=20)
        """The feedback gain on the distance from the path, 1/s."""

    settings: Settings
    inputs = {"wrench": CONTACT, "pose": POSE, "active": ACTIVE_INPUT}
    outputs = {"twist": Output(Twist, "Motion along the path", frame="tool")}

    def reset(self, seed: int) -> None:
        self._path = np.array(self.settings.path, float)
        self._state = make_struct(
            **self.settings.model_dump(exclude={"path", "origin"}),
            contact_time=0.0,
            point_index=0.0,
            has_origin=self.settings.origin is not None,
            origin=self.settings.origin or (0.0, 0.0),
            to_level=compute_level_rotation(get_gravity(self)),
            offset=np.zeros(2),
            twist=np.zeros(6),
        )
        self._twist: Array = self._state.twist[0]
        self._state_bytes = self._state.view(np.uint8, np.ndarray)
        self._initial_state_bytes = self._state_bytes.copy()
        vector = make_readonly_array()
        self._follow_path = compile_kernel(_follow_path, self._state, self._path, vector, vector, 0.0)

    def act(self, wrench: Array, pose: Array, active: bool | None) -> Array:
        if active is False:
            self._state_bytes[:] = self._initial_state_bytes
        elif self._follow_path(self._state, self._path, wrench, pose, self.period):
            raise Finished("reached the end of its path")
        return self._twist
