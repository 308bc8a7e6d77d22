"""Nystrom's method for sound-soft curves: the combined double and single layer, with Kress's quadrature.

The scattered field is the integral over the boundaries of (dPhi/dn - i eta Phi) density, with Phi = (i/4) H0(k r).
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from rigkit import Array, InputError
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Shape

NODE_COUNTS = (16, 20, 24, 32, 40, 48, 56, 64, 72, 80, 96, 128, 160, 192, 256, 384, 512, 768, 1024)
_BLOCK_SIZE = 200_000
"""The number of matrix entries in one batch."""


class Boundary(NamedTuple):
    """The discretized boundary of one obstacle."""

    points: ComplexArray
    normals: ComplexArray
    """Outward normals, scaled by each node's arc length."""
    single_layer_weights: ComplexArray
    """-i eta times each node's arc length."""
    inverse: ComplexArray
    """Maps the field that must be cancelled at the nodes to the density."""


def _compute_hankels(x: Array) -> tuple[ComplexArray, ComplexArray]:
    values = np.empty((2, *x.shape), complex)
    for component, function in zip(
        (*values.real, *values.imag), (special.j0, special.j1, special.y0, special.y1), strict=True
    ):
        function(x, out=component)
    return values[0], values[1]


def _evaluate_layer(
    k: float,
    directions: ComplexArray,
    hankels: Sequence[ComplexArray] | ComplexArray,
    normals: ComplexArray,
    single_layer_weights: ComplexArray,
) -> ComplexArray:
    """Return each node's potential at a point. `directions` point from the nodes, and `hankels` are H0 and H1."""
    return hankels[0] * (0.25j * single_layer_weights) + hankels[1] * (0.25j * k) * (
        directions.real * normals.real + directions.imag * normals.imag
    )


