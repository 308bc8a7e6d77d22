"""The payload of a wrist force sensor, and the wrench that its weight causes there."""

from numpy.typing import ArrayLike
from pydantic import Field

import rigkit
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, inline_kernel
from rigkit.kit.quantities import RotationVector, ToolPosition

GRAVITY = 9.81
"""The magnitude of gravity, m/s^2."""


class Load(rigkit.Settings):
    """The settings that describe a force sensor's payload."""

    mass: float = Field(0.35, ge=0, le=35)
    """The mass of everything on the sensor's tool side, kg."""
    centre: ToolPosition = (0.0, 0.0, 0.06)
    """Its centre of mass in the sensor's frame, m."""
    tip: ToolPosition = (0.0, 0.0, 0.15)
    """The tool's tip in the sensor's frame, m."""
    rotation: RotationVector = (0.0, 0.0, 0.0)
    """The tool's axes in the sensor's frame, as a rotation vector in rad."""

    def get_struct_fields(self, gravity: p.Vec) -> dict[str, ArrayLike]:
        """Return the fields that `compute_weight_wrench` reads. `mount` is the tool's pose in the sensor's frame.

        `gravity` is in m/s^2, in the frame of the orientations that are passed to `compute_weight_wrench`.
        """
        return {
            "gravity": gravity,
            "mass": self.mass,
            "centre": self.centre,
            "mount": (*self.tip, *p.from_rotation_vector(self.rotation)),
        }


@inline_kernel
def compute_weight_wrench(load: Record, tool: p.Quat) -> tuple[p.Vec, p.Vec]:
    """Return the load's force (N) and torque (N m) in the sensor's frame, for the tool orientation `tool`."""
    # Standard gravity is a compile-time constant here, which keeps the rounding of a level base's stored results.
    if load.gravity[2] == -GRAVITY and load.gravity[0] == load.gravity[1] == 0:
        force = p.rotate(p.orientation(load.mount), p.rotate(p.inverse(tool), (0.0, 0.0, -GRAVITY * load.mass)))
        return force, p.cross(p.head(load.centre), force)
    force = p.scale(p.rotate(p.compose(p.orientation(load.mount), p.inverse(tool)), p.head(load.gravity)), load.mass)
    return force, p.cross(p.head(load.centre), force)
