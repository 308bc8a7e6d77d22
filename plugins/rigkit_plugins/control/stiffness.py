"""Online estimate of a surface's stiffness along the tool's axis, from measured force and displacement.

A moving surface hides its stiffness: a tool that tracks breathing moves centimetres at constant force. So the
force law adds a small sinusoidal dither, above the frequencies of breathing, and the response at that frequency is
demodulated. That takes about a second. A second estimator, which can only raise the estimate, reacts within a few
samples whenever force and displacement are strongly correlated, as they are in an impact or an oscillation.
"""

from math import cos, hypot, pi, sin, sqrt

import numpy as np

from rigkit.kit.kernels import Record, Struct, inline_kernel, make_struct

INITIAL_STIFFNESS = 3000.0
"""Assumed before contact, N/m."""
_MIN_STIFFNESS = 100.0
_MAX_STIFFNESS = 300_000.0
_DITHER_FREQUENCY = 2 * pi * 7.0
"""rad/s."""
_MAX_DITHER = 0.0002
"""Amplitude, m."""
_MAX_LANDING_DITHER = 0.0005
LANDING_TIME = 1.5
"""How long after the first touch the face may still be settling on the surface, s."""
_RESET_TIME = 1.0
"""The time constant with which the estimate returns to INITIAL_STIFFNESS without contact, s."""
_CORRELATION_TIME = 0.06
_MIN_CORRELATION = 0.9
_TARGET_ERROR = 0.2
IMPACT_TIME = 0.3
"""How long after the first touch the force still belongs to the impact, s."""
_OSCILLATION_TIME = 0.2


def create_stiffness_estimator(dither_force: float) -> Struct:
    """Return the estimator's state. `dither_force` is the force amplitude that the dither aims at, N."""
    return make_struct(
        stiffness=INITIAL_STIFFNESS,
        upper_bound=np.inf,
        dither_force=dither_force,
        dither_gain=1.0,
        dither_offset=0.0,
        phase=0.0,
        # Index 0 of each pair is force and index 1 is displacement.
        high_passed=np.zeros((2, 2)),
        demodulated=np.zeros((2, 2)),
        rates=np.zeros(2),
        band_power=0.0,
        variance=0.0,
        force_squares=0.0,
        displacement_squares=0.0,
        products=0.0,
        linear_time=0.0,
        contact_time=0.0,
        indentation=0.0,
        force_gain=0.0,
        peak_force_gain=0.0,
        ratio=0.0,
        averaging_time=0.0,
    )


@inline_kernel
def advance_dither(state: Record, dt: float) -> float:
    """Return the dither's speed for this period, m/s."""
    state.phase = (state.phase + _DITHER_FREQUENCY * dt) % (2 * pi)
    amplitude = min(state.dither_force * state.dither_gain / state.stiffness, _MAX_DITHER)
    if state.contact_time < LANDING_TIME and state.indentation > 0.003 and state.stiffness <= INITIAL_STIFFNESS:
        # A surface that seems very soft may be a sensor that reads too little, which must be known early.
        compliance = state.indentation / max(state.peak_force_gain, 0.1)
        amplitude = max(amplitude, min(state.dither_force * compliance, _MAX_LANDING_DITHER))
    previous_offset = state.dither_offset
    state.dither_offset = amplitude * sin(state.phase) * min(state.contact_time / 0.1, 1.0)
    return float((state.dither_offset - previous_offset) / dt)


@inline_kernel
def _update_from_correlation(state: Record, force_step: float, displacement: float, noise: float, dt: float) -> None:
    """Raise the estimate to the slope of force over displacement, if the last few samples lie on a line."""
    smoothing = dt / (dt + 0.015)
    state.rates[0] += (force_step / dt - state.rates[0]) * smoothing
    state.rates[1] += (displacement / dt - state.rates[1]) * smoothing
    weight = dt / (dt + _CORRELATION_TIME)
    state.force_squares += (state.rates[0] ** 2 - state.force_squares) * weight
    state.displacement_squares += (state.rates[1] ** 2 - state.displacement_squares) * weight
    state.products += (state.rates[0] * state.rates[1] - state.products) * weight
    is_above_noise = state.force_squares > (10 + 80 * noise) ** 2
    is_linear = state.products > _MIN_CORRELATION * sqrt(state.force_squares * state.displacement_squares)
    state.linear_time = state.linear_time + dt if is_above_noise and is_linear else 0.0
    # After the impact, a short correlation is more likely a jerk of the surface that the tool is following.
    if state.linear_time > (0.0 if state.contact_time < IMPACT_TIME else _OSCILLATION_TIME):
        slope = min(state.products / state.displacement_squares, _MAX_STIFFNESS)
        if slope > state.stiffness:
            state.stiffness = slope
            state.averaging_time = 0.0


