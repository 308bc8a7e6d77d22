"""A PID controller that does not wind up, because it is told what the heater really did."""

from pydantic import Field

import rigkit
from rigkit import Input, Output, Policy, Scalar


class Pid(Policy):
    class Settings(rigkit.Settings):
        target: float = Field(350.0, ge=200, le=2000)
        """K."""
        gain: float = Field(20.0, ge=0)
        """W/K."""
        integral_time: float = Field(60.0, gt=0)
        """s."""
        derivative_time: float = Field(0.5, ge=0)
        """s."""

    settings: Settings
    inputs = {
        "temperature": Input(Scalar, "What is measured", unit="K"),
        "applied": Input(Scalar, "The power that was last applied", unit="W", optional=True),
    }
    outputs = {"power": Output(Scalar, "The power asked for", unit="W")}

    def reset(self, seed: int) -> None:
        self._integral = self._asked = 0.0
        self._last: float | None = None

    def act(self, temperature: float, applied: float | None) -> float:
        s = self.settings
        rising = 0.0 if self._last is None else (temperature - self._last) / self.period
        error, self._last = s.target - temperature, temperature
        if applied is None or applied == self._asked:
            self._integral += error * self.period / s.integral_time
        self._asked = s.gain * (error + self._integral - s.derivative_time * rising)
        return self._asked
