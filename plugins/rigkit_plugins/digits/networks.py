"""The paper's two networks, and the small one that distinguishes exactly one digit from anything else."""

import torch
from torch import Tensor, nn


def _build_cnn(first_channels: int, second_channels: int, hidden_size: int, class_count: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((1, first_channels), (first_channels, second_channels)):
        convolution = nn.Conv2d(in_channels, out_channels, 5, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(16 * second_channels, hidden_size), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Linear(hidden_size, class_count))


def build_network(name: str) -> nn.Sequential:
    """Return the untrained network `name`: bp, cnn or whole. It maps (n, 1, 28, 28), from 0 to 1, to logits."""
    if name == "bp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 500), nn.ReLU(), nn.Linear(500, 10))
    return _build_cnn(32, 64, 512, 10) if name == "cnn" else _build_cnn(24, 48, 128, 2)


class InferenceModel(nn.Module):
    """Wraps `network` to map uint8 glyphs, (n, 28, 28), to probabilities."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, glyphs: Tensor) -> Tensor:
        return torch.softmax(self.network(glyphs[:, None].float() / 255), 1)
