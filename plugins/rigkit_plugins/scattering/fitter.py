"""Fits a fixed number of discs to measured values, from initial scenes."""

from typing import NamedTuple

import numpy as np

from rigkit import Array
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_devices.scattering.multipole import MAX_ORDER, allocate_workspace
from rigkit_plugins.scattering import gauss_newton
from rigkit_plugins.scattering.problem import Problem


class Fits(NamedTuple):
    """Fitted scenes and their squared residuals, in order of increasing cost."""

    scenes: Array
    costs: Array


class Linearization(NamedTuple):
    """The model and its Jacobian J at one scene."""

    field: ComplexArray
    """The model's field, multiplied by the optimal gain."""
    covariances: Array
    """The covariance of each disc's unknowns, for noise of variance 1."""
    log_determinant: float
    """log det J'J. A sharp minimum holds less probability than a broad one of the same depth."""


def merge_fits(*groups: Fits) -> Fits:
    """Concatenate `groups`, sort by cost, and drop the fits whose cost is not finite."""
    scenes, costs = (np.concatenate(arrays) for arrays in zip(*groups, strict=True))
    order = costs.argsort(kind="stable")[: np.isfinite(costs).sum()]
    return Fits(scenes[order], costs[order])


class Fitter:
    """Fits `count` discs. The search uses low orders and a loose tolerance, and the final fit uses `is_fine`."""

    def __init__(self, problem: Problem, count: int, is_fine: bool = False) -> None:
        layout = problem.layout
        min_radius, max_radius = problem.radii
        size = (
            layout.k
            * (max_radius if is_fine else (min_radius + 3 * max_radius) / 4)
            * max(problem.material_code, 1) ** 0.5
        )
        order = min(int(size + 2 * size ** (1 / 3)) + (5 if is_fine else 1), MAX_ORDER)
        unknowns_per_disc = 2 + (problem.radius is None)
        tolerance = 1e-5 if is_fine else 1e-2
        self._options = gauss_newton.FitOptions(
            order,
            problem.material_code,
            unknowns_per_disc,
            problem.gain,
            problem.bound,
            min_radius,
            max_radius,
            tolerance,
        )
        self._workspace = allocate_workspace(layout, count, order)
        self.unknown_count = unknowns_per_disc * count + 2 * problem.gain
        mode_count = 2 * order + 1
        value_count = len(layout.angles)
        normal_shape = (self.unknown_count + 1, self.unknown_count)
        shapes = (
            (count, 2, mode_count),
            count,
            value_count,
            mode_count,
            count * mode_count,
            (self.unknown_count + 1, value_count),
        )
        self._buffers = gauss_newton.FitBuffers(
            np.zeros(count),
            *(np.zeros(shape, complex) for shape in shapes),
            *(np.zeros(shape) for shape in (normal_shape, normal_shape, (count, 3))),
        )

    def compute_fields(self, scenes: Array) -> ComplexArray:
        """Return the model's field for each of `scenes`."""
        fields = np.empty((len(scenes), len(self._buffers.field)), complex)
        gauss_newton.evaluate_models(
            self._workspace, self._buffers, self._options, np.ascontiguousarray(scenes), fields
        )
        return fields

    def fit_scenes(self, initial_scenes: Array, values: ComplexArray) -> Fits:
        """Fit `values` from each of `initial_scenes`, and return the local minima."""
        scenes = np.array(initial_scenes, float, order="C")
        costs = np.empty(len(initial_scenes))
        gauss_newton.fit_scenes(self._workspace, self._buffers, self._options, scenes, values, costs)
        return merge_fits(Fits(scenes, costs))

    def linearize_scene(self, scene: Array, values: ComplexArray) -> Linearization:
        """Return the field and the covariances at `scene`, for the measured `values`."""
        gain = gauss_newton.linearize_scene(
            self._workspace, self._buffers, self._options, np.ascontiguousarray(scene), values
        )
        normal = self._buffers.normal[:-1]
        scale = np.sqrt(normal.diagonal()) + 1e-150
        eigenvalues, eigenvectors = np.linalg.eigh(normal / np.outer(scale, scale))
        eigenvalues = eigenvalues.clip(1e-14)
        unknowns_per_disc = self._options.unknowns_per_disc
        roots = (eigenvectors / np.sqrt(eigenvalues) / scale[:, None])[: unknowns_per_disc * len(scene)].reshape(
            len(scene), unknowns_per_disc, -1
        )
        return Linearization(gain * self._buffers.field, roots @ roots.mT, float(np.log(eigenvalues * scale**2).sum()))
