"""Convex hulls with few vertices. Lengths are in metres."""

import itertools

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rigkit import Array
from rigkit_devices.robot.model import PoseTuple, Shape

HULL_TOLERANCE = 0.0002
"""How far a point may lie outside a face of its simplified hull."""
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_MIN_HALF_THICKNESS = 0.00005
_SEED_DIRECTIONS = np.array([row for row in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(row)])
_SKEW_DIRECTION = np.sqrt([2.0, 3.0, 5.0])
_CIRCLE_POINT_COUNT = 48
_MAX_ROUNDS = 30
_MAX_PRODUCT_SIZE = 1 << 20


def transform_points(pose: PoseTuple, points: Array) -> Array:
    """Return `points`, an (n, 3) array in the frame `pose`, in that frame's parent."""
    return np.asarray(points @ Rotation.from_quat(pose[3:]).as_matrix().T + pose[:3])


def _find_outside_points(points: Array, planes: Array, tolerance: float) -> tuple[Array, Array]:
    """Return the `points` that are more than `tolerance` outside one of `planes`, and the farthest from each plane."""
    is_outside = np.zeros(len(points), bool)
    farthest: set[int] = set()
    for block in np.array_split(planes, min(len(planes), 1 + len(points) * len(planes) // _MAX_PRODUCT_SIZE)):
        heights = block[:, :3] @ points.T
        is_beyond = heights > tolerance - block[:, 3:]
        is_outside |= is_beyond.any(axis=0)
        farthest.update(heights.argmax(axis=1)[is_beyond.any(axis=1)].tolist())
    return points[is_outside], points[sorted(farthest)]


def compute_hull(points: Array, tolerance: float = HULL_TOLERANCE) -> Array:
    """Return a subset of `points` whose hull is within `tolerance` of theirs. A flat set is given a thickness."""
    # An STL file repeats each vertex about six times. Sorting along a skew direction makes the copies adjacent.
    points = points[np.argsort((points * _SKEW_DIRECTION).sum(axis=1))]
    points = points[np.append(True, np.diff(points, axis=0).any(axis=1))]
    vertices = points[np.unique([(points @ direction).argmax() for direction in _SEED_DIRECTIONS])]
    if np.linalg.matrix_rank(vertices - vertices[0], _MIN_HALF_THICKNESS) < 3:
        vertices, points = (
            (array[:, None] + _MIN_HALF_THICKNESS * _CORNERS).reshape(-1, 3) for array in (vertices, points)
        )
    for _ in range(_MAX_ROUNDS):
        # With Q12, nearly coplanar points are no error.
        hull = ConvexHull(vertices, qhull_options="Q12")
        points, farthest = _find_outside_points(points, hull.equations, tolerance)
        vertices = np.vstack([vertices[hull.vertices], farthest])
        if not len(points):
            break
    return np.vstack([vertices, points])


def sample_surface(shape: Shape) -> Array:
    """Return points, in the shape's own frame, whose hull is `shape` to 0.5% of its radius."""
    if shape.vertices is not None:
        return shape.vertices
    if shape.type == "box":
        return np.asarray(_CORNERS * shape.size)
    radius, half_length, _ = shape.size
    azimuths = np.linspace(0, 2 * np.pi, _CIRCLE_POINT_COUNT, endpoint=False)
    circle = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros_like(azimuths)])
    if shape.type == "cylinder":
        points = radius * circle
    else:
        elevations = np.linspace(-np.pi / 2, np.pi / 2, _CIRCLE_POINT_COUNT // 2 + 1)
        points = np.vstack([circle * np.cos(angle) + (0, 0, np.sin(angle)) for angle in elevations])
        points *= shape.size if shape.type == "ellipsoid" else radius
    if shape.type in ("cylinder", "capsule"):
        points = np.vstack([np.add(points, (0, 0, z)) for z in (-half_length, half_length)])
    return np.asarray(points)
