"""Distances between scenes, whose discs are unordered."""

import functools
import itertools

import numpy as np
from numpy.typing import ArrayLike

from rigkit import Array
from rigkit_devices.scattering.arrays import IndexArray


@functools.cache
def _list_permutations(count: int, length: int) -> IndexArray:
    return np.array(list(itertools.permutations(range(count), length)))


def _compute_distances(scenes: Array, other: Array) -> Array:
    """Return distances by scene, permutation and disc of `other`, which must not have more discs than `scenes`."""
    return np.linalg.norm(scenes[..., _list_permutations(scenes.shape[-2], len(other)), :2] - other[:, :2], axis=-1)


def compute_position_error(estimated: ArrayLike, expected: ArrayLike) -> float:
    """Return the mean distance between centres under the best matching, over the scene with fewer discs."""
    smaller, larger = sorted((np.asarray(estimated), np.asarray(expected)), key=len)
    return float(_compute_distances(larger, smaller).mean(axis=-1).min())


def compute_max_distances(scenes: Array, other: Array) -> Array:
    """Return, for each of `scenes`, the largest distance from a disc to its match in `other`."""
    return np.asarray(_compute_distances(scenes, other).max(axis=-1).min(axis=-1))


def match_disc_order(scene: Array, previous: Array) -> IndexArray:
    """Return the order of the discs of `scene` that matches `previous`, or the order by x if the counts differ."""
    if len(scene) != len(previous):
        return np.lexsort(scene[:, 1::-1].T)
    best_index = _compute_distances(scene, previous).sum(axis=-1).argmin()
    return np.asarray(_list_permutations(len(scene), len(scene))[best_index])
