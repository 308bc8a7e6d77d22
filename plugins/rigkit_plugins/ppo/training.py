"""Trains a scenario's `ppo` policy, from its first step or its last checkpoint to an ONNX file."""

import copy
import os
import sys
from collections.abc import Iterable, Mapping
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rigkit
from rigkit import Fault, InputError
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.pool import count_cores
from rigkit.kit.progress import Bar
from rigkit_plugins.ppo.batch import BatchConfig
from rigkit_plugins.ppo.policy import OUTPUT_NAME, Agent

SHIPPED = "shipped"
"""The value of `start` that selects the weights beside the scenario's own `model`."""


class PpoTrainingResult(NamedTuple):
    """What `train` returns."""

    policy: str
    model: Path
    steps: int
    seconds: float
    """The training time, including that before each resume."""
    curves: list[dict[str, float]]


def _find_agent(plan: rigkit.Plan, policy: str | None) -> Agent:
    agents = {name: spec.component for name, spec in plan.parts.items() if isinstance(spec.component, Agent)}
    if not any(issubclass(signal.port.type, rigkit.Reward) for signal in plan.signals.values()):
        raise InputError(f"{plan.name} has no reward to learn from: no component gives a signal of the type Reward.")
    if not agents:
        raise InputError(f"{plan.name} has nothing to train. Give one of its policies `use: ppo`.")
    if policy not in agents and (policy is not None or len(agents) > 1):
        raise InputError(
            f"Name a `ppo` policy of {plan.name} with --policy. "
            f"{rigkit.lowlevel.format_suggestion(policy or '', agents)}"
        )
    return agents[policy or next(iter(agents))]


def _get_checkpoint_config(plan: rigkit.Plan, agent: Agent) -> dict[str, object]:
    """Return what must be unchanged to resume from a checkpoint. `model` and `training.steps` may change."""
    scenario = copy.deepcopy(plan.resolved)
    agent_config = scenario["components"][agent.name]
    agent_config.pop("model", None)
    agent_config["training"] = agent.settings.training.model_dump(exclude={"steps"})
    return {"policy": agent.name, **scenario.pop("components"), "scenario": scenario}


def _hash_input_files(plan: rigkit.Plan, policy: str) -> dict[str, str]:
    """Return the SHA-256 of each file that a setting names, except the model that `policy` is trained to replace."""
    return {
        f"{name}.{setting}": checksum
        for name, component_spec in plan.parts.items()
        for setting, checksum in component_spec.validated.compute_file_digests().items()
        if (name, setting) != (policy, "model")
    }


def _create_batch_configs(
    plan: rigkit.Plan, agent: Agent, arguments: dict[str, object], worker_count: int
) -> list[BatchConfig]:
    plugin_files = rigkit.installed().files
    if plan.live:
        return [BatchConfig(arguments, plugin_files, [inf])]
    # Stagger the first episodes, or episodes of equal length would all be at the same step in every update.
    environment_count = agent.settings.training.environments
    episode_length = (plan.duration or inf) * plan.parts[agent.name].rate
    first_lengths = episode_length * np.arange(1, environment_count + 1) / environment_count
    return [
        BatchConfig(arguments, plugin_files, lengths.tolist())
        for lengths in np.array_split(first_lengths, min(worker_count, environment_count))
    ]


