"""Locates a scene, and estimates its uncertainty and reliability."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rigkit import Array, InputError
from rigkit.kit.blas import limit_to_one_thread
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_plugins.scattering import sampling
from rigkit_plugins.scattering.fitter import Fits
from rigkit_plugins.scattering.matching import compute_max_distances
from rigkit_plugins.scattering.network import LocationNetwork
from rigkit_plugins.scattering.search import Search, SearchResources, select_distinct

Method = Literal["refine", "network", "sampling"]
_ALTERNATIVE_CHI_SQUARED = 9.2
"""A scene whose chi-squared is within this margin of the best is more than a hundredth as likely."""
_OUTSIDE_PENALTY = 5.0
"""The tie-breaking chi-squared penalty for a disc that crosses the extent's circle, and again if its centre does."""


class Solution(NamedTuple):
    """A located scene, with a row (x, y, radius) for each disc, and the fitted field."""

    scene: Array
    field: ComplexArray
    residual: float
    covariances: Array | None
    """By disc: of x, y and, if it was fitted, the radius."""
    doubt: str
    """The reason that the solution is unreliable, or an empty string."""
    alternatives: list[tuple[Array, float]]
    """Other scenes that fit about as well, each with its residual."""


def _assess_fits(search: Search, resources: SearchResources, values: ComplexArray, fits: Fits) -> Solution:
    problem = resources.problem
    count = fits.scenes.shape[1]
    variance = search.estimate_variance(fits.costs[0], count)
    linearizations = [resources.get_fitter(count, is_fine=True).linearize_scene(scene, values) for scene in fits.scenes]
    deviations = np.sqrt(
        [
            linearization.covariances[:, :2, :2].trace(axis1=1, axis2=2) * variance / 2
            for linearization in linearizations
        ]
    )
    overshoots = np.linalg.norm(fits.scenes[..., :2], axis=-1) - problem.extent
    penalties = (
        ((np.array([overshoots, overshoots + fits.scenes[..., 2]]) / deviations).clip(0) ** 2)
        .clip(max=_OUTSIDE_PENALTY)
        .sum(axis=(0, 2))
    )
    # Twice the negative log of each minimum's probability, by Laplace's approximation.
    deviances = fits.costs / variance + [linearization.log_determinant for linearization in linearizations] + penalties
    order = deviances.argsort()
    scenes = fits.scenes[order]
    deviances = deviances[order]
    costs = fits.costs[order]
    scene = scenes[0]
    cost = costs[0]
    field, covariances, _ = linearizations[order[0]]
    # Few degrees of freedom estimate the noise poorly, so `variance` is a prior with the weight of four more.
    covariances = covariances * (cost + 4 * variance) / (search.count_degrees_of_freedom(count) + 4)
    residual = float(np.sqrt(cost / search.power))
    max_deviation = covariances[:, :2, :2].max() ** 0.5
    is_plausible = (deviances < deviances[0] + _ALTERNATIVE_CHI_SQUARED) | (
        costs < cost + _ALTERNATIVE_CHI_SQUARED / 2 * variance
    )
    indices = np.flatnonzero(is_plausible & (compute_max_distances(scenes, scene) > search.duplicate_distance))
    indices = indices[select_distinct(scenes[indices], search.duplicate_distance, 5)]
    alternatives = [(scenes[index], float(np.sqrt(costs[index] / search.power))) for index in indices]
    if not search.is_explained(cost, len(scene)):
        doubt = f"the residual, {residual:.1%}, is more than noise of {problem.noise:.1%} explains"
    elif alternatives:
        doubt = "another scene fits as well"
    elif max_deviation > scene[:, 2].min() / 2:
        doubt = f"a centre is known only to {max_deviation:.2g}"
    else:
        doubt = ""
    return Solution(scene, field, residual, covariances, doubt, alternatives)


@limit_to_one_thread
def locate_discs(
    resources: SearchResources,
    values: ComplexArray,
    count: int | None,
    method: Method,
    network: LocationNetwork | None,
    initial_scenes: Sequence[Array] = (),
) -> Solution:
    """Locate `count` discs from the measured `values`, or estimate the count if it is None.

    `network` is used only if it was trained for this problem. `initial_scenes` are additional starting points. Raises
    InputError if there are too few values, or if `method` cannot solve the problem.
    """
    problem = resources.problem
    search = Search(resources, values)
    initial_scenes = list(initial_scenes)
    radius = sum(problem.radii) / 2
    if search.count_degrees_of_freedom(count or 1) < 1:
        raise InputError(f"{len(values)} value(s) are too few for {count or 1} disc(s).")
    mismatch = "nothing" if network is None else network.describe_mismatch(problem, count)
    if method == "network" and mismatch:
        raise InputError(
            f"the network was trained for {mismatch}. Use the default method, or `rigkit train scattering`."
        )
    if method == "sampling":
        if count is None:
            raise InputError("direct sampling cannot tell how many discs there are. Add --set count=...")
        initial_scenes.append(np.insert(sampling.find_peaks(problem, values, count), 2, radius, axis=1))
    elif network is not None and not mismatch:
        initial_scenes.append(np.insert(network(problem, values), 2, radius, axis=1))
    if method == "refine":
        subsampled, rows = resources.subsampled
        coarse_search = Search(subsampled, values[rows], initial_scenes)
        fits = coarse_search.fit_unknown_count() if count is None else coarse_search.refine_best(count)
        if subsampled is not resources:
            fits = resources.get_fitter(fits.scenes.shape[1], is_fine=True).fit_scenes(fits.scenes, values)
        return _assess_fits(search, resources, values, fits)
    field = (
        resources.get_fitter(len(initial_scenes[-1]), is_fine=True).linearize_scene(initial_scenes[-1], values).field
    )
    residual = float(np.linalg.norm(values - field) / np.linalg.norm(values))
    return Solution(initial_scenes[-1], field, residual, None, f"method {method} does not look for rival scenes", [])
