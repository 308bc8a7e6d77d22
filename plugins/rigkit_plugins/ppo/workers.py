"""Batches of environments as one vectorized environment of Stable-Baselines3."""

from collections.abc import Callable, Sequence
from functools import partial

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

import rigkit
from rigkit import Fault, InputError
from rigkit.lowlevel import ServiceClient, format_error
from rigkit_plugins.ppo.batch import BatchConfig, EnvironmentBatch, Observations

_REPLY_TIMEOUT = 900.0
_CLOSE_TIMEOUT = 5.0


def _stack_observations(observations: Sequence[Observations]) -> dict[str, np.ndarray]:
    return {name: np.stack([observation[name] for observation in observations]) for name in observations[0]}


class BatchedVecEnv(VecEnv):
    """Runs each of `configs` in a worker process, or with `is_local` the only one in this process.

    A worker's failure is raised as an InputError or a Fault.
    """

    def __init__(self, configs: list[BatchConfig], is_local: bool) -> None:
        self.rng = np.random.default_rng(0)
        """Draws each environment's first seed."""
        batch_sizes = [len(config.first_episode_lengths) for config in configs]
        self._split_indices = np.cumsum(batch_sizes)[:-1]
        self.local_batch = EnvironmentBatch(configs[0]) if is_local else None
        self._clients: list[ServiceClient[EnvironmentBatch]] = []
        try:
            for config in () if is_local else configs:
                self._clients.append(ServiceClient(partial(EnvironmentBatch, config), is_blocking=True))
            super().__init__(sum(batch_sizes), *self._call_batches(EnvironmentBatch.get_spaces)[0])
        except BaseException:
            self.close()
            raise

    def _call_batches[Result](self, method: Callable[..., Result], *arrays: np.ndarray) -> list[Result]:
        """Return the result of `method` for each batch, which receives its own rows of each of `arrays`."""
        if self.local_batch is not None:
            return [method(self.local_batch, *arrays)]
        split_arrays = [np.split(array, self._split_indices) for array in arrays]
        futures = [
            client.submit(method, *(rows[index] for rows in split_arrays)) for index, client in enumerate(self._clients)
        ]
        try:
            return [
                client.get_result(future, _REPLY_TIMEOUT) for client, future in zip(self._clients, futures, strict=True)
            ]
        except InputError, Fault:
            raise
        except Exception as error:
            # Training saves a checkpoint on a Fault.
            raise Fault(format_error(error)) from error

    def reset(self) -> dict[str, np.ndarray]:
        seeds = self.rng.integers(*rigkit.Environment.TRAINING_SEED_RANGE, self.num_envs)
        batches = self._call_batches(EnvironmentBatch.reset, seeds)
        return _stack_observations([observation for batch in batches for observation in batch])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        results = [result for batch in self._call_batches(EnvironmentBatch.step, self._actions) for result in batch]
        observations, rewards, done_flags, infos = zip(*results, strict=True)
        return _stack_observations(observations), np.array(rewards, np.float32), np.array(done_flags), list(infos)

    def close(self) -> None:
        if self.local_batch is not None:
            self.local_batch.close()
        for client in self._clients:
            client.close(_CLOSE_TIMEOUT)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        return [getattr(rigkit.Environment, attr_name)] * self.num_envs

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Env[object, object]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        raise AttributeError("the environments are in other processes")

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[object]:
        raise AttributeError("the environments are in other processes")