def _confirm_resume(fault: Fault, directory: Path) -> bool:
    """Report `fault` on the terminal, and return whether the operator resumes. False without a terminal."""
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    print(f"The rig has stopped: {fault}\nA checkpoint is in {directory}. ", end="", file=sys.stderr)
    print("Fix the cause, clear the area, and type y to resume. [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def train(
    scenario: str | os.PathLike[str] | Mapping[str, object],
    *,
    policy: str | None = None,
    profiles: Iterable[str] = (),
    settings: Mapping[str, object] | Iterable[str] = (),
    steps: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    start: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    emulate: bool = False,
    faults: Iterable[str] = (),
    yes: bool = False,
) -> PpoTrainingResult:
    """Train a `ppo` policy and export it as ONNX, as `rigkit train SCENARIO` does.

    Args:
        scenario: A file, an installed scenario's name or a mapping, as for `rigkit.load`.
        policy: The name of the `ppo` policy, if the scenario has several.
        profiles: The profiles to apply, in order.
        settings: Values such as {"control.force": 8} or ["control.force=8"].
        steps: The total number of decisions. By default the policy's `training.steps`.
        seed: Seeds the weights and the episodes.
        out: The output directory, by default runs/train-SCENARIO. Training resumes from a checkpoint in it.
        start: The initial weights, as for `--from`: a .safetensors file, a training's directory or "shipped".
        workers: The number of worker processes, by default one for each core.
        emulate: Connect each driver to an emulator instead of its device.
        faults: Faults to inject, such as "sensor:freeze@8".
        yes: Move real actuators without asking.

    Raises:
        InputError: If the scenario or an argument is invalid, or `out` holds other files or another training.
        Fault: If a component or a worker fails. A checkpoint is saved first.
    """
    profiles = list(profiles)
    settings = dict(settings) if isinstance(settings, Mapping) else list(settings)
    plan = rigkit.load(scenario, profiles=profiles, settings=settings, emulate=emulate)
    agent = _find_agent(plan, policy)
    training = agent.settings.training
    steps = training.steps if steps is None else steps
    worker_count = count_cores(workers)
    if steps < 1 or seed < 0:
        raise InputError("--steps must be at least 1, and --seed at least 0.")
    start_option = None if start is None else str(start)
    if start_option == SHIPPED:
        start = agent.settings.model
        if start is None:
            raise InputError(f"{agent.name} has no `model`, so no weights to start from.")
    require_extra("train", "torch", "stable_baselines3", "safetensors", "onnxscript")
    from rigkit.kit.training import TrainingDirectory, load_weights
    from rigkit_plugins.ppo import learner
    from rigkit_plugins.ppo.callback import TrainingCallback
    from rigkit_plugins.ppo.workers import BatchedVecEnv

    default_path = Path("runs", "-".join(["train", plan.name, *profiles, *["emulated"] * emulate]))
    directory = TrainingDirectory(
        default_path if out is None else Path(out),
        _get_checkpoint_config(plan, agent) | {"--seed": seed, "--from": start_option},
        _hash_input_files(plan, agent.name),
    )
    for warning in plan.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    arguments = {
        "scenario": scenario,
        "policy": agent.name,
        "profiles": profiles,
        "settings": settings,
        "emulate": emulate,
        "penalty": training.penalty,
        "watch": [training.guide.signal] if training.guide else [],
    }

    def create_environments(**options: object) -> BatchedVecEnv:
        return BatchedVecEnv(_create_batch_configs(plan, agent, arguments | options, worker_count), plan.live)

    environments = create_environments(faults=list(faults), yes=yes)
    try:
        model = learner.create_model(agent.settings, environments, seed)
        state = directory.resume(model.policy, model.policy.optimizer)
        if state is None and start is not None:
            load_weights(model.policy, Path(start))
        model.num_timesteps = state["steps"] if state else 0
        if state:
            print(f"Resuming from {model.num_timesteps:,} steps in {directory.path}.", file=sys.stderr)
        bar = Bar(f"Training {agent.name} on {model.device.type}", steps, "steps", model.num_timesteps)
        callback = TrainingCallback(model, directory, bar, steps, state["seconds"] if state else 0.0)
        while model.num_timesteps < steps:
            callback.live_batch = environments.local_batch
            environments.rng = np.random.default_rng([seed, model.num_timesteps])
            try:
                with bar:
                    model.learn(steps - model.num_timesteps, callback, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
            except (Fault, KeyboardInterrupt) as error:
                environments.close()
                callback.save_checkpoint()
                if not (plan.live and isinstance(error, Fault) and _confirm_resume(error, directory.path)):
                    print(f"A checkpoint is in {directory.path}. The same command resumes from it.", file=sys.stderr)
                    raise
                # The operator has just confirmed, and an injected fault is not repeated.
                environments = create_environments(yes=True)
                model.set_env(learner.keep_channels_last(environments))
                model.num_timesteps = callback.trained_steps
    finally:
        environments.close()
    callback.save_checkpoint()
    seconds = callback.elapsed_seconds
    actor = learner.ExportedActor(model.policy)
    model_path = directory.finish(model.policy, actor, actor.example_inputs, [OUTPUT_NAME])
    return PpoTrainingResult(agent.name, model_path, callback.trained_steps, seconds, directory.curves)
