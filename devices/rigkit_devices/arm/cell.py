"""The settings that describe an arm with its joint limits and its surroundings."""

from typing import Annotated, Self

from pydantic import Field, model_validator

import rigkit
from rigkit.kit import pose as p
from rigkit.kit.quantities import PoseValue, RotationVector
from rigkit_devices.robot import RobotSettings, Shape
from rigkit_devices.robot.model import BASE

TABLE = "table"
TOOL = "tool"
_Length = Annotated[float, Field(gt=0, le=20)]
_Coordinate = Annotated[float, Field(ge=-20, le=20)]
_Speed = Annotated[float, Field(ge=0.001, le=20)]
_Acceleration = Annotated[float, Field(ge=0.1, le=200)]
_Jerk = Annotated[float, Field(ge=1, le=100_000)]


class Obstacle(rigkit.Settings):
    """A fixed solid in the world frame, with one of `box`, `sphere` and `cylinder`."""

    box: tuple[_Length, _Length, _Length] | None = None
    """The lengths of its sides, m."""
    sphere: _Length | None = None
    """Its radius, m."""
    cylinder: tuple[_Length, _Length] | None = None
    """Its radius, and its length along z, m."""
    position: tuple[_Coordinate, _Coordinate, _Coordinate]
    """Its centre, m."""
    rotation: RotationVector = (0.0, 0.0, 0.0)
    """Its orientation, as a rotation vector in rad."""

    @model_validator(mode="after")
    def _validate_shape(self) -> Self:
        if [self.box, self.sphere, self.cylinder].count(None) != 2:
            raise ValueError("give one of `box`, `sphere` and `cylinder`")
        return self

    def create_shape(self, name: str) -> Shape:
        """Return its collision shape in the world frame, under the link name `name`."""
        pose = (*self.position, *p.from_rotation_vector(self.rotation))
        if self.box is not None:
            return Shape(name, BASE, "box", pose, p.scale(self.box, 0.5))
        if self.cylinder is not None:
            return Shape(name, BASE, "cylinder", pose, (self.cylinder[0], self.cylinder[1] / 2, 0.0))
        return Shape(name, BASE, "sphere", pose, (self.sphere or 0.0, 0.0, 0.0))


class CellSettings(RobotSettings):
    """A robot with its joint limits and surroundings. The world frame has z up, and is by default the base frame."""

    joint_limits: Annotated[dict[str, tuple[_Coordinate, _Coordinate]], rigkit.Restriction] = {}
    """By joint name, a lowest and highest position that narrow the model's, rad or m."""
    max_joint_speed: Annotated[_Speed | list[_Speed] | None, rigkit.Restriction] = None
    """In rad/s, for all joints or for each. By default 1 towards a target, and the model's under `twist`."""
    max_joint_acceleration: Annotated[_Acceleration | list[_Acceleration] | None, rigkit.Restriction] = None
    """In rad/s^2, for all joints or for each. By default 8, and 100 for a `twist` under a force limit."""
    max_joint_jerk: Annotated[_Jerk | list[_Jerk] | None, rigkit.Restriction] = None
    """In rad/s^3, for all joints or for each. By default 500, and 30,000 for a `twist` under a force limit."""
    base_pose: Annotated[PoseValue | None, rigkit.Restriction] = None
    """The base's pose in the world frame. Arms with different base poses are checked against each other."""
    table: Annotated[_Coordinate, rigkit.Restriction] = 0.0
    """The height of a level plane that the arm must stay above, m in the world frame."""
    obstacles: Annotated[dict[str, Obstacle], rigkit.Restriction] = Field({}, max_length=100)
    """By name, the solids that the arm must not touch."""
    collision_margin: Annotated[float, rigkit.Restriction] = Field(0.005, ge=0.001, le=0.5)
    """The distance at which the arm stops short of a collision, m."""
    tool_radius: Annotated[float, rigkit.Restriction] = Field(0.015, ge=0.001, le=0.3)
    """The radius of the capsule from the flange to the tip that stands for the tool, m."""
    allowed_contacts: list[tuple[str, str]] = []
    """The pairs of links or obstacles, `tool` and `table` included, that are not checked against each other."""
