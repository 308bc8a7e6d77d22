"""The built-in model of the SO-101 arm, with the zero position and the joint directions of its maker's URDF."""

import itertools
from collections.abc import Iterable
from math import pi

import numpy as np

from rigkit.kit import pose as p
from rigkit_devices.robot.dh import create_pose
from rigkit_devices.robot.model import BASE, IDENTITY, Chain, Joint, RobotModel, Segment, Shape

SO101 = "so101"
_MAX_SPEED = 3.0
"""In rad/s. An unloaded STS3215 reaches 4.4 at 7.4 V, and less on the kit's 5 V supply or under load."""
_HOME = (0.0, -0.5, 0.3, 1.2, 0.0)

# The name, the position in m, roll, pitch and yaw, and the limits in rad. Each axis is z.
_JOINTS = (
    ("shoulder_pan", (0.0388353, 0.0, 0.0624), (pi, 0.0, pi), -1.91986, 1.91986),
    ("shoulder_lift", (-0.0303992, -0.0182778, -0.0542), (-pi / 2, -pi / 2, 0.0), -1.74533, 1.74533),
    ("elbow_flex", (-0.11257, -0.028, 0.0), (0.0, 0.0, pi / 2), -1.69, 1.69),
    ("wrist_flex", (-0.1349, 0.0052, 0.0), (0.0, 0.0, -pi / 2), -1.65806, 1.65806),
    ("wrist_roll", (0.0, -0.0611, 0.0181), (pi / 2, 0.0486795, pi), -2.74385, 2.84121),
)
_GRIPPER_FRAME = create_pose((-0.0079, -0.000218121, -0.0981274), (0.0, pi, 0.0))

# The link, its segment, and the lowest and highest corner of a box in the segment's frame, mm.
_BOXES = (
    ("base_link", BASE, (-32, -56, -3), (65, 56, 70)),
    ("shoulder_link", 0, (-43, -20, -65), (-17, 20, -19)),
    ("shoulder_link", 0, (-51, -27, -39), (-12, 29, -9)),
    ("shoulder_link", 0, (-48, -24, -39), (13, 24, 47)),
    ("upper_arm_link", 1, (-131, -13, -14), (13, 13, 54)),
    ("upper_arm_link", 1, (-126, -39, -2), (-100, 8, 39)),
    ("lower_arm_link", 2, (-119, -13, -13), (13, 13, 53)),
    ("lower_arm_link", 2, (-119, -16, -9), (-90, 22, 49)),
    ("lower_arm_link", 2, (-146, -8, -2), (-99, 18, 39)),
    ("wrist_link", 3, (-21, -66, -10), (16, 13, 54)),
)
# The x, y and z ranges of boxes, mm, whose common convex hull encloses a part.
_GRIPPER_BOXES = (((-36, 31), (-29, 25), (-38, 2)), ((-36,), (-15, 15), (-45,)), ((-15, -7), (-6, 6), (-105,)))
_JAW_BOXES = (((-14, 11), (-27, 11), (-6, 44)), ((-13, -2), (-83,), (13, 25)))
_JAW_ORIGIN = create_pose((0.0202, 0.0188, -0.0234), (pi / 2, 0.0, 0.0))
_JAW_ANGLES = (-0.18, 0.47, 1.11, 1.75)
"""One hull covers each interval between these, rad, so that the jaw is enclosed at any opening."""


def _create_box(link: str, segment_index: int, lowest: p.Vec, highest: p.Vec) -> Shape:
    centre = p.scale(p.add(lowest, highest), 0.0005)
    return Shape(link, segment_index, "box", (*centre, *IDENTITY[3:]), p.scale(p.sub(highest, lowest), 0.0005))


def _list_corners(boxes: Iterable[Iterable[Iterable[float]]]) -> list[p.Vec]:
    return [p.scale(p.head(corner), 0.001) for box in boxes for corner in itertools.product(*box)]


def _create_jaw_hull(start: float, end: float) -> Shape:
    rotations = [p.from_rotation_vector((0.0, 0.0, angle)) for angle in np.linspace(start, end, 4).tolist()]
    vertices = [p.rotate(rotation, corner) for rotation in rotations for corner in _list_corners(_JAW_BOXES)]
    return Shape("moving_jaw_link", len(_JOINTS) - 1, "mesh", _JAW_ORIGIN, vertices=np.array(vertices))


def create_so101() -> RobotModel:
    """Return the model of the five arm joints. Its tip is between the jaws."""
    joints = tuple(Joint(name, lower, upper, _MAX_SPEED) for name, _, _, lower, upper in _JOINTS)
    segments = tuple(Segment(create_pose(row[1], row[2]), p.Z, index) for index, row in enumerate(_JOINTS))
    shapes = (
        *(_create_box(*row) for row in _BOXES),
        Shape("gripper_link", len(_JOINTS) - 1, "mesh", IDENTITY, vertices=np.array(_list_corners(_GRIPPER_BOXES))),
        *(_create_jaw_hull(*interval) for interval in itertools.pairwise(_JAW_ANGLES)),
    )
    return RobotModel(SO101, Chain(joints, segments, _GRIPPER_FRAME), shapes, home=_HOME)
