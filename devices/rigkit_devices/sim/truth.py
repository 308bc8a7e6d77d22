"""True state that only rewards and metrics need, computed at its own rate rather than on every tick."""

from math import atan2, exp

import numpy as np

from rigkit import Array, Output, Pose, Scalar, Sensor, Vector
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel
from rigkit_devices.sim import shapes
from rigkit_devices.sim.anatomy import FASCIA_DEPTH
from rigkit_devices.sim.patient import Patient
from rigkit_devices.sim.probe import COMPRESSION_DEPTH, compute_coupling

_LINE_COUNT = 50


@kernel
def _measure_contact(world: Struct, grid: Array, target: Array) -> tuple[float, float, float, float]:
    """Fill `target`, and return four measures of the probe's contact.

    They are the coupled fraction of the face, the area of skin in the frame (m^2), the tilt in the frame's plane (rad),
    and the lateral position of the probe's axis at a spine's depth (m).
    """
    body = world[0]
    target[0] = body.x
    target[1] = body.y
    target[2] = shapes.sample_surface(grid, body, body.x, body.y)[0]
    tip = p.head(body.tool)
    orientation = p.orientation(body.tool)
    lateral_axis = p.rotate(orientation, p.X)
    elevation_step = p.scale(p.rotate(orientation, p.Y), body.face[1] / 3)
    surface_offset = shapes.find_surface_offset(grid, body, tip)
    coupled_fraction = 0.0
    area = 0.0
    for line in range(_LINE_COUNT):
        start = p.add(tip, p.scale(lateral_axis, ((line + 0.5) / _LINE_COUNT - 0.5) * body.face[0]))
        line_coupling = compute_coupling(grid, body, start, elevation_step, surface_offset) / _LINE_COUNT
        if line_coupling > 0:
            indentation = max(shapes.compute_penetration(grid, body, start, surface_offset)[0], 0.0)
            apparent_depth = 0.0
            for _ in range(4):  # Newton's method, for the depth at which the compressed fascia appears.
                compression = indentation * exp(-apparent_depth / COMPRESSION_DEPTH)
                apparent_depth -= (apparent_depth + indentation - compression - FASCIA_DEPTH) / (
                    1 + compression / COMPRESSION_DEPTH
                )
            coupled_fraction = coupled_fraction + line_coupling
            area = area + line_coupling * apparent_depth * body.face[0]
    normal = shapes.compute_penetration(grid, body, tip, surface_offset)[1]
    axis = p.rotate(orientation, p.Z)
    lateral_position = shapes.transform_to_body(body, p.add(tip, p.scale(axis, 0.02)))[1]
    return coupled_fraction, area, atan2(p.dot(normal, lateral_axis), -p.dot(normal, axis)), lateral_position


class Truth(Sensor):
    """The target is the skin above the body's centre. Positions are in the world frame, however the base is mounted."""

    outputs = {
        "tip": Output(Pose, "The probe's tip", frame="base", truth=True),
        "target": Output(Vector, "Where the probe should go", unit="m", frame="base", truth=True),
        "offset": Output(Vector, "From the tip to the target", unit="m", frame="base", truth=True),
        "coupling": Output(Scalar, "Share of the face that passes sound into the body", truth=True),
        "skin_area": Output(Scalar, "Area of skin and fat in the B-mode frame", unit="m^2", truth=True),
        "in_plane": Output(Scalar, "Tilt from the skin's normal, within the image's plane", unit="rad", truth=True),
        "spine": Output(Scalar, "From the probe's axis to a back's spine, across the body", unit="m", truth=True),
    }
    default_rate = 16.0
    real = False
    world_type = Patient
    world: Patient

    def reset(self, seed: int) -> None:
        self._target = np.zeros(3)
        self._measure_contact = compile_kernel(_measure_contact, self.world.body, self.world.grid, self._target)

    def read(self) -> dict[str, Array | float]:
        coupled_fraction, area, tilt, lateral_position = self._measure_contact(
            self.world.body, self.world.grid, self._target
        )
        tip = self.world.tool
        target = self._target
        measures = {
            "coupling": coupled_fraction,
            "skin_area": area,
            "in_plane": tilt,
            "spine": self.world.settings.spine[0] - lateral_position,
        }
        return {"tip": tip, "target": target, "offset": target - tip[:3], **measures}
