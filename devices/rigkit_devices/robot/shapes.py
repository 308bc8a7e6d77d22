"""Attaches the collision geometry of a kinematic tree to the segments of a chain."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil, pi
from pathlib import Path

import numpy as np

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit_devices.robot.files import DescriptionFiles
from rigkit_devices.robot.hulls import HULL_TOLERANCE, compute_hull, sample_surface, transform_points
from rigkit_devices.robot.meshes import read_vertices
from rigkit_devices.robot.model import BASE, IDENTITY, Chain, PoseTuple, Shape, compose_poses
from rigkit_devices.robot.selection import MAX_LENGTH, compute_link_pose, get_limits, measure_length, resolve_mimic
from rigkit_devices.robot.tree import Geom, Link, Tree, TreeJoint

_MAX_MESH_FACTOR = 1e6
_MAX_SHAPES = 1000
_MIN_MESH_SIZE = 0.002
"""If every mesh is smaller than this, in metres, a scale for millimetres was applied to meshes in metres."""
_MAX_SWEEP_ANGLE = 0.65
"""The rotation that one hull covers, rad. A hull over more would fill much of the space inside the arc."""
_SWEEP_SAMPLE_COUNT = 6
_MAX_SWEPT_JOINTS = 4
"""A link with more joints between it and the chain, such as one of a second arm, stays at its default position."""


def _list_sweeps(joints: list[TreeJoint]) -> Iterator[list[dict[TreeJoint, float]]]:
    """Yield, for each hull, positions of the independent joints behind `joints`. Together they cover their ranges."""
    ranges = {}
    for joint in joints:
        leader = resolve_mimic(joint).leader
        lower, upper = get_limits(leader)
        ranges[leader] = (
            (lower, upper) if upper - lower < MAX_LENGTH else (-pi, pi) if leader.type == "revolute" else (0, 0)
        )
    if len(ranges) == 1:
        ((leader, (lower, upper)),) = ranges.items()
        rates = [abs(resolve_mimic(joint).multiplier) for joint in joints if joint.type == "revolute"]
        hull_count = max(1, ceil(min(max(rates, default=0) * (upper - lower), 2 * pi) / _MAX_SWEEP_ANGLE))
        for start, end in itertools.pairwise(np.linspace(lower, upper, hull_count + 1)):
            yield [{leader: value} for value in np.linspace(start, end, _SWEEP_SAMPLE_COUNT if rates else 2).tolist()]
    else:
        axes = [np.linspace(start, end, 9 if len(ranges) == 2 else 4).tolist() for start, end in ranges.values()]
        yield [dict(zip(ranges, values, strict=True)) for values in itertools.product(*axes)]


class _ShapeBuilder:
    """Creates the shapes of the links for `chain`, and checks their units."""

    def __init__(self, files: DescriptionFiles, chain: Chain) -> None:
        self._files = files
        travel = sum(joint.upper - joint.lower for joint in chain.joints if joint.is_prismatic)
        self._max_moving_size = 2.0 + 3 * (measure_length(chain) + travel)
        self._read_vertices = functools.cache(self._read_hull)
        self.mesh_sizes: list[float] = []

    def _read_hull(self, path: Path, scale: float) -> Array:
        vertices = read_vertices(self._files, path)
        # The tolerance grows with a mesh that is too large, which is rejected afterwards.
        return compute_hull(vertices * scale, HULL_TOLERANCE * max(1.0, np.ptp(vertices) * scale / 4)) / scale

    def load_shape(self, geom: Geom, is_moving: bool) -> Shape:
        """Return the shape of `geom`, with the vertices of its mesh. Raises InputError if it is in millimetres."""
        shape = geom.shape
        size = 2 * max(shape.size)
        subject = f"a {shape.type}"
        if geom.mesh is not None:
            source, pose, scale = geom.mesh
            if not all(abs(value) < _MAX_MESH_FACTOR for value in (*pose, *scale)):
                raise InputError(f"a mesh has the invalid scale {list(scale)} or reference pose {list(pose)}.")
            if isinstance(source, tuple):
                subject = f'the mesh "{source[0]}"'
                vertices = self._read_vertices(self._files.find_file(*source), max(*map(abs, scale), 1e-9))
                vertices = transform_points(pose, vertices) * scale
            elif len(source) and np.isfinite(source).all():
                vertices = compute_hull(transform_points(pose, source) * scale)
            else:
                raise InputError("its mesh has neither a file nor finite vertices.")
            size = float(np.ptp(vertices, axis=0).max())
            self.mesh_sizes.append(size)
            shape = replace(shape, size=(0.0, 0.0, 0.0), vertices=vertices)
        max_size = self._max_moving_size if is_moving else MAX_LENGTH
        if size > max_size and (geom.mesh or shape.link != "world"):
            fix = 'Give it scale="0.001 0.001 0.001"' if geom.mesh else "Use metres"
            raise InputError(f"{subject} measures {size:.1f} m, which looks like millimetres. {fix}.")
        if (offset := p.norm(p.head(shape.pose))) > max_size:
            raise InputError(f"{subject} is {offset:.1f} m from the link, which looks like millimetres. Use metres.")
        return shape

    def place_shapes(self, branch: list[Link], segment_index: int, origin: PoseTuple) -> Iterator[Shape]:
        """Yield the shapes of the last link of `branch`, whose first link is at `origin` on `segment_index`."""

        def compute_pose(positions: Mapping[TreeJoint, float]) -> PoseTuple:
            return functools.reduce(compose_poses, (compute_link_pose(link, positions) for link in branch[1:]), origin)

        joints = [joint for link in branch[1:] for joint in link.joints if joint.type in ("revolute", "prismatic")]
        shapes = [self.load_shape(geom, segment_index != BASE) for geom in branch[-1].geoms]
        if not joints or len(joints) > _MAX_SWEPT_JOINTS or segment_index == BASE:
            pose = compute_pose({})
            yield from (
                replace(shape, segment_index=segment_index, pose=compose_poses(pose, shape.pose)) for shape in shapes
            )
            return
        surfaces = [compute_hull(transform_points(shape.pose, sample_surface(shape))) for shape in shapes]
        for sweep in _list_sweeps(joints):
            poses = [compute_pose(positions) for positions in sweep]
            for surface in surfaces:
                vertices = compute_hull(np.vstack([transform_points(pose, surface) for pose in poses]))
                yield Shape(branch[-1].name, segment_index, "mesh", IDENTITY, vertices=vertices)


def create_shapes(
    tree: Tree, files: DescriptionFiles, chain: Chain, placements: Mapping[Link, tuple[int, PoseTuple]]
) -> tuple[Shape, ...]:
    """Return the collision shapes of `tree`, on the segments that `placements` gives for the links of `chain`.

    A link that moves on a joint outside the chain, such as a finger, gets hulls that cover that joint's range.
    """
    builder = _ShapeBuilder(files, chain)
    shapes: list[Shape] = []
    for link in tree.links:
        path = link.list_path()
        branch = path[sum(ancestor in placements for ancestor in path) - 1 :]
        is_free = any(other.is_mocap or any(joint.type == "floating" for joint in other.joints) for other in branch[1:])
        if link.geoms and not (is_free and placements[branch[0]][0] == BASE):
            try:
                shapes += builder.place_shapes(branch, *placements[branch[0]])
            except InputError as error:
                raise InputError(f'in the collision geometry of the link "{link.name}", {error}') from None
        if len(shapes) > _MAX_SHAPES:
            raise InputError(f"it has more than {_MAX_SHAPES} collision shapes.")
    if builder.mesh_sizes and (size := max(builder.mesh_sizes)) < _MIN_MESH_SIZE:
        raise InputError(f"its largest mesh measures {size * 1000:.2f} mm. Remove the scale for millimetres.")
    return tuple(shapes)


def list_masked_pairs(tree: Tree, shapes: tuple[Shape, ...]) -> set[frozenset[str]]:
    """Return the pairs of the links of `shapes` whose `contype` and `conaffinity` let no two geoms collide."""
    names = {shape.link for shape in shapes}
    masks = {link.name: {geom[2:] for geom in link.geoms} for link in tree.links if link.geoms and link.name in names}
    pairs = {
        frozenset((first, second))
        for first, second in itertools.combinations(masks, 2)
        if not any(one[0] & other[1] or one[1] & other[0] for one in masks[first] for other in masks[second])
    }
    return pairs - tree.explicit_pairs
