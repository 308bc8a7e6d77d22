"""Settings that are drawn from a distribution, written as `{uniform: [low, high]}` instead of a value."""

import random
from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

from rigkit._core.contract.errors import InputError
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin

DISTRIBUTIONS = ("uniform", "log_uniform", "choice")
MAX_CHOICES = 100

type _Sampler = Callable[[str, list[Any], str], object]
"""Takes a distribution's name, its arguments and the setting's dotted name, and returns a value."""


def is_distribution(config: LocatedDict) -> bool:
    return len(config) == 1 and next(iter(config)) in DISTRIBUTIONS


def _check_arguments(distribution: str, arguments: object, label: str) -> None:
    """Raise InputError, with a message that starts with `label`, unless `arguments` are valid for `distribution`."""
    if distribution == "choice":
        if not (isinstance(arguments, list) and 0 < len(arguments) <= MAX_CHOICES):
            raise InputError(f"{label}: `choice` takes a list of 1 to {MAX_CHOICES} values.")
        return
    bounds: list[Any] = arguments if isinstance(arguments, list) and len(arguments) == 2 else [None, None]
    lows, highs = bounds if all(isinstance(bound, list) for bound in bounds) else ([bounds[0]], [bounds[1]])
    if len(lows) != len(highs) or not all(type(bound) in (int, float) and isfinite(bound) for bound in lows + highs):
        raise InputError(f"{label}: `{distribution}` takes [low, high]: two numbers, or two lists of equal length.")
    is_logarithmic = distribution == "log_uniform"
    if any(low > high or (is_logarithmic and low <= 0) for low, high in zip(lows, highs, strict=True)):
        raise InputError(f"{label}: `{distribution}` needs {'0 < ' if is_logarithmic else ''}low <= high.")


def _sample_value(value: object, sampler: _Sampler, name: str, origin: Origin) -> object:
    if isinstance(value, list):
        return [_sample_value(item, sampler, f"{name}.{index}", origin) for index, item in enumerate(value)]
    if not isinstance(value, LocatedDict):
        return value
    if is_distribution(value):
        [(distribution, arguments)] = value.items()
        _check_arguments(distribution, arguments, f"{origin}: {name}")
        return _sample_value(sampler(distribution, arguments, name), sampler, f"{name}.{distribution}", origin)
    return _sample_settings(value, sampler, name)


def _sample_settings(settings: LocatedDict, sampler: _Sampler, name: str) -> LocatedDict:
    result = settings.clone()
    for key, value in settings.items():
        result[key] = _sample_value(value, sampler, f"{name}.{key}", settings.origins[key])
    return result


def draw_settings(settings: LocatedDict, name: str, seed: int) -> LocatedDict:
    """Draw each random value from `seed` and its dotted name alone, so that fixing one setting changes no other."""

    def draw_value(distribution: str, arguments: list[Any], setting: str) -> object:
        generator = random.Random(f"{seed}:{setting}")
        if distribution == "choice":
            return arguments[int(generator.random() * len(arguments))]

        def draw_number(low: float, high: float) -> float:
            fraction = generator.random()
            return float(low + fraction * (high - low) if distribution == "uniform" else low * (high / low) ** fraction)

        is_vector = isinstance(arguments[0], list)
        return list(map(draw_number, *arguments, strict=True)) if is_vector else draw_number(*arguments)

    return _sample_settings(settings, draw_value, name)


def iterate_extremes(settings: LocatedDict, name: str) -> Iterator[LocatedDict]:
    """Yield `settings` at each bound of their ranges and with each choice. Yield nothing if none is random."""
    index = 0
    case_count = 0

    def select_argument(distribution: str, arguments: list[object], setting: str) -> object:
        nonlocal case_count
        case_count = max(case_count, len(arguments))
        return arguments[index % len(arguments)]

    while (extreme := _sample_settings(settings, select_argument, name)) and index < case_count:
        yield extreme
        index += 1
