"""Damped Gauss-Newton over the centres and radii of discs, with the exact Jacobian of the multipole model.

Moving a disc by d changes its T-matrix by (T D - D T) d, where D shifts the orders by one. So each column of the
Jacobian costs one more solve with the factors that the field has already needed.
"""

from math import inf, sqrt
from typing import NamedTuple

from rigkit import Array
from rigkit.kit.kernels import inline_kernel, kernel
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.multipole import Workspace, compute_disc_response, compute_field, solve_system
from rigkit_devices.scattering.products import compute_dot, multiply_complex

_RELATIVE_RADIUS_STEP = 1e-6
_MAX_STEPS = 60


class FitOptions(NamedTuple):
    """The model, the bounds and the stopping criterion of a fit."""

    order: int
    material: float
    unknowns_per_disc: int
    """2, or 3 if the radius is fitted."""
    fits_gain: bool
    max_centre_distance: float
    min_radius: float
    max_radius: float
    tolerance: float
    """The fit stops when a step lowers the cost by less than this fraction."""


class FitBuffers(NamedTuple):
    """The buffers that the kernels fill. The unknowns are ordered by disc, followed by the two of the gain."""

    radii: Array
    """The radii for which `responses` were computed."""
    responses: ComplexArray
    """Each disc's T-matrix diagonal, and its derivative with respect to the radius."""
    centres: ComplexArray
    field: ComplexArray
    incoming: ComplexArray
    perturbation: ComplexArray
    jacobian: ComplexArray
    normal: Array
    """J'J, with J'r as one more row."""
    factor: Array
    trial: Array


@kernel
def evaluate_model(workspace: Workspace, buffers: FitBuffers, options: FitOptions, scene: Array) -> None:
    """Fill `buffers.field` with the field of `scene`, whose rows are x, y and radius."""
    for j in range(len(scene)):
        buffers.centres[j] = complex(scene[j, 0], scene[j, 1])
        radius = scene[j, 2]
        if radius != buffers.radii[j]:
            buffers.radii[j] = radius
            t = buffers.responses[j, 0]
            derivative = buffers.responses[j, 1]
            compute_disc_response(workspace.k * radius, options.material, t, workspace.scratch)
            compute_disc_response(
                workspace.k * radius * (1 + _RELATIVE_RADIUS_STEP), options.material, derivative, workspace.scratch
            )
            for n in range(len(t)):
                workspace.t_matrices[j, n, n] = t[n]
                derivative[n] = (derivative[n] - t[n]) * (1 / (_RELATIVE_RADIUS_STEP * radius))
    compute_field(workspace, buffers.centres, options.order, buffers.field)


@kernel
def evaluate_models(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, scenes: Array, fields: ComplexArray
) -> None:
    """Fill a row of `fields` for each of `scenes`."""
    for index in range(len(scenes)):
        evaluate_model(workspace, buffers, options, scenes[index])
        for m in range(len(buffers.field)):
            fields[index, m] = buffers.field[m]


