"""What an arm's `joints` output carries besides its values: the kinematics, the limits and the surroundings."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf
from typing import Any, Literal, Self

import numpy as np

from rigkit import InputError, InputSource
from rigkit.kit import pose as p
from rigkit.lowlevel import format_suggestion, to_json_value
from rigkit_devices.arm.cell import TABLE, TOOL, CellSettings
from rigkit_devices.robot import Chain, RobotModel, Shape, load_robot
from rigkit_devices.robot.kinematics import Kinematics
from rigkit_devices.robot.model import PoseTuple, compose_poses

NOTE = "arm_model"
_DEFAULT_JOINT_SPEED = 1.0
"""Towards a target, rad/s."""
_DEFAULT_ACCELERATION = 8.0
_DEFAULT_JERK = 500.0
_FORCE_CONTROL_ACCELERATION = 100.0
_FORCE_CONTROL_JERK = 30_000.0
"""With lower limits, the delay of each change of speed makes a force loop with a noisy sensor overshoot."""
METRES_PER_RADIAN = 0.25
"""Converts a limit or a tolerance that all joints share to a prismatic joint's."""


@dataclass(frozen=True)
class MotionLimits:
    """The limits of a motion towards a target, in SI units. The first four have a value for each joint."""

    speed: tuple[float, ...]
    top_speed: tuple[float, ...]
    """The limit under any command. It is above `speed` unless `max_joint_speed` is set."""
    acceleration: tuple[float, ...]
    jerk: tuple[float, ...]
    tip_speed: float
    tip_spin: float = inf
    travel: float = inf
    """The largest distance of the tip from its start."""
    turn: float = inf
    """The largest angle of the tool from its initial orientation."""
    workspace: tuple[p.Vec, p.Vec] | None = None
    """The lowest and highest corner of the box that the tip must stay in, in the base frame."""


def _expand_limit(chain: Chain, name: str, value: float | Sequence[float]) -> tuple[float, ...]:
    """Return the setting `name` for each joint of `chain`. Raises InputError if `value` is a list of another length."""
    if not isinstance(value, Sequence):
        return tuple(value * (METRES_PER_RADIAN if joint.is_prismatic else 1.0) for joint in chain.joints)
    if len(value) != len(chain.joints):
        raise InputError(f"`{name}` has {len(value)} values, and the joints are {', '.join(chain.joint_names)}.")
    return tuple(value)


def create_motion_limits(chain: Chain, settings: CellSettings, tip_speed: float) -> MotionLimits:
    """Return the joint limits of `settings`, with `tip_speed` in m/s. Raises InputError if they do not fit `chain`."""
    rated_speeds = tuple(joint.max_speed for joint in chain.joints)
    speeds = _expand_limit(chain, "max_joint_speed", settings.max_joint_speed or _DEFAULT_JOINT_SPEED)
    speeds = tuple(map(min, speeds, rated_speeds, strict=True))
    return MotionLimits(
        speeds,
        speeds if settings.max_joint_speed else rated_speeds,
        _expand_limit(chain, "max_joint_acceleration", settings.max_joint_acceleration or _DEFAULT_ACCELERATION),
        _expand_limit(chain, "max_joint_jerk", settings.max_joint_jerk or _DEFAULT_JERK),
        tip_speed,
    )


def restrict_chain(chain: Chain, settings: CellSettings) -> Chain:
    """Return `chain` with the position limits of `settings`. Raises InputError if they do not fit it."""
    joints = {joint.name: joint for joint in chain.joints}
    for name, (lower, upper) in settings.joint_limits.items():
        if name not in joints:
            raise InputError(f'`joint_limits` names "{name}", which is no joint. {format_suggestion(name, joints)}')
        joint = joints[name]
        joints[name] = replace(joint, lower=max(joint.lower, lower), upper=min(joint.upper, upper))
        if joints[name].lower >= joints[name].upper:
            raise InputError(
                f"`joint_limits` leaves {name} no range within {joint.lower:g} to {joint.upper:g} {joint.unit}."
            )
    return replace(chain, joints=tuple(joints.values()))


