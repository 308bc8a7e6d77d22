"""Builds the constant tables of a collision check: the shapes, the pairs of links, and how fast each pair can close."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit.kit import pose as p
from rigkit_devices.arm.cell import TABLE
from rigkit_devices.arm.model import ArmModel
from rigkit_devices.robot import Chain, Shape
from rigkit_devices.robot.geoms import add_geom
from rigkit_devices.robot.model import BASE, IDENTITY, compose_poses

WORLD = -1
"""The arm index of the table and the obstacles."""
SHAPE_DTYPE = np.dtype(
    [("arm", np.int64), ("segment", np.int64), ("pose", np.float64, 7), ("radius", np.float64), ("is_plane", np.int64)]
)
"""`pose` is in the segment's frame, or in the world's for a fixed shape. `radius` is that of a bounding sphere."""


class _Body(NamedTuple):
    """The shapes of one link or obstacle."""

    name: str
    arm: int
    segment: int
    shape_indices: list[int]


@dataclass(frozen=True, eq=False)
class CollisionScene:
    """The pairs of bodies that involve a moving link of the first arm. A joint vector joins all the arms' joints."""

    model: mujoco.MjModel
    """Has one geom for each shape."""
    shapes: NDArray[np.void]
    names: list[tuple[str, str]]
    """For each pair, the link of the first arm and the other body."""
    shape_pairs: NDArray[np.int64]
    offsets: NDArray[np.int64]
    """Pair i has the rows offsets[i] to offsets[i + 1] of `shape_pairs`."""
    reach: Array
    """For each pair and joint, a bound on the change of their distance, m, for each unit of the joint's motion."""


def _list_shapes(arms: tuple[tuple[str, ArmModel], ...]) -> Iterator[tuple[int, Shape]]:
    """Yield each shape with its arm's index. The poses of fixed shapes are converted to the world frame."""
    for arm_index, (name, arm) in enumerate(arms):
        for shape in arm.list_shapes():
            pose = compose_poses(arm.base_pose or IDENTITY, shape.pose) if shape.segment_index == BASE else shape.pose
            link = f"{shape.link} of {name}" if arm_index else shape.link
            yield arm_index, Shape(link, shape.segment_index, shape.type, pose, shape.size, shape.vertices)
    for name, obstacle in arms[0][1].settings.obstacles.items():
        yield WORLD, obstacle.create_shape(name)


def _measure_off_axis(point: p.Vec, axis: p.Vec) -> float:
    return p.norm(p.cross(point, axis))


def _compute_reach(chain: Chain, body: _Body, shapes: NDArray[np.void]) -> Array:
    """Return, for each segment and joint, the most that the segment's motion moves a point of `body`."""
    reach = np.zeros((len(chain.segments), len(chain.joints)))
    # Spheres that contain the body in the frame of the current segment, however the later joints are set.
    spheres = [(p.head(shape["pose"].tolist()), float(shape["radius"])) for shape in shapes[body.shape_indices]]
    for index in range(body.segment, BASE, -1):
        segment = chain.segments[index]
        joint = chain.joints[segment.joint_index]
        extent = max(p.norm(centre) + radius for centre, radius in spheres)
        if segment.is_prismatic:
            lever = 1.0
            extent += max(abs(limit * segment.multiplier + segment.offset) for limit in (joint.lower, joint.upper))
        else:
            lever = max(_measure_off_axis(centre, segment.axis) + radius for centre, radius in spheres)
        reach[index, segment.joint_index] = lever * abs(segment.multiplier)
        spheres = [(p.head(segment.origin), extent)]
    return reach


def _is_checked(link: _Body, other: _Body, exempt_pairs: frozenset[frozenset[str]]) -> bool:
    if link.arm != 0 or link.segment == BASE or frozenset((link.name, other.name)) in exempt_pairs:
        return False
    return other.arm != 0 or other.segment < link.segment - 1


def _is_first_axis_vertical(arm: ArmModel) -> bool:
    """Return whether the first segment turns about a vertical axis, so that its distance from the table is fixed."""
    segment = arm.chain.segments[0]
    orientation = p.orientation(compose_poses(arm.base_pose or IDENTITY, segment.origin))
    return not segment.is_prismatic and _measure_off_axis(p.rotate(orientation, segment.axis), p.Z) < 1e-6


def create_scene(arms: tuple[tuple[str, ArmModel], ...]) -> CollisionScene:
    """Return the scene of the first of `arms`, each of which is a name and a model."""
    return _create_cached_scene(arms, tuple(arm.load_robot() for _, arm in arms))


@functools.lru_cache(maxsize=16)
def _create_cached_scene(arms: tuple[tuple[str, ArmModel], ...], robots: tuple[object, ...]) -> CollisionScene:
    """`robots` is part of the cache's key, so that an edited description gives a new scene."""
    arm = arms[0][1]
    spec = mujoco.MjSpec()
    spec.memory = 1 << 20
    owners = []
    for arm_index, shape in _list_shapes(arms):
        add_geom(spec, shape)
        owners.append((shape.link, arm_index, shape.segment_index))
    if arm.base_pose is not None:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, pos=(0, 0, arm.settings.table), size=(0, 0, 1))
        owners.append((TABLE, WORLD, BASE))
    model = spec.compile()

    shapes = np.zeros(len(owners), SHAPE_DTYPE)
    bodies: dict[tuple[str, int, int], _Body] = {}
    for index, owner in enumerate(owners):
        bodies.setdefault(owner, _Body(*owner, [])).shape_indices.append(index)
        shapes["arm"][index], shapes["segment"][index] = owner[1:]
    # MuJoCo recentres each mesh, and so changes its pose.
    shapes["pose"] = np.hstack([model.geom_pos, np.roll(model.geom_quat, -1, axis=1)])
    shapes["radius"] = model.geom_rbound
    shapes["is_plane"] = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE

    exempt_pairs = arm.load_robot().excluded_pairs | {frozenset(pair) for pair in arm.settings.allowed_contacts}
    if _is_first_axis_vertical(arm):
        exempt_pairs |= {frozenset((body.name, TABLE)) for body in bodies.values() if body[1:3] == (0, 0)}
    pairs = [pair for pair in itertools.permutations(bodies.values(), 2) if _is_checked(*pair, exempt_pairs)]
    starts = np.cumsum([0, *(len(other.chain.joints) for _, other in arms)])
    levers = {key: _compute_reach(arms[body.arm][1].chain, body, shapes) for key, body in bodies.items()}
    reach = np.zeros((len(pairs), starts[-1]))
    for row, (link, other) in zip(reach, pairs, strict=True):
        # The joints before both links of one arm move them together.
        first_segment = other.segment + 1 if other.arm == 0 else 0
        row[: starts[1]] = levers[link[:3]][first_segment:].sum(axis=0)
        if other.arm > 0:
            row[starts[other.arm] : starts[other.arm + 1]] = levers[other[:3]].sum(axis=0)
    products = [list(itertools.product(link.shape_indices, other.shape_indices)) for link, other in pairs]
    return CollisionScene(
        model,
        shapes,
        [(link.name, other.name) for link, other in pairs],
        np.array([row for rows in products for row in rows], np.int64).reshape(-1, 2),
        np.cumsum([0, *map(len, products)], dtype=np.int64),
        reach,
    )
