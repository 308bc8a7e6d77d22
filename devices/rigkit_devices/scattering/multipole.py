"""The T-matrix method: each obstacle's field is a series of cylinder waves, coupled by Graf's addition theorem.

With a the outgoing amplitudes, b the incident ones and G the coupling, (1 - T G) a = T b. An array of orders -N to N
holds order n at N + n.
"""

from math import cos, inf, sin
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit.kit.kernels import inline_kernel, kernel
from rigkit_devices.scattering.arrays import ComplexArray, IndexArray
from rigkit_devices.scattering.bessel import SCRATCH_LENGTH, compute_bessel_j, compute_hankel_01, compute_outgoing_waves
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.products import add_scaled, compute_dot, multiply_complex

MAX_ORDER = 60
MATERIAL_CODES = {"soft": -1.0, "hard": 0.0}
"""The kernels take a disc's material as one number: one of these codes, or its refractive index."""


class Workspace(NamedTuple):
    """A layout, and the buffers that the kernels fill."""

    k: float
    source_distance: float
    receiver_distance: float
    sources: ComplexArray
    receivers: ComplexArray
    source_indices: IndexArray
    receiver_indices: IndexArray
    far_modes: ComplexArray
    """The far field of each order at each receiver, for an obstacle at the origin."""
    t_matrices: ComplexArray
    """Each obstacle's T-matrix, to the highest order."""
    is_diagonal: NDArray[np.bool_]
    coupling: ComplexArray
    system: ComplexArray
    incident: ComplexArray
    amplitudes: ComplexArray
    radiation: ComplexArray
    row: ComplexArray
    scratch: Array


def allocate_workspace(layout: Layout, count: int, order: int) -> Workspace:
    """Allocate the buffers for `count` obstacles in `layout`, up to the multipole order `order`."""
    sources, source_indices = layout.sources
    receivers, receiver_indices = layout.receivers
    size = 2 * order + 1
    far_modes = layout.far_factor * (-1j * receivers[:, None]) ** np.arange(-order, order + 1)

    def allocate_zeros(*shape: int) -> ComplexArray:
        return np.zeros(shape, complex)

    return Workspace(
        k=float(layout.k),
        source_distance=float(layout.source_distance),
        receiver_distance=float(layout.receiver_distance),
        sources=sources,
        receivers=receivers,
        source_indices=source_indices,
        receiver_indices=receiver_indices,
        far_modes=far_modes,
        t_matrices=allocate_zeros(count, size, size),
        is_diagonal=np.ones(count, bool),
        coupling=allocate_zeros(count, count, 2 * size),
        system=allocate_zeros(count * size, count * size),
        incident=allocate_zeros(len(sources), count * size),
        amplitudes=allocate_zeros(len(sources), count * size),
        radiation=allocate_zeros(len(receivers), count * size),
        row=allocate_zeros(size),
        scratch=np.zeros((3, SCRATCH_LENGTH)),
    )


@kernel
def compute_disc_response(x: float, material: float, response: ComplexArray, scratch: Array) -> None:
    """Fill `response` with the diagonal of the T-matrix of a disc with k a = `x` and the material code `material`."""
    order = len(response) // 2
    outer = scratch[0]
    inner = scratch[1]
    hankel, next_hankel = compute_hankel_01(x, outer)
    compute_bessel_j(x, order + 1, outer)
    if material > 0:
        compute_bessel_j(material * x, order + 1, inner)
    for n in range(order + 1):
        # The boundary condition is alpha u = beta du/d(kr), and f_n' = n f_n / x - f_(n+1).
        alpha = 1.0 if material < 0 else 0.0
        beta = 0.0 if material < 0 else 1.0
        if material > 0:
            alpha = n / x * inner[n] - material * inner[n + 1]
            beta = inner[n]
        alpha -= beta * n / x
        denominator = alpha * hankel + beta * next_hankel
        response[order + n] = response[order - n] = (
            -(alpha * outer[n] + beta * outer[n + 1]) / denominator if denominator != 0 else 0j
        )
        following = 2 * (n + 1) / x * next_hankel - hankel
        hankel = next_hankel
        next_hankel = following


@inline_kernel
def _evaluate_plane_wave(k: float, direction: complex, point: complex) -> complex:
    phase = k * (direction.real * point.real + direction.imag * point.imag)
    return complex(cos(phase), sin(phase))


