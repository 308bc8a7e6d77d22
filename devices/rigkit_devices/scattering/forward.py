"""The scattered field of several obstacles, to a given accuracy, by the faster method for each scene."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rigkit import Array, InputError
from rigkit_devices.scattering import multipole, nystrom
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.bessel import SCRATCH_LENGTH
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Shape, compute_gaps

MAX_OBSTACLES = 16
MAX_SIZE_PARAMETER = 40.0
"""The maximum of k times an obstacle's radius."""
_MAX_EXTRA_CURVE_ORDERS = 26
"""Orders above k times the radius. If a curve needs more, Nystrom's method is faster."""


def encode_material(shape: Shape) -> float:
    """Return the material of `shape` as the kernels take it. See `multipole.MATERIAL_CODES`."""
    return multipole.MATERIAL_CODES.get(shape.material, shape.permittivity**0.5)


def _compute_max_order(shape: Shape, k: float) -> int:
    size = k * shape.circle[1]
    # H_2N(2 k a) must stay far from overflowing.
    is_finite = np.abs(special.yv(2 * np.arange(multipole.MAX_ORDER + 2), 2 * size)) < 1e200
    return min(int(is_finite.sum()) - 2, multipole.MAX_ORDER if shape.is_disc else int(size) + _MAX_EXTRA_CURVE_ORDERS)


def compute_t_matrix(shape: Shape, k: float, order: int, accuracy: float) -> ComplexArray:
    """Return the T-matrix of `shape` at wavenumber `k`, for orders from -`order` to `order`."""
    if not shape.is_disc:
        return nystrom.compute_t_matrix(shape, k, order, accuracy)
    diagonal = np.empty(2 * order + 1, complex)
    multipole.compute_disc_response(
        k * shape.circle[1], encode_material(shape), diagonal, np.empty((2, SCRATCH_LENGTH))
    )
    return np.diag(diagonal)


@functools.lru_cache(64)
def _compute_min_distances(shape: Shape, k: float, accuracy: float) -> Array:
    """Return, for each truncation order, the minimum distance from the shape's centre to any other wave source."""
    max_order = _compute_max_order(shape, k) + 1
    t = np.abs(compute_t_matrix(shape, k, max_order, accuracy))
    n = np.abs(np.arange(-max_order, max_order + 1))
    distances = shape.circle[1] * (1 + np.geomspace(1e-3, 1e3, 160))
    # The field's error is the dropped part of T, between the waves that arrive and, by reciprocity, those that leave.
    incoming = np.hypot(special.jv(n, k * distances[:, None]), special.yv(n, k * distances[:, None])).clip(1)
    terms = t * incoming[:, :, None] * incoming[:, None]
    term_orders = np.maximum.outer(n, n)
    dropped = np.cumsum([terms[:, term_orders == order].max(axis=1) for order in range(max_order, 0, -1)], axis=0)[::-1]
    is_accurate = dropped <= accuracy * np.linalg.norm(t) / 8
    return np.minimum.accumulate(np.where(is_accurate.any(axis=1), distances[is_accurate.argmax(axis=1)], np.inf))


def _compute_clearances(layout: Layout, shapes: Sequence[Shape], centres: ComplexArray) -> tuple[Array, Array]:
    """Return, by scene and obstacle, the smallest gap and the distance from its centre to the nearest wave source."""
    clearances, source_distances = np.full((2, *centres.shape), 1e150)
    for (i, first), (j, second) in itertools.combinations(enumerate(shapes), 2):
        offsets = centres[:, j] - centres[:, i]
        gap = compute_gaps(first, second, offsets, 0.3 * max(first.circle[1], second.circle[1]))
        if (gap <= 0).any():
            location = f" in scene {np.argmax(gap <= 0) + 1}" if len(centres) > 1 else ""
            raise InputError(f"Obstacles {i + 1} and {j + 1} overlap or touch{location}.")
        centre_distance = np.abs(offsets + second.circle[0] - first.circle[0])
        for index, radius, other_radius in (
            (i, first.circle[1], second.circle[1]),
            (j, second.circle[1], first.circle[1]),
        ):
            source_distance = centre_distance - other_radius
            if first.is_disc and second.is_disc:
                # The effective source is the limit point of the images of the neighbour's centre.
                middle = (centre_distance**2 + radius**2 - other_radius**2) / (2 * centre_distance)
                source_distance = middle + np.sqrt(middle**2 - radius**2)
            clearances[:, index] = np.minimum(clearances[:, index], gap)
            source_distances[:, index] = np.minimum(source_distances[:, index], source_distance)
    for (index, shape), point in itertools.product(enumerate(shapes), layout.points):
        gap = shape.compute_distance(point - centres[:, index])
        if (gap <= 0).any():
            raise InputError(f"A source or receiver lies inside obstacle {index + 1}.")
        clearances[:, index] = np.minimum(clearances[:, index], gap / 2)
        source_distances[:, index] = np.minimum(
            source_distances[:, index], np.abs(point - centres[:, index] - shape.circle[0])
        )
    return clearances, source_distances


