"""The paper's attention network, and an MLP to compare it with. Both map (n, points, 2) to (n, count, 2)."""

import torch
from torch import Tensor, nn

from rigkit_plugins.scattering.training_config import ScatteringTrainingConfig

_WIDTH = 96
_HEAD_COUNT = 4
_TOKEN_COUNT = 5
_LAYER_COUNT = 2


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.query = nn.Linear(_WIDTH, _WIDTH)
        self.pairs = nn.Linear(_WIDTH, 2 * _WIDTH)

    def compute_memory(self, tokens: Tensor) -> Tensor:
        """Return the keys and values of `tokens`."""
        return torch.unflatten(self.pairs(self.norm(tokens)), -1, (2, _HEAD_COUNT, -1))

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        # With so few tokens, products and sums are faster than batched matrix products.
        queries = self.query(self.norm(tokens)).unflatten(-1, (_HEAD_COUNT, -1))
        keys, values = memory[:, None].unbind(3)
        weights = ((queries[:, :, None] * keys).sum(-1, keepdim=True) * (_HEAD_COUNT / _WIDTH) ** 0.5).softmax(2)
        return torch.add(tokens, self.out((weights * values).sum(2).flatten(2)))


class _FeedForward(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH))

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input))  # type: ignore[no-untyped-call, unused-ignore]


class _Layer(nn.Module):
    """An encoder and a decoder."""

    def __init__(self) -> None:
        super().__init__()
        self.among = _Attention()
        self.encode = _FeedForward()
        self.masked = _Attention()
        self.across = _Attention()
        self.decode = _FeedForward()


class AttentionNetwork(nn.Module):
    """The decoder outputs one position at a time. Its self-attention is masked to the previous positions."""

    def __init__(self, config: ScatteringTrainingConfig) -> None:
        super().__init__()
        self.count = config.count
        self.extent = config.extent
        self.embed = nn.Sequential(nn.Linear(2 * config.points, _TOKEN_COUNT * _WIDTH), nn.GELU())
        self.places = nn.Parameter(0.1 * torch.randn(_TOKEN_COUNT + config.count, _WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYER_COUNT))
        self.previous = nn.Linear(2, _WIDTH)
        self.position = nn.Linear(_WIDTH, 2)

    def forward(self, fields: Tensor) -> Tensor:
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        tokens = self.embed(fields.flatten(1)).unflatten(1, (_TOKEN_COUNT, _WIDTH)) + self.places[:_TOKEN_COUNT]
        for layer in layers:
            tokens = layer.encode(layer.among(tokens, layer.among.compute_memory(tokens)))
        encoded = [layer.across.compute_memory(tokens) for layer in layers]
        decoder_memories = [list[Tensor]() for _ in layers]
        positions = [torch.zeros_like(fields[:, :1])]
        for step in range(self.count):
            token = self.previous(positions[-1]) + self.places[_TOKEN_COUNT + step]
            for layer, memory, decoder_memory in zip(layers, encoded, decoder_memories, strict=True):
                decoder_memory.append(layer.masked.compute_memory(token))
                token = layer.decode(layer.across(layer.masked(token, torch.cat(decoder_memory, 1)), memory))
            positions.append(self.position(token))
        return torch.cat(positions[1:], 1) * (self.extent / 2)


class Mlp(nn.Sequential):
    """A multilayer perceptron with three hidden layers, as a baseline."""

    def __init__(self, config: ScatteringTrainingConfig) -> None:
        sizes = 2 * config.points, 192, 192
        hidden = (layer for size in sizes for layer in (nn.Linear(size, 192), nn.GELU()))
        super().__init__(nn.Flatten(), *hidden, nn.Linear(192, 2 * config.count), nn.Unflatten(1, (-1, 2)))
        self.extent = config.extent

    def forward(self, input: Tensor) -> Tensor:
        return torch.mul(super().forward(input), self.extent / 2)  # type: ignore[no-untyped-call, unused-ignore]


class StandardizedNetwork(nn.Module):
    """A network whose input is standardized by the mean and standard deviation of the training `fields`."""

    mean: Tensor
    spread: Tensor

    def __init__(self, config: ScatteringTrainingConfig, fields: Tensor) -> None:
        super().__init__()
        self.network = AttentionNetwork(config) if config.network == "attention" else Mlp(config)
        self.register_buffer("mean", fields.mean(0))
        self.register_buffer("spread", fields.std(0).mean(1, keepdim=True))

    def forward(self, fields: Tensor) -> Tensor:
        return torch.as_tensor(self.network((fields - self.mean) / self.spread))
