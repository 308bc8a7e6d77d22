"""The gripper contract: its ports, its restrictions and the range of its command."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import Field

import rigkit
from rigkit import Actuator, Flag, Input, Output, SafetyStop, Scalar, Sensor

GRIPPER_INPUTS = {"opening_target": Input(Scalar, "The opening to move to: 0 is closed, and 1 is open")}
GRIPPER_OUTPUTS = {
    "opening": Output(Scalar, "The measured opening: 0 is closed, and 1 is open"),
    "moving": Output(Flag, "The fingers are moving"),
    "holding": Output(Flag, "The fingers have stalled on an object while closing"),
}
MAX_OVERSHOOT = 0.25
"""A target up to this far outside 0..1, as a learned policy gives, is clipped."""


def clip_opening_target(opening_target: float) -> float:
    """Return `opening_target` clipped to 0..1. Raises SafetyStop if it is further outside than `MAX_OVERSHOOT`."""
    if not -MAX_OVERSHOOT <= opening_target <= 1 + MAX_OVERSHOOT:
        raise SafetyStop(
            f"opening_target is {opening_target:g}, but its range is 0 (closed) to 1 (open). "
            "Convert millimetres, percent or a count from 0 to 255 to a fraction of the stroke"
        )
    return min(max(opening_target, 0.0), 1.0)


class Gripper(Sensor, Actuator):
    """Subclasses implement `read`, `move_fingers` and `stop`. A stop halts the fingers, and never releases a grip."""

    class Settings(rigkit.Settings):
        max_speed: Annotated[float, rigkit.Restriction] = Field(0.05, ge=0.001, le=0.5)
        """The rate at which the distance between the fingers changes, m/s."""
        max_force: Annotated[float, rigkit.Restriction] = Field(40.0, ge=0.1, le=1000)
        """The force at which the fingers stall, N."""

    settings: Settings
    inputs = GRIPPER_INPUTS
    outputs = GRIPPER_OUTPUTS

    @abstractmethod
    def move_fingers(self, opening: float) -> None:
        """Start or continue the motion to `opening`, from 0 (closed) to 1 (open). Never blocks."""

    def write(self, opening_target: float) -> Any:
        opening = clip_opening_target(opening_target)
        self.move_fingers(opening)
        return opening
