"""Image-guided control of the probe's tilt and force."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import Array, Input, InputError, Output, Policy, SafetyStop, Scalar, Twist, Vector, Wrench
from rigkit_plugins.control.ports import CONTROLLED_CONTACT, get_force_limit

_MIN_LINE_CONFIDENCE = 0.72
_FORCE_RISE_RATE = 12.0
"""For a face that is entirely uncoupled, N/s."""
_FORCE_FALL_RATE = 0.5
"""While the image is good, N/s."""


class Guide(Policy):
    """Rotates the probe towards its uncoupled side, and lowers the force to the minimum that gives a good image.

    While the whole face is coupled, `desired` sets the tilt. Give `admittance` its outputs, and `force: 0`.
    """

    class Settings(rigkit.Settings):
        least: float = Field(2.5, ge=1, le=50)
        """The minimum force set point, N."""
        most: Annotated[float, rigkit.Restriction] = Field(10.0, ge=1, le=50)
        """The maximum force set point, N. Keep it well under the force limit."""
        good: float = Field(0.97, gt=0, le=1)
        """The fraction of the scan lines that must be coupled for a good image."""
        gain: float = Field(0.8, ge=0, le=5)
        """The angular speed when only one end of the face is coupled, rad/s."""
        max_turn: Annotated[float, rigkit.Restriction] = Field(0.35, gt=0, le=1)
        """The maximum rotation without coupling the whole face, rad. The run stops beyond it."""
        mirrored: bool = False
        """The frame's columns run opposite to the tool's x."""

        @model_validator(mode="after")
        def _validate_force_range(self) -> Self:
            if self.least > self.most:
                raise ValueError(f"least={self.least:g} is above most={self.most:g}")
            return self

    settings: Settings
    inputs = {
        "lines": Input(Vector, "From `ultrasound.confidence`"),
        "wrench": CONTROLLED_CONTACT,
        "desired": Input(Wrench, "A wrench to pass on, such as `orientation`'s", frame="tool", optional=True),
        "motion": Input(Twist, "A motion to pass on, such as a path's", frame="tool", optional=True),
    }
    outputs = {
        "wrench": Output(Wrench, "The wrench set point", frame="tool"),
        "twist": Output(Twist, "The motion to add", frame="tool"),
        "force": Output(Scalar, "The set point of the pressing force", unit="N"),
    }

    def check_wiring(self) -> None:
        limit = get_force_limit(self)
        if self.settings.most >= limit:
            raise InputError(f"most={self.settings.most:g} is not below the force limit of {limit:g} N. Lower it.")

    def reset(self, seed: int) -> None:
        self._force = (self.settings.least + self.settings.most) / 2
        self._rotation = 0.0

    def act(self, lines: Array, wrench: Array, desired: Array | None, motion: Array | None) -> dict[str, Array | float]:
        settings = self.settings
        is_coupled = lines >= _MIN_LINE_CONFIDENCE
        # A face lifts off at its ends. Dark lines between coupled ones are anatomy.
        is_coupled = np.maximum.accumulate(is_coupled) & np.maximum.accumulate(is_coupled[::-1])[::-1]
        setpoint = np.zeros(6) if desired is None else desired.copy()
        twist = np.zeros(6) if motion is None else motion.copy()
        # With no coupled line, neither a rotation nor more force is known to help.
        if is_coupled.any() and -wrench[2] > settings.least / 2:
            deficit = settings.good - is_coupled.mean()
            force_rate = _FORCE_RISE_RATE * deficit if deficit > 0 else -_FORCE_FALL_RATE
            self._force = min(max(self._force + force_rate * self.period, settings.least), settings.most)
            if not is_coupled.all():
                setpoint[4] = wrench[4]  # Cancels the torque error, so that only the image rotates the probe.
            # A rotation about +y lifts the +x end.
            centroid = np.linspace(-1, 1, len(lines))[is_coupled].mean()
            angular_velocity = settings.gain * centroid * (-1 if settings.mirrored else 1)
            twist[4] += angular_velocity
            self._rotation = 0.0 if is_coupled.all() else self._rotation + angular_velocity * self.period
            if abs(self._rotation) > settings.max_turn:
                raise SafetyStop(
                    f"a rotation of {settings.max_turn:g} rad (max_turn) did not couple the whole face. "
                    "Is the frame `mirrored`?"
                )
        setpoint[2] -= self._force
        return {"wrench": setpoint, "twist": twist, "force": self._force}
