"""Runs the episodes of an evaluation, and aggregates their metrics."""

import functools
import sys
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

import rigkit
from rigkit import Array, Fault, InputError
from rigkit.kit.pool import map_jobs
from rigkit.kit.progress import Bar
from rigkit_plugins.ultrasound.experiments import Experiment

MAX_EPISODES = 10_000
type Metrics = dict[str, Any]
"""JSON values by name. A scenario's analyzers choose the names."""
type Table = dict[str, dict[str, Metrics]]
"""Metrics by row and method."""


class _Trial(NamedTuple):
    scenario: str
    experiment: Experiment
    seed: int


class _TrialResult(NamedTuple):
    seed: int
    shape: str
    metrics: Metrics
    stop_reason: str | None
    """The reason for a safety stop, if there was one."""

    @property
    def is_success(self) -> bool:
        return bool(self.metrics["reached"]) and self.stop_reason is None


def _load_plan(trial: _Trial) -> rigkit.Plan:
    experiment = trial.experiment
    plan = rigkit.load(trial.scenario, profiles=experiment.profiles, settings=experiment.settings, seed=trial.seed)
    if plan.real:
        raise InputError(f"An evaluation runs in simulation, and {plan.real[0]} is a real device.")
    return plan


def _compute_torque_metrics(wrenches: Array, tip: Sequence[float]) -> Metrics:
    """Return the mean and standard deviation of the x and y torques at the sensor, given `wrenches` at `tip`."""
    torques = wrenches[:, 3:] + np.cross(tip, wrenches[:, :3])
    means = {f"torque_{axis}_nm": torques[:, index].mean() for index, axis in enumerate("xy")}
    return means | {f"torque_{axis}_sd_nm": torques[:, index].std() for index, axis in enumerate("xy")}


def _run_trial(trial: _Trial) -> _TrialResult:
    plan = _load_plan(trial)
    rig = rigkit.Rig(plan)
    plan.warnings.clear()  # `run_experiments` has printed them.
    wrenches: list[Array] = []

    def record_wrench(wrench: Array) -> None:
        if rig["handover.sweep"] and rig.phase == "run":
            wrenches.append(wrench)

    if trial.experiment.table != "approach":
        rig.listen("contact.wrench", record_wrench)
    summary = rig.run()
    if summary.status == "fault":
        raise Fault(f"With the seed {trial.seed}: {summary.reason}")
    if summary.status == "interrupted":
        raise KeyboardInterrupt
    metrics = dict(summary.metrics)
    if wrenches:
        metrics |= _compute_torque_metrics(np.array(wrenches), plan.parts["contact"].component.settings.tip)
    stop_reason = summary.reason if summary.status == "safety_stop" else None
    return _TrialResult(trial.seed, plan.parts["patient"].component.settings.shape, metrics, stop_reason)


def _aggregate_results(results: list[_TrialResult]) -> Metrics:
    """Return each metric's mean over the `results` that have it (the maximum for the peak force), and the successes."""
    metrics: Metrics = {
        "episodes": len(results),
        "safety_stops": sum(result.stop_reason is not None for result in results),
    }
    names = (name for result in results for name, value in result.metrics.items() if isinstance(value, float))
    for name in dict.fromkeys(names):
        values = [result.metrics[name] for result in results if result.metrics.get(name) is not None]
        metrics[name] = max(values) if name == "force_peak_n" else fmean(values)
    shapes = sorted({result.shape for result in results})
    failures = [result for result in results if not result.is_success]
    return metrics | {
        "success": fmean(result.is_success for result in results),
        "success_by_phantom": {
            shape: fmean(result.is_success for result in results if result.shape == shape) for shape in shapes
        },
        "failures": {str(result.seed): result.stop_reason or "the target was not held in time" for result in failures},
    }


def run_experiments(
    scenario: str, experiments: Sequence[Experiment], seed: int, workers: int | None, scheduler: str | None = None
) -> dict[str, Table]:
    """Run every episode of `experiments` on `scenario`, and return the tables by name.

    Each experiment has the same seeds, from `seed` x MAX_EPISODES. `workers` and `scheduler` are passed to `map_jobs`.
    Raises InputError if an experiment does not compile or has a real device, and Fault if an episode faults.
    """
    first_seed = seed * MAX_EPISODES
    with rigkit.lowlevel.PathMapping() as path_mapping:
        plans = (_load_plan(_Trial(scenario, experiment, first_seed)) for experiment in experiments)
        warnings = dict.fromkeys(warning for plan in plans for warning in plan.warnings)
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    trials = [
        _Trial(scenario, experiment, first_seed + index)
        for experiment in experiments
        for index in range(experiment.episode_count)
    ]
    warm_up = functools.partial(_run_trial, trials[0])
    results = map_jobs(_run_trial, trials, workers, scheduler, files=path_mapping.input_paths, warm=warm_up)
    tables: dict[str, Table] = {}
    experiment_results = []
    with Bar("Evaluating", len(trials), "episodes") as progress_bar:
        for completed_count, (trial, result) in enumerate(zip(trials, results, strict=True), 1):
            experiment = trial.experiment
            experiment_results.append(result)
            if len(experiment_results) == experiment.episode_count:
                row = tables.setdefault(experiment.table, {}).setdefault(experiment.row, {})
                row[experiment.method] = _aggregate_results(experiment_results)
                experiment_results = []
            progress_bar.update(completed_count)
    return tables
