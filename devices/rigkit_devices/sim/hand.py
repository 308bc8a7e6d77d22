"""A simulated hand that disturbs a scan."""

from math import cos, pi, sin
from typing import Literal

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Flag, Output, Sensor
from rigkit.kit import pose as p
from rigkit.kit.quantities import Radians
from rigkit_devices.sim.patient import Patient

_STIFFNESS = 400.0
"""The stiffness of the grip on the probe, N/m."""


class Hand(Sensor):
    """Makes one smooth move and releases. The body follows exactly; the probe is pulled, and moves if compliant."""

    class Settings(rigkit.Settings):
        moves: Literal["probe", "body"] = "probe"
        """The object that it moves."""
        at: float = Field(8.0, ge=0, le=1e6)
        """The start time of the move, s."""
        seconds: float = Field(4.0, ge=0.1, le=1e6)
        """The duration of the move, s."""
        distance: float = Field(0.06, ge=0, le=0.5)
        """The length of the move along the table, m."""
        heading: Radians = 1.57
        """The direction of the move, from the world's x axis, rad."""
        rise: float = Field(0.05, ge=0, le=0.3)
        """How far it lifts the probe, m."""
        strength: float = Field(12.0, gt=0, le=200)
        """The maximum force that it applies to the probe, N."""

    settings: Settings
    outputs = {"finished": Output(Flag, "The hand has let go", truth=True)}
    real = False
    world_type = Patient
    world: Patient

    def reset(self, seed: int) -> None:
        settings = self.settings
        self._displacement = (
            settings.distance * cos(settings.heading),
            settings.distance * sin(settings.heading),
            settings.rise,
        )
        self._grasp_position: p.Vec | None = None

    def read(self, now: float) -> bool:
        settings = self.settings
        progress = (now - settings.at) / settings.seconds
        if 0 <= progress < 1 or self._grasp_position is not None:
            tip = p.head(self.world.tool)
            start = self._grasp_position or tip
            self._grasp_position = start if progress < 1 else None
            if settings.moves == "body":
                self.world.set_slide_velocity(
                    np.array(self._displacement[:2]) * (progress < 1) * sin(pi * progress) * pi / 2 / settings.seconds
                )
            else:
                stretch = p.sub(p.add(start, p.scale(self._displacement, (1 - cos(pi * progress)) / 2)), tip)
                force = p.clamp_length(p.scale(stretch, _STIFFNESS * (progress < 1)), settings.strength)
                self.world.push(np.array([*p.rotate(p.inverse(p.orientation(self.world.tool)), force), 0, 0, 0]))
        return progress >= 1
