"""Compiles and fingerprints every combination of a sweep before any of them runs."""

import functools
import sys
from pathlib import Path
from typing import NamedTuple

import rigkit
from rigkit import InputError
from rigkit.kit.pool.snapshots import SnapshotStore
from rigkit.kit.progress import Bar
from rigkit.tools.sweeping.fingerprints import compute_fingerprint
from rigkit.tools.sweeping.grid import GridPoint, SweepConfig, format_value
from rigkit.tools.sweeping.pinning import PinnedPlan, load_pinned

_MAX_ERRORS = 20


class Combination(NamedTuple):
    point: GridPoint
    fingerprint: str
    paths: set[Path]
    """The files and directories that its scenario names, itself included."""


class Experiment(NamedTuple):
    """A sweep whose combinations all compile, with the snapshots of their files."""

    config: SweepConfig
    store: SnapshotStore
    name: str
    first_seed: int
    combinations: list[Combination]
    live_devices: list[str]
    """The real and emulated ones."""
    uses_variables: bool

    def load_plan(self, combination: Combination, seed: int) -> PinnedPlan:
        """Compile `combination` from the files as they were fingerprinted. Raises InputError."""
        load_plan = functools.partial(self.config.load_plan, combination.point, seed)
        return load_pinned(self.store, load_plan, combination.paths)


def _format_errors(points_by_error: dict[str, list[GridPoint]], point_count: int) -> str:
    lines = []
    for error, points in list(points_by_error.items())[:_MAX_ERRORS]:
        lines.append(error)
        if len(points) < point_count:
            values = ", ".join(f"{key}={format_value(value)}" for key, value in points[0].items())
            others = f", and {len(points) - 1} more" if len(points) > 1 else ""
            lines.append(f"  With {values}{others}.")
    return "\n".join([*lines, "Nothing was run."])


def _check_plan(plan: rigkit.Plan, faults: list[str]) -> None:
    rigkit.Rig(plan, faults=faults)
    if plan.duration is None and not any(spec.component.finishes for spec in plan.parts.values()):
        raise InputError("Nothing ends this scenario's runs. Give it a --duration.")


def compile_experiment(
    config: SweepConfig, points: list[GridPoint], seed: int | None, store: SnapshotStore
) -> Experiment:
    """Compile the scenario at each of `points`, and add its files and the plugin files to `store`.

    Raises InputError with the errors of all points.
    """
    for path in rigkit.installed().files:
        store.capture_input(path)
    points_by_error: dict[str, list[GridPoint]] = {}
    combinations = []
    paths: set[Path] = set()
    live_devices: dict[str, None] = {}
    warnings: dict[str, None] = {}
    uses_variables = False
    with Bar("Checking", len(points), "combinations") as bar:
        for checked_count, point in enumerate(points, 1):
            try:
                pinned = load_pinned(store, functools.partial(config.load_plan, point, seed), paths)
                _check_plan(pinned.plan, config.faults)
                fingerprint = compute_fingerprint(config, point, pinned, store)
            except InputError as error:
                for message in error.problems if isinstance(error, rigkit.ScenarioError) else [str(error)]:
                    points_by_error.setdefault(message, []).append(point)
                continue
            plan = pinned.plan
            paths = pinned.paths
            combinations.append(Combination(point, fingerprint, paths))
            live_devices |= dict.fromkeys([*plan.real, *plan.emulated])
            warnings |= dict.fromkeys(plan.warnings)
            uses_variables |= any(spec.validated.expansions for spec in plan.parts.values())
            bar.update(checked_count)
    if points_by_error:
        raise InputError(_format_errors(points_by_error, len(points)))
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return Experiment(config, store, plan.name, plan.seed, combinations, list(live_devices), uses_variables)
