"""The simulated oven and its two devices."""

from math import exp

from pydantic import Field

import rigkit
from rigkit import Actuator, Input, Output, Scalar, Sensor, World


class Oven(World):
    class Settings(rigkit.Settings):
        room: float = Field(293.0, ge=200, le=400)
        """K."""
        capacity: float = Field(200.0, gt=0)
        """J/K."""
        loss: float = Field(2.0, gt=0)
        """W/K."""

    settings: Settings
    outputs = {"temperature": Output(Scalar, "The oven's temperature", unit="K")}

    def reset(self, seed: int) -> None:
        self.temperature, self.power, self._time = self.settings.room, 0.0, 0.0

    def advance(self, now: float) -> float:
        s = self.settings
        final = s.room + self.power / s.loss
        self.temperature = final + (self.temperature - final) * exp((self._time - now) * s.loss / s.capacity)
        self._time = now
        return self.temperature


class Thermometer(Sensor):
    outputs = {"temperature": Output(Scalar, "Measured temperature", unit="K")}
    default_rate = 2.0
    real = False
    world_type = Oven
    world: Oven

    def read(self) -> float:
        return self.world.temperature + self.rng.normal(0, 0.05)


class Heater(Actuator):
    class Settings(rigkit.Settings):
        most: float = Field(400.0, gt=0, le=5000)
        """Its full power, W."""

    settings: Settings
    inputs = {"power": Input(Scalar, "How hard to heat", unit="W")}
    real = False
    world_type = Oven
    world: Oven

    def write(self, power: float) -> float:
        self.world.power = min(max(power, 0.0), self.settings.most)
        return self.world.power

    def stop(self, now: float) -> bool:
        self.world.power = 0.0
        return True
