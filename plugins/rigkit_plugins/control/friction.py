"""The drag of a tool that slides, which a force sensor cannot tell from tilt.

The friction coefficient is estimated when sliding starts, stops or reverses. The surface's normal is the same just
before and after, so the step in the force's direction, seen from the base, is friction alone.
"""

from math import exp, sqrt

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Component, Output, Wrench
from rigkit.kit import pose as p
from rigkit.kit.kernels import Record, Struct, compile_kernel, inline_kernel, kernel, make_readonly_array, make_struct
from rigkit_devices.arm.gravity import get_gravity
from rigkit_plugins.control.ports import CONTACT, POSE

_SPEED_FILTER_TIME = 0.02
_STEP_FILTER_TIME = 0.25
"""Changes that are slower than this are the surface's curvature, s."""
_MIN_NORMAL_FORCE = 2.0
_SETTLING_TIME = 0.5
"""Of contact, before the estimate is updated, s."""
_INITIAL_WEIGHT = 0.02
_MAX_WEIGHT = 1.0
"""The estimate's memory, in seconds of a unit step. A reversal adds about 0.5."""


class FrictionSettings(rigkit.Settings):
    """The settings of the friction model."""

    friction: float = Field(0.05, ge=0, le=2)
    """The friction coefficient that is assumed until it has been estimated. Its drag is mistaken for tilt."""
    slip_speed: float = Field(0.002, gt=0, le=0.1)
    """The sliding speed at which most of that drag is expected, m/s."""


def create_friction_model(component: Component) -> Struct:
    """Return the state of `remove_drag`, for a `component` whose settings are `FrictionSettings`."""
    gravity = get_gravity(component)
    return make_struct(
        coefficient=component.settings.friction,
        slip_speed=component.settings.slip_speed,
        up=p.scale(gravity, -1 / p.norm(gravity)),
        smoothing=1 - exp(-component.period / _SPEED_FILTER_TIME),
        weight=_INITIAL_WEIGHT,
        has_position=False,
        contact_time=0.0,
        slide_velocity=np.zeros(2),
        **dict.fromkeys(("position", "velocity", "direction", "mean_direction", "mean_slip"), np.zeros(3)),
    )


@inline_kernel
def _estimate_coefficient(state: Record, wrench: Array, orientation: p.Quat, slip: p.Vec, dt: float) -> None:
    """Update `coefficient`. `slip` is the direction of sliding in the base frame, and is shorter than 1 near rest."""
    if -wrench[2] < _MIN_NORMAL_FORCE:
        state.contact_time = 0.0
        return
    state.contact_time += dt
    is_settled = state.contact_time > _SETTLING_TIME
    direction = p.rotate(orientation, p.scale(p.head(wrench), -1 / wrench[2]))
    smoothing = dt / (dt + (_STEP_FILTER_TIME if is_settled else _STEP_FILTER_TIME / 4))
    for i in range(3):
        state.direction[i] += (direction[i] - state.direction[i]) * state.smoothing
        state.mean_direction[i] += (state.direction[i] - state.mean_direction[i]) * smoothing
        state.mean_slip[i] += (slip[i] - state.mean_slip[i]) * smoothing
    slip_step = p.sub(slip, p.head(state.mean_slip))
    step_size = p.dot(slip_step, slip_step)
    if is_settled and step_size > 0.25:
        coefficient = -p.dot(p.sub(p.head(state.direction), p.head(state.mean_direction)), slip_step) / step_size
        # A force along the motion is someone dragging the tool.
        if coefficient > -0.15:
            state.weight = min(state.weight + step_size * dt, _MAX_WEIGHT)
            state.coefficient += (coefficient - state.coefficient) * step_size * dt / state.weight
            state.coefficient = min(max(state.coefficient, 0.0), 2.0)


@inline_kernel
def remove_drag(state: Record, wrench: Array, pose: Array, dt: float) -> tuple[float, float]:
    """Return the force along the tool's x and y, N, less the friction that its sliding causes."""
    for i in range(3):
        speed = (pose[i] - state.position[i]) * state.has_position / dt
        state.velocity[i] += (speed - state.velocity[i]) * state.smoothing
        state.position[i] = pose[i]
    state.has_position = 1.0
    # Breathing moves skin and tool together, vertically unless the surface is steep. The rest is sliding.
    orientation = p.orientation(pose)
    axis = p.rotate(orientation, p.Z)
    breathing_direction = p.head(state.up) if abs(p.dot(axis, p.head(state.up))) > 0.5 else axis
    velocity = p.head(state.velocity)
    velocity = p.sub(velocity, p.scale(breathing_direction, p.dot(velocity, axis) / p.dot(breathing_direction, axis)))
    saturation = 1 / sqrt(p.dot(velocity, velocity) + state.slip_speed**2)
    _estimate_coefficient(state, wrench, orientation, p.scale(velocity, saturation), dt)
    slide = p.rotate(p.inverse(orientation), velocity)
    state.slide_velocity[0] = slide[0]
    state.slide_velocity[1] = slide[1]
    drag = state.coefficient * -wrench[2] * saturation
    return wrench[0] + drag * slide[0], wrench[1] + drag * slide[1]


@kernel
def _filter_wrench(struct: Struct, wrench: Array, pose: Array, dt: float) -> None:
    """Low-pass filter `wrench`, less its friction, into the field `wrench`."""
    state = struct[0]
    fx, fy = remove_drag(state.friction, wrench, pose, dt)
    for i in range(6):
        value = fx if i == 0 else fy if i == 1 else wrench[i]
        state.wrench[i] += (value - state.wrench[i]) * dt / (dt + state.filter)


class Friction(Analyzer):
    """Removes friction from the contact wrench and low-pass filters it, for a policy that runs at a few hertz.

    Put force limits on its input, not on its output.
    """

    class Settings(FrictionSettings):
        filter: float = Field(0.08, ge=0, le=2)
        """The time constant of the low-pass filter, s."""

    settings: Settings
    inputs = {"wrench": CONTACT, "pose": POSE}
    outputs = {"wrench": Output(Wrench, "Smoothed contact force, less friction", frame="tool")}
    quick = True

    def reset(self, seed: int) -> None:
        self._state = make_struct(friction=create_friction_model(self), filter=self.settings.filter, wrench=np.zeros(6))
        self._wrench: Array = self._state.wrench[0]
        self._filter_wrench = compile_kernel(
            _filter_wrench, self._state, make_readonly_array(), make_readonly_array(), 0.0
        )
        self._previous_time = -self.period

    def analyze(self, now: float, wrench: Array, pose: Array) -> Array:
        # This is called for each sample of `wrench`, which may be less often than each tick.
        self._filter_wrench(self._state, wrench, pose, max(now - self._previous_time, self.period))
        self._previous_time = now
        return self._wrench
