"""Cross-validation of a fit."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rigkit import Array

type Rows = slice | NDArray[np.intp]


def compute_held_out_errors[Model](
    sample_count: int,
    fit_model: Callable[[Rows], Model],
    compute_errors: Callable[[Model, Rows], Array],
    fold_count: int = 24,
) -> Array:
    """Return the errors of each fold's samples under the model that `fit_model` gives for all other samples.

    Folds are contiguous, because samples that are adjacent in time are correlated.
    """
    all_rows = np.arange(sample_count)
    folds = np.array_split(all_rows, min(fold_count, sample_count))
    return np.concatenate([compute_errors(fit_model(np.setdiff1d(all_rows, fold)), fold) for fold in folds])


def compute_rms(values: Array) -> float:
    """Return the root mean square of `values`, rounded to three significant digits."""
    return float(f"{np.sqrt(np.mean(np.square(values))):.3g}")