@inline_kernel
def _update_from_dither(state: Record, force_step: float, displacement: float, noise: float, dt: float) -> None:
    """Move the estimate towards the ratio of force to displacement at the dither's frequency."""
    retention = 1 / (1 + _DITHER_FREQUENCY * dt)
    for channel in range(2):
        stages = state.high_passed[channel]
        previous = stages[0]
        stages[0] = (previous + (displacement if channel else force_step)) * retention
        stages[1] = (stages[1] + stages[0] - previous) * retention
    residual = state.high_passed[0, 1] - state.ratio * state.high_passed[1, 1]
    state.band_power += (residual**2 - state.band_power) * dt / (dt + 0.05)
    # Samples are weighted by their inverse variance, so that a cough does not pass for a response to the dither.
    power = max(state.band_power, 0.5 * noise * noise, 1e-5)
    smoothing = dt / min(0.2 + 0.5 * state.averaging_time, 1.5 + 3 * noise)
    for channel in range(2):
        weighted = state.high_passed[channel, 1] / power
        state.demodulated[channel, 0] += (weighted * cos(state.phase) - state.demodulated[channel, 0]) * smoothing
        state.demodulated[channel, 1] += (weighted * sin(state.phase) - state.demodulated[channel, 1]) * smoothing
    state.variance = state.variance * (1 - smoothing) ** 2 + smoothing**2 / power * max(0.01 / dt, 1.0)
    excitation = hypot(state.demodulated[1, 0], state.demodulated[1, 1])
    if excitation > 0 and state.averaging_time > 0.3:
        ratio = hypot(state.demodulated[0, 0], state.demodulated[0, 1]) / excitation
        state.ratio = min(ratio, state.stiffness)
        error = sqrt(state.variance) / excitation
        state.upper_bound = max(ratio + 0.4 * error, 3 * error)
        # The estimate changes only as far as the evidence requires, so noise and a restless surface leave it alone.
        nearest = min(max(state.stiffness, ratio - 3 * error), ratio + error, 2 * state.stiffness)
        state.stiffness += (nearest - state.stiffness) * min(dt / 0.15, 1.0)
        # A slow arm attenuates the dither, and noise masks it.
        relative_error = min(error / state.stiffness, 0.5)
        state.dither_gain = min(max(state.dither_gain + 5 * (relative_error - _TARGET_ERROR) * dt, 1.0), 4.0)
        state.stiffness = min(max(state.stiffness, _MIN_STIFFNESS), _MAX_STIFFNESS)


@inline_kernel
def update_stiffness(state: Record, force_step: float, displacement: float, noise: float, dt: float) -> None:
    """Advance by one period in contact: the change of the pressing force, N, and the tool's advance, m."""
    state.contact_time += dt
    state.averaging_time += dt
    state.indentation += displacement
    state.force_gain += force_step
    state.peak_force_gain = max(state.peak_force_gain, state.force_gain)
    _update_from_dither(state, force_step, displacement, noise, dt)
    _update_from_correlation(state, force_step, displacement, noise, dt)


@inline_kernel
def relax_stiffness(state: Record, dt: float) -> None:
    """Advance by one period without contact. The next surface may be a different one."""
    if state.contact_time > 0:
        state.contact_time = state.averaging_time = state.dither_offset = state.variance = state.band_power = 0.0
        state.force_squares = state.displacement_squares = state.products = 0.0
        state.indentation = state.force_gain = state.peak_force_gain = state.ratio = 0.0
        state.upper_bound = np.inf
        state.rates[:] = 0.0
        state.high_passed[:] = 0.0
        state.demodulated[:] = 0.0
    state.stiffness += (INITIAL_STIFFNESS - state.stiffness) * min(dt / _RESET_TIME, 1.0)
