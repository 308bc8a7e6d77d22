"""Keeps a tool normal to the surface that it presses on, from the contact wrench alone."""

import numpy as np
from pydantic import Field

from rigkit import Array, Output, Policy, Wrench
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, compile_kernel, inline_kernel, kernel, make_readonly_array, make_struct
from rigkit_plugins.control.drift import create_drift_tracker, update_bias
from rigkit_plugins.control.friction import FrictionSettings, create_friction_model, remove_drag
from rigkit_plugins.control.ports import CONTACT, POSE, get_note

_FORCE_FILTER_TIME = 0.04
_SETTLING_TIME = 2.0
"""Of contact, before the tool counts as aligned, s."""
_CURVATURE_RATE = 1.0
"""How quickly the feed-forward gain adapts, 1/s."""
_MAX_CURVATURE_GAIN = 20.0
"""N m per m/s."""
_MIN_SLIDE_SPEED = 0.004


@inline_kernel
def _compute_correction(state: Record, axis: int, force: float, torque: float, rotation: float, dt: float) -> float:
    """Return the torque, N m, that is added to the tip's `torque` about one axis. See `update_bias` for the rest."""
    is_aligned = state.friction.contact_time > _SETTLING_TIME
    if is_aligned:
        update_bias(state.drift, axis, force, torque, rotation, dt)
    correction = state.lever * force - (state.lever + state.drift.sensor_distance) * state.drift.bias[axis]
    # On a curved surface the tool must rotate as it slides. Feedback alone would lag by a steady angle.
    speed = state.friction.slide_velocity[axis]
    squared_speed = state.friction.slide_velocity[0] ** 2 + state.friction.slide_velocity[1] ** 2 + _MIN_SLIDE_SPEED**2
    gain = state.curvature_gain[axis] + _CURVATURE_RATE * dt * (torque + correction) * speed / squared_speed
    state.curvature_gain[axis] = min(max(gain, -_MAX_CURVATURE_GAIN), _MAX_CURVATURE_GAIN) if is_aligned else 0.0
    return float(correction + state.curvature_gain[axis] * speed)


@kernel
def _compute_desired_torque(struct: Struct, wrench: Array, pose: Array, dt: float) -> None:
    """Fill the x and y torques of the field `desired`."""
    state = struct[0]
    fx, fy = remove_drag(state.friction, wrench, pose, dt)
    state.pressing_force += (-wrench[2] - state.pressing_force) * dt / (dt + _FORCE_FILTER_TIME)
    engagement = min(max(min(state.pressing_force, -wrench[2]) / state.touch - 1, 0.0), 1.0)
    if state.lever < 0:
        # Behind the tip the lateral force is assumed to exceed the restoring torque, so the sign is reversed.
        state.desired[3] = 2 * wrench[3] + state.lever * engagement * fy
        state.desired[4] = 2 * wrench[4] - state.lever * engagement * fx
        return
    orientation = p.orientation(pose)
    rotation = p.rotate(p.inverse(orientation), p.turn_between(p.orientation(state.previous_pose), orientation))
    p.store(state.previous_pose, p.head(pose), orientation)
    state.drift.elapsed_time += dt
    state.drift.contact_time += dt * (state.friction.contact_time > _SETTLING_TIME)
    state.desired[3] = -engagement * _compute_correction(state, 1, fy, wrench[3], rotation[0], dt)
    state.desired[4] = engagement * _compute_correction(state, 0, fx, -wrench[4], rotation[1], dt)


class Orientation(Policy):
    """Outputs the torque set point for `admittance` that nulls the torque about a point `lever` ahead of the tip.

    A tilted face has a lateral force and a restoring torque. About the wrist sensor, behind the tip, the two
    oppose each other and on stiff tissue cancel at the wrong angle. About a point ahead of the tip they add.
    """

    class Settings(FrictionSettings):
        lever: float = Field(0.4, ge=-0.6, le=1)
        """How far ahead of the tip the torque is nulled, m. The paper's nulling at the sensor is -0.15."""
        touch: float = Field(1.0, gt=0, le=50)
        """The pressing force below which the output is zero, N."""
        drift: float = Field(0.005, ge=0, le=1)
        """How far the force's bias may drift in one second, N. The bound grows with the square root of time."""

    settings: Settings
    inputs = {"wrench": CONTACT, "pose": POSE}
    outputs = {"wrench": Output(Wrench, "Torque set point that keeps the tool normal", frame="tool")}

    def reset(self, seed: int) -> None:
        settings = self.settings
        sensor_distance = p.norm(get_note(self, "tip", (0.0, 0.0, 0.0)))
        self._state = make_struct(
            lever=settings.lever,
            touch=settings.touch,
            pressing_force=0.0,
            friction=create_friction_model(self),
            drift=create_drift_tracker(sensor_distance, settings.drift if sensor_distance else 0.0),
            previous_pose=(0, 0, 0, 0, 0, 0, 1),
            curvature_gain=np.zeros(2),
            desired=np.zeros(6),
        )
        self._desired: Array = self._state.desired[0]
        self._compute_desired_torque = compile_kernel(
            _compute_desired_torque, self._state, make_readonly_array(), make_readonly_array(), 0.0
        )

    def act(self, wrench: Array, pose: Array) -> Array:
        self._compute_desired_torque(self._state, wrench, pose, self.period)
        return self._desired