@dataclass(frozen=True)
class ArmModel:
    """An arm as a policy may know it. `from_source` returns it from any input that is wired to the arm's `joints`."""

    chain: Chain
    tool: PoseTuple
    """The tip's pose on the flange."""
    base_pose: PoseTuple | None
    """In the world frame. None if the base is tilted and its position unknown, so that the table is too."""
    cell: str
    """The arm's `CellSettings`, as JSON."""
    limits: MotionLimits = field(compare=False)
    start: tuple[float, ...] | None = field(default=None, compare=False)
    """The initial joint positions, if they are known before the arm opens."""

    @classmethod
    def from_source(cls, source: InputSource) -> Self:
        """Return the model of the arm behind `source`. Raises InputError if it has none."""
        if NOTE not in source.notes:
            raise InputError(f"{source.signal} carries no robot model. Wire the `joints` of an arm that has one.")
        return cls.from_notes(source.notes)

    @classmethod
    def from_notes(cls, notes: dict[str, Any]) -> Self:
        """Return the model that `to_notes` gave `notes` for."""
        note = notes[NOTE]
        limits: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in note["limits"].items()
            if value is not None
        }
        tool, base_pose, start = (note[key] and tuple(note[key]) for key in ("tool", "base_pose", "start"))
        return cls(Chain.from_json(note["chain"]), tool, base_pose, note["cell"], MotionLimits(**limits), start)

    def to_notes(self) -> dict[str, object]:
        """Return the notes from which it can be restored, also in a replay without the description's files."""
        note = {"chain": self.chain.to_json(), "limits": to_json_value(asdict(self.limits))}
        return {NOTE: vars(self) | note}

    def get_force_control_limits(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return each joint's acceleration and jerk limit for an arm that follows a twist under a force limit."""
        settings = self.settings
        acceleration = settings.max_joint_acceleration or _FORCE_CONTROL_ACCELERATION
        return (
            _expand_limit(self.chain, "max_joint_acceleration", acceleration),
            _expand_limit(self.chain, "max_joint_jerk", settings.max_joint_jerk or _FORCE_CONTROL_JERK),
        )

    def create_kinematics(self) -> Kinematics:
        return Kinematics(self.chain, self.tool)

    @property
    def settings(self) -> CellSettings:
        return _parse_settings(self.cell)

    def load_robot(self) -> RobotModel:
        """Return the description's model, which needs its files."""
        return load_robot(self.settings)

    def list_shapes(self) -> list[Shape]:
        """Return the collision shapes of the links and the tool."""
        return [*self.load_robot().shapes, self._create_tool_shape()]

    def _create_tool_shape(self) -> Shape:
        """Return a capsule that ends at the flange and at the tip, or a small sphere for a tip on the flange."""
        tip = p.head(self.tool)
        length = p.norm(tip)
        radius = max(min(self.settings.tool_radius, length / 2), 0.0005)
        half_length = length / 2 - radius
        axis = p.cross(p.Z, tip)
        angle = float(np.arctan2(p.norm(axis), tip[2]))
        orientation = p.from_rotation_vector(p.scale(axis, angle / max(p.norm(axis), 1e-12)))
        pose = compose_poses(self.chain.flange, (*p.scale(tip, 0.5), *orientation))
        shape_type: Literal["capsule", "sphere"] = "capsule" if half_length > 1e-4 else "sphere"
        return Shape(TOOL, len(self.chain.segments) - 1, shape_type, pose, (radius, max(half_length, 0.0), 0.0))


@functools.lru_cache(maxsize=32)
def _parse_settings(cell: str) -> CellSettings:
    return CellSettings.model_validate_json(cell)


def check_contact_names(robot: RobotModel, settings: CellSettings) -> None:
    """Raise InputError if an obstacle has a link's name, or `allowed_contacts` names something unknown."""
    links = [*dict.fromkeys(shape.link for shape in robot.shapes), TOOL, TABLE]
    for name in settings.obstacles:
        if name in links:
            raise InputError(f'the obstacle "{name}" has the name of a link, the tool or the table. Rename it.')
    names = [*links, *settings.obstacles]
    for name in (name for pair in settings.allowed_contacts for name in pair):
        if name not in names:
            suggestion = format_suggestion(name, names)
            raise InputError(f'`allowed_contacts` names "{name}", which has no collision geometry. {suggestion}')
