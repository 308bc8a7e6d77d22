"""A six-axis wrist sensor that measures the probe's contact force and weight, with bias, drift and noise."""

from math import sqrt

import numpy as np
from pydantic import Field

from rigkit import Array, Output, Sensor, Wrench
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel, make_struct
from rigkit.kit.quantities import Vector6
from rigkit_devices.arm.gravity import STANDARD_GRAVITY
from rigkit_devices.arm.load import Load, compute_weight_wrench
from rigkit_devices.sim.patient import Patient

_RANDOM_BATCH_SIZE = 512
"""The number of readings for which random numbers are drawn at once."""


@kernel
def _measure_wrench(state: Struct, world: Struct, random: Array, row: int) -> None:
    sensor = state[0]
    body = world[0]
    mount = p.orientation(sensor.mount)
    force = p.rotate(mount, p.head(body.wrench))
    torque = p.add(p.rotate(mount, p.tail(body.wrench)), p.cross(p.head(sensor.mount), force))
    weight_force, weight_torque = compute_weight_wrench(sensor, p.orientation(body.tool))
    p.store(sensor.reading, p.add(force, weight_force), p.add(torque, weight_torque))
    for i in range(6):
        sensor.bias[i] += sensor.drift_step[i] * random[row, i]
        sensor.reading[i] += sensor.bias[i] + sensor.noise[i] * random[row, 6 + i]


class ForceTorque(Sensor):
    """The default noise and rate are those of a Robotiq FT300."""

    class Settings(Load):
        bias: Vector6 = (12.0, -19.0, 6.0, 0.45, -0.17, -0.06)
        """The initial reading with no load, N and N m."""
        noise: float = Field(0.1, ge=0, le=10)
        """The standard deviation of each force, N."""
        torque_noise: float = Field(0.005, ge=0, le=1)
        """The standard deviation of each torque, N m."""
        drift: float = Field(0.005, ge=0, le=1)
        """The random walk of each force's bias over one second, N. It grows with the square root of time."""
        torque_drift: float = Field(0.0001, ge=0, le=0.1)
        """The same for each torque, N m."""

    settings: Settings
    outputs = {"wrench": Output(Wrench, "Raw reading of the wrist sensor", frame="sensor")}
    default_rate = 100.0
    real = False
    world_type = Patient
    world: Patient

    def reset(self, seed: int) -> None:
        settings = self.settings
        self._state = make_struct(
            **settings.get_struct_fields(STANDARD_GRAVITY),
            bias=settings.bias,
            noise=np.repeat([settings.noise, settings.torque_noise], 3),
            drift_step=np.repeat([settings.drift, settings.torque_drift], 3) * sqrt(self.period),
            reading=np.zeros(6),
        )
        self._reading: Array = self._state.reading[0]
        self._random = np.empty((_RANDOM_BATCH_SIZE, 12))
        self._row = -1
        self._measure_wrench = compile_kernel(_measure_wrench, self._state, self.world.body, self._random, 0)

    def read(self) -> Array:
        self._row = row = (self._row + 1) % _RANDOM_BATCH_SIZE
        if row == 0:
            self.rng.standard_normal(out=self._random)
        self._measure_wrench(self._state, self.world.body, self._random, row)
        return self._reading
