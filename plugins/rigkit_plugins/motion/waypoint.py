"""A waypoint of `trajectory`, as a scenario states it."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

import rigkit
from rigkit import InputError
from rigkit.kit.quantities import PoseValue, Position
from rigkit.lowlevel import format_suggestion
from rigkit_devices.robot import Chain

JointValues = list[float] | dict[str, float]
TipSpeed = Annotated[float, Field(ge=0.001, le=1)]
_MAX_CONTINUOUS_POSITION = 20.0
"""The largest position of a joint without limits, rad."""


class Waypoint(rigkit.Settings):
    """A move, then a gripper step, then a dwell. Each is optional. Positions are the tip's, in the base frame."""

    joints: JointValues | str | None = None
    """A position for each joint, or for some by name, rad or m; or a key of `named_joints`."""
    pose: PoseValue | None = None
    """A position in m, and a quaternion with its scalar last."""
    position: Position | None = None
    """A position, m. The tool keeps its orientation, as far as an arm with fewer than six joints can."""
    offset: Position | None = None
    """As `position`, but relative to the previous waypoint, m."""
    linear: bool = False
    """The tip moves in a straight line. Otherwise the joints do."""
    speed: TipSpeed | None = None
    """The tip's maximum speed in this move, m/s."""
    gripper: float | None = Field(None, ge=0, le=1)
    """The opening to move the gripper to: 0 is closed, and 1 is open."""
    dwell: float = Field(0.0, ge=0, le=3600)
    """How long to wait before the next waypoint, s."""

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        target_count = sum(target is not None for target in (self.joints, self.pose, self.position, self.offset))
        if target_count > 1:
            raise ValueError("give only one of `joints`, `pose`, `position` and `offset`")
        if not target_count and (self.linear or self.speed):
            raise ValueError("`linear` and `speed` need one of `joints`, `pose`, `position` and `offset`")
        if not target_count and self.gripper is None and not self.dwell:
            raise ValueError("give one of `joints`, `pose`, `position`, `offset`, `gripper` and `dwell`")
        return self

    @property
    def is_cartesian(self) -> bool:
        return (self.pose or self.position or self.offset) is not None

    def resolve_joints(self, chain: Chain, named_joints: Mapping[str, JointValues]) -> dict[int, float]:
        """Return the positions that `joints` gives, by joint index. Raises InputError if they do not fit `chain`."""
        values = self.joints
        names = chain.joint_names
        if isinstance(values, str):
            if values not in named_joints:
                suggestion = format_suggestion(values, named_joints) if named_joints else "It is empty."
                raise InputError(f'"{values}" is not a key of `named_joints`. {suggestion}')
            values = named_joints[values]
        if isinstance(values, list):
            if len(values) != len(names):
                raise InputError(f"`joints` has {len(values)} values, and needs {len(names)}: {', '.join(names)}.")
            values = dict(zip(names, values, strict=True))
        positions = {}
        for name, position in (values or {}).items():
            if name not in names:
                raise InputError(f'there is no joint "{name}". {format_suggestion(name, names)}')
            joint = chain.joints[names.index(name)]
            lower = max(joint.lower, -_MAX_CONTINUOUS_POSITION)
            upper = min(joint.upper, _MAX_CONTINUOUS_POSITION)
            if not lower <= position <= upper:
                hint = f" Is it in {'millimetres' if joint.is_prismatic else 'degrees'}?" if abs(position) > 7 else ""
                raise InputError(f"{name} is {position:g}, outside {lower:.3f} to {upper:.3f} {joint.unit}.{hint}")
            positions[names.index(name)] = position
        return positions
