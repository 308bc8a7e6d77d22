"""How the emulated controller moves its arm: limited by the speed slider, and with stops that take time."""

from collections.abc import Sequence
from math import inf

import numpy as np

from rigkit import Array
from rigkit_devices.sim.arm import SimArm


class ServoMotion:
    """Passes joint targets on to a simulated arm.

    Args:
        arm: The simulated arm, which supplies the servo's delay and lag.
        full_speed: The tip speed that a speed fraction is a fraction of, m/s.
    """

    def __init__(self, arm: SimArm, full_speed: float) -> None:
        self.stop_duration = 0.15
        """Seconds from the start of a stop until the arm is held. The driver's default `watchdog` is shorter."""
        self._arm = arm
        self._full_speed = full_speed
        self._kinematics = arm.model.create_kinematics()
        self._target: Array | None = None
        self._setpoint: Array | None = None
        self._stop_end = inf
        self._last_time = 0.0

    @property
    def is_active(self) -> bool:
        """Whether the arm follows a target or is still stopping."""
        return self._setpoint is not None

    def set_target(self, joints: Sequence[float]) -> None:
        """Set the joint angles to move to, rad, and cancel any stop."""
        self._target = np.array(joints)
        self._stop_end = inf

    def begin_stop(self, now: float) -> None:
        """Discard the target. The arm continues towards its last setpoint for `stop_duration`."""
        self._target = None
        self._stop_end = min(self._stop_end, now + self.stop_duration)

    def advance(self, now: float, measured_joints: Array, speed_fraction: float) -> None:
        """Run one controller cycle. `speed_fraction` is the slider's value times the speed scaling."""
        elapsed = now - self._last_time
        self._last_time = now
        if now >= self._stop_end:
            self._stop_end = inf
            self._setpoint = None
            self._arm.halt()
        if self._target is None:
            return
        setpoint = self._target
        if speed_fraction < 1:
            start = np.array(measured_joints) if self._setpoint is None else self._setpoint
            start_position = self._kinematics.compute_pose(start)[:3]
            distance = float(np.linalg.norm(self._kinematics.compute_pose(setpoint)[:3] - start_position))
            max_step = speed_fraction * self._full_speed * elapsed
            if distance > max_step:
                setpoint = start + (setpoint - start) * max_step / distance
        self._setpoint = setpoint
        self._arm.send_joints(now, setpoint)
