"""Several environments that are stepped together, in this process or in a worker. It does not import torch."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

import rigkit
from rigkit import InputError
from rigkit.kit.agent_spaces import Observation, convert_to_observation
from rigkit.kit.pool import add_plugins
from rigkit.lowlevel import Service

GUIDE_KEY = "<guide>"
"""The key of the guide signal in an observation, which is how it reaches the rollout buffer."""

type Observations = dict[str, Observation]
"""One environment's inputs by name, and its guide signal."""
type Info = dict[str, Any]
type StepResult = tuple[Observations, float, bool, Info]
"""The observation, the reward, whether the episode has ended, and `info`."""


class BatchConfig(NamedTuple):
    """What a process needs to construct its `EnvironmentBatch`."""

    environment_arguments: dict[str, Any]
    """The keyword arguments of `rigkit.Environment`."""
    plugin_files: list[Path]
    first_episode_lengths: list[float]
    """For each environment, the number of steps after which its first episode is truncated."""


class EnvironmentBatch(Service):
    """Environments that start their next episode as soon as one ends, as Stable-Baselines3 expects."""

    def __init__(self, config: BatchConfig) -> None:
        add_plugins(config.plugin_files)
        self._remaining_steps = list(config.first_episode_lengths)
        self._environments = [rigkit.Environment(**config.environment_arguments) for _ in self._remaining_steps]
        self._returns = [0.0] * len(self._environments)
        self._guide_signal: str = next(iter(config.environment_arguments["watch"]), "")
        self._first_input_name = next(iter(self._environments[0].input_spaces))

    def get_spaces(self) -> tuple[spaces.Dict, spaces.Space[Any]]:
        """Return the observation and action spaces. Raises InputError if the guide signal has no first sample."""
        environment = self._environments[0]
        if not self._guide_signal:
            return environment.input_spaces, environment.action_space
        guide_value = environment.reset(seed=0)[1][self._guide_signal]
        if guide_value is None:
            raise InputError(f"The guide {self._guide_signal} has no sample when an episode begins.")
        guide_space = spaces.Box(-np.inf, np.inf, (np.size(guide_value),))
        return spaces.Dict({**environment.input_spaces, GUIDE_KEY: guide_space}), environment.action_space

    def _label_observation(self, observation: Observation | Observations, info: Info) -> Observations:
        """Return `observation` as a dict, to which the guide signal is moved from `info`."""
        labeled = observation if isinstance(observation, dict) else {self._first_input_name: observation}
        if self._guide_signal:
            return labeled | {GUIDE_KEY: convert_to_observation(info.pop(self._guide_signal), None)}
        return labeled

    def reset(self, seeds: NDArray[np.int64]) -> list[Observations]:
        """Start an episode in each environment with its entry in `seeds`."""
        self._returns = [0.0] * len(self._returns)
        return [
            self._label_observation(*environment.reset(seed=int(seed)))
            for environment, seed in zip(self._environments, seeds, strict=True)
        ]

    def step(self, actions: np.ndarray) -> list[StepResult]:
        """Apply one row of `actions` to each environment. At an episode's end, `info` holds its `return`."""
        results = []
        for index, (environment, action) in enumerate(zip(self._environments, actions, strict=True)):
            observation, reward, is_terminated, is_truncated, info = environment.step(action)
            observation = self._label_observation(observation, info)
            self._returns[index] += reward
            self._remaining_steps[index] -= 1
            if is_terminated or is_truncated:
                info["return"] = self._returns[index]
            is_done = is_terminated or is_truncated or self._remaining_steps[index] <= 0
            if is_done:
                info |= {"terminal_observation": observation, "TimeLimit.truncated": not is_terminated}
                observation = self._label_observation(*environment.reset())
                self._returns[index] = 0.0
                self._remaining_steps[index] = np.inf
            results.append((observation, reward, is_done, info))
        return results

    def wait_until_idle(self) -> None:
        """On wall time, end the episodes and wait until the rig is at rest."""
        for environment in self._environments:
            environment.rest()

    def close(self) -> None:
        for environment in self._environments:
            environment.close()