def _scatter_by_nystrom(
    layout: Layout, shapes: Sequence[Shape], centres: ComplexArray, clearances: Array, accuracy: float
) -> ComplexArray:
    speeds = np.array([np.abs(shape.sample_boundary(256, 1)).max() for shape in shapes])
    min_node_counts = [nystrom.find_min_node_count(shape, layout.k, accuracy) for shape in shapes]
    # The trapezoid rule's error at a point near an edge falls as exp(-nodes gap / speed).
    required_counts = np.maximum(
        min_node_counts, 3 * layout.k * speeds - np.log(5 * accuracy) / np.log1p(clearances / speeds)
    )
    if required_counts.max() > nystrom.NODE_COUNTS[-1]:
        raise InputError(f"A gap of {clearances.min():.2g} is too narrow for an accuracy of {accuracy:g}.")
    groups, group_indices = np.unique(
        np.searchsorted(nystrom.NODE_COUNTS, required_counts), axis=0, return_inverse=True
    )
    fields = np.empty((len(centres), len(layout.angles)), complex)
    for index, group in enumerate(groups):
        fields[group_indices == index] = nystrom.compute_fields(
            layout, shapes, centres[group_indices == index], np.take(nystrom.NODE_COUNTS, group)
        )
    return fields


def scatter(
    layout: Layout,
    shapes: Sequence[Shape],
    centres: ArrayLike,
    accuracy: float = 1e-10,
    method: Literal["auto", "nystrom"] = "auto",
) -> ComplexArray:
    """Return the scattered field at each value of `layout`, with a relative error below `accuracy`.

    `centres` holds (x, y) for each of `shapes`, with optional leading axes for several scenes. `method` "auto" uses the
    T-matrix series where it converges. Raises InputError if an argument is out of range, if obstacles overlap or
    contain a source or receiver, or if `accuracy` cannot be reached.
    """
    coordinates = np.asarray(centres, float)
    if (
        coordinates.shape[-2:] != (len(shapes), 2)
        or not np.isfinite(coordinates).all()
        or not 0 < len(shapes) <= MAX_OBSTACLES
    ):
        raise InputError(f"Give 1 to {MAX_OBSTACLES} shapes, and a finite centre (x, y) for each.")
    if not 1e-12 <= accuracy <= 0.1 or method not in ("auto", "nystrom"):
        raise InputError("The accuracy is from 1e-12 to 0.1, and the method is auto or nystrom.")
    k = layout.k
    positions = coordinates.reshape(-1, len(shapes), 2) @ (1, 1j)
    if not all(
        1e-3 <= k * shape.circle[1] <= MAX_SIZE_PARAMETER / max(encode_material(shape) / 5, 1) for shape in shapes
    ):
        raise InputError(
            f"k times an obstacle's radius must be from 0.001 to {MAX_SIZE_PARAMETER:g}. Do their units agree?"
        )
    clearances, source_distances = _compute_clearances(layout, shapes, positions)
    fields = np.empty((len(positions), len(layout.angles)), complex)
    orders = np.full(len(positions), -1)
    if method == "auto":
        distance_tables = [_compute_min_distances(shape, k, accuracy) for shape in shapes]
        orders = np.max(
            [np.searchsorted(-table, -source_distances[:, j]) for j, table in enumerate(distance_tables)], axis=0
        )
        orders[orders >= min(map(len, distance_tables))] = -1
    order = orders.max(initial=-1)
    if order >= 0:
        buffers = multipole.allocate_workspace(layout, len(shapes), order)
        for j, shape in enumerate(shapes):
            max_order = len(distance_tables[j])
            matrix = compute_t_matrix(shape, k, max_order, accuracy)
            kept = slice(max_order - order, max_order + order + 1)
            buffers.t_matrices[j] = matrix[kept, kept]
            buffers.is_diagonal[j] = shape.is_disc
        multipole.compute_fields(buffers, positions + [shape.circle[0] for shape in shapes], orders, fields)
    needs_nystrom = orders < 0
    if needs_nystrom.any():
        if any(shape.material != "soft" for shape in shapes):
            raise InputError(
                "Only sound-soft scenes can be solved by Nystrom's method, and for the series these obstacles are too "
                "close or too large. Increase `accuracy`, the relative error."
            )
        fields[needs_nystrom] = _scatter_by_nystrom(
            layout, shapes, positions[needs_nystrom], clearances[needs_nystrom], accuracy
        )
    return fields.reshape(*coordinates.shape[:-2], len(layout.angles))


def sample_centres(shapes: Sequence[Shape], count: int, rng: np.random.Generator, extent: float = 2.0) -> Array:
    """Return `count` scenes of (x, y) centres, uniform within `extent` of the origin, with gaps >= `extent` / 20.

    Raises InputError if `shapes` do not fit.
    """
    scenes = np.empty((0, len(shapes)), complex)
    min_gap = extent / 20
    size = (max(count, 500), len(shapes))
    attempt_count = 0
    while len(scenes) < count:
        attempt_count += 1
        if attempt_count > 20 + 1000 * len(scenes) / count:
            raise InputError(f"{len(shapes)} such obstacles could not be placed within {extent:g} of the origin.")
        distances = extent * np.sqrt(rng.random(size))
        candidates = np.asarray(distances * np.exp(2j * np.pi * rng.random(size)), complex)
        for (i, first), (j, second) in itertools.combinations(enumerate(shapes), 2):
            candidates = candidates[
                compute_gaps(first, second, candidates[:, j] - candidates[:, i], min_gap) >= min_gap
            ]
        scenes = np.concatenate([scenes, candidates])
    return np.stack([scenes.real, scenes.imag], axis=-1)[:count]
