"""The work between PPO's rollouts and updates: progress, curves, checkpoints, and bringing a live rig to rest."""

from statistics import fmean
from time import perf_counter

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from rigkit.kit.progress import Bar
from rigkit.kit.training import TrainingDirectory
from rigkit_plugins.ppo.batch import EnvironmentBatch, Info

CHECKPOINT_INTERVAL = 30.0
"""Seconds. On wall time, where data is expensive, every update is saved."""
_CURVE_POINT_COUNT = 100
"""The number of points on a finished curve."""


class TrainingCallback(BaseCallback):
    """Saves the checkpoints and curves of `model` in `directory`, and shows its progress to `total_steps` on `bar`.

    `previous_seconds` is the training time of the checkpoint that it resumes from.
    """

    def __init__(
        self, model: PPO, directory: TrainingDirectory, bar: Bar, total_steps: int, previous_seconds: float
    ) -> None:
        super().__init__()
        self.model = model
        self.live_batch: EnvironmentBatch | None = None
        """The environment on wall time, which is brought to rest before each update."""
        self.trained_steps = self._last_curve_step = model.num_timesteps
        """The number of steps that updates have used."""
        self._directory = directory
        self._bar = bar
        self._total_steps = total_steps
        self._start_time = perf_counter() - previous_seconds
        self._last_save_time = perf_counter()
        self._episode_infos: list[Info] = []
        self._thread_count = torch.get_num_threads()
        self._is_rig_idle = False

    @property
    def elapsed_seconds(self) -> float:
        """The training time, including that before a resume."""
        return perf_counter() - self._start_time

    def save_checkpoint(self) -> None:
        """Write the weights, the optimizer's state and the curves."""
        self._last_save_time = perf_counter()
        state = {"steps": self.trained_steps, "seconds": self.elapsed_seconds}
        self._directory.save(self.model.policy, self.model.policy.optimizer, state)

    def _add_curve_point(self) -> None:
        infos = self._episode_infos
        self._episode_infos = []
        self._last_curve_step = self.trained_steps
        row = {
            "steps": self.trained_steps,
            "return": fmean(info["return"] for info in infos),
            "safety_stops": fmean(info["status"] == "safety_stop" for info in infos),
        }
        for name in infos[0].get("metrics", {}):
            values = [value for info in infos if isinstance(value := info["metrics"].get(name), int | float)]
            if values:
                row[name] = fmean(values)
        self._directory.curves.append(row)

    def _record_update(self) -> None:
        if self.trained_steps == self.model.num_timesteps:
            return
        self.trained_steps = self.model.num_timesteps
        is_point_due = self.trained_steps - self._last_curve_step >= self._total_steps / _CURVE_POINT_COUNT
        if self._episode_infos and (is_point_due or self.trained_steps >= self._total_steps):
            self._add_curve_point()
        curves = self._directory.curves
        self._bar.update(self.trained_steps, f"return {curves[-1]['return']:.2f}" if curves else "")
        if self.live_batch is not None or perf_counter() - self._last_save_time > CHECKPOINT_INTERVAL:
            self.save_checkpoint()

    def _on_training_start(self) -> None:
        self._is_rig_idle = False

    def _on_rollout_start(self) -> None:
        self._record_update()
        torch.set_num_threads(1)  # Idle threads busy-wait on the cores that the workers need.
        if self._is_rig_idle:
            self.model._last_obs = self.training_env.reset()  # type: ignore[assignment]
            self.model._last_episode_starts = np.ones(1, bool)

    def _on_step(self) -> bool:
        self._episode_infos += [info for info in self.locals["infos"] if "return" in info]
        return True

    def _on_rollout_end(self) -> None:
        if self.live_batch is None:
            torch.set_num_threads(self._thread_count)
        else:
            self.live_batch.wait_until_idle()
            self._is_rig_idle = True

    def _on_training_end(self) -> None:
        self._record_update()
        torch.set_num_threads(self._thread_count)
