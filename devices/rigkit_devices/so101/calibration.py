"""The servos' calibration, in LeRobot's JSON format, and the conversion between counts and joint values."""

import json
from collections.abc import Sequence
from math import tau
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from rigkit import InputError
from rigkit.lowlevel import convert_write_errors
from rigkit_devices.so101.protocol import MAX_COUNT

SERVO_NAMES = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
"""Every sequence with a value for each servo has this order."""
JOINT_COUNT = 5
GRIPPER_INDEX = 5
DEFAULT_IDS = (1, 2, 3, 4, 5, 6)
MAX_HOMING_OFFSET = 2047
RADIANS_PER_COUNT = tau / MAX_COUNT
"""LeRobot divides a turn by 4095, not 4096. The difference is at most half a count."""
_MAX_FILE_SIZE = 1 << 16


class ServoCalibration(BaseModel):
    """One servo's entry. `range_min` and `range_max` are counts after `homing_offset` has been subtracted."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    id: int = Field(ge=0, le=252)
    drive_mode: Literal[0, 1]
    """1 reverses the opening. As in LeRobot, it has no effect on an angle."""
    homing_offset: int = Field(ge=-MAX_HOMING_OFFSET, le=MAX_HOMING_OFFSET)
    range_min: int = Field(ge=0, le=MAX_COUNT)
    range_max: int = Field(ge=0, le=MAX_COUNT)

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.range_min >= self.range_max:
            raise ValueError(f"range_min={self.range_min} must be below range_max={self.range_max}")
        return self

    def clamp_count(self, count: float) -> int:
        """Return the integer within the range that is nearest to `count`."""
        return round(min(max(count, self.range_min), self.range_max))

    def convert_count_to_angle(self, count: float) -> float:
        """Return the angle from the middle of the range, rad."""
        return (count - (self.range_min + self.range_max) / 2) * RADIANS_PER_COUNT

    def convert_angle_to_count(self, angle: float) -> float:
        """Return the count for `angle` in rad, neither rounded nor clamped."""
        return angle / RADIANS_PER_COUNT + (self.range_min + self.range_max) / 2

    def convert_count_to_opening(self, count: float) -> float:
        """Return the opening, from 0 (closed) to 1 (open)."""
        fraction = (self.clamp_count(count) - self.range_min) / (self.range_max - self.range_min)
        return 1 - fraction if self.drive_mode else fraction

    def convert_opening_to_count(self, opening: float) -> int:
        """Return the count within the range for `opening`, from 0 (closed) to 1 (open)."""
        fraction = 1 - opening if self.drive_mode else opening
        return self.clamp_count(self.range_min + fraction * (self.range_max - self.range_min))


type Calibration = Sequence[ServoCalibration]


def convert_counts_to_joints(calibration: Calibration, counts: Sequence[int]) -> list[float]:
    """Return the five joint angles, rad, for the servos' positions `counts`."""
    return [calibration[index].convert_count_to_angle(counts[index]) for index in range(JOINT_COUNT)]


def read_servo_calibration(path: Path) -> Calibration:
    """Return the calibration in the file `path`. Raises InputError with the cause if it is missing or invalid."""
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_FILE_SIZE)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    subject = f"{path} is not a servo calibration in LeRobot's format"
    try:
        servos = TypeAdapter(dict[str, ServoCalibration]).validate_json(text)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        parts = subject, location, first_error["msg"].removeprefix("Value error, ")
        raise InputError(f"{': '.join(filter(None, parts))}.") from None
    if servos.keys() != set(SERVO_NAMES):
        raise InputError(f"{subject}: it has {', '.join(servos) or 'no servo'}, and needs {', '.join(SERVO_NAMES)}.")
    calibration = tuple(servos[name] for name in SERVO_NAMES)
    servo_ids = [servo.id for servo in calibration]
    if len(set(servo_ids)) != len(servo_ids):
        raise InputError(f"{subject}: two servos have the same id, in {servo_ids}.")
    return calibration


def write_servo_calibration(path: Path, calibration: Calibration) -> None:
    """Write `calibration` to the file `path`. Raises InputError if that fails."""
    servos = {name: servo.model_dump() for name, servo in zip(SERVO_NAMES, calibration, strict=True)}
    with convert_write_errors(path):
        path.write_text(json.dumps(servos, indent=4) + "\n", encoding="utf-8")


def require_servo_calibration(path: Path | None) -> Calibration:
    """Like `read_servo_calibration`, for the setting `servo_calibration`. Raises InputError if `path` is None."""
    if path is None:
        raise InputError(
            "a real SO-101 needs `servo_calibration`: the file from `rigkit calibrate-so101` or `lerobot-calibrate`."
        )
    return read_servo_calibration(path)
