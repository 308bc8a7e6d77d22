"""Searches for the scene that explains the values: from the likeliest initial scenes first, then more widely."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from rigkit import Array
from rigkit_devices.scattering.arrays import ComplexArray, IndexArray
from rigkit_plugins.scattering.fitter import Fits, Fitter, merge_fits
from rigkit_plugins.scattering.library import Library
from rigkit_plugins.scattering.matching import compute_max_distances
from rigkit_plugins.scattering.problem import MAX_COUNT, Problem

_FIRST_STAGE_SIZE = 8
_MIN_DEGREES_OF_FREEDOM = 16
"""With this many more real values than unknowns, a wrong scene rarely fits to within the noise."""
_DISC_PENALTY = 22.0
"""The decrease in chi-squared that an additional disc, at any position, rarely achieves by fitting noise."""


class SearchResources:
    """The libraries and fitters of `problem`, created on first use."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._libraries: dict[int, Library] = {}
        self._fitters: dict[tuple[int, bool], Fitter] = {}

    @cached_property
    def subsampled(self) -> tuple[SearchResources, IndexArray]:
        """The resources for searching a subset of the values if there are many, and the row indices of that subset."""
        problem, rows = self.problem.subsample_values(400, 8)
        return self if len(rows) == len(self.problem.layout.angles) else SearchResources(problem), rows

    def get_library(self, count: int) -> Library:
        """Return the library of scenes with `count` discs."""
        if count not in self._libraries:
            self._libraries[count] = Library(self.problem, count)
        return self._libraries[count]

    def get_fitter(self, count: int, is_fine: bool = False) -> Fitter:
        """Return the fitter for `count` discs."""
        if (count, is_fine) not in self._fitters:
            self._fitters[count, is_fine] = Fitter(self.problem, count, is_fine)
        return self._fitters[count, is_fine]


def select_distinct(scenes: Array, distance: float, max_count: int) -> list[int]:
    """Return the index of the first scene in each group within `distance`, for up to `max_count` groups."""
    remaining = np.arange(len(scenes))
    selected = list[int]()
    while len(remaining) and len(selected) < max_count:
        selected.append(int(remaining[0]))
        remaining = remaining[compute_max_distances(scenes[remaining], scenes[remaining[0]]) > distance]
    return selected


