"""The loss, batches and learning rate schedule of the networks that locate obstacles."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rigkit import Array
from rigkit.kit.training import get_device
from rigkit.kit.training_loop import Schedule, TrainingTask, get_progress
from rigkit_plugins.scattering.network import convert_to_input
from rigkit_plugins.scattering.optimizer import MuonAndAdam

_BATCH_SIZE = 256
_TEST_BATCH_SIZE = 2048
_PEAK_LEARNING_RATE = 5e-3


class SceneTensors(NamedTuple):
    """The network's inputs, (n, points, 2), and the true centres, (n, count, 2)."""

    fields: Tensor
    centres: Tensor


def convert_to_tensors(centres: Array, fields: NDArray[np.complex128]) -> SceneTensors:
    """Return scenes with these `centres` and far `fields` as float32 tensors on the training device."""
    return SceneTensors(
        torch.tensor(convert_to_input(fields), dtype=torch.float32, device=get_device()),
        torch.tensor(centres, dtype=torch.float32, device=get_device()),
    )


def _compute_mean_error(predicted: Tensor, centres: Tensor) -> Tensor:
    """Return the mean distance to `centres` under each scene's best matching, since equal discs have no order."""
    permutations = list(itertools.permutations(range(centres.shape[1])))
    distances: Tensor = (predicted[:, None] - centres[:, permutations]).norm(dim=-1)
    return distances.mean(-1).amin(1).mean()


class ScatteringTask(TrainingTask[SceneTensors]):
    """Trains `network` for `epochs` on the `scene_count` scenes that `augment_scenes` returns for each epoch.

    The curves hold the mean error on each of `test_sets`, under its key. One key is `test_error`.
    """

    def __init__(
        self,
        network: nn.Module,
        augment_scenes: Callable[[np.random.Generator], SceneTensors],
        scene_count: int,
        test_sets: Mapping[str, SceneTensors],
        epochs: int,
        seed: int,
    ) -> None:
        super().__init__(network, Schedule("epoch", epochs, math.ceil(scene_count / _BATCH_SIZE)), seed)
        self._augment_scenes = augment_scenes
        self._test_sets = test_sets

    def create_optimizer(self) -> MuonAndAdam:
        return MuonAndAdam(self.network)

    def create_batches(self, rng: np.random.Generator) -> list[SceneTensors]:
        fields, centres = self._augment_scenes(rng)
        batches = np.array_split(rng.permutation(len(fields)), self.schedule.steps_per_period)
        return [SceneTensors(fields[indices], centres[indices]) for indices in batches]

    def compute_loss(self, batch: SceneTensors) -> Tensor:
        return _compute_mean_error(self.network(batch.fields), batch.centres)

    def get_learning_rate(self, step: int) -> float:
        progress = get_progress(step, self.schedule.step_count)
        return _PEAK_LEARNING_RATE * min(progress / 0.03, 1 - progress)

    def apply_gradients(self, optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
        assert isinstance(optimizer, MuonAndAdam)
        optimizer.step_at(learning_rate)

    def compute_metrics(self, completed_periods: int) -> dict[str, float]:
        errors = {}
        for name, (fields, centres) in self._test_sets.items():
            predicted = torch.cat([self.network(batch) for batch in torch.split(fields, _TEST_BATCH_SIZE)])
            errors[name] = _compute_mean_error(predicted, centres).item()
        return errors

    def format_metrics(self, metrics: Mapping[str, float | None]) -> str:
        return f"test error {metrics['test_error']:.3f}"
