"""Checks that force control works: that the force responds to displacement, and settles on its set point."""

from math import hypot

from rigkit import Array
from rigkit.kit.kernels import Record, Struct, inline_kernel, make_struct
from rigkit_plugins.control.force_law import LIGHT_CONTACT_FRACTION
from rigkit_plugins.control.stiffness import LANDING_TIME

HEALTHY, _NO_CONTACT, _TOO_SOFT, _NO_RESPONSE, _OSCILLATION, _MISSED_SETPOINT, _IMPACT = range(7)
_MAX_SOFT_ADVANCE = 0.004
_MAX_UNRESPONSIVE_ADVANCE = 0.012
_MAX_UNRESPONSIVE_FORCE = 10.0
"""On a soft surface the advance may be longer, as long as it cannot add more than this, N."""
_PUSHING_SPEED = 0.03
"""Breathing lowers the skin more slowly than this, m/s. So a faster advance must raise the force."""
_HARD_STIFFNESS = 10_000.0
_BOUNCE_TIME = 0.5
"""A loss of contact for less than this counts as an error of force control, s."""
_AVERAGING_TIME = 3.0
_MAX_SWING_COUNT = 9.0


def create_force_monitor(max_descent: float, min_stiffness: float, force_limit: float, tolerance: float) -> Struct:
    """Return the state of `check_force_control`.

    `max_descent` is in m, `min_stiffness` in N/m and `force_limit` in N. `tolerance` is the largest mean force
    error, as a fraction of the set point.
    """
    return make_struct(
        max_descent=max_descent,
        min_stiffness=min_stiffness,
        force_limit=force_limit,
        tolerance=tolerance,
        force=0.0,
        descent=0.0,
        soft_advance=0.0,
        unresponsive_advance=0.0,
        checkpoint_force=0.0,
        recent_stiffness=0.0,
        contact_time=0.0,
        time_since_contact=_BOUNCE_TIME,
        has_landed=False,
        swing_sign=0.0,
        swing_count=0.0,
        mean_error=0.0,
        value=0.0,
    )


@inline_kernel
def reset_force_monitor(state: Record) -> None:
    """Advance by one period in which no force is requested."""
    state.descent = 0.0
    state.soft_advance = 0.0
    state.unresponsive_advance = 0.0
    state.has_landed = 0.0
    state.swing_count = 0.0
    state.mean_error = 0.0
    state.time_since_contact = _BOUNCE_TIME


@inline_kernel
def _check_response(state: Record, stiffness_bound: float, advance: float, dt: float) -> int:
    """Bound how far the tool advances, in contact and below its set point, without the force changing.

    `stiffness_bound` is the highest stiffness that the response to the dither allows, N/m.
    """
    state.value = stiffness_bound
    state.soft_advance = state.soft_advance + advance if stiffness_bound < state.min_stiffness else 0.0
    if state.soft_advance > _MAX_SOFT_ADVANCE:
        return _TOO_SOFT
    # A force that falls, as when the skin drops after a cough, shows a live sensor as well as one that rises.
    if abs(state.force - state.checkpoint_force) > state.min_stiffness * _MAX_UNRESPONSIVE_ADVANCE / 4:
        state.unresponsive_advance = 0.0
    if state.unresponsive_advance <= 0:
        state.checkpoint_force = state.force
    if advance > _PUSHING_SPEED * dt or advance < 0:
        state.unresponsive_advance = max(state.unresponsive_advance + advance, 0.0)
    if state.unresponsive_advance > max(_MAX_UNRESPONSIVE_ADVANCE, _MAX_UNRESPONSIVE_FORCE / state.recent_stiffness):
        state.value = state.unresponsive_advance
        return _NO_RESPONSE
    return HEALTHY


