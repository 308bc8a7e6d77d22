"""The loss, augmentation and optimizer of the digit networks."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rigkit.kit.training import get_device
from rigkit.kit.training_loop import Schedule, TrainingTask, get_progress
from rigkit_devices.nao.mnist import LabelledImages
from rigkit_plugins.digits.glyphs import SIDE

_BATCH_SIZE = 128
_TEST_BATCH_SIZE = 500


class DigitTrainingConfig(NamedTuple):
    epochs: int
    use_paper_method: bool
    """Plain gradient descent on squared error, with no distortion. Otherwise AdamW on cross-entropy."""
    distortion: float
    seed: int


def _distort_batch(batch: Tensor, strength: float) -> Tensor:
    """Randomly rotate, shear, scale, translate and warp each glyph, and thicken or thin its strokes."""
    glyph_count = len(batch)
    noise = (strength * torch.randn(6, glyph_count, device=batch.device)).clamp(-2, 2)
    angle = 0.12 * noise[0]
    shear = 0.1 * noise[1]
    x_scale = (0.13 * noise[2] + 0.03).exp()
    y_scale = (0.07 * noise[3]).exp()
    x_row = [x_scale * angle.cos(), shear - angle.sin(), 0.05 * noise[4]]
    y_row = [angle.sin(), y_scale * angle.cos(), 0.05 * noise[5]]
    matrices = torch.stack(x_row + y_row, 1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(batch.shape), align_corners=False)
    coarse_offsets = 0.045 * strength * torch.randn(glyph_count, 2, 4, 4, device=batch.device)
    offsets = functional.interpolate(coarse_offsets, SIDE, mode="bilinear")
    warped = functional.grid_sample(batch, grid + offsets.permute(0, 2, 3, 1), align_corners=False)
    thinning = strength * torch.randn(glyph_count, 1, 1, 1, device=batch.device).clamp(-1.5, 1.5)
    return ((warped - 0.2 * thinning.clamp(min=0)) * (1 + 0.5 * thinning.abs())).clamp(0, 1)


class DigitTask(TrainingTask[Tensor]):
    """Trains `network` to classify the glyphs of `training_set`. A batch is a tensor of indices into that set."""

    memory_format = torch.channels_last

    def __init__(
        self, network: nn.Module, training_set: LabelledImages, test_set: LabelledImages, config: DigitTrainingConfig
    ) -> None:
        self._glyphs, self._labels = (torch.tensor(array).to(get_device()) for array in training_set)
        self._test_glyphs, self._test_labels = (torch.tensor(array).to(get_device()) for array in test_set)
        self._config = config
        schedule = Schedule("epoch", config.epochs, math.ceil(len(self._glyphs) / _BATCH_SIZE))
        super().__init__(network, schedule, config.seed)

    def create_optimizer(self) -> torch.optim.Optimizer:
        if self._config.use_paper_method:
            return torch.optim.SGD(self.network.parameters())
        return torch.optim.AdamW(self.network.parameters(), weight_decay=0.05, fused=True)

    def create_batches(self, rng: np.random.Generator) -> Sequence[Tensor]:
        return torch.randperm(len(self._glyphs)).tensor_split(self.schedule.steps_per_period)

    def get_learning_rate(self, step: int) -> float:
        if self._config.use_paper_method:
            return 0.5
        progress = get_progress(step, self.schedule.step_count)
        return 3e-3 * min(progress / 0.05, 1 - progress)

    def _compute_classification_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self._config.use_paper_method:
            return (logits.softmax(1) - functional.one_hot(labels.long(), logits.shape[1])).square().sum(1).mean()
        return functional.cross_entropy(logits, labels.long(), label_smoothing=0.02)

    def compute_loss(self, batch: Tensor) -> Tensor:
        glyphs = self._glyphs[batch, None] / 255
        if not self._config.use_paper_method:
            glyphs = _distort_batch(glyphs, self._config.distortion)
        return self._compute_classification_loss(self.network(glyphs), self._labels[batch])

    def compute_metrics(self, completed_periods: int) -> dict[str, float]:
        batches = torch.split(self._test_glyphs, _TEST_BATCH_SIZE)
        logits = torch.cat([self.network(batch[:, None] / 255) for batch in batches])
        return {
            "test_loss": self._compute_classification_loss(logits, self._test_labels).item(),
            "test_accuracy": (logits.argmax(1) == self._test_labels).double().mean().item(),
        }

    def format_metrics(self, metrics: Mapping[str, float | None]) -> str:
        return f"test accuracy {metrics['test_accuracy']:.2%}"