class Search:
    """An incremental search for the scenes that fit `values`."""

    def __init__(self, resources: SearchResources, values: ComplexArray, initial_scenes: Sequence[Array] = ()) -> None:
        """`initial_scenes` are additional starting points, with any number of discs."""
        self._resources = resources
        self._values = values
        self._initial_scenes = initial_scenes
        self.problem = resources.problem
        self.power = float(np.vdot(values, values).real)
        self.variance = self.power / (2 * len(values)) * self.problem.noise**2 / (1 + self.problem.noise**2)
        """The noise variance of each real number, from `problem.noise`."""
        self.duplicate_distance = min(0.5 / self.problem.layout.k, self.problem.extent / 20)
        """Scenes whose discs are within this distance are duplicates."""
        self._fits: dict[int, Fits] = {}
        self._stages: dict[int, Iterator[tuple[int, Array]]] = {}
        self._completed_stages: dict[int, int] = {}

    def count_degrees_of_freedom(self, count: int) -> int:
        """Return the number of real values minus the number of unknowns of `count` discs."""
        return 2 * len(self._values) - self._resources.get_fitter(count).unknown_count

    def is_explained(self, cost: float, count: int, significance: float = 1e-3) -> bool:
        """Return whether `cost` passes a chi-squared test against the configured noise, at the level `significance`."""
        return bool(cost <= self.variance * special.chdtri(max(self.count_degrees_of_freedom(count), 1), significance))

    def estimate_variance(self, cost: float, count: int) -> float:
        """Return the configured noise variance, unless `cost` shows that the variance is lower or higher."""
        freedom = max(self.count_degrees_of_freedom(count), 1)
        return float(
            max(min(self.variance, cost / special.chdtri(freedom, 0.99)), cost / freedom, 1e-10 * self.variance)
        )

    def _add_disc(self, scenes: Array, candidate_count: int) -> Array:
        """Return each of `scenes` with a disc added at the `candidate_count` best positions for its residual."""
        single_discs = self._resources.get_library(1)
        starts = []
        for scene, field in zip(
            scenes, self._resources.get_fitter(scenes.shape[1]).compute_fields(scenes), strict=True
        ):
            residual = self._values - field * (
                np.vdot(field, self._values) / np.vdot(field, field) if self.problem.gain else 1
            )
            # A shadowed disc has a different incident wave, so also match its field up to a gain.
            for ignore_gain in {True, self.problem.gain}:
                candidates = single_discs.find_nearest(residual, 30 * candidate_count, ignore_gain)
                starts += [
                    np.vstack([scene, candidates[index]])
                    for index in select_distinct(candidates, 2 * self.duplicate_distance, candidate_count)
                ]
        return np.array(starts)

    def _get_best_scenes(self, count: int, max_count: int) -> Array:
        scenes = self._fits[count].scenes[:200]
        return scenes[select_distinct(scenes, 2 * self.duplicate_distance, max_count)]

    def _generate_stages(self, count: int) -> Iterator[Array]:
        """Yield the initial scenes in stages, from cheap and likely to exhaustive."""
        library = self._resources.get_library(count)
        gain = self.problem.gain
        initial_scenes = [scene for scene in self._initial_scenes if len(scene) == count]
        yield np.array([*initial_scenes, *library.find_nearest(self._values, _FIRST_STAGE_SIZE, gain)])
        nearest = library.find_nearest(self._values, 1024, gain)
        for start, end, beam_width in ((_FIRST_STAGE_SIZE, 40, 2), (40, 200, 4), (200, 1024, 8)):
            if count < 3 or start < 200:
                yield nearest[start:end]
            if count > 1:
                self.find_minima(count - 1, max_stages=5)
                yield self._add_disc(self._get_best_scenes(count - 1, beam_width), 5)
                for _ in range(count - 1):
                    # Remove each disc and insert it again, in case it is misplaced.
                    reduced_scenes = [
                        np.delete(scene, j, 0)
                        for scene in self._get_best_scenes(count, beam_width // 2)
                        for j in range(count)
                    ]
                    yield self._add_disc(np.array(reduced_scenes), 4)

    def _is_converged(self, count: int) -> bool:
        costs = self._fits[count].costs if count in self._fits else np.empty(0)
        return (
            len(costs) > 0
            and self.count_degrees_of_freedom(count) >= _MIN_DEGREES_OF_FREEDOM
            and self.is_explained(costs[0], count, 1e-2)
        )

    def find_minima(self, count: int, max_stages: int = 99) -> Fits:
        """Return the minima for `count` discs, after at most `max_stages` stages in total."""
        stages = self._stages.setdefault(count, enumerate(self._generate_stages(count), 1))
        while (
            not self._is_converged(count)
            and self._completed_stages.get(count, 0) < max_stages
            and (stage := next(stages, None))
        ):
            self._completed_stages[count], starts = stage
            new_fits = self._fit_scenes(starts.reshape(-1, count, 3))
            self._fits[count] = merge_fits(new_fits, *[self._fits[count]] if count in self._fits else [])
        return self._fits[count]

    def _fit_scenes(self, scenes: Array, is_fine: bool = False) -> Fits:
        return self._resources.get_fitter(scenes.shape[1], is_fine).fit_scenes(scenes, self._values)

    def refine_best(self, count: int, max_stages: int = 99) -> Fits:
        """Return the best scene of `count` discs and its nearest alternatives, fitted to the fine tolerance."""
        scenes, costs = self.find_minima(count, max_stages)
        variance = max(self.variance, costs[0] / max(self.count_degrees_of_freedom(count), 1))
        candidates = scenes[costs <= costs[0] + 40 * variance]
        return self._fit_scenes(candidates[select_distinct(candidates, self.duplicate_distance, 12)], is_fine=True)

    def _find_sufficient_count(self, counts: list[int]) -> int | None:
        """Return the first of `counts` whose best fit is within the noise, widening the search until there is one."""
        for max_stages in (3, 7, 99):
            for count in counts:
                if self.is_explained(self.find_minima(count, max_stages).costs[0], count):
                    return count
        return None

    def fit_unknown_count(self) -> Fits:
        """Return the fits for the best number of discs. Each disc must lower the cost by more than noise would."""
        counts = [count for count in range(1, MAX_COUNT + 1) if count == 1 or self.count_degrees_of_freedom(count) > 1]
        sufficient = self._find_sufficient_count(counts)
        fits_by_count = {count: self.refine_best(count, max_stages=0) for count in counts[: sufficient or MAX_COUNT]}
        if sufficient:
            scenes = fits_by_count[sufficient].scenes
            if sufficient > 1:  # The extra disc may only compensate for a failed search with fewer discs.
                reduced_scenes = np.array([np.delete(scenes[0], j, 0) for j in range(sufficient)])
                reduced_fits = self._fit_scenes(reduced_scenes, is_fine=True)
                fits_by_count[sufficient - 1] = merge_fits(fits_by_count[sufficient - 1], reduced_fits)
            if sufficient < counts[-1]:
                extended_scenes = self._fit_scenes(self._add_disc(scenes[:1], 3)).scenes[:1]
                fits_by_count[sufficient + 1] = self._fit_scenes(extended_scenes, is_fine=True)
        best_costs = {count: fits.costs[0] for count, fits in fits_by_count.items() if len(fits.costs)}
        variance = min(self.estimate_variance(cost, count) for count, cost in best_costs.items())
        return fits_by_count[min(best_costs, key=lambda count: best_costs[count] / variance + _DISC_PENALTY * count)]
