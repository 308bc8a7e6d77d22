"""The force law along the tool's axis: it lands on a surface of unknown stiffness, and tracks its motion."""

from math import exp, hypot, sqrt

from pydantic import Field

import rigkit
from rigkit import Array
from rigkit.kit.kernels import Record, Struct, inline_kernel, make_struct
from rigkit_plugins.control.stiffness import (
    IMPACT_TIME,
    INITIAL_STIFFNESS,
    LANDING_TIME,
    advance_dither,
    relax_stiffness,
    update_stiffness,
)

NOMINAL_LATENCY = 0.06
"""The longest time from command to motion that the default gains tolerate without scaling, s."""
_NOMINAL_DAMPING = 100.0
"""At INITIAL_STIFFNESS, N s/m."""
_MIN_TUNED_STIFFNESS = 800.0
"""The gains rise no further on a softer surface, where they would only amplify noise, N/m."""
_NOMINAL_NOISE = 0.1
_RESTRAINED_TIME = 0.052
"""The latency at which `damping` is the steady ratio of force error to speed, s."""
_FULL_SPEED_SETPOINT = 10.0
"""N."""
_MAX_ADVANCE_SPEED = 0.05
_LIGHT_CONTACT_SPEED = 0.025
LIGHT_CONTACT_FRACTION = 0.3
"""Of the set point."""
_EDGE_TIME = 0.35
"""How long after the first touch the speed stays at that of the landing, s."""
_EDGE_STIFFNESS = 3500.0
"""Above this estimate, that time counts from when the face has left its edge, N/m."""
_EDGE_ANGULAR_SPEED = 0.12
_EDGE_OFFSET = 0.004
"""From the tip to a centre of pressure that counts as being on an edge, m."""
_NOISE_SAMPLE_COUNT = 100


class FollowSettings(rigkit.Settings):
    """The tuning of the law that follows a moving surface. Its times grow with a calibrated latency above 60 ms."""

    damping: float | None = Field(None, ge=10, le=10_000)
    """The minimum force error per unit of speed, N s/m. It is a 30th of the estimated stiffness if that is more."""
    integral_time: float = Field(0.105, ge=0.02, le=100)
    """The time constant of the integral term, s."""
    derivative_time: float = Field(0.008, ge=0, le=1)
    """How far ahead the force is extrapolated, s."""
    filter: float = Field(0.017, ge=0, le=1)
    """The time constant of the force's low-pass filter, s."""
    restraint: float = Field(65.0, ge=0, le=100)
    """The feedback gain on motion that was commanded and is not yet seen in the pose, 1/s."""
    forget_time: float = Field(7.0, ge=0.05, le=100)
    """The time constant with which that motion is discounted, s."""
    landing_speed: float = Field(0.01, gt=0, le=0.05)
    """The speed towards the surface without contact, m/s, and a little less below 10 N. It sets the impact force."""
    landing_time: float = Field(0.45, ge=0, le=2)
    """The time constant with which the force nears its set point, on landing and after a step, s."""
    dither: float = Field(0.125, ge=0, le=2)
    """The force amplitude of the 7 Hz motion that measures stiffness, N. The motion is at most 0.2 mm."""


def create_contact_detector(period: float) -> Struct:
    """Return the state of `detect_contact`, for calls `period` seconds apart."""
    return make_struct(
        force=0.0,
        force_step=0.0,
        filtered_force=0.0,
        smoothing=1 - exp(-period / 0.03),
        noise=0.0,
        noise_sample_count=-1.0,
        is_touching=False,
        is_on_edge=False,
    )


@inline_kernel
def detect_contact(state: Record, wrench: Array, setpoint: float) -> None:
    """Update `is_touching`, `is_on_edge` and the estimate of the sensor's `noise`. `setpoint` is in N."""
    force = -wrench[2]
    state.is_on_edge = hypot(wrench[3], wrench[4]) > _EDGE_OFFSET * force + 0.5 * state.noise
    state.force_step = force - state.force if state.noise_sample_count >= 0 else 0.0
    state.noise_sample_count = max(state.noise_sample_count, 0.0)
    state.force = force
    state.filtered_force += (force - state.filtered_force) * state.smoothing
    is_starting = state.noise_sample_count < 0.3 * _NOISE_SAMPLE_COUNT
    # A step of zero is a sample that the loop, being faster than the sensor, sees twice.
    if state.force_step != 0 and (is_starting or not state.is_touching):
        state.noise_sample_count = min(state.noise_sample_count + 1, _NOISE_SAMPLE_COUNT)
        # For white noise, the standard deviation is 0.886 times the mean absolute step.
        deviation = 0.886 * abs(state.force_step)
        if not is_starting:
            deviation = min(deviation, 4 * state.noise + 0.01)
        state.noise += (deviation - state.noise) / state.noise_sample_count
    threshold = min(0.5, 0.5 * setpoint) if setpoint > 0 else 0.5
    if force > threshold + 4 * state.noise or state.filtered_force > threshold + 1.5 * state.noise:
        state.is_touching = 1.0
    elif force < threshold / 2 + 2 * state.noise and state.filtered_force < (threshold + state.noise) / 2:
        state.is_touching = 0.0


def compute_slowdown(latency: float) -> float:
    """Return how many times longer than NOMINAL_LATENCY the `latency` is, in seconds, and at least 1."""
    return max(latency / NOMINAL_LATENCY, 1.0)


