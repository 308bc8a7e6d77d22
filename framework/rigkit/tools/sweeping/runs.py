"""Executes a sweep's runs: one at a time in this process for live devices, or else in a pool of workers."""

import contextlib
import dataclasses
import functools
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import rigkit
from rigkit.kit.pool import CrashedJob, Pool
from rigkit.tools.sweeping.experiment import Combination, Experiment
from rigkit.tools.sweeping.grid import GridPoint, format_value
from rigkit.tools.sweeping.pinning import build_run_scenario, load_pinned

ERROR = "error"
"""The status of a run that could not begin, whose process died, or whose input changed while it drove live devices."""
_MAX_WARM_UP_RUNS = 16

type RunSummary = dict[str, Any]


class PlannedRun(NamedTuple):
    combination: Combination
    seed: int


class Outcome(NamedTuple):
    fingerprint: str
    point: GridPoint
    summary: RunSummary


class _Job(NamedTuple):
    """All that a worker needs for one run."""

    fingerprint: str
    point: GridPoint
    seed: int
    scenario: dict[str, object] | rigkit.InputError
    """An error if a random setting is invalid for this seed."""
    scenario_name: str
    origins: dict[str, Any]
    """The file and line of each component, for error messages."""
    faults: list[str]
    paths: list[Path]
    recording_name: str | None
    """The run's directory, relative to the sweep's."""


def _create_error_summary(seed: int, reason: str) -> RunSummary:
    return asdict(rigkit.Summary(reason=reason, seed=seed)) | {"status": ERROR}


def _find_free_name(output_directory: Path, name: str) -> str:
    """Return `name`, with a number if it is taken, since an earlier attempt keeps its recording."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in names if not os.path.lexists(output_directory / candidate))


def _format_recording_name(run: PlannedRun) -> str:
    return f"runs/{run.combination.fingerprint[:8]}-{run.seed}"


def _run_plan(plan: rigkit.Plan, faults: list[str], directory: Path, name: str | None, yes: bool = False) -> RunSummary:
    plan.warnings.clear()  # They were shown when the sweep was compiled.
    summary = rigkit.Rig(plan, out=directory / name if name else None, faults=faults, yes=yes).run()
    return asdict(summary) | {"folder": name}


def run_live(
    experiment: Experiment, runs: Iterable[PlannedRun], output_directory: Path, yes: bool
) -> Iterator[Outcome]:
    """Yield the outcome of each of `runs`, which are recorded and have the terminal.

    After a failure on real devices no further run starts. Raises KeyboardInterrupt after an interrupted run, and
    InputError if the operator does not confirm and `yes` is false.
    """
    for run in runs:
        pinned = experiment.load_plan(run.combination, run.seed)
        name = _find_free_name(output_directory, _format_recording_name(run))
        summary = _run_plan(pinned.plan, experiment.config.faults, output_directory, name, yes)
        # Scenario files were read before the run, but a component may read its files at any time.
        setting_files = {path for spec in pinned.plan.parts.values() for path in spec.validated.files.values()}
        read_locations = {
            path: location
            for path, location in pinned.locations.items()
            if location in setting_files or not location.is_file()
        }
        if summary["status"] == "completed" and not experiment.store.is_current(read_locations):
            summary |= {"status": ERROR, "reason": "a file that a setting names changed during the run"}
        yield Outcome(run.combination.fingerprint, run.combination.point, summary)
        if summary["status"] == "interrupted":
            raise KeyboardInterrupt
        if summary["status"] != "completed" and summary["real"]:
            return


def _run_job(output_directory: Path, job: _Job) -> RunSummary:
    with (
        Path(os.devnull).open("w", encoding="utf-8") as null_file,
        contextlib.redirect_stdout(null_file),
        contextlib.redirect_stderr(null_file),
    ):
        try:
            if isinstance(job.scenario, rigkit.InputError):
                raise job.scenario
            plan = dataclasses.replace(rigkit.load(job.scenario), name=job.scenario_name)
            for name, origin in job.origins.items():
                plan.parts[name].raw_config.origin = origin
            directory = rigkit.find_file(output_directory)
            recording_name = job.recording_name and _find_free_name(directory, job.recording_name)
            return _run_plan(plan, job.faults, directory, recording_name)
        except Exception as error:
            return _create_error_summary(job.seed, rigkit.lowlevel.format_error(error))


def _warm_up(jobs: list[_Job]) -> None:
    """Run one tick of each of `jobs`, which compiles the kernels that it needs."""
    for job in jobs:
        if isinstance(job.scenario, dict):
            _run_job(Path(), job._replace(scenario=job.scenario | {"duration": 1e-9}, faults=[]))


def _create_jobs(experiment: Experiment, runs: Iterable[PlannedRun], recording_root: Path | None) -> Iterator[_Job]:
    for combination, combination_runs in itertools.groupby(runs, attrgetter("combination")):
        pinned = experiment.load_plan(combination, experiment.first_seed)
        origins = {name: spec.raw_config.origin for name, spec in pinned.plan.parts.items()}
        # Unlike `combination.paths`, these leave out the scenario's own files.
        first_scenario, _ = build_run_scenario(pinned, experiment.first_seed)
        load_standalone = functools.partial(rigkit.load, first_scenario)
        data_paths = load_pinned(experiment.store, load_standalone, pinned.paths).paths
        for run in combination_runs:
            scenario: dict[str, object] | rigkit.InputError
            try:
                scenario, drawn_paths = build_run_scenario(pinned, run.seed)
            except rigkit.InputError as error:
                scenario = error
                drawn_paths = set()
            yield _Job(
                fingerprint=combination.fingerprint,
                point=combination.point,
                seed=run.seed,
                scenario=scenario,
                scenario_name=experiment.name,
                origins=origins,
                faults=experiment.config.faults,
                paths=sorted(data_paths | drawn_paths),
                recording_name=_find_free_name(recording_root, _format_recording_name(run)) if recording_root else None,
            )


def _select_warm_up_runs(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """Return a run for each set of non-numeric values, since another number needs no other kernel."""
    selected_runs = {}
    for run in runs:
        values = [value for value in run.combination.point.values() if type(value) not in (int, float)]
        selected_runs[format_value(values)] = run
    return list(selected_runs.values())[:_MAX_WARM_UP_RUNS]


def run_pooled(
    experiment: Experiment, runs: list[PlannedRun], output_directory: Path, pool: Pool, record: bool
) -> Iterator[Outcome]:
    """Yield the outcome of each of `runs` when it ends. With `record`, each is recorded in `output_directory`."""

    def delete_recording(summary: RunSummary) -> None:
        if summary["folder"]:
            shutil.rmtree(output_directory / summary["folder"], ignore_errors=True)

    warm_up_jobs = list(_create_jobs(experiment, _select_warm_up_runs(runs), None))
    pool.warm(functools.partial(_warm_up, warm_up_jobs), [path for job in warm_up_jobs for path in job.paths])
    jobs = _create_jobs(experiment, runs, output_directory if record else None)
    run_job = functools.partial(_run_job, output_directory)
    for job, result in pool.finished(run_job, jobs, attrgetter("paths"), on_discard=delete_recording):
        summary = _create_error_summary(job.seed, str(result)) if isinstance(result, CrashedJob) else result
        yield Outcome(job.fingerprint, job.point, summary)
