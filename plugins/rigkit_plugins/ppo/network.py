"""The agent's feature extractor. It takes raw observations, and normalizes them itself.

The attribute names of these modules are the tensor names in stored weights.
"""

from collections.abc import Mapping

import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from rigkit import InputError
from rigkit_plugins.ppo.batch import GUIDE_KEY
from rigkit_plugins.ppo.settings import AgentSettings, NetworkSettings

_DENSE_WIDTH = 256


class _SpatialSoftmax(nn.Module):
    """Returns the expected row and column of each channel's activation."""

    places: Tensor
    """The coordinates of each pixel, from about -4 to 4 along the longer side."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        axes = (torch.arange(size) - (size - 1) / 2 for size in (height, width))
        self.register_buffer("places", torch.cartesian_prod(*axes).view(-1, 2) * 8 / max(height, width))

    def forward(self, activations: Tensor) -> Tensor:
        return (activations.flatten(2).softmax(-1) @ self.places).flatten(1)


class _ImageEncoder(nn.Module):
    def __init__(self, shape: tuple[int, ...], settings: NetworkSettings) -> None:
        super().__init__()
        height, width, channel_count = shape
        first, second, third = settings.channels
        layers: list[nn.Module] = []
        if settings.convolution == "pooled":
            for in_channels, out_channels in ((channel_count, first), (first, second), (second, third)):
                layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
            layers.append(nn.Flatten())
        else:
            layers += [nn.Conv2d(channel_count, first, 6, 4, 1), nn.ReLU()]
            layers += [nn.Conv2d(first, second, 4, 2, 1), nn.ReLU()]
            layers += [nn.Conv2d(second, third, 5, padding=2), _SpatialSoftmax(height // 8, width // 8)]
        self.convolutions = nn.Sequential(*layers)
        flat_size = self.convolutions(torch.zeros(1, channel_count, height, width)).numel()
        self.dense = nn.Sequential(
            nn.Linear(flat_size, _DENSE_WIDTH), nn.ReLU(), nn.Linear(_DENSE_WIDTH, settings.features)
        )
        self.feature_count = settings.features

    def forward(self, pixels: Tensor) -> Tensor:
        # Normalize each image by its own mean and contrast, so that the lighting matters less.
        subsampled = pixels[:, ::4, ::4]
        mean = subsampled.mean((1, 2), keepdim=True)
        contrast = (subsampled - mean).abs().mean((1, 2, 3), keepdim=True) + 4
        normalized = torch.addcmul(-mean / contrast, pixels, 1 / contrast)
        features: Tensor = self.dense(self.convolutions(normalized.permute(0, 3, 1, 2)))
        return features


class _VectorEncoder(nn.Module):
    scale: Tensor

    def __init__(self, name: str, size: int, scale: float | list[float]) -> None:
        super().__init__()
        if isinstance(scale, list) and len(scale) != size:
            raise InputError(f"takes.{name}.scale needs one number or {size}.")
        self.register_buffer("scale", torch.tensor(scale) * torch.ones(size))
        self.feature_count = size

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors / self.scale


class _AuxiliaryLoss(torch.autograd.Function):
    """Returns `features`, and adds `loss` to any loss that is computed from them. PPO accepts no additional term."""

    @staticmethod
    def forward(ctx: object, features: Tensor, loss: Tensor) -> Tensor:
        return features.view_as(features)

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gradients[0], gradients[0].new_ones(())


class FeatureExtractor(BaseFeaturesExtractor):
    """Concatenates the features of each input in `space`, images first. Raises InputError if `settings` do not fit."""

    def __init__(self, space: spaces.Dict, settings: AgentSettings) -> None:
        image_encoders: dict[str, _ImageEncoder] = {}
        vector_encoders: dict[str, _VectorEncoder] = {}
        for name, port in settings.takes.items():
            shape = space[name].shape or ()
            if len(shape) > 1:
                image_encoders[name] = _ImageEncoder(shape, settings.network)
            else:
                vector_encoders[name] = _VectorEncoder(name, shape[0], port.scale)
        encoders: dict[str, _ImageEncoder | _VectorEncoder] = {**image_encoders, **vector_encoders}
        self._guide = settings.training.guide
        if self._guide and not (image_encoders and (space[GUIDE_KEY].shape or ()) <= (settings.network.features,)):
            raise InputError("A `guide` needs an image among the inputs, and as many `features` as it has numbers.")
        super().__init__(space, sum(encoder.feature_count for encoder in encoders.values()))
        self.input_names = list(encoders)
        self.parts = nn.ModuleList(encoders.values())

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        encoded = [encoder(observation[name]) for name, encoder in zip(self.input_names, self.parts, strict=True)]
        features = torch.cat(encoded, 1)
        if self._guide is None or not self.training:
            return features
        target = observation[GUIDE_KEY] / self._guide.scale
        loss = nn.functional.smooth_l1_loss(features[:, : target.shape[1]], target, beta=0.2)
        guided: Tensor = _AuxiliaryLoss.apply(features, self._guide.weight * loss)  # type: ignore[no-untyped-call, unused-ignore]
        return guided
