"""The base class of the simulated ultrasound imagers."""

from pydantic import Field

import rigkit
from rigkit import Image, Output, Sensor
from rigkit_devices.sim.patient import Patient


class Imager(Sensor):
    class Settings(rigkit.Settings):
        pixel: float = Field(0.00025, ge=0.00005, le=0.002)
        """The side of a pixel, m."""

    outputs = {"image": Output(Image, "B-mode", frame="probe")}
    default_rate = 16.0
    real = False
    world_type = Patient
    world: Patient

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.notes = {"pixel": settings.pixel}