@inline_kernel
def _check_tracking(state: Record, contact: Record, setpoint: float, dt: float) -> int:
    """Bound the mean force error, and the rate of swings from one side of the set point to the other."""
    error = contact.filtered_force - setpoint
    state.has_landed = 1.0 if contact.filtered_force > 0.9 * setpoint else state.has_landed
    # A landing on a soft or receding surface takes a few seconds.
    weighted_error = abs(error) * (1.0 if state.has_landed else 0.5)
    state.mean_error += (weighted_error - state.mean_error) * dt / _AVERAGING_TIME
    state.swing_count *= 1 - dt / _AVERAGING_TIME
    if abs(error) > max(1.0, 0.2 * setpoint) + 1.5 * contact.noise and error * state.swing_sign <= 0:
        state.swing_sign = 1.0 if error > 0 else -1.0
        state.swing_count += 1
    if state.swing_count > _MAX_SWING_COUNT:
        return _OSCILLATION
    state.value = state.mean_error
    return _MISSED_SETPOINT if state.mean_error > max(1.0, state.tolerance * setpoint) + contact.noise else HEALTHY


@inline_kernel
def check_force_control(
    state: Record, contact: Record, wrench: Array, setpoint: float, estimator: Record, advance: float, dt: float
) -> int:
    """Return HEALTHY, or a code for `format_failure`.

    `setpoint` is in N, and `advance` is the tool's displacement along its axis in this period, m. `contact` and
    `estimator` are the states of `detect_contact` and `update_stiffness`.
    """
    state.force += (contact.force - state.force) * min(dt / 0.1, 1.0)
    state.descent = state.descent + advance if state.force < LIGHT_CONTACT_FRACTION * setpoint else 0.0
    if state.descent > state.max_descent:
        return _NO_CONTACT
    # A saturating sensor lowers the estimate, so the highest recent one counts.
    state.recent_stiffness = max(estimator.stiffness, state.recent_stiffness * (1 - dt))
    state.contact_time = state.contact_time + dt if contact.is_touching else 0.0
    state.time_since_contact = 0.0 if contact.is_touching else state.time_since_contact + dt
    # An impact on a hard surface can be over within the window over which the guard averages, and
    # its peak can fall between two samples.
    state.value = hypot(hypot(wrench[0], wrench[1]), wrench[2])
    if estimator.stiffness > _HARD_STIFFNESS / 2:
        state.value += 1.5 * max(contact.force_step - 5 * contact.noise, 0.0)
    is_impact = 0 < state.contact_time < LANDING_TIME or estimator.stiffness > _HARD_STIFFNESS
    if is_impact and state.value > state.force_limit + 3 * contact.noise:
        return _IMPACT
    if contact.is_touching and state.force < 0.9 * setpoint:
        failure = _check_response(state, estimator.upper_bound, advance, dt)
        if failure != HEALTHY:
            return failure
    else:
        state.soft_advance = 0.0
        state.unresponsive_advance = 0.0
    return _check_tracking(state, contact, setpoint, dt) if state.time_since_contact < _BOUNCE_TIME else HEALTHY


def format_failure(code: int, state: Struct, sensor: str) -> str:
    """Return the reason for the stop that `check_force_control` asked for. `sensor` names the force signal."""
    value = state.value[0]
    latency_hint = "Run `rigkit calibrate latency`, or raise follow.damping"
    return {
        _NO_CONTACT: f"nothing was touched in a descent of {state.max_descent[0]:g} m (max_descent), "
        f"according to {sensor}",
        _TOO_SOFT: f"{sensor} does not respond to displacement: it shows less than {value:.0f} N/m, and "
        f"min_stiffness is {state.min_stiffness[0]:g} N/m. Check the sensor's scale",
        _NO_RESPONSE: f"{sensor} did not change while the tool advanced {value:.3f} m in contact. It may be saturated",
        _OSCILLATION: f"the force from {sensor} oscillates about its set point. {latency_hint}",
        _MISSED_SETPOINT: f"the force from {sensor} missed its set point by {value:.1f} N on average over "
        f"{_AVERAGING_TIME:g} s",
        _IMPACT: f"the impact reached the force limit of {state.force_limit[0]:g} N: {sensor} shows a peak of up to "
        f"{value:.1f} N. Lower follow.landing_speed for a surface this hard",
    }[code]
