"""The pose of a simulated arm's base in the level world, and a start configuration that suits it."""

from collections.abc import Sequence
from itertools import product
from math import atan2, cos, hypot, pi, sin

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p
from rigkit_devices.arm.gravity import STANDARD_GRAVITY, compute_angle, compute_level_rotation
from rigkit_devices.arm.joint_arm import MAX_LEVEL_TILT
from rigkit_devices.robot.kinematics import Kinematics
from rigkit_devices.robot.model import PoseTuple, compose_poses, invert_pose

_START_WRIST_POSITION = (0.31, 0.0, 0.41)
"""Of a UR3's wrist at the default start, m in the world frame."""
_WRIST_RADIUS = 0.335
_WRIST_HEIGHT = 0.19
"""With `_WRIST_RADIUS`, where a UR3's wrist has room to tilt the tool without a collision, m in the base frame."""
_MAX_IK_STEPS = 500
_MIN_CONDITIONING_FRACTION = 0.7
"""A start configuration's smallest Jacobian singular value must reach this fraction of the best candidate's."""


def compute_base_pose(gravity: p.Vec, position: p.Vec | None) -> PoseTuple:
    """Return the world pose of a base in whose frame gravity is `gravity`. The world's axes are its level frame's.

    Without a `position`, a tilted base leans towards the default start, at a distance that suits a UR3.
    """
    orientation = compute_level_rotation(gravity)
    if position is None and compute_angle(gravity, STANDARD_GRAVITY) > MAX_LEVEL_TILT:
        # With gravity in the arm's plane, a tool that points down is farthest from the wrist singularity.
        azimuth = atan2(gravity[1], gravity[0]) if hypot(gravity[0], gravity[1]) > 1 else 0.0
        wrist_in_base = (_WRIST_RADIUS * cos(azimuth), _WRIST_RADIUS * sin(azimuth), _WRIST_HEIGHT)
        position = p.sub(_START_WRIST_POSITION, p.rotate(orientation, wrist_in_base))
    return (*(position or (0.0, 0.0, 0.0)), *orientation)


def _solve_from(kinematics: Kinematics, pose: PoseTuple, initial_joints: Sequence[float]) -> Array | None:
    joints = kinematics.solve_pose(pose, initial_joints, _MAX_IK_STEPS, is_bounded=False)
    return None if joints is None else (joints + pi) % (2 * pi) - pi


def find_ur_joints(kinematics: Kinematics, base_pose: PoseTuple, pose: PoseTuple) -> Array | None:
    """Return the joint angles that put a UR's tool at the world-frame `pose`, or None if it is unreachable.

    On a tilted base it is the solution with the highest elbow among those that are far from a singularity.
    """
    pose = compose_poses(invert_pose(base_pose), pose)
    azimuth = atan2(-pose[1], -pose[0])
    if base_pose[3] == base_pose[4] == 0:
        # Elbow up and tool down, facing the start.
        return _solve_from(kinematics, pose, (azimuth, -pi / 2, pi / 2, -pi / 2, -pi / 2, -pi / 2))
    solutions = []
    singular_values = []
    elbow_heights = []
    for offset, elbow, wrist_1, wrist_2 in product((0.0, pi), *[(pi / 2, -pi / 2)] * 3):
        joints = _solve_from(kinematics, pose, (azimuth + offset, -pi / 2, elbow, wrist_1, wrist_2, 0.0))
        if joints is not None:
            solutions.append(joints)
            singular_values.append(np.linalg.svd(kinematics.compute_jacobian(joints), compute_uv=False)[-1])
            elbow_heights.append(p.rotate(p.orientation(base_pose), p.head(kinematics.struct.frames[0, 2]))[2])
    if not solutions:
        return None
    is_well_conditioned = np.array(singular_values) >= _MIN_CONDITIONING_FRACTION * max(singular_values)
    return solutions[int(np.argmax(np.where(is_well_conditioned, elbow_heights, -np.inf)))]
