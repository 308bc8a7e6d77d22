"""Finds the links whose convex shapes overlap in practically every configuration, and so cannot be checked."""

import itertools
from math import pi

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from rigkit.kit import pose as p
from rigkit_devices.robot.geoms import add_geom
from rigkit_devices.robot.model import IDENTITY, Chain, PoseTuple, RobotModel, compose_poses
from rigkit_devices.robot.tree import silence_mujoco

_SAMPLE_COUNT = 100
_MAX_CLEAR_SAMPLES = 4
_CONTACT_DISTANCE = 0.001


def _compute_frames(chain: Chain, joints: list[float]) -> list[PoseTuple]:
    """Return the pose of each segment, and last that of the base, so that BASE indexes it."""
    frames = [IDENTITY]
    for segment in chain.segments:
        motion = p.scale(segment.axis, joints[segment.joint_index] * segment.multiplier + segment.offset)
        step = (*motion, *IDENTITY[3:]) if segment.is_prismatic else (*IDENTITY[:3], *p.from_rotation_vector(motion))
        frames.append(compose_poses(compose_poses(frames[-1], segment.origin), step))
    return [*frames[1:], IDENTITY]


def list_permanent_overlaps(robot: RobotModel) -> set[frozenset[str]]:
    """Return the checked pairs of links that touch in over 95% of a seeded sample of configurations."""
    shape_pairs: dict[frozenset[str], list[tuple[int, int]]] = {}
    for (i, first), (j, second) in itertools.combinations(enumerate(robot.shapes), 2):
        pair = frozenset((first.link, second.link))
        if abs(first.segment_index - second.segment_index) > 1 and pair not in robot.excluded_pairs:
            shape_pairs.setdefault(pair, []).append((i, j))
    with silence_mujoco():
        spec = mujoco.MjSpec()
        spec.memory = 1 << 20
        for shape in robot.shapes:
            add_geom(spec, shape)
        model = spec.compile()
    data = mujoco.MjData(model)
    segment_indices = [shape.segment_index for shape in robot.shapes]
    clear_counts = dict.fromkeys(shape_pairs, 0)
    upper = [min(joint.upper, max(joint.lower, -pi) + 2 * pi) for joint in robot.chain.joints]
    lower = [max(joint.lower, limit - 2 * pi) for joint, limit in zip(robot.chain.joints, upper, strict=True)]
    for joints in np.random.default_rng(0).uniform(lower, upper, (_SAMPLE_COUNT, len(lower))).tolist():
        if not clear_counts:
            break
        frames = np.array(_compute_frames(robot.chain, joints))[segment_indices]
        rotations = Rotation.from_quat(frames[:, 3:])
        data.geom_xpos[:] = frames[:, :3] + rotations.apply(model.geom_pos)
        data.geom_xmat[:] = (
            (rotations * Rotation.from_quat(model.geom_quat, scalar_first=True)).as_matrix().reshape(-1, 9)
        )
        for pair in clear_counts:
            clear_counts[pair] += all(
                mujoco.mj_geomDistance(model, data, i, j, 2 * _CONTACT_DISTANCE, None) > _CONTACT_DISTANCE
                for i, j in shape_pairs[pair]
            )
        clear_counts = {pair: count for pair, count in clear_counts.items() if count <= _MAX_CLEAR_SAMPLES}
    return set(clear_counts)