@functools.lru_cache(64)
def discretize_boundary(shape: Shape, k: float, node_count: int) -> Boundary:
    """Return the boundary of `shape` with `node_count` nodes, at wavenumber `k`."""
    step = 2 * np.pi / node_count
    points, velocity, acceleration = (shape.sample_boundary(node_count, n) for n in range(3))
    normals = -1j * step * velocity
    single_layer_weights = -1j * max(k, 1 / shape.circle[1]) * step * np.abs(velocity)
    offsets = points[:, None] - points + np.eye(node_count)
    hankels = _compute_hankels(k * np.abs(offsets))
    parameters = step * np.arange(node_count)
    matrix = _evaluate_layer(k, offsets / np.abs(offsets), hankels, normals, single_layer_weights)
    # The kernel is a smooth part plus `log_coefficient` times log(4 sin^2((s - t) / 2)), which has exact weights.
    log_coefficient = _evaluate_layer(
        k, offsets / np.abs(offsets), np.real(hankels) * (1j / np.pi), normals, single_layer_weights
    )
    np.fill_diagonal(log_coefficient, -single_layer_weights / (4 * np.pi))
    limit = 0.25j - (np.euler_gamma + np.log(k * np.abs(velocity) / 2)) / (2 * np.pi)
    np.fill_diagonal(matrix, single_layer_weights * limit - step * (acceleration / velocity).imag / (4 * np.pi))
    weights = -node_count * np.fft.irfft(np.append(0, 1 / np.arange(1, node_count // 2 + 1)))
    weights[1:] -= np.log(4 * np.sin(parameters[1:] / 2) ** 2)
    return Boundary(
        points,
        normals,
        single_layer_weights,
        linalg.inv(np.eye(node_count) / 2 + matrix + linalg.circulant(weights) * log_coefficient),
    )


def _compute_incident(layout: Layout, points: ComplexArray) -> ComplexArray:
    directions = layout.sources[0]
    if layout.source_distance < np.inf:
        return 0.25j * _compute_hankels(layout.k * np.abs(points[..., None] + layout.source_distance * directions))[0]
    return np.exp(1j * layout.k * (points[..., None] * directions.conj()).real)


def _compute_radiation(layout: Layout, boundary: Boundary, centres: ComplexArray) -> ComplexArray:
    """Return the radiation matrix, indexed by scene, receiver and node."""
    k = layout.k
    directions = layout.receivers[0][:, None]
    if layout.receiver_distance < np.inf:
        offsets = layout.receiver_distance * directions - boundary.points - centres[:, None, None]
        return _evaluate_layer(
            k,
            offsets / np.abs(offsets),
            _compute_hankels(k * np.abs(offsets)),
            boundary.normals,
            boundary.single_layer_weights,
        )
    node_phases, centre_phases = (
        np.exp(-1j * k * (positions * directions.conj()).real)
        for positions in (boundary.points, centres[:, None, None])
    )
    return centre_phases * _evaluate_layer(
        k,
        directions,
        layout.far_factor * np.array([node_phases, -1j * node_phases]),
        boundary.normals,
        boundary.single_layer_weights,
    )


def _solve_scenes(layout: Layout, boundaries: list[Boundary], centres: ComplexArray) -> ComplexArray:
    """Each boundary's diagonal block is already inverted, which leaves a Schur complement without the first."""
    ends = np.cumsum([0, *(len(boundary.points) for boundary in boundaries)])
    blocks = [slice(*pair) for pair in itertools.pairwise(ends)]
    points = [boundary.points + centres[:, [j]] for j, boundary in enumerate(boundaries)]
    density = np.concatenate(
        [
            -boundary.inverse @ _compute_incident(layout, nodes)
            for boundary, nodes in zip(boundaries, points, strict=True)
        ],
        axis=1,
    )
    if len(boundaries) > 1:
        system = np.zeros((len(centres), ends[-1], ends[-1]), complex)
        first = blocks[0]
        rest = slice(ends[1], None)
        for i, j in itertools.combinations(range(len(boundaries)), 2):
            offsets = points[i][:, :, None] - points[j][:, None]
            distances = np.abs(offsets)
            terms = [offsets * (1 / distances), *_compute_hankels(layout.k * distances)]
            for target, source, (unit, *hankels) in ((i, j, terms), (j, i, [-terms[0].mT, terms[1].mT, terms[2].mT])):
                coupling = _evaluate_layer(
                    layout.k, unit, hankels, boundaries[source].normals, boundaries[source].single_layer_weights
                )
                system[:, blocks[target], blocks[source]] = boundaries[target].inverse @ coupling
        schur = system[:, rest, rest] - system[:, rest, first] @ system[:, first, rest] + np.eye(ends[-1] - ends[1])
        density[:, rest] = np.linalg.solve(schur, density[:, rest] - system[:, rest, first] @ density[:, first])
        density[:, first] -= system[:, first, rest] @ density[:, rest]
    fields = np.asarray(
        sum(
            _compute_radiation(layout, boundary, centres[:, j]) @ density[:, blocks[j]]
            for j, boundary in enumerate(boundaries)
        )
    )
    return fields[:, layout.receivers[1], layout.sources[1]]


def compute_fields(
    layout: Layout, shapes: Sequence[Shape], centres: ComplexArray, node_counts: Sequence[int]
) -> ComplexArray:
    """Return each scene's field. `centres` is complex, by scene and obstacle. `node_counts` is even, by obstacle."""
    boundaries = [
        discretize_boundary(shape, layout.k, int(count)) for shape, count in zip(shapes, node_counts, strict=True)
    ]
    batch_size = max(_BLOCK_SIZE // (sum(node_counts) * max(sum(node_counts), len(layout.angles))), 1)
    return np.concatenate(
        [
            _solve_scenes(layout, boundaries, centres[start : start + batch_size])
            for start in range(0, len(centres), batch_size)
        ]
    )


@functools.lru_cache(64)
def find_min_node_count(shape: Shape, k: float, accuracy: float) -> int:
    """Return the fewest nodes that give the far field of `shape` alone to `accuracy`, or raise InputError."""
    layout = Layout.arc(k, 16, incidence=(0.3, 1.9, 3.5))
    origin = np.zeros((1, 1), complex)
    lower_bound = max(2 * k * shape.circle[1], max(abs(order) for order, _ in shape.harmonics))
    solutions = (
        (count, compute_fields(layout, [shape], origin, [count])) for count in NODE_COUNTS if count > lower_bound
    )
    for (count, coarse), (_, fine) in itertools.pairwise(solutions):
        if np.linalg.norm(coarse - fine) <= max(accuracy / 3, 1e-13) * np.linalg.norm(fine):
            return count
    raise InputError(
        f"{NODE_COUNTS[-1]} nodes do not give a shape's field to {accuracy:g}: it is too large for this "
        "wavenumber, or not smooth enough. Increase `accuracy`, the relative error."
    )


@functools.lru_cache(16)
def compute_t_matrix(shape: Shape, k: float, order: int, accuracy: float) -> ComplexArray:
    """Return the T-matrix of `shape` up to `order`, about the centre of its enclosing circle."""
    boundary = discretize_boundary(
        shape, k, min(2 * find_min_node_count(shape, k, accuracy) + 4 * order, NODE_COUNTS[-1])
    )
    z = k * (boundary.points - shape.circle[0])
    n = np.arange(-order - 1, order + 2)[:, None]
    waves = special.jv(n, np.abs(z)) * np.exp(1j * n * np.angle(z))
    normal_derivatives = k / 2 * (waves[:-2] * boundary.normals - waves[2:] * boundary.normals.conj())
    return np.asarray(
        -0.25j
        * (normal_derivatives.conj() + waves[1:-1].conj() * boundary.single_layer_weights)
        @ boundary.inverse
        @ waves[1:-1].T
    )
