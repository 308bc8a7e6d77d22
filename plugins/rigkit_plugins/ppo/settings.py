"""An agent's settings: its ports, its network and its training."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

import rigkit
from rigkit.kit.agent_spaces import Span
from rigkit.kit.port_names import PortName

Positive = Annotated[float, Field(gt=0)]
LayerWidth = Annotated[int, Field(ge=1, le=4096)]
ImageSide = Annotated[int, Field(ge=16, le=512)]


class InputSettings(rigkit.Settings):
    type: Literal["scalar", "vector", "wrench", "twist", "pose", "joints", "flag", "image"] = "vector"
    """A vector input also accepts a wrench, twist, pose or joints."""
    unit: str | None = None
    """The unit that the signal must have."""
    frame: str | None = None
    """The frame that the signal must be in."""
    scale: Positive | list[Positive] = 1.0
    """A typical magnitude, or one for each element, by which the network divides. Training stores it in the model."""


class OutputSettings(Span):
    type: Literal["scalar", "vector", "wrench", "twist", "flag"] = "vector"
    """The signal type."""
    unit: str | None = None
    """By default, the type's."""
    frame: str | None = None
    """The frame of the command."""


class NetworkSettings(rigkit.Settings):
    convolution: Literal["strided", "pooled"] = "strided"
    """How the three convolutional layers downsample an image. `pooled` is the paper's, and slower."""
    channels: tuple[LayerWidth, LayerWidth, LayerWidth] = (32, 32, 32)
    """The output channels of those three layers."""
    features: LayerWidth = 64
    """The number of features for each image."""
    hidden: list[LayerWidth] = Field([64, 64, 64], max_length=10)
    """The dense layers that follow, once for the actions and once for the value."""


class GuideSettings(rigkit.Settings):
    signal: str
    """A scalar or vector, which may be true state. The agent is never given it: it only adds to the loss."""
    scale: Positive = 1.0
    """Its typical magnitude."""
    weight: Positive = 30.0
    """The weight of this loss, relative to PPO's own."""


class TrainingSettings(rigkit.Settings):
    steps: int = Field(200_000, ge=1, le=10**10)
    """The total number of decisions."""
    environments: int = Field(64, ge=1, le=1024)
    """The number of parallel simulations. On wall time there is one."""
    horizon: int = Field(8, ge=2, le=100_000)
    """Decisions in each environment between two updates."""
    batch: int = Field(128, ge=2, le=1_000_000)
    """Decisions in each gradient step."""
    epochs: int = Field(2, ge=1, le=100)
    """Passes over each update's decisions."""
    learning_rate: float = Field(1.5e-3, gt=0, le=1)
    """The initial value. It decays linearly to zero."""
    discount: float = Field(0.9, ge=0, le=1)
    """Gamma."""
    trace: float = Field(0.8, ge=0, le=1)
    """Lambda, of generalised advantage estimation."""
    entropy: float = Field(0.01, ge=0, le=1)
    """The weight of the entropy bonus."""
    penalty: float = Field(1.0, ge=0)
    """Subtracted from the reward at a safety stop."""
    guide: GuideSettings | None = None
    """Also train the first of the image's features to estimate a signal."""


class AgentSettings(rigkit.Settings):
    takes: dict[PortName, InputSettings] = Field(min_length=1)
    """The inputs, by name."""
    gives: dict[PortName, OutputSettings] = Field(min_length=1)
    """The outputs, by name."""
    model: Path | None = None
    """The .onnx file that `rigkit train` wrote. Its hash is recorded."""
    picture: tuple[ImageSide, ImageSide] = (64, 64)
    """The width and height to which the center of an image is resized."""
    network: NetworkSettings = NetworkSettings()
    """For training."""
    training: TrainingSettings = TrainingSettings()
    """For training."""

    @model_validator(mode="after")
    def _check_input_names(self) -> Self:
        for name in self.takes.keys() & {"active", "now", "phase"}:
            raise ValueError(f'an input cannot be called "{name}"')
        return self
