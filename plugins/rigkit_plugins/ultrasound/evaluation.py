"""`rigkit evaluate ultrasound-autonomous`: the paper's experiments, in simulation."""

from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

from rigkit import InputError
from rigkit.kit.options import AsJson, Plugins, Results, Scheduler, Settings, Workers
from rigkit.kit.results import Section, publish_results
from rigkit_plugins.ultrasound.experiments import list_experiments
from rigkit_plugins.ultrasound.tables import build_sections
from rigkit_plugins.ultrasound.trials import MAX_EPISODES, run_experiments

_DEFAULT_SCENARIO = "ultrasound-trial"
_MAX_SEED = 400_000
"""Keeps the episodes' seeds below those of training."""


def evaluate(
    episodes: int = 20,
    seed: int = 0,
    *,
    scenario: str = _DEFAULT_SCENARIO,
    settings: Iterable[str] = (),
    breathing: Iterable[str] = (),
    scans: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Run the experiments, and return what the command prints with `--json`.

    Args:
        episodes: The number of episodes for each condition and method.
        seed: Episode i has the seed 10,000 x `seed` + i.
        scenario: `ultrasound-trial`, or a copy of it.
        settings: Overrides such as "camera.rate=3", for every experiment.
        breathing: Further values of `patient.breathing` to scan with, as YAML.
        scans: Whether to run the scanning experiments as well as those on the approach.
        workers: The number of worker processes.
        scheduler: The address of a Dask scheduler to use instead.

    Raises:
        InputError: An argument is out of range, or the scenario is invalid or has a real device.
        Fault: An episode ended with a fault.
    """
    if not (1 <= episodes <= MAX_EPISODES and 0 <= seed <= _MAX_SEED):
        raise InputError(f"--episodes must be from 1 to {MAX_EPISODES:,}, and --seed from 0 to {_MAX_SEED:,}.")
    traces = {f"recorded breathing {number}": trace for number, trace in enumerate(breathing, 1)}
    experiments = list_experiments(episodes, list(settings), traces, scans)
    tables = run_experiments(scenario, experiments, seed, workers, scheduler)
    agent_metrics = {condition: methods["agents"] for condition, methods in tables["approach"].items()}
    return {
        "episodes": episodes,
        "seed": seed,
        "success": {condition: metrics["success"] for condition, metrics in agent_metrics.items()},
        **{name: agent_metrics["still"].get(name) for name in ("path_efficiency", "time_to_image_s")},
        **tables,
    }


def run_command(
    episodes: Annotated[int, Option(metavar="N", help="The number of episodes for each condition and method.")] = 20,
    seed: Annotated[int, Option(metavar="N", help="Selects the set of episodes.")] = 0,
    settings: Settings = None,
    scenario: Annotated[str, Option(metavar="FILE", help="Your own copy of ultrasound-trial.")] = _DEFAULT_SCENARIO,
    breathing: Annotated[
        list[str] | None, Option(metavar="YAML", help="Also scan with this `patient.breathing`, such as a trace.")
    ] = None,
    no_scans: Annotated[bool, Option("--no-scans", help="Run only the experiments on finding the body.")] = False,
    out: Results = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    plugin: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Compare the ultrasound robot's two agents with classical control, in simulation."""

    def run_evaluation() -> tuple[dict[str, object], list[Section]]:
        results = evaluate(
            episodes,
            seed,
            scenario=scenario,
            settings=settings or (),
            breathing=breathing or (),
            scans=not no_scans,
            workers=workers,
            scheduler=scheduler,
        )
        return results, build_sections(results)

    publish_results("ultrasound-autonomous", out, as_json, run_evaluation)