@kernel
def _assemble_system(buffers: Workspace, centres: ComplexArray, order: int) -> None:
    count = len(centres)
    size = 2 * order + 1
    offset = buffers.t_matrices.shape[1] // 2 - order
    for j in range(count):
        for other in range(j):
            # Stored so that the coupling from order m of `other` to order n of `j` is at index 2 order + m - n.
            compute_outgoing_waves(
                buffers.k * (centres[j] - centres[other]), 2 * order, buffers.coupling[j, other], buffers.scratch[0]
            )
            for p in range(2 * size - 1):
                buffers.coupling[other, j, p] = (
                    -buffers.coupling[j, other, p] if p % 2 else buffers.coupling[j, other, p]
                )
    for j in range(count):
        for n in range(size):
            row = buffers.system[j * size + n]
            row[: count * size] = 0
            row[j * size + n] = 1
            for other in range(count):
                if other != j:
                    for m in range(n, n + 1) if buffers.is_diagonal[j] else range(size):
                        block = row[other * size : (other + 1) * size]
                        add_scaled(
                            block,
                            -buffers.t_matrices[j, offset + n, offset + m],
                            buffers.coupling[j, other, 2 * order - m :],
                        )


@kernel
def _factorize_system(system: ComplexArray, size: int, unknown_count: int) -> None:
    """LU-factorize `system` in place.

    The first block is the identity, so this is a Schur complement. The matrix is the identity minus a small term, so it
    needs no pivoting, and therefore no scaling of the orders.
    """
    for i in range(size, unknown_count):
        row = system[i]
        for j in range(i):
            start = max(j + 1, size)
            if j >= size:
                row[j] = multiply_complex(row[j], system[j, j])
            add_scaled(row[start:unknown_count], -row[j], system[j, start:])
        row[i] = 1 / row[i]


@kernel
def solve_system(system: ComplexArray, size: int, x: ComplexArray) -> None:
    """Overwrite the right-hand side `x` with the solution, using the LU factors from `compute_field`."""
    unknown_count = len(x)
    for i in range(size, unknown_count):
        x[i] -= compute_dot(x[:i], system[i])
    for i in range(unknown_count - 1, -1, -1):
        start = max(i + 1, size)
        x[i] = multiply_complex(x[i] - compute_dot(x[start:], system[i, start:]), system[i, i])


@kernel
def _compute_incident_and_radiation(buffers: Workspace, centres: ComplexArray, order: int) -> None:
    size = 2 * order + 1
    offset = buffers.t_matrices.shape[1] // 2 - order
    for j in range(len(centres)):
        for source in range(len(buffers.sources)):
            incident = buffers.incident[source, j * size : (j + 1) * size]
            direction = buffers.sources[source]
            if buffers.source_distance < inf:
                compute_outgoing_waves(
                    buffers.k * (centres[j] + buffers.source_distance * direction),
                    order,
                    buffers.row,
                    buffers.scratch[0],
                )
                for n in range(size):
                    incident[n] = 0.25j * buffers.row[size - 1 - n]
            else:
                positive = negative = _evaluate_plane_wave(buffers.k, direction, centres[j])
                for n in range(order + 1):
                    incident[order + n] = positive
                    incident[order - n] = negative
                    positive = multiply_complex(positive, multiply_complex(1j, direction.conjugate()))
                    negative = multiply_complex(negative, multiply_complex(-1j, direction))
            for n in range(size):
                t_row = buffers.t_matrices[j, offset + n, offset:]
                buffers.amplitudes[source, j * size + n] = (
                    multiply_complex(t_row[n], incident[n]) if buffers.is_diagonal[j] else compute_dot(incident, t_row)
                )
        for receiver in range(len(buffers.receivers)):
            radiation = buffers.radiation[receiver, j * size : (j + 1) * size]
            if buffers.receiver_distance < inf:
                compute_outgoing_waves(
                    buffers.k * (buffers.receiver_distance * buffers.receivers[receiver] - centres[j]),
                    order,
                    radiation,
                    buffers.scratch[0],
                )
            else:
                wave = _evaluate_plane_wave(-buffers.k, buffers.receivers[receiver], centres[j])
                modes = buffers.far_modes[receiver, offset:]
                for n in range(size):
                    radiation[n] = multiply_complex(wave, modes[n])


@kernel
def compute_field(buffers: Workspace, centres: ComplexArray, order: int, field: ComplexArray) -> None:
    """Fill `field` with the scattered field of obstacles at `centres`, whose T-matrices are in `buffers`."""
    size = 2 * order + 1
    unknown_count = len(centres) * size
    _assemble_system(buffers, centres, order)
    _factorize_system(buffers.system, size, unknown_count)
    _compute_incident_and_radiation(buffers, centres, order)
    for source in range(len(buffers.sources)):
        solve_system(buffers.system, size, buffers.amplitudes[source, :unknown_count])
    for m in range(len(field)):
        field[m] = compute_dot(
            buffers.amplitudes[buffers.source_indices[m], :unknown_count],
            buffers.radiation[buffers.receiver_indices[m]],
        )


@kernel
def compute_fields(buffers: Workspace, centres: ComplexArray, orders: IndexArray, fields: ComplexArray) -> None:
    """Fill a row of `fields` for each scene in `centres`. A scene whose entry in `orders` is negative is skipped."""
    for scene in range(len(centres)):
        if orders[scene] >= 0:
            compute_field(buffers, centres[scene], orders[scene], fields[scene])
