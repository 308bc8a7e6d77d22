"""The physical setup that a network is trained for, and the settings of its training."""

from math import pi
from typing import Literal, Self

from pydantic import Field, model_validator

import rigkit
from rigkit_devices.scattering.layout import Layout
from rigkit_devices.scattering.shapes import Shape, disc


class Setup(rigkit.Settings):
    """One plane wave along +x, the far field, and equal sound-soft discs."""

    k: float = Field(5.0, gt=0)
    points: int = Field(25, ge=2, le=1000)
    aperture: tuple[float, float] = (0.0, 2 * pi)
    """The first and last receiver's angle, in radians."""
    count: int = Field(2, ge=1, le=4)
    radius: float = Field(0.3, gt=0)
    extent: float = Field(2.0, gt=0)
    """Centres lie within this distance of the origin."""

    @model_validator(mode="after")
    def _check_aperture(self) -> Self:
        if not 0 < self.aperture[1] - self.aperture[0] <= 2 * pi + 0.01:
            raise ValueError("aperture is a first and a last angle in radians, at most 2 pi apart")
        return self

    @property
    def layout(self) -> Layout:
        first_angle, last_angle = self.aperture
        is_full_circle = last_angle - first_angle > 2 * pi - 0.01
        return Layout.arc(self.k, self.points, (first_angle, first_angle + 2 * pi if is_full_circle else last_angle))

    @property
    def shapes(self) -> list[Shape]:
        return [disc(self.radius)] * self.count


class ScatteringTrainingConfig(Setup):
    """The settings of `rigkit train scattering`."""

    network: Literal["attention", "mlp"] = "attention"
    samples: int = Field(50_000, ge=100, le=2_000_000)
    test_share: float = Field(0.1, gt=0, lt=1)
    """The fraction of the samples that is held out. The paper's text says 0.9."""
    epochs: int = Field(50, ge=1, le=10_000)
    noise: float = Field(0.06, ge=0, le=1)
    """The maximum relative noise that is added to a training sample."""
    shift: bool = True
    """Translate each scene randomly in training. That only shifts its far field's phases, so it is exact."""
