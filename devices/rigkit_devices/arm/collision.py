"""Checks a path in joint space for collisions, continuously and with few distance queries.

A pair's distance, once MuJoCo has measured it, stays a valid bound for as long as the joints cannot have used it up.
The path is covered with such bounds, and a pair is measured again only at the first point that its bound leaves open.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, compile_kernel, inline_kernel, kernel
from rigkit_devices.arm.cell import TABLE, TOOL
from rigkit_devices.arm.collision_scene import create_scene
from rigkit_devices.arm.model import ArmModel
from rigkit_devices.robot.kinematics import create_chain_struct, solve_forward
from rigkit_devices.robot.model import BASE, IDENTITY, transform_pose

type _Records = NDArray[Any]
"""A structured array, whose fields are attributes inside a kernel."""

MAX_DISTANCE = 1.0
"""Larger distances are reported as this, m."""
_EXACT_RANGE = 0.02
"""MuJoCo measures two shapes whose bounding spheres come within this of the margin, m."""
_MIN_TOLERANCE = 0.0002
_OVERLAP_ALLOWANCE = 0.001
"""How much further two bodies may overlap than they did at the start, m."""
_CLEAR = -1
_PAIR_DTYPE = np.dtype([("distance", float), ("floor", float)])
"""The path is refused where a measured `distance` is below the margin. In between it stays above `floor`."""
_JOINT_DTYPE = np.dtype([(name, float) for name in ("position", "uncertainty", "lowest", "highest")])


@inline_kernel
def _bound_clearance(pair: Record, reach: Array, reference: Array, joints: _Records) -> float:
    """Return how far above its floor a pair is proved to stay, while each joint is between its lowest and highest."""
    clearance: float = pair.distance - pair.floor
    for j in range(len(reach)):
        clearance -= reach[j] * max(joints[j].highest - reference[j], reference[j] - joints[j].lowest)
    return clearance


@kernel
def _find_open_point(
    path: Array, point_count: int, pairs: _Records, reach: Array, references: Array, joints: _Records, cursor: Array
) -> int:
    """Return the next pair whose bound does not cover `path`, with the first such point in its row of `references`.

    `cursor` holds the pair and the fractional path index to resume at. Returns _CLEAR when everything is covered.
    """
    joint_count = path.shape[1]
    for j in range(len(joints)):
        joint = joints[j]
        joint.lowest = joint.position - joint.uncertainty
        joint.highest = joint.position + joint.uncertainty
        if j < joint_count:
            joint.lowest = joint.highest = path[0, j]
            for k in range(1, point_count):
                joint.lowest = min(joint.lowest, path[k, j])
                joint.highest = max(joint.highest, path[k, j])
    for index in range(int(cursor[0]), len(pairs)):
        position = cursor[1] if index == cursor[0] else 0.0
        lever = reach[index]
        reference = references[index]
        if _bound_clearance(pairs[index], lever, reference, joints) > 0:
            continue
        while position < point_count - 1:
            k = int(position)
            clearance = pairs[index].distance - pairs[index].floor
            length = 1e-12
            for j in range(len(joints)):
                if j < joint_count:
                    joints[j].position = path[k, j] + (path[k + 1, j] - path[k, j]) * (position - k)
                    length += lever[j] * abs(path[k + 1, j] - path[k, j])
                clearance -= lever[j] * (abs(joints[j].position - reference[j]) + joints[j].uncertainty)
            if clearance < _MIN_TOLERANCE / 2:
                for j in range(len(joints)):
                    reference[j] = joints[j].position
                cursor[0] = index
                cursor[1] = position
                return index
            position = min(position + clearance / length, k + 1.0)
    cursor[0] = cursor[1] = 0.0
    return _CLEAR


@inline_kernel
def _store_matrix(matrix: Array, orientation: p.Quat) -> None:
    for column, axis in enumerate((p.X, p.Y, p.Z)):
        matrix[column], matrix[3 + column], matrix[6 + column] = p.rotate(orientation, axis)


@kernel
def _place_shapes(
    chains: _Records, base_poses: Array, joints: Array, shapes: _Records, positions: Array, matrices: Array
) -> None:
    """Fill in the world position and rotation matrix of every shape, for the joint vector `joints`."""
    start = 0
    for arm in range(len(chains)):
        solve_forward(chains[arm], joints[start:])
        start += int(chains[arm].joint_count)
    for index in range(len(shapes)):
        shape = shapes[index]
        position = p.head(shape.pose)
        orientation = p.orientation(shape.pose)
        if shape.segment != BASE:
            base = base_poses[shape.arm]
            frame = transform_pose(p.head(base), p.orientation(base), chains[shape.arm].frames[shape.segment])
            position, orientation = transform_pose(frame[0], frame[1], shape.pose)
        positions[index, 0], positions[index, 1], positions[index, 2] = position
        _store_matrix(matrices[index], orientation)


@kernel
def _select_near_shapes(
    shape_pairs: NDArray[np.int64], shapes: _Records, positions: Array, threshold: float, selected: NDArray[np.int64]
) -> tuple[int, float]:
    """Copy the rows of `shape_pairs` whose bounding spheres are within `threshold` to `selected`.

    Returns their number, and the least distance between the bounding spheres of the others.
    """
    selected_count = 0
    least_distance = MAX_DISTANCE
    for row in range(len(shape_pairs)):
        first = shape_pairs[row, 0]
        second = shape_pairs[row, 1]
        offset = p.sub(p.head(positions[first]), p.head(positions[second]))
        distance = offset[2] if shapes[second].is_plane else p.norm(offset) - shapes[second].radius
        distance -= shapes[first].radius
        if distance < threshold:
            selected[selected_count, 0] = first
            selected[selected_count, 1] = second
            selected_count += 1
        else:
            least_distance = min(least_distance, distance)
    return selected_count, least_distance


class CollisionChecker:
    """Checks `arm` against itself, its table and obstacles, and the named `other_arms`. Distances are in metres."""

    def __init__(self, arm: ArmModel, other_arms: Sequence[tuple[str, ArmModel]] = ()) -> None:
        arms = (("", arm), *other_arms)
        self._scene = scene = create_scene(arms)
        self._data = mujoco.MjData(scene.model)
        self._margin = arm.settings.collision_margin
        self._joint_count = len(arm.chain.joints)
        self._chains = np.concatenate([create_chain_struct(model.chain) for _, model in arms])
        self._base_poses = np.array([model.base_pose or IDENTITY for _, model in arms])
        self._pairs = np.zeros(len(scene.names), _PAIR_DTYPE)
        self._distances = self._pairs["distance"]
        self._distances[:] = -inf
        self._references = np.zeros(scene.reach.shape)
        self._joints = np.zeros(scene.reach.shape[1], _JOINT_DTYPE)
        self._has_other_arms = bool(other_arms)
        self._cursor = np.zeros(2)
        self._positions = self._data.geom_xpos
        self._matrices = self._data.geom_xmat
        self._shape_pairs = np.split(scene.shape_pairs, scene.offsets[1:-1])
        self._selected = np.zeros_like(scene.shape_pairs)
        self._margins = [0.0] * len(scene.names)
        for index in range(len(scene.names)):
            self._set_margin(index, self._margin)
        self._search_arguments = self._pairs, scene.reach, self._references, self._joints, self._cursor
        self._find_open_point = compile_kernel(_find_open_point, np.zeros((1, 1)), 0, *self._search_arguments)
        self._place_shapes = compile_kernel(
            _place_shapes, self._chains, self._base_poses, np.zeros(1), scene.shapes, self._positions, self._matrices
        )
        self._select_near_shapes = compile_kernel(
            _select_near_shapes, scene.shape_pairs, scene.shapes, self._positions, 0.0, self._selected
        )

    def _set_margin(self, index: int, margin: float) -> None:
        self._margins[index] = margin
        self._pairs["floor"][index] = margin - max(margin / 2, _MIN_TOLERANCE)

    def _compute_start_margin(self, distance: float) -> float:
        return min(self._margin, distance / 2 if distance > 0 else distance - _OVERLAP_ALLOWANCE)

    def set_other_joints(self, positions: Array, uncertainties: Array) -> None:
        """State the other arms' joints, joined in order, and how far from those each may be or come to rest."""
        self._joints["position"][self._joint_count :] = positions
        self._joints["uncertainty"][self._joint_count :] = uncertainties

    def _move_shapes(self, joints: Array) -> None:
        scene = self._scene
        self._place_shapes(self._chains, self._base_poses, joints, scene.shapes, self._positions, self._matrices)

    def _move_arm(self, joints: Sequence[float] | Array) -> Array:
        """Place the shapes for this arm's `joints`, and return the joint vector of all arms."""
        all_joints = np.concatenate([joints, self._joints["position"][self._joint_count :]])
        self._move_shapes(all_joints)
        return all_joints

    def _measure_pair(self, index: int, threshold: float) -> float:
        """Return the distance of a pair if it is below `threshold`, and otherwise a lower bound of at least that."""
        scene = self._scene
        selected_count, distance = self._select_near_shapes(
            self._shape_pairs[index], scene.shapes, self._positions, threshold, self._selected
        )
        for first, second in self._selected[:selected_count].tolist():
            distance = min(distance, mujoco.mj_geomDistance(scene.model, self._data, first, second, MAX_DISTANCE, None))
        return distance

    def measure_distances(self, joints: Sequence[float] | Array) -> dict[tuple[str, str], float]:
        """Return the distance of every checked pair at `joints`, up to MAX_DISTANCE. An overlap is negative."""
        self._move_arm(joints)
        return {names: self._measure_pair(index, MAX_DISTANCE) for index, names in enumerate(self._scene.names)}

    def _measure_near_pairs(self, joints: Sequence[float] | Array) -> list[float]:
        """Return the distance of each pair at `joints`, or a lower bound where that is over twice the margin."""
        self._references[:] = self._move_arm(joints)
        distances = [self._measure_pair(index, 2 * self._margin) for index in range(len(self._pairs))]
        self._distances[:] = distances
        return distances

    def list_overlaps(self, joints: Sequence[float] | Array) -> list[str]:
        """Return a description of each pair that overlaps at `joints`."""
        return [
            f"{link} overlaps {other} by {abs(distance) * 1000:.1f} mm"
            for (link, other), distance in zip(self._scene.names, self._measure_near_pairs(joints), strict=True)
            if distance <= 0
        ]

    def accept_start(self, joints: Sequence[float] | Array) -> None:
        """Reduce the margin of each pair that is near it at `joints`, so that the arm can leave and return."""
        for index, distance in enumerate(self._measure_near_pairs(joints)):
            self._set_margin(index, self._compute_start_margin(distance))

    def allow_tool_on_table(self, is_allowed: bool, joints: Array) -> None:
        """Exempt the pair of tool and table, or check it again from `joints`, where they may be touching."""
        if (TOOL, TABLE) in self._scene.names:
            index = self._scene.names.index((TOOL, TABLE))
            self._move_arm(joints)
            margin = self._compute_start_margin(self._measure_pair(index, 2 * self._margin))
            self._set_margin(index, -MAX_DISTANCE * 100 if is_allowed else margin)

    def find_collision(self, path: Array, point_count: int | None = None) -> str | None:
        """Return a description of a collision on the polyline `path`, or None.

        `path` is a C-contiguous float array with a row of joint positions for each of at least two points.
        """
        point_count = point_count or len(path)
        while (index := self._find_open_point(path, point_count, *self._search_arguments)) != _CLEAR:
            self._move_shapes(self._references[index])
            margin = self._margins[index]
            if self._has_other_arms:
                margin += float(self._scene.reach[index] @ self._joints["uncertainty"])
            distance = self._distances[index] = self._measure_pair(index, max(margin, 0.0) + _EXACT_RANGE)
            if not distance >= margin:
                self._cursor[:] = 0.0
                link, other = self._scene.names[index]
                return f"{link} would collide with {other}"
        return None
