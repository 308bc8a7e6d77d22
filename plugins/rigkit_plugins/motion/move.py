"""A path in joint space with its time profile."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from rigkit import Array
from rigkit_devices.arm.model import MotionLimits

_SPEED_FRACTION = 0.9
"""Of the arm's speed limits. The rest lets its command keep up with a moving target."""
_ACCELERATION_FRACTION = 0.25
"""Of the arm's acceleration limits, for the ramps and again for the path's curvature."""
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class Move:
    """A polyline with a row of joint positions for each point, traversed with a trapezoidal speed profile.

    With `duration` 0 the target is the last point at once, and the arm's own limits time the move.
    """

    path: Array
    duration: float = 0.0
    ramp_time: float = 0.0
    """The duration of the acceleration, and of the deceleration, s."""

    @classmethod
    def create_timed(cls, path: Array, poses: Array, limits: MotionLimits, speed: float) -> Self:
        """Return the move along `path`, whose tool poses are `poses`, within `limits` and the tip's `speed` in m/s."""
        step_count = len(path) - 1
        tip_speed = min(_SPEED_FRACTION * limits.tip_speed, speed)
        acceleration = _ACCELERATION_FRACTION * np.array(limits.acceleration)
        joint_steps = np.abs(np.diff(path, axis=0)).max(axis=0)
        curvatures = np.abs(np.diff(path, 2, axis=0)).max(axis=0, initial=0.0)
        cosine = np.abs((poses[:-1, 3:] * poses[1:, 3:]).sum(axis=1)).min()
        step_time = max(
            (joint_steps / limits.speed).max() / _SPEED_FRACTION,
            np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1).max() / tip_speed,
            2 * np.arccos(min(cosine, 1.0)) / (_SPEED_FRACTION * limits.tip_spin),
            np.sqrt(curvatures / acceleration).max(),
            _EPSILON,
        )
        # The inverse of the largest acceleration of the path's fraction, s^2.
        inverse_acceleration = max(float((joint_steps / acceleration).max()) * step_count, _EPSILON)
        cruise_time = max(float(step_time) * step_count, sqrt(inverse_acceleration))
        ramp_time = inverse_acceleration / cruise_time
        return cls(path, cruise_time + ramp_time, ramp_time)

    @property
    def goal(self) -> Array:
        goal: Array = self.path[-1]
        return goal

    def interpolate_joints(self, time: float) -> Array:
        """Return the joint target at `time` seconds after the start of the move."""
        if time >= self.duration:
            return self.goal
        nearest_end = min(time, self.duration - time)
        if nearest_end < self.ramp_time:
            fraction = nearest_end**2 / (2 * self.ramp_time)
        else:
            fraction = nearest_end - self.ramp_time / 2
        fraction /= self.duration - self.ramp_time
        position = (fraction if time == nearest_end else 1 - fraction) * (len(self.path) - 1)
        index = min(int(position), len(self.path) - 2)
        joints: Array = self.path[index] + (self.path[index + 1] - self.path[index]) * (position - index)
        return joints
