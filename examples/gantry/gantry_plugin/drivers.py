"""The drivers. They only translate the maker's conventions: limits and the back-off come from `Arm`."""

import numpy as np

from gantry_plugin import sdk
from rigkit import Array, Output, Sensor, Wrench
from rigkit.kit import pose
from rigkit.kit.quantities import Position, ToolPosition
from rigkit_devices.arm import Arm
from rigkit_devices.sim.patient import Patient


class Gantry(Arm):
    class Settings(Arm.Settings):
        tool: ToolPosition = (0.0, 0.0, 0.19)
        """The tip on the flange, m. The controller has been told the same."""
        home: Position = (0.31, 0.0, 0.145)
        """Where the tip starts, m."""

    settings: Settings
    outputs = {"pose": Arm.outputs["pose"]}
    # A driver for hardware has neither of these lines, and connects in `open`.
    real = False
    world_type = Patient

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._controller = sdk.Controller(self.world, np.array([*self.settings.home, 0, 0, 0]) * 1000.0)

    def state(self, now: float) -> tuple[tuple[float, ...], None]:
        axes = self._controller.axes
        turned = pose.compose(sdk.DOWN, pose.from_rotation_vector(pose.tail(np.radians(axes))))
        return (*axes[:3] / 1000, *turned), None

    def servo(self, now: float, target: Array) -> None:
        turn = pose.rotate(pose.inverse(sdk.DOWN), pose.turn_between(sdk.DOWN, pose.orientation(target)))
        self._controller.go_to(np.array([*target[:3] * 1000, *np.degrees(turn)]))

    def halt(self) -> None:
        self._controller.brake()


class Cell(Sensor):
    outputs = {"wrench": Output(Wrench, "Raw reading of the load cell", frame="sensor")}
    real = False
    world_type = Patient

    def reset(self, seed: int) -> None:
        self._cell = sdk.LoadCell(self.world, self.rng)

    def read(self) -> Array:
        # Negated, because a Wrench is what the surroundings exert on the tool.
        return -self._cell.counts() * [0.02, 0.02, 0.02, 0.001, 0.001, 0.001]