def create_force_law(tuning: FollowSettings, period: float, latency: float, max_speed: float) -> Struct:
    """Return the state of `compute_speed`. `period` and `latency` are in seconds, and `max_speed` in m/s."""
    # The exponents interpolate between tunings that were optimised in simulation at 48 and 250 ms.
    slowdown = compute_slowdown(latency)
    excess_latency = (slowdown - 1) * NOMINAL_LATENCY
    filter_time = tuning.filter * slowdown**1.1
    # A gain above about half the loop's rate would overcorrect within one period.
    restraint = min(tuning.restraint / slowdown**0.43, 0.55 / period)
    return make_struct(
        minimum_damping=tuning.damping or 0.0,
        # Softer tissue is given a higher loop gain, unless a long latency leaves no margin for that.
        soft_exponent=1 - 0.36 / slowdown**1.4,
        damping_factor=slowdown**0.04 / (1 + restraint * _RESTRAINED_TIME),
        integral_time=tuning.integral_time * slowdown**0.53,
        derivative_time=tuning.derivative_time * slowdown**1.74,
        smoothing=1 - exp(-period / filter_time) if filter_time else 1.0,
        reference_smoothing=period / (period + tuning.landing_time * slowdown**0.3),
        restraint=restraint,
        retention=1 - period / tuning.forget_time,
        landing_speed=min(tuning.landing_speed, max_speed),
        # On contact with a hard surface the pending motion is undone. On tissue that would lose the contact, so the
        # reference starts at a force that cancels the undoing at tissue's gains.
        undone_time=_RESTRAINED_TIME + 0.7 * excess_latency,
        expected_force_per_speed=INITIAL_STIFFNESS * 0.6 * _RESTRAINED_TIME,
        accepted_fraction=0.6 / slowdown,
        max_speed=max_speed,
        force=0.0,
        reference=0.0,
        pending_motion=0.0,
        integral=0.0,
        contact_time=0.0,
        edge_time=0.0,
    )


@inline_kernel
def limit_angular_speed(law: Record, max_angular_speed: float) -> float:
    """Return the angular speed limit, rad/s. A face that rotates flat strikes a hard surface with its far edge."""
    return min(max_angular_speed, _EDGE_ANGULAR_SPEED) if 0 < law.contact_time == law.edge_time else max_angular_speed


@inline_kernel
def release_contact(law: Record, contact: Record, estimator: Record, speed: float, dt: float) -> None:
    """Advance by one period in which the law does not act, and the tool moves at `speed`, m/s."""
    relax_stiffness(estimator, dt)
    law.force = contact.force
    law.reference = max(contact.filtered_force, 0.0) + max(speed, 0.0) * law.expected_force_per_speed
    law.pending_motion = speed * law.undone_time
    law.integral = 0.0
    law.contact_time = 0.0
    law.edge_time = 0.0


@inline_kernel
def compute_speed(
    law: Record, contact: Record, estimator: Record, setpoint: float, commanded: float, advance: float, dt: float
) -> float:
    """Return the speed along the tool's axis, m/s, that brings the pressing force to `setpoint`, N.

    `commanded` is the previous speed, m/s, and `advance` the displacement that the pose has shown since, m.
    """
    if not contact.is_touching:
        # A light set point leaves less room for the impact. After a bounce on a hard surface, there is less still.
        speed = law.landing_speed * sqrt(sqrt(min(setpoint / _FULL_SPEED_SETPOINT, 1.0)))
        speed *= min(2 * INITIAL_STIFFNESS / estimator.stiffness, 1.0)
        release_contact(law, contact, estimator, speed, dt)
        return float(speed)
    law.contact_time += dt
    update_stiffness(estimator, contact.force_step, advance, contact.noise, dt)
    relative_stiffness = max(estimator.stiffness, _MIN_TUNED_STIFFNESS) / INITIAL_STIFFNESS
    if relative_stiffness < 1:
        relative_stiffness **= law.soft_exponent
    damping = _NOMINAL_DAMPING * relative_stiffness * (1 + 1.65 * max(contact.noise - _NOMINAL_NOISE, 0.0))
    damping = max(damping, law.minimum_damping) * law.damping_factor

    force_step = (contact.force - law.force) * law.smoothing
    law.force += force_step
    law.reference += (setpoint - law.reference) * law.reference_smoothing
    if law.contact_time < IMPACT_TIME:
        # A surface that comes to meet the tool raises the force sooner than planned, which is no reason to retreat.
        law.reference = min(max(law.reference, min(law.force, law.accepted_fraction * setpoint)), setpoint)
    error = law.reference - law.force
    # The arm responds late. Subtracting the motion that is still pending keeps it from ringing, without a model of it.
    law.pending_motion = (law.pending_motion + commanded * dt - advance) * law.retention
    proportional_speed = (error - law.derivative_time * force_step / dt) / damping - law.restraint * law.pending_motion

    speed_limit = _LIGHT_CONTACT_SPEED if law.force < LIGHT_CONTACT_FRACTION * setpoint else _MAX_ADVANCE_SPEED
    # The edge of a tilted face makes a hard surface seem soft for the first few millimetres.
    if contact.is_on_edge and estimator.stiffness > _EDGE_STIFFNESS and law.contact_time < LANDING_TIME:
        law.edge_time = law.contact_time
    ramp_time = max(law.contact_time - law.edge_time - _EDGE_TIME, 0.0)
    speed_limit = min(speed_limit, law.landing_speed + 0.06 * ramp_time, law.max_speed)
    speed = proportional_speed + law.integral
    is_saturated = speed >= speed_limit if error > 0 else speed <= -law.max_speed
    if not is_saturated:
        # The integral converges on the surface's speed.
        law.integral += error * dt / (damping * law.integral_time)
    speed = min(max(proportional_speed + law.integral, -law.max_speed), speed_limit)
    return float(speed + advance_dither(estimator, dt))
