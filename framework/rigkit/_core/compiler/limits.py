"""Compiles a scenario's `limits`, and checks that each input with `needs_limit` has one."""

from collections.abc import Sequence
from math import inf, isfinite, isnan

from rigkit._core.compiler.plan import ComponentSpec, Limit, Signal
from rigkit._core.compiler.wiring import find_signal, find_upstream_signals
from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.contract.signal_types import Measure
from rigkit._core.scenario.overlays import Scenario
from rigkit._core.scenario.yaml_loader import LocatedDict


def trip_on_nan(measure: Measure) -> Measure:
    """Return `measure` with NaN, which no comparison would catch, replaced by the infinity that crosses any bound."""
    function = measure.of
    # The built-in measures are finite on every finite sample, and skip the cost of a second call on each tick.
    if getattr(function, "__module__", None) == Measure.__module__:
        return measure
    crossing_value = -inf if measure.lower else inf

    def evaluate_measure(numbers: Sequence[float]) -> float:
        value = function(numbers)
        return crossing_value if isnan(value) else value

    return measure._replace(of=evaluate_measure)


def _parse_limit(entry: LocatedDict, name: str, signal: Signal) -> Limit:
    measures = signal.port.type.measures
    bound = entry[name]
    if name not in measures:
        raise InputError(f'{signal.name} has no measure "{name}". {format_suggestion(name, measures)}')
    if not isinstance(measures[name], Measure):
        raise InputError(
            f'the measure "{name}" of {signal.port.type.__name__} is a {type(measures[name]).__name__}. '
            "Declare it as rigkit.Measure(FUNCTION)."
        )
    measure = trip_on_nan(measures[name])
    unit = measure.unit or signal.port.unit or ""
    if isinstance(bound, bool) or not isinstance(bound, int | float) or not isfinite(bound):
        raise InputError(f"{name} must be a number{unit and f' of {unit}'}, written with a decimal point.")
    if abs(bound) > measure.largest:
        raise InputError(f"a {name} of {bound:g} {unit} is above {measure.largest:g}. Is it in another unit?")
    return Limit(signal.name, name, measure, float(bound), unit, entry.get_origin(name))


def compile_limits(scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]) -> list[Limit]:
    limits = []
    for entry in scenario.limits:
        try:
            if not isinstance(entry.get("signal"), str) or len(entry) < 2:
                raise InputError("write it as {signal: COMPONENT.PORT, MEASURE: NUMBER}.")
            signal = find_signal(entry["signal"], scenario, specs, signals)
            if signal is not None:
                limits += [_parse_limit(entry, name, signal) for name in entry if name != "signal"]
                signal.is_consumed = signal.has_listeners = True
                signal.awaited |= not signal.is_applied
        except InputError as error:
            scenario.add_error(entry.origin, f"limit: {error}")
    return limits


def find_ineffective_limits(limits: list[Limit]) -> list[str]:
    """Return a warning for each limit that is looser than an earlier one on the same measure."""
    tightest: dict[tuple[str, str], Limit] = {}
    warnings = []
    for limit in limits:
        earlier = tightest.setdefault((limit.signal, limit.name), limit)
        if limit.bound < earlier.bound if limit.measure.lower else limit.bound > earlier.bound:
            warnings.append(f"{limit.origin}: this limit has no effect: the tighter one at {earlier.origin} holds.")
        else:
            tightest[limit.signal, limit.name] = limit
    return warnings


def check_limits(
    scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal], limits: list[Limit]
) -> None:
    """Add an error for each limit on true state, and for each required limit that is missing."""
    for limit in limits:
        if signals[limit.signal].truth:
            scenario.add_error(limit.origin, f"limit: {limit.signal} is true state. Watch a sensor's signal.")
    # Use the raw entries, so that an invalid limit is not also reported as missing.
    configured = {(str(entry.get("signal")), name) for entry in scenario.limits for name in entry}
    for spec in specs.values():
        for name, wire in spec.wires.items():
            measure = spec.component.inputs[name].needs_limit
            if measure in signals[wire.signal].port.type.measures and not any(
                (upstream, measure) in configured for upstream in find_upstream_signals([wire], specs, signals)
            ):
                scenario.add_error(
                    wire.origin,
                    f"{spec.name} controls {measure}, and no limit watches it.\n"
                    f"  Add `limits: [{{signal: {wire.signal}, {measure}: NUMBER}}]`.",
                )
