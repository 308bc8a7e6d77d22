"""Takes a sweep from its grid to its table and report."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Mapping
from math import inf
from pathlib import Path
from typing import NamedTuple

import rigkit
from rigkit.kit.directories import create_dated_directory
from rigkit.kit.pool import Pool, count_cores
from rigkit.kit.pool.snapshots import MAX_BYTES, SnapshotStore
from rigkit.kit.progress import Bar
from rigkit.tools.sweeping.directory import SweepDirectory
from rigkit.tools.sweeping.experiment import Experiment, compile_experiment
from rigkit.tools.sweeping.fingerprints import compute_format_1_fingerprint
from rigkit.tools.sweeping.grid import Grid, SweepConfig, expand_grid
from rigkit.tools.sweeping.run_log import RunKey, RunLog
from rigkit.tools.sweeping.runs import Outcome, PlannedRun, run_live, run_pooled
from rigkit.tools.sweeping.table import Row, build_rows, encode_csv

_MAX_WARNINGS = 10
_TABLE_NAME = "results.csv"
_REPORT_NAME = "report.html"


class Sweep(NamedTuple):
    """What `sweep` returns."""

    folder: Path
    """The output directory."""
    rows: list[Row]
    """The rows of the table."""
    planned: int
    """The row count of the finished sweep."""
    interrupted: bool
    table_path: Path | None = None
    """`results.csv`, unless the user has edited that file. None if there are no rows."""
    report_path: Path | None = None
    """Likewise for `report.html`."""

    @property
    def exit_code(self) -> int:
        """130 if the sweep was interrupted, 3 if a run did not complete, and otherwise 0."""
        if self.interrupted:
            return 130
        return 3 if any(row["status"] != "completed" for row in self.rows) else 0


def _map_format_1_fingerprints(experiment: Experiment) -> dict[str, str]:
    return {
        compute_format_1_fingerprint(experiment.config, point, paths, experiment.store): fingerprint
        for point, fingerprint, paths in experiment.combinations
    }


def _list_missing_runs(planned_runs: dict[RunKey, PlannedRun], run_log: RunLog, is_live: bool) -> list[PlannedRun]:
    # A simulated safety stop or fault is deterministic, so repeating it would give the same row.
    final_statuses = ("completed",) if is_live else ("completed", "safety_stop", "fault")
    final_keys = {key for key, record in run_log.records.items() if record["summary"]["status"] in final_statuses}
    return [run for key, run in planned_runs.items() if key not in final_keys]


def _log_outcomes(outcomes: Iterable[Outcome], run_log: RunLog, bar: Bar, finished_count: int) -> None:
    failure_count = 0
    shown_warnings: set[str] = set()
    for outcome in outcomes:
        run_log.add_run(*outcome)
        for warning in outcome.summary["warnings"]:
            if warning not in shown_warnings and len(shown_warnings) < _MAX_WARNINGS:
                shown_warnings.add(warning)
                print(f"Warning: {warning}", file=sys.stderr)
        finished_count += 1
        failure_count += outcome.summary["status"] != "completed"
        bar.update(finished_count, f"{failure_count:,} failed" if failure_count else "")


def sweep(
    scenario: str | os.PathLike[str] | Mapping[str, object],
    grid: Grid = (),
    *,
    seeds: int = 1,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    profiles: Iterable[str] = (),
    settings: Mapping[str, object] | Iterable[str] = (),
    duration: float | None = None,
    record: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    emulate: bool = False,
    faults: Iterable[str] = (),
    yes: bool = False,
) -> Sweep:
    """Run every combination of `grid` with `seeds` seeds from `seed` on, as `rigkit sweep` does with these options.

    `grid` is like {"control.force": [6, 8]} or ["control.force=6,8"]. If `out` is an earlier sweep's directory, only
    the missing runs are executed. Every run reads the scenario and its files as they were when the sweep began.

    Raises InputError before anything runs if an argument is invalid, or if `out` is in use or holds anything else.
    Raises Fault if the cluster fails.
    """
    overrides = [settings] if isinstance(settings, Mapping | str) else list(settings)
    config = SweepConfig(
        scenario=scenario if isinstance(scenario, Mapping) else os.fspath(scenario),
        profiles=[profiles] if isinstance(profiles, str) else list(profiles),
        settings=[override for override in overrides if override],
        duration=duration,
        emulate=emulate,
        faults=list(faults),
    )
    max_worker_count = count_cores(workers)
    points = expand_grid(grid, config, seeds)
    keys = list(points[0])
    with contextlib.ExitStack() as stack:
        # A cluster must be sent every file. Local workers need a snapshot's contents only after an edit.
        store = SnapshotStore(Path("runs" if out is None else out), inf if scheduler else MAX_BYTES)
        stack.callback(store.close)
        experiment = compile_experiment(config, points, seed, store)
        is_live = bool(experiment.live_devices)
        if is_live and (scheduler is not None or (workers or 1) > 1):
            raise rigkit.InputError(
                f"Runs that share real or emulated devices ({', '.join(experiment.live_devices)}) go one at a time, "
                "on this machine. Leave out --workers and --scheduler."
            )
        seed_range = range(experiment.first_seed, experiment.first_seed + seeds)
        planned_runs = {
            RunKey(combination.fingerprint, run_seed): PlannedRun(combination, run_seed)
            for combination in experiment.combinations
            for run_seed in seed_range
        }
        directory = SweepDirectory(create_dated_directory(f"sweep {experiment.name}") if out is None else Path(out))
        stack.callback(directory.close)
        map_fingerprints = functools.partial(_map_format_1_fingerprints, experiment)
        run_log = RunLog(directory.run_log_path, planned_runs.keys(), map_fingerprints)
        stack.callback(run_log.close)

        def collect_rows() -> list[Row]:
            return build_rows([run_log.records[key] for key in planned_runs if key in run_log.records], keys)

        if run_log.has_format_1_records:
            # Such a directory has no checksums, but its table can be rebuilt.
            directory.register_content(_TABLE_NAME, encode_csv(collect_rows(), keys))
            if experiment.uses_variables:
                print(
                    f"Warning: {directory.run_log_path} has runs of format 1, which did not store variables. They are "
                    "assumed to have had today's values.",
                    file=sys.stderr,
                )

        missing_runs = _list_missing_runs(planned_runs, run_log, is_live)
        is_interrupted = False
        try:
            with contextlib.ExitStack() as pool_stack:
                if is_live or not missing_runs:
                    outcomes = run_live(experiment, missing_runs, directory.path, yes)
                else:
                    worker_count = workers if scheduler else min(max_worker_count, len(missing_runs))
                    pool = pool_stack.enter_context(Pool(worker_count, scheduler, out=directory.path, store=store))
                    outcomes = run_pooled(experiment, missing_runs, directory.path, pool, record)
                finished_count = len(planned_runs) - len(missing_runs)
                with Bar("Sweeping", len(planned_runs), "runs", finished_count, animated=not is_live) as bar:
                    _log_outcomes(outcomes, run_log, bar, finished_count)
        except KeyboardInterrupt:
            is_interrupted = True
        finally:
            rows = collect_rows()
            table_path = directory.write_output(_TABLE_NAME, encode_csv(rows, keys)) if rows else None
        for path in store.copies:
            print(f"Warning: {path} changed during the sweep. All runs used its earlier contents.", file=sys.stderr)
        report_path = None
        if rows:
            from rigkit.tools.sweeping.report import render_report

            report = render_report(f"{experiment.name}: sweep", rows, points, seed_range)
            report_path = directory.write_output(_REPORT_NAME, report)
    return Sweep(directory.path, rows, len(planned_runs), is_interrupted, table_path, report_path)
