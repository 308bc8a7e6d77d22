"""Parses a sweep's grid into its combinations of settings."""

import itertools
import json
from collections.abc import Iterable, Mapping
from math import prod
from pathlib import Path
from typing import NamedTuple

import rigkit
from rigkit import InputError

MAX_COMBINATIONS = 10_000
MAX_RUNS = 200_000

Grid = Mapping[str, Iterable[object]] | Iterable[str]
type GridPoint = dict[str, object]
"""One value for each of the grid's settings, by dotted key."""


class SweepConfig(NamedTuple):
    """The options that every run of a sweep shares."""

    scenario: str | Mapping[str, object]
    profiles: list[str]
    settings: list[str | Mapping[str, object]]
    duration: float | None
    emulate: bool
    faults: list[str]

    def load_plan(self, point: GridPoint, seed: int | None) -> rigkit.Plan:
        """Compile the scenario with the values of `point`. Raises InputError."""
        return rigkit.load(
            self.scenario,
            profiles=self.profiles,
            settings=[*self.settings, point],
            seed=seed,
            duration=self.duration,
            emulate=self.emulate,
        )


def format_value(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _parse_assignment(assignment: str) -> tuple[str, list[object]]:
    key, _, values = (text.strip() for text in assignment.partition("="))
    if not (key and values):
        raise InputError(
            f"--grid {rigkit.lowlevel.truncate_option(assignment)}: expected NAME=A,B,..., "
            "as in --grid control.force=6,8,10."
        )
    return key, rigkit.lowlevel.parse_value(f"[{values}]", f"--grid {key}")


def _list_fixed_keys(config: SweepConfig) -> set[str]:
    keys = set() if config.duration is None else {"duration"}
    for override in config.settings:
        keys.update([override.partition("=")[0].strip()] if isinstance(override, str) else override)
    return keys


def expand_grid(grid: Grid, config: SweepConfig, seed_count: int) -> list[GridPoint]:
    """Return every combination of the values in `grid`.

    Raises InputError if `grid` is malformed, repeats a setting or value, or with `seed_count` seeds exceeds a limit.
    """
    axes: dict[str, list[object]] = {}
    fixed_keys = _list_fixed_keys(config)
    assignments = [grid] if isinstance(grid, str) else grid
    for key, raw_values in grid.items() if isinstance(grid, Mapping) else map(_parse_assignment, assignments):
        if isinstance(raw_values, str) or not isinstance(raw_values, Iterable):
            raise InputError(f"--grid {key}: its values must be a list.")
        values = [
            str(value) if isinstance(value, Path) else rigkit.lowlevel.to_json_value(value) for value in raw_values
        ]
        if key == "seed":
            raise InputError("--grid seed: choose the seeds with --seed and --seeds.")
        if key in axes or key in fixed_keys:
            raise InputError(f"--grid {key}: it is given twice. List all its values in one --grid.")
        if not values or len(set(map(repr, values))) < len(values):
            raise InputError(
                f"--grid {key}: list each value once. Decimals take a point, since commas separate the values."
            )
        axes[key] = values
    point_count = prod(map(len, axes.values()))
    if seed_count < 1:
        raise InputError(f"--seeds is {seed_count}, and must be at least 1.")
    if point_count > MAX_COMBINATIONS or point_count * seed_count > MAX_RUNS:
        raise InputError(
            f"{point_count:,} combination(s) with {seed_count:,} seeds are past the limit of {MAX_COMBINATIONS:,} "
            f"combinations and {MAX_RUNS:,} runs."
        )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
