"""Rotates a tool that is out of contact until it points straight down."""

from math import atan2, cos, pi, sin, sqrt
from typing import Annotated

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Flag, Input, Output, Policy, Scalar, Wrench
from rigkit.kit import pose as p
from rigkit_devices.arm.gravity import compute_level_rotation, get_gravity
from rigkit_plugins.control.ports import POSE


class Upright(Policy):
    """Outputs a torque set point for `admittance`. With `lean`, each training episode starts from a random tilt."""

    class Settings(rigkit.Settings):
        stiffness: float = Field(4.0, gt=0, le=100)
        """The torque per angle from the target direction, N m/rad."""
        max_torque: Annotated[float, rigkit.Restriction] = Field(0.3, gt=0, le=5)
        """The maximum torque, N m."""
        lean: float = Field(0.0, ge=0, le=0.6)
        """The maximum angle between the random target direction and straight down, rad."""

    settings: Settings
    inputs = {"pose": POSE, "redraw": Input(Flag, "A rising edge draws a new target direction", optional=True)}
    outputs = {
        "wrench": Output(Wrench, "Torque set point towards the target direction", frame="tool"),
        "tilt": Output(Scalar, "The tool's angle from straight down", unit="rad"),
    }
    default_rate = 25.0

    def reset(self, seed: int) -> None:
        self._to_level = compute_level_rotation(get_gravity(self))
        self._previous_redraw = True
        self._target_direction = self._draw_direction()

    def _draw_direction(self) -> p.Vec:
        tilt = self.settings.lean * sqrt(self.rng.random())
        heading = 2 * pi * self.rng.random()
        return sin(tilt) * cos(heading), sin(tilt) * sin(heading), -cos(tilt)

    def act(self, pose: Array, redraw: bool | None) -> dict[str, Array | float]:
        if redraw and not self._previous_redraw:
            self._target_direction = self._draw_direction()
        self._previous_redraw = bool(redraw)
        to_tool = p.inverse(p.compose(self._to_level, p.orientation(pose.tolist())))
        error = p.cross(p.Z, p.rotate(to_tool, self._target_direction))
        down = p.rotate(to_tool, (0.0, 0.0, -1.0))
        torque = p.clamp_length(p.scale(error, -self.settings.stiffness), self.settings.max_torque)
        return {"wrench": np.array([0.0, 0.0, 0.0, *torque]), "tilt": atan2(p.norm(p.cross(p.Z, down)), down[2])}
