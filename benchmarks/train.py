"""Steps per second of `rigkit train`, beside Stable-Baselines3's own parallel environments and networks."""

import tempfile
import time
from collections.abc import Iterator

import rigkit
from measuring import RIGKIT, measure_command, record_calls
from rigkit.kit.pool import count_cores
from rigkit_plugins.ppo.training import train
from rigkit_plugins.ppo.workers import BatchedVecEnv

STEPS = 8192


def measure_baseline(scenario: str, policy: str, network: str) -> float:
    """Return Stable-Baselines3's steps per second with the same hyperparameters, and a process for each core."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    training = rigkit.load(scenario).parts[policy].component.settings.training
    environments = SubprocVecEnv([lambda: rigkit.Environment(scenario, policy)] * count_cores(), "fork")
    horizon = training.environments * training.horizon // count_cores()
    model = PPO(network, environments, n_steps=horizon, batch_size=training.batch, n_epochs=training.epochs, seed=0)
    start_time = time.perf_counter()
    model.learn(STEPS)
    seconds = time.perf_counter() - start_time
    environments.close()
    return STEPS / seconds


def rows() -> Iterator[tuple[str, str, str]]:
    for name, policy, network in (("approach", "approach", "CnnPolicy"), ("orientation", "align", "MlpPolicy")):
        scenario = f"ultrasound-{name}"
        baseline_rate = measure_baseline(scenario, policy, network)
        with tempfile.TemporaryDirectory() as directory, record_calls(BatchedVecEnv, "step_wait") as calls:
            result = train(scenario, steps=STEPS, out=directory)
        step_rate = result.steps / result.seconds
        fraction = sum(call.seconds for call in calls) / result.seconds
        speedup = step_rate / baseline_rate
        note = f"{speedup:.1f} x the speed of Stable-Baselines3's {network}; {fraction:.0%} is the simulator"
        yield f"Train {name}, in Python", f"{step_rate:.0f} steps/s", note
    for steps in (STEPS // 8, STEPS * 10 // 8):
        with tempfile.TemporaryDirectory() as directory:
            command = measure_command(RIGKIT, "train", "ultrasound-orientation", "--steps", steps, "--out", directory)
        yield f"`train ultrasound-orientation`, {steps:,} steps", str(command), ""
