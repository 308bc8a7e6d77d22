"""The robot model, which is plain data. Lengths are in metres, angles in radians, and poses are as in `rigkit.Pose`."""

from dataclasses import asdict, dataclass, field
from math import inf
from typing import Any, Literal, Self

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import inline_kernel
from rigkit.lowlevel import to_json_value

type PoseTuple = tuple[float, ...]
IDENTITY: PoseTuple = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
MAX_JOINTS = 12
"""The most moving joints between the base and the tip, mimic joints included."""
BASE = -1
"""The segment index of a shape that does not move."""


@inline_kernel
def transform_pose(position: p.Vec, orientation: p.Quat, pose: Array | PoseTuple) -> tuple[p.Vec, p.Quat]:
    """Return `pose`, which is in the frame at `position` and `orientation`, in that frame's parent."""
    return p.add(position, p.rotate(orientation, p.head(pose))), p.compose(orientation, p.orientation(pose))


def compose_poses(first: PoseTuple, second: PoseTuple) -> PoseTuple:
    """Return the pose `second`, which is in the frame `first`, in the parent frame of `first`."""
    position, orientation = transform_pose(p.head(first), p.orientation(first), second)
    return (*position, *orientation)


def invert_pose(pose: PoseTuple) -> PoseTuple:
    """Return the pose of the parent frame in the frame `pose`."""
    orientation = p.inverse(p.orientation(pose))
    return (*p.scale(p.rotate(orientation, p.head(pose)), -1.0), *orientation)


@dataclass(frozen=True)
class Joint:
    """One element of the arm's `joints` signal. A continuous joint has infinite limits."""

    name: str
    lower: float
    upper: float
    max_speed: float
    is_prismatic: bool = False

    @property
    def unit(self) -> str:
        return "m" if self.is_prismatic else "rad"


@dataclass(frozen=True)
class Segment:
    """A moving frame. From `origin`, in the previous segment's frame, it turns about or slides along the unit `axis`.

    It moves by `multiplier` times the joint `joint_index`, plus `offset`. A mimic joint shares its index with another.
    """

    origin: PoseTuple
    axis: p.Vec
    joint_index: int
    is_prismatic: bool = False
    multiplier: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class Chain:
    """The kinematics from the base frame to the tip link, whose pose in the last segment's frame is `flange`."""

    joints: tuple[Joint, ...]
    segments: tuple[Segment, ...]
    flange: PoseTuple = IDENTITY

    @property
    def joint_names(self) -> tuple[str, ...]:
        return tuple(joint.name for joint in self.joints)

    def to_json(self) -> dict[str, Any]:
        """Return the chain in JSON's types, with null for an infinite limit."""
        return dict(to_json_value(asdict(self)))

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Return the chain that `to_json` gave `data` for."""
        unlimited: dict[str, Any] = {"lower": -inf, "upper": inf}
        joints = (
            Joint(**{key: unlimited[key] if value is None else value for key, value in joint.items()})
            for joint in data["joints"]
        )
        segments = (
            Segment(**segment | {"origin": tuple(segment["origin"]), "axis": tuple(segment["axis"])})
            for segment in data["segments"]
        )
        return cls(tuple(joints), tuple(segments), tuple(data["flange"]))


@dataclass(frozen=True, eq=False)
class Shape:
    """A convex collision shape of the link named `link`, at `pose` in the frame of `segment_index` or of BASE.

    `size` is as in MuJoCo: the radius, then half the length along z; or three half sizes. A mesh stands for the convex
    hull of its `vertices`, an (n, 3) array.
    """

    link: str
    segment_index: int
    type: Literal["sphere", "capsule", "cylinder", "ellipsoid", "box", "mesh"]
    pose: PoseTuple
    size: p.Vec = (0.0, 0.0, 0.0)
    vertices: Array | None = None


@dataclass(frozen=True, eq=False)
class RobotModel:
    """A chain with its collision geometry. Shapes on the same or on adjacent segments are never checked."""

    name: str
    chain: Chain
    shapes: tuple[Shape, ...] = ()
    excluded_pairs: frozenset[frozenset[str]] = field(default_factory=frozenset)
    """The further pairs of links that the description exempts from collision checks."""
    home: tuple[float, ...] | None = None
    """The joint positions that the description names as its default, if any."""
