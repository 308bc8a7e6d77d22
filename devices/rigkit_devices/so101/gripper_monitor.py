"""Derives the gripper's `moving` and `holding` from its servo's position and goal."""

from math import inf

from rigkit_devices.so101.calibration import ServoCalibration

_STANDSTILL_COUNTS = 3
_STANDSTILL_TIME = 0.15
"""Seconds for which the position must stay within _STANDSTILL_COUNTS."""
_MIN_GRIP_COUNTS = 20
"""A smaller distance from the goal may be friction or the dead zone, not an object."""


class GripperMonitor:
    """Tracks the gripper servo that `calibration` describes."""

    def __init__(self, calibration: ServoCalibration) -> None:
        self.closing_sign = 1 if calibration.drive_mode else -1
        """The sign of a change of position that closes the gripper."""
        self.is_moving = False
        self.is_holding = False
        self._reference_position: int | None = None
        self._motion_time = -inf
        self._closing_start_time = inf

    def process_sample(self, time: float, position: int, goal: int | None) -> None:
        """Take the counts at `time`, in seconds. `goal` is None while the torque is off."""
        if self._reference_position is None:
            self._reference_position = position
        if abs(position - self._reference_position) > _STANDSTILL_COUNTS:
            self._reference_position = position
            self._motion_time = time
        is_closing = goal is not None and (goal - position) * self.closing_sign > _MIN_GRIP_COUNTS
        self._closing_start_time = min(self._closing_start_time, time) if is_closing else inf
        self.is_moving = time - self._motion_time < _STANDSTILL_TIME
        self.is_holding = not self.is_moving and time - self._closing_start_time >= _STANDSTILL_TIME
