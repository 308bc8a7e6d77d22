"""Limits a stream of joint positions in velocity, acceleration and jerk, and predicts where it would come to rest.

Velocity and acceleration are backward differences of the positions that were sent, so the limits hold exactly for
what the robot receives, whichever command produced it.
"""

from collections.abc import Sequence
from math import ceil, copysign, floor, inf, sqrt

import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit.kit.kernels import Record, Struct, inline_kernel, kernel, make_struct
from rigkit_devices.robot.model import MAX_JOINTS

POSITION, VELOCITY, ACCELERATION = range(3)
"""The rows of a state."""
_REST_SPEED = 1e-9
_LIMIT_TOLERANCE = 1e-9


def create_limiter(
    speed: Sequence[float], acceleration: Sequence[float], jerk: Sequence[float], period: float
) -> tuple[Struct, Array]:
    """Return the limiter for these limits of each joint and `period` in seconds, and a buffer for `predict_stop`."""
    joint_count = len(speed)
    vectors = ("lower", "upper", "goal_velocity", "next_acceleration", "max_speed", "max_acceleration", "max_change")
    limiter = make_struct(
        joint_count=joint_count,
        period=period,
        rate=1 / period,
        point_count=0.0,
        **dict.fromkeys(("state", "previous_state", "predicted_state"), np.zeros((3, MAX_JOINTS))),
        **dict.fromkeys((*vectors, "inverse_acceleration", "inverse_change"), np.zeros(MAX_JOINTS)),
    )
    limiter["max_speed"][0, :joint_count] = speed
    set_dynamic_limits(limiter, acceleration, jerk)
    point_count = ceil(2 * compute_braking_time(speed, acceleration, jerk) / period) + 20
    return limiter, np.zeros((point_count, joint_count))


def set_dynamic_limits(limiter: NDArray[np.void], acceleration: Sequence[float], jerk: Sequence[float]) -> None:
    """Set each joint's limits, while the arm is at rest. The kernels also take their reciprocals, to save divisions."""
    fields = limiter.view(np.ndarray)
    change = np.multiply(jerk, fields["period"][0])
    for name, values in (("acceleration", np.array(acceleration)), ("change", change)):
        fields[f"max_{name}"][0, : len(values)] = values
        fields[f"inverse_{name}"][0, : len(values)] = 1 / values


def compute_braking_time(speed: Sequence[float], acceleration: Sequence[float], jerk: Sequence[float]) -> float:
    """Return the seconds that a stop may take from any state within these limits."""
    return float(np.divide(speed, acceleration).max() + 3 * np.divide(acceleration, jerk).max())


@inline_kernel
def _compute_approach(velocity_error: float, max_change: float, dt: float) -> float:
    """Return the largest acceleration that can fall to zero, by `max_change` a tick, within `velocity_error`."""
    total = abs(velocity_error) / dt
    if total <= max_change:
        return velocity_error / dt
    tick_count = floor((sqrt(1 + 8 * total / max_change) - 1) / 2)
    return copysign(total / (tick_count + 1) + max_change * tick_count / 2, velocity_error)


@inline_kernel
def _integrate_acceleration(limiter: Record, state: Array) -> None:
    """Advance `state` by a tick under `next_acceleration`, clipped so that each joint can keep to its limits."""
    dt = limiter.period
    for j in range(int(limiter.joint_count)):
        change = limiter.max_change[j]
        velocity = state[VELOCITY, j]
        acceleration = limiter.next_acceleration[j]
        direction = copysign(1.0, acceleration)
        magnitude = min(abs(acceleration), limiter.max_acceleration[j])
        headroom = limiter.max_speed[j] - direction * velocity
        if magnitude * dt * (1 + magnitude * limiter.inverse_change[j]) > headroom:
            magnitude = min(magnitude, _compute_approach(headroom, change, dt))
        acceleration = direction * magnitude
        acceleration = min(max(acceleration, state[ACCELERATION, j] - change), state[ACCELERATION, j] + change)
        state[ACCELERATION, j] = acceleration
        state[VELOCITY, j] = velocity + acceleration * dt
        state[POSITION, j] += state[VELOCITY, j] * dt


@kernel
def approach_velocity(limiter: Record, state: Array, goal_fraction: float) -> None:
    """Advance `state` by a tick towards `goal_fraction` times `goal_velocity`.

    All joints change in proportion, so the tool keeps to the directions that were commanded.
    """
    joint_count = int(limiter.joint_count)
    error = limiter.next_acceleration
    acceleration_ratio = change_ratio = 1e-30
    for j in range(joint_count):
        error[j] = goal_fraction * limiter.goal_velocity[j] - state[VELOCITY, j]
        acceleration_ratio = max(acceleration_ratio, abs(error[j]) * limiter.inverse_acceleration[j])
        change_ratio = max(change_ratio, abs(error[j]) * limiter.inverse_change[j])
    gain = min(1 / acceleration_ratio, _compute_approach(1.0, 1 / change_ratio, limiter.period))
    change_ratio = 1.0
    for j in range(joint_count):
        error[j] = gain * error[j] - state[ACCELERATION, j]
        change_ratio = max(change_ratio, abs(error[j]) * limiter.inverse_change[j])
    fraction = 1 / change_ratio
    for j in range(joint_count):
        limiter.next_acceleration[j] = state[ACCELERATION, j] + error[j] * fraction
    _integrate_acceleration(limiter, state)


@inline_kernel
def approach_position(limiter: Record, goal: Array) -> None:
    """Advance the state by a tick to `goal`, the next point of a trajectory that already keeps to the limits."""
    state = limiter.state
    for j in range(int(limiter.joint_count)):
        velocity = (goal[j] - state[POSITION, j]) * limiter.rate
        limiter.next_acceleration[j] = (velocity - state[VELOCITY, j]) * limiter.rate
    _integrate_acceleration(limiter, state)


@inline_kernel
def copy_state(limiter: Record, source: Array, destination: Array) -> None:
    for row in range(3):
        for j in range(int(limiter.joint_count)):
            destination[row, j] = source[row, j]


@inline_kernel
def is_at_rest(limiter: Record, state: Array) -> bool:
    speed = 0.0
    for j in range(int(limiter.joint_count)):
        speed += abs(state[VELOCITY, j]) + abs(state[ACCELERATION, j]) * limiter.period
    return speed < _REST_SPEED


@inline_kernel
def measure_deviation(limiter: Record, goal: Array) -> float:
    """Return the largest distance of a joint's position from `goal`."""
    deviation = 0.0
    for j in range(int(limiter.joint_count)):
        deviation = max(deviation, abs(limiter.state[POSITION, j] - goal[j]))
    return deviation


@kernel
def predict_stop(limiter: Record, path: Array) -> tuple[int, float]:
    """Fill `path` with the previous position, the present one and those of a stop from here, and set `point_count`.

    Returns the first joint that would leave its range with the position that it would reach, or -1.
    """
    state = limiter.predicted_state
    copy_state(limiter, limiter.state, state)
    for j in range(path.shape[1]):
        path[0, j] = limiter.previous_state[POSITION, j]
    for k in range(1, len(path)):
        limiter.point_count = k + 1
        for j in range(path.shape[1]):
            path[k, j] = state[POSITION, j]
            if not limiter.lower[j] - _LIMIT_TOLERANCE <= path[k, j] <= limiter.upper[j] + _LIMIT_TOLERANCE:
                return j, path[k, j]
        if is_at_rest(limiter, state):
            return -1, 0.0
        approach_velocity(limiter, state, 0.0)
    return 0, inf
