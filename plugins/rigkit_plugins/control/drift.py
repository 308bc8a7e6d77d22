"""Tracks the drift of a force sensor's lateral bias during contact, where it cannot be zeroed again.

At the tool's tip, tilt and bias both cause a lateral force and a torque, but in different ratios. A bias has the
torque of a force at the sensor, a known distance behind the tip. The ratio for tilt depends on the surface, and is
estimated from the tool's own small rotations. Index 0 is the tool's x axis, and index 1 its y axis.
"""

from math import sqrt

import numpy as np

from rigkit.kit.kernels import Record, Struct, inline_kernel, make_struct

_ROTATION_FILTER_TIME = 0.3
_COVARIANCE_TIME = 300.0
_MEAN_TIME = 32.0
"""Several passes of a sweep, over which the surface's shape and the friction average out, s."""
_MIN_SEPARATION = 0.025
"""Where the two ratios differ by less than this, tilt and bias cannot be told apart, m."""


def create_drift_tracker(sensor_distance: float, drift: float) -> Struct:
    """Return the state of `update_bias`. `sensor_distance` is in m, and `drift` in N for the first second."""
    pairs = ("bias", "rotation", "mean_rotation", "force_covariance", "torque_covariance")
    means = ("mean_force", "mean_torque", "initial_force", "initial_torque")
    return make_struct(
        sensor_distance=sensor_distance,
        drift=drift,
        elapsed_time=0.0,
        contact_time=0.0,
        **dict.fromkeys((*pairs, *means), np.zeros(2)),
    )


@inline_kernel
def update_bias(state: Record, axis: int, force: float, torque: float, rotation: float, dt: float) -> None:
    """Update `bias[axis]`, N, from one period of steady contact.

    `force` is the lateral force without friction, N. `torque` is the tip's about the other axis, N m, with the sign
    that a bias gives it. `rotation` is how far the tool rotated about that axis in this period, rad.
    """
    smoothing = dt / (dt + _ROTATION_FILTER_TIME)
    state.rotation[axis] = (state.rotation[axis] + rotation) * (1 - smoothing)
    state.mean_rotation[axis] += (state.rotation[axis] - state.mean_rotation[axis]) * smoothing
    # The pose is an instrumental variable: it follows the tilt, and is independent of this sample's noise.
    instrument = state.rotation[axis] - state.mean_rotation[axis]
    weight = dt / _COVARIANCE_TIME
    state.force_covariance[axis] += (force * instrument - state.force_covariance[axis]) * weight
    state.torque_covariance[axis] += (torque * instrument - state.torque_covariance[axis]) * weight

    weight = dt / min(state.contact_time, _MEAN_TIME)
    state.mean_force[axis] += (force - state.mean_force[axis]) * weight
    state.mean_torque[axis] += (torque - state.mean_torque[axis]) * weight
    if state.contact_time <= _MEAN_TIME or state.force_covariance[axis] == 0:
        state.initial_force[axis] = state.mean_force[axis]
        state.initial_torque[axis] = state.mean_torque[axis]
        return
    tilt_ratio = max(state.torque_covariance[axis] / state.force_covariance[axis], 0.0)
    separation = state.sensor_distance - tilt_ratio
    force_change = state.mean_force[axis] - state.initial_force[axis]
    unexplained_torque = state.mean_torque[axis] - state.initial_torque[axis] - tilt_ratio * force_change
    bias = unexplained_torque * separation / (separation**2 + _MIN_SEPARATION**2)
    bound = 4 * state.drift * sqrt(state.elapsed_time)
    state.bias[axis] = min(max(bias, -bound), bound)
