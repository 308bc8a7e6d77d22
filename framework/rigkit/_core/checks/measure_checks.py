"""Evaluates a signal type's measures at compile time, on synthetic samples."""

import warnings
from collections.abc import Sequence
from math import isnan
from numbers import Real

import numpy as np

from rigkit._core.contract.errors import InputError, format_error
from rigkit._core.contract.signal_types import Measure, Scalar, SignalType, Vector

_SCALES = (1.0, -1.0, 1e-3, 1e4)
_UNDECLARED_SIZES = (*range(1, 17), 64, 4096)
"""The lengths to try for a vector type without `fields`."""


def _create_samples(signal_type: type[SignalType]) -> list[Sequence[float]]:
    """Return samples of `signal_type` with distinct elements, in the containers that the loop passes to a measure."""
    size = len(signal_type.fields) if issubclass(signal_type, Vector) else 1
    generator = np.random.default_rng(0)
    arrays = [
        scale * generator.uniform(lowest, 1.0, length)
        for length in ((size,) if size else _UNDECLARED_SIZES)
        for scale in _SCALES
        for lowest in (0.1, -1.0)
    ]
    return [tuple(array.tolist()) if size else memoryview(array.tobytes()).cast("d") for array in arrays]


def _evaluate_measure(measure: Measure, sample: Sequence[float]) -> object:
    """Return the result of `measure` on `sample`, or the exception that it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result: object = measure.of(sample)
    except Exception as error:
        return error
    return result.item() if isinstance(result, np.ndarray | np.generic) and result.ndim == 0 else result


def _is_number(result: object) -> bool:
    return isinstance(result, Real) and not isnan(result)


def check_measure(signal_type: type[SignalType], name: str) -> None:
    """Raise InputError if the loop cannot evaluate the measure `name` of `signal_type`.

    A measure may be undefined for some samples, as a logarithm is, but must return a number for at least one.
    """
    measure = signal_type.measures[name]
    subject = f'the measure "{name}" of {signal_type.__name__}'
    if not issubclass(signal_type, Vector | Scalar):
        raise InputError(
            f"{subject} cannot be evaluated: only subclasses of Vector and Scalar have measures.\n"
            "  Compute the number in an analyzer with a Scalar output, and limit that output."
        )
    samples = _create_samples(signal_type)
    results = [_evaluate_measure(measure, sample) for sample in samples]
    invalid_results = [result for result in results if not isinstance(result, Real | Exception)]
    if invalid_results:
        cause = f"returns {type(invalid_results[0]).__name__}, not a number"
    elif any(map(_is_number, results)):
        return
    elif isinstance(results[-1], Exception):
        cause = f"raises {format_error(results[-1])}"
    else:
        cause = "returns NaN"
    size = f"{len(samples[0])} " if len(samples[0]) == len(samples[-1]) else ""
    raise InputError(f"{subject} {cause}.\n  Its function must take a sequence of {size}floats and return one number.")


def is_same_quantity(signal_type: type[SignalType], lower_name: str, upper_name: str) -> bool:
    """Return whether two measures of `signal_type` bound one quantity, so that their bounds must be in order."""
    lower = signal_type.measures[lower_name]
    upper = signal_type.measures[upper_name]
    samples = _create_samples(signal_type)
    results = [(_evaluate_measure(lower, sample), _evaluate_measure(upper, sample)) for sample in samples]
    pairs = np.array([pair for pair in results if all(map(_is_number, pair))], float).reshape(-1, 2)
    lower_values, upper_values = pairs.T
    # Two unrelated measures can be equal on every sample by being constant, as counts above a threshold are.
    if len(set(lower_values)) < 3:
        return False
    if lower_name.replace("min", "max") == upper_name:
        return bool(np.all(lower_values <= upper_values))
    return np.array_equal(lower_values, upper_values)
