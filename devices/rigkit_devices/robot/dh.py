"""Denavit-Hartenberg tables."""

from collections.abc import Sequence
from math import inf, pi
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

import rigkit
from rigkit.kit import pose as p
from rigkit.kit.quantities import Metres, Radians
from rigkit_devices.robot.model import IDENTITY, Chain, Joint, PoseTuple, Segment, compose_poses


class DhRow(rigkit.Settings):
    """One row of a standard Denavit-Hartenberg table."""

    type: Literal["revolute", "prismatic"] = "revolute"
    """A revolute joint turns about z, and a prismatic one adds to `d`."""
    a: Metres = 0.0
    """The link length, m."""
    d: Metres = 0.0
    """The link offset, m."""
    alpha: Radians = 0.0
    """The link twist, rad."""
    offset: Radians = 0.0
    """Added to the joint's angle, or a prismatic joint's constant angle, rad."""
    lower: Annotated[float, Field(ge=-20, le=20)] | None = -2 * pi
    """The joint's lowest position in rad or m, or null for none. Required for a prismatic joint."""
    upper: Annotated[float, Field(ge=-20, le=20)] | None = 2 * pi
    """The joint's highest position in rad or m, or null for none. Required for a prismatic joint."""
    speed: float = Field(pi, gt=0, le=20)
    """The joint's maximum speed, rad/s or m/s."""

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.type == "prismatic" and (self.lower in (None, -2 * pi) or self.upper in (None, 2 * pi)):
            raise ValueError("a prismatic joint needs `lower` and `upper`, in metres")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError(f"lower={self.lower:g} must be below upper={self.upper:g}")
        return self


def create_pose(position: Sequence[float], angles: Sequence[float]) -> PoseTuple:
    """Return the pose at `position`, m, with the roll, pitch and yaw `angles` about fixed axes, rad."""
    roll, pitch, yaw = (
        p.from_rotation_vector(p.scale(axis, angle)) for axis, angle in zip((p.X, p.Y, p.Z), angles, strict=True)
    )
    return (*position, *p.compose(yaw, p.compose(pitch, roll)))


def create_dh_chain(rows: Sequence[DhRow], names: Sequence[str] = ()) -> Chain:
    """Return the chain of `rows`. Its joints have `names`, by default joint_1 and so on."""
    joints = []
    segments = []
    origin = IDENTITY
    for index, row in enumerate(rows):
        lower = -inf if row.lower is None else row.lower
        upper = inf if row.upper is None else row.upper
        is_prismatic = row.type == "prismatic"
        joints.append(Joint(names[index] if names else f"joint_{index + 1}", lower, upper, row.speed, is_prismatic))
        if is_prismatic:
            origin = compose_poses(origin, create_pose((0.0, 0.0, 0.0), (0.0, 0.0, row.offset)))
        segments.append(Segment(origin, p.Z, index, is_prismatic, offset=0.0 if is_prismatic else row.offset))
        origin = (row.a, 0.0, row.d, *p.from_rotation_vector((row.alpha, 0.0, 0.0)))
    return Chain(tuple(joints), tuple(segments), origin)
