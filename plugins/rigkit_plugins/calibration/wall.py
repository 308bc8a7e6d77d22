"""Single-wall calibration (Prager, Rohling, Gee and Berman, 1998): every frame's line must lie in one plane."""

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from rigkit import Array, InputError
from rigkit_plugins.calibration.validation import Rows, compute_held_out_errors, compute_rms

_LINE_NOISE = 0.0002
"""The assumed standard error of a detected line, m."""
_MAX_ERROR = 0.002
"""The limit on a frame corner's standard error, and on the held-out residual, m."""
_NORMAL_COUNT = 1500
_CORNERS = np.array([(0, 0, 1), (1, 0, 1), (0, 1, 1), (1, 1, 1)])


def _sample_hemisphere(count: int) -> Array:
    """Return `count` unit vectors with positive z, evenly spread on a Fibonacci spiral."""
    azimuths = np.arange(count) * np.pi * (3 - 5**0.5)
    heights = (np.arange(count) + 0.5) / count
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])


def _estimate_initial_solution(poses: Array, endpoints: Array) -> tuple[Array, Array]:
    """Return the image's x axis, y axis and origin as rows, and the plane's normal.

    The problem is linear for a fixed normal, so it is solved for a grid of normals and the best is kept.
    """
    normals = _sample_hemisphere(_NORMAL_COUNT)
    homogeneous_endpoints = np.concatenate([endpoints, np.ones((*endpoints.shape[:2], 1))], axis=2)
    terms = np.einsum("fpw,fab->fpawb", homogeneous_endpoints, poses[:, :3, :3]).reshape(-1, 3, 9)
    terms = np.concatenate([terms, np.repeat(poses[:, :3, 3:], 2, axis=0)], axis=2)
    centred_terms = terms - terms.mean(axis=0)
    scatter = np.einsum("sai,sbj->abij", centred_terms, centred_terms)
    moments = np.einsum("na,nb,abij->nij", normals, normals, scatter, optimize=True)
    solutions = -(np.linalg.pinv(moments[:, :9, :9], 1e-12, hermitian=True) @ moments[:, :9, 9:])[..., 0]
    best_index = (moments[:, 9, 9] + (moments[:, 9, :9] * solutions).sum(axis=1)).argmin()
    return solutions[best_index].reshape(3, 3), normals[best_index]


def _count_distinct_poses(poses: Array) -> int:
    """Count the `poses` that differ by about 0.02 rad or 2 mm."""
    return len(np.unique(np.round(poses[:, :3].reshape(-1, 12) / np.tile([0.02, 0.02, 0.02, 0.002], 3)), axis=0))


def fit_image_matrix(poses: Array, pixel_endpoints: Array, image_size: tuple[int, int]) -> tuple[Array, float]:
    """Return the matrix from a pixel to the frame of `poses`, and the lines' held-out distance from the plane in m.

    `pixel_endpoints` has the two (column, row) ends of the line at each pose, and `image_size` is (width, height).
    Raises InputError if the poses do not determine the matrix, or if the lines do not lie in one plane.
    """
    endpoints = pixel_endpoints / image_size
    (x_axis, y_axis, origin), normal = _estimate_initial_solution(poses, endpoints)
    image_rotation = Rotation.align_vectors([x_axis + 1e-12, y_axis + 1e-15], np.eye(3)[:2])[0]
    plane_rotation = Rotation.align_vectors([normal], [(0, 0, 1)])[0]

    # The parameters: 0-2 correct `image_rotation`, 3-5 are the image's origin, 6-7 its width and height,
    # 8-9 correct `plane_rotation`, and 10 is the plane's offset along its normal.
    def compute_basis(parameters: Array) -> Array:
        axes = (image_rotation * Rotation.from_rotvec(parameters[:3])).as_matrix()
        return np.array([axes[:, 0] * parameters[6], axes[:, 1] * parameters[7], parameters[3:6]])

    def compute_errors(parameters: Array, rows: Rows) -> Array:
        local_points = endpoints[rows] @ compute_basis(parameters)[:2] + parameters[3:6]
        points = local_points @ poses[rows, :3, :3].mT + poses[rows, None, :3, 3]
        plane_normal = (plane_rotation * Rotation.from_rotvec([*parameters[8:10], 0])).apply((0, 0, 1))
        return np.ravel(points @ plane_normal - parameters[10])

    def compute_corners(parameters: Array) -> Array:
        return np.ravel(_CORNERS @ compute_basis(parameters))

    initial_parameters = np.array([0, 0, 0, *origin, np.linalg.norm(x_axis), np.linalg.norm(y_axis), 0, 0, 0])
    initial_parameters[10] = compute_errors(initial_parameters, slice(None)).mean()
    solution = least_squares(compute_errors, initial_parameters, args=(slice(None),), method="lm")
    # Frames at one pose have the same pose error, so they count as one observation.
    jacobian = solution.jac * (_count_distinct_poses(poses) / len(poses)) ** 0.5
    _, singular_values, directions = np.linalg.svd(jacobian, full_matrices=False)
    corners = compute_corners(solution.x)
    corner_derivatives = np.array([compute_corners(solution.x + 1e-6 * step) - corners for step in directions]) / 1e-6
    corner_error = _LINE_NOISE * np.linalg.norm(corner_derivatives / singular_values.clip(1e-12)[:, None], axis=0).max()
    if corner_error > _MAX_ERROR or min(np.abs(solution.x[6:8])) < 0.003:
        raise InputError(
            "the poses are too alike to locate the image plane. Tilt the probe to both sides about both axes, by 20 "
            "degrees or more, at several heights, positions and headings."
        )

    def fit_rows(rows: Rows) -> Array:
        return np.asarray(least_squares(compute_errors, solution.x, args=(rows,), method="lm").x)

    residual = compute_rms(compute_held_out_errors(len(poses), fit_rows, compute_errors, fold_count=8))
    if residual > _MAX_ERROR:
        raise InputError(f"the lines lie {residual * 1000:.3g} mm from any one plane. Calibrate `time` first.")
    x_axis, y_axis = compute_basis(solution.x)[:2] / np.reshape(image_size, (2, 1))
    z_axis = np.cross(x_axis, y_axis) / np.sqrt(np.linalg.norm(np.cross(x_axis, y_axis)))
    return np.vstack([np.column_stack([x_axis, y_axis, z_axis, solution.x[3:6]]), (0, 0, 0, 1)]), residual
