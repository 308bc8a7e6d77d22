"""The losses, optimizers and learning rate schedules of the detector and of the liver network."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.image_list import ImageList

from rigkit.kit.training import get_device
from rigkit.kit.training_loop import Schedule, TrainingTask, get_progress
from rigkit_plugins.ct.batches import ImageSampler, TrainingImage
from rigkit_plugins.ct.networks import compute_feature_maps
from rigkit_plugins.ct.preparation import normalize_image
from rigkit_plugins.ct.training_config import CtTrainingConfig

_CHECKPOINT_INTERVAL = 250
_VALIDATION_INTERVAL = 1000
"""Both count steps."""
_MAX_GRADIENT_NORM = 5.0


def _create_autocast() -> torch.autocast:
    """Return a context that uses bfloat16 if the processor supports it, which trains about twice as fast."""
    is_supported = (
        torch.cuda.is_bf16_supported() if get_device().type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(get_device().type, torch.bfloat16, enabled=is_supported)


def _stack_on_device(arrays: Sequence[ArrayLike]) -> Tensor:
    return torch.from_numpy(np.stack(arrays)).to(get_device())


def _compute_mask_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy plus 1 - Dice, with Dice taken over the whole batch."""
    probabilities = logits.sigmoid()
    dice = (2 * (probabilities * targets).sum() + 1) / (probabilities.sum() + targets.sum() + 1)
    return functional.binary_cross_entropy_with_logits(logits, targets) + 1 - dice


def compute_liver_loss(network: nn.Module, views: list[TrainingImage]) -> Tensor:
    """Return the segmentation loss of the liver network on `views`."""
    with _create_autocast():
        logits = network(_stack_on_device([view.image for view in views]))
    return _compute_mask_loss(logits.float(), _stack_on_device([view.liver for view in views]) / 255)


def compute_detector_loss(network: FasterRCNN, views: list[TrainingImage], classes: list[str]) -> Tensor:
    """Return the sum of Faster R-CNN's losses on `views`, and of the mask loss if the backbone has a mask head."""
    images = _stack_on_device([normalize_image(view.image, view.liver_level) for view in views])
    targets = [
        {
            "boxes": torch.tensor(view.boxes, dtype=torch.float32, device=get_device()),
            "labels": torch.tensor(
                [classes.index(label) + 1 for label in view.labels], dtype=torch.int64, device=get_device()
            ),
        }
        for view in views
    ]
    with _create_autocast():
        features = compute_feature_maps(network, images)
    image_list = ImageList(images, [view.image.shape for view in views])
    proposals, losses = network.rpn(image_list, features, targets)
    losses |= network.roi_heads(features, proposals, image_list.image_sizes, targets)[1]
    masked_indices = [index for index, view in enumerate(views) if view.is_outlined]
    if hasattr(network.backbone, "outline") and masked_indices:
        logits = network.backbone.outline(features["0"])[masked_indices]
        masks = _stack_on_device([(views[index].liver, views[index].lesions) for index in masked_indices])
        masks = functional.avg_pool2d(masks / 255, 2)
        liver_loss = _compute_mask_loss(logits[:, 0], masks[:, 0])
        losses["outline"] = 0.3 * liver_loss + _compute_mask_loss(logits[:, 1], masks[:, 1])
    return torch.stack(list(losses.values())).sum()


def _compute_learning_rate(config: CtTrainingConfig, step: int) -> float:
    """Return the learning rate of `step`: a linear warm-up, then a cosine decay for AdamW or one drop for SGD."""
    progress = get_progress(step, config.steps)
    cosine_decay = (1 + math.cos(math.pi * progress)) / 2
    step_decay = 1 if progress < 0.7 else 0.1
    return config.rate * min(progress / 0.03, cosine_decay if config.optimizer == "adamw" else step_decay)


class CtTask(TrainingTask[list[TrainingImage]]):
    """Trains `network` to minimize `loss_function` on random views from `sampler`.

    `validate` returns metrics on the held-out patients, which are added to the curves.
    """

    memory_format = torch.channels_last
    divergence_advice = "Lower `rate`"

    def __init__(
        self,
        network: nn.Module,
        loss_function: Callable[[nn.Module, list[TrainingImage]], Tensor],
        sampler: ImageSampler,
        config: CtTrainingConfig,
        seed: int,
        validate: Callable[[], Mapping[str, float | None]] = dict,
    ) -> None:
        super().__init__(network, Schedule("step", config.steps, checkpoint_interval=_CHECKPOINT_INTERVAL), seed)
        self._loss_function = loss_function
        self._sampler = sampler
        self._config = config
        self._validate = validate

    def create_optimizer(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        if self._config.optimizer == "adamw":
            return torch.optim.AdamW(parameters, weight_decay=0.05, fused=True)
        return torch.optim.SGD(parameters, momentum=0.9, weight_decay=5e-4)

    def get_torch_seed(self, period: int, rng: np.random.Generator) -> int:
        return int(rng.integers(2**62))

    def set_training_mode(self) -> None:
        self.network.train()
        if self._config.pretrained and self._config.batch < 4:
            # The batch is too small for batch normalization, so ImageNet's statistics stay.
            getattr(getattr(self.network, "backbone", self.network), "body", nn.Identity()).eval()

    def create_batches(self, rng: np.random.Generator) -> list[list[TrainingImage]]:
        return [[self._sampler.view(rng) for _ in range(self._config.batch)]]

    def compute_loss(self, batch: list[TrainingImage]) -> Tensor:
        return self._loss_function(self.network, batch)

    def get_learning_rate(self, step: int) -> float:
        return _compute_learning_rate(self._config, step)

    def apply_gradients(self, optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], _MAX_GRADIENT_NORM)
        super().apply_gradients(optimizer, learning_rate)

    def compute_metrics(self, completed_periods: int) -> Mapping[str, float | None]:
        is_due = completed_periods == self._config.steps or completed_periods % _VALIDATION_INTERVAL == 0
        return self._validate() if is_due else {}