@inline_kernel
def _compute_abs_squared(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@kernel
def _compute_cost(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, scene: Array, values: ComplexArray
) -> tuple[float, complex]:
    """Return the squared residual, and the gain that minimizes it."""
    evaluate_model(workspace, buffers, options, scene)
    gain = 1 + 0j
    total = 0.0
    if options.fits_gain:
        correlation = 0j
        power = 1e-300
        for m in range(len(values)):
            correlation = correlation + multiply_complex(buffers.field[m].conjugate(), values[m])
            power = power + _compute_abs_squared(buffers.field[m])
        gain = correlation * (1 / power)
    for m in range(len(values)):
        total += _compute_abs_squared(values[m] - multiply_complex(gain, buffers.field[m]))
    return (total if total < inf else inf), gain


@inline_kernel
def _shift_orders(series: ComplexArray, n: int, axis: int) -> complex:
    """Return (D series)[n] divided by k / 2."""
    above = series[n + 1] if n + 1 < len(series) else 0j
    below = series[n - 1] if n else 0j
    return complex(1j * (above + below) if axis else above - below)


@kernel
def _compute_normal_matrix(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, gain: complex, values: ComplexArray
) -> None:
    """Fill `buffers.normal` at the scene that was last passed to `evaluate_model`."""
    count = len(buffers.centres)
    order = options.order
    size = 2 * options.order + 1
    first = 0
    for source in range(len(workspace.sources)):
        last = first
        while last < len(values) and workspace.source_indices[last] == source:
            last += 1
        for j in range(count):
            amplitudes = workspace.amplitudes[source, j * size : (j + 1) * size]
            t = buffers.responses[j]
            for n in range(size):
                buffers.incoming[n] = workspace.incident[source, j * size + n]
                for other in range(count):
                    if other != j:
                        other_amplitudes = workspace.amplitudes[source, other * size : (other + 1) * size]
                        buffers.incoming[n] += compute_dot(
                            other_amplitudes, workspace.coupling[j, other, 2 * order - n :]
                        )
            for axis in range(options.unknowns_per_disc):
                buffers.perturbation[:] = 0
                for n in range(size):
                    if axis == 2:
                        buffers.perturbation[j * size + n] = t[1, n] * buffers.incoming[n]
                    else:
                        buffers.perturbation[j * size + n] = (
                            workspace.k
                            / 2
                            * (t[0, n] * _shift_orders(buffers.incoming, n, axis) - _shift_orders(amplitudes, n, axis))
                        )
                solve_system(workspace.system, size, buffers.perturbation)
                for m in range(first, last):
                    buffers.jacobian[j * options.unknowns_per_disc + axis, m] = multiply_complex(
                        gain, compute_dot(buffers.perturbation, workspace.radiation[workspace.receiver_indices[m]])
                    )
        first = last
    unknown_count = len(buffers.jacobian) - 1
    for m in range(len(values)):
        buffers.jacobian[unknown_count, m] = values[m] - multiply_complex(gain, buffers.field[m])
        if options.fits_gain:
            buffers.jacobian[unknown_count - 2, m] = buffers.field[m]
            buffers.jacobian[unknown_count - 1, m] = 1j * buffers.field[m]
    for a in range(unknown_count + 1):
        for b in range(min(a + 1, unknown_count)):
            column_a = buffers.jacobian[a]
            column_b = buffers.jacobian[b]
            total = 0.0
            for m in range(len(values)):
                total += column_a[m].real * column_b[m].real + column_a[m].imag * column_b[m].imag
            buffers.normal[a, b] = total


@kernel
def _solve_step(normal: Array, damping: float, factor: Array) -> None:
    """Solve for the damped step by Cholesky factorization, into the last row of `factor`."""
    n = len(normal) - 1
    for a in range(n + 1):
        for b in range(min(a + 1, n)):
            total = normal[a, b] * (1 + damping) if a == b else normal[a, b]
            for c in range(b):
                total -= factor[a, c] * factor[b, c]
            factor[a, b] = sqrt(max(total, 1e-300)) if a == b else total / factor[b, b]
    for a in range(n - 1, -1, -1):
        factor[n, a] /= factor[a, a]
        for b in range(a):
            factor[n, b] -= factor[n, a] * factor[a, b]


@kernel
def _enforce_constraints(scene: Array, options: FitOptions) -> bool:
    """Clamp the radii and centres of `scene`, and separate overlapping discs. Return whether that succeeded."""
    for _ in range(8):
        overlap_count = 0
        for j in range(len(scene)):
            scene[j, 2] = min(max(scene[j, 2], options.min_radius), options.max_radius)
            scale = min(options.max_centre_distance / sqrt(scene[j, 0] ** 2 + scene[j, 1] ** 2 + 1e-300), 1.0)
            scene[j, 0] = scene[j, 0] * scale
            scene[j, 1] = scene[j, 1] * scale
            for i in range(j):
                dx = scene[j, 0] - scene[i, 0]
                dy = scene[j, 1] - scene[i, 1]
                radius_sum = scene[i, 2] + scene[j, 2]
                distance = sqrt(dx * dx + dy * dy)
                if not distance > 1.002 * radius_sum:
                    overlap_count += 1
                    separation = (1.01 * radius_sum / max(distance, 1e-9 * radius_sum) - 1) / 2
                    scene[j, 0] = scene[j, 0] + separation * dx
                    scene[j, 1] = scene[j, 1] + separation * dy
                    scene[i, 0] = scene[i, 0] - separation * dx
                    scene[i, 1] = scene[i, 1] - separation * dy
        if not overlap_count:
            return True
    return False


@kernel
def _apply_step(scene: Array, steps: Array, unknowns_per_disc: int, trial: Array) -> float:
    """Write `scene` plus `steps` to `trial`. Return the L1 norm of `steps`."""
    length = 0.0
    for j in range(len(scene)):
        trial[j, 2] = scene[j, 2]
        for axis in range(unknowns_per_disc):
            trial[j, axis] = scene[j, axis] + steps[j * unknowns_per_disc + axis]
            length += abs(steps[j * unknowns_per_disc + axis])
    return length


@kernel
def _fit_scene(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, scene: Array, values: ComplexArray
) -> float:
    if not _enforce_constraints(scene, options):
        return inf
    cost, gain = _compute_cost(workspace, buffers, options, scene, values)
    _compute_normal_matrix(workspace, buffers, options, gain, values)
    damping = 1e-3
    for _ in range(_MAX_STEPS):
        _solve_step(buffers.normal, damping, buffers.factor)
        if (
            workspace.k * _apply_step(scene, buffers.factor[-1], options.unknowns_per_disc, buffers.trial)
            < 1e-6 * options.tolerance
            or damping > 100
        ):
            break
        if _enforce_constraints(buffers.trial, options):
            trial_cost, gain = _compute_cost(workspace, buffers, options, buffers.trial, values)
            if trial_cost < cost:
                for j in range(len(scene)):
                    scene[j, 0] = buffers.trial[j, 0]
                    scene[j, 1] = buffers.trial[j, 1]
                    scene[j, 2] = buffers.trial[j, 2]
                if cost - trial_cost < options.tolerance * cost:
                    return trial_cost
                cost = trial_cost
                damping = damping / 5
                _compute_normal_matrix(workspace, buffers, options, gain, values)
                continue
        damping = 10 * damping + 0.02
    return cost


@kernel
def fit_scenes(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, scenes: Array, values: ComplexArray, costs: Array
) -> None:
    """Move each of `scenes` to its local minimum, and fill `costs`. `values` must be sorted by source."""
    for index in range(len(scenes)):
        costs[index] = _fit_scene(workspace, buffers, options, scenes[index], values)


@kernel
def linearize_scene(
    workspace: Workspace, buffers: FitBuffers, options: FitOptions, scene: Array, values: ComplexArray
) -> complex:
    """Fill `buffers` with the field and the normal matrix of `scene`. Return the optimal gain."""
    gain = _compute_cost(workspace, buffers, options, scene, values)[1]
    _compute_normal_matrix(workspace, buffers, options, gain, values)
    return gain
