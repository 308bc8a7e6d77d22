"""Describes the source of each input: the signal, its sensors, its limits and its producers' notes."""

from collections.abc import Iterable, Mapping

from rigkit._core.compiler.plan import ComponentSpec, Limit, Signal
from rigkit._core.compiler.wiring import find_upstream_signals
from rigkit._core.contract.component import Actuator, Analyzer, Component, Policy, Sensor
from rigkit._core.contract.ports import InputSource
from rigkit._core.contract.signal_types import Wrench


def _merge_limit(bounds: dict[str, float], signal: Signal, measure: str, bound: float) -> None:
    """Keep in `bounds` the tighter of `bound` and the bound that it holds for `measure`."""
    if measure in signal.port.type.measures:
        select_tighter = max if signal.port.type.measures[measure].lower else min
        bounds[measure] = select_tighter(bound, bounds.get(measure, bound))


def describe_signals(
    specs: Mapping[str, ComponentSpec],
    signals: Mapping[str, Signal],
    limits: Iterable[Limit],
    components: Mapping[str, Component],
) -> dict[str, InputSource]:
    """Return the `InputSource` of every signal, by name. `specs` must be in execution order."""
    limits_by_signal: dict[str, list[Limit]] = {}
    for limit in limits:
        limits_by_signal.setdefault(limit.signal, []).append(limit)
    sources: dict[str, InputSource] = {}
    for signal in sort_signals(specs, signals):
        spec = specs[signal.owner]
        is_computed = isinstance(spec.component, Policy | Analyzer)
        # A delayed input may come from a later component, which has no entry yet.
        upstream = [sources[wire.signal] for wire in spec.wires.values() if is_computed and wire.signal in sources]
        same_type = [source for source in upstream if signals[source.signal].port.type is signal.port.type]
        bounds: dict[str, float] = {}
        for source in same_type:
            for measure, bound in source.limits.items():
                _merge_limit(bounds, signal, measure, bound)
        for limit in limits_by_signal.get(signal.name, []):
            _merge_limit(bounds, signal, limit.name, limit.bound)
        notes = {key: value for source in reversed(upstream) for key, value in source.notes.items()}
        origin = same_type[0].origin if same_type else signal.name
        notes |= components[spec.name].notes
        sources[signal.name] = InputSource(signal.name, origin, bounds, notes, signal.port.frame)
    return sources


def sort_signals(specs: Mapping[str, ComponentSpec], signals: Mapping[str, Signal]) -> list[Signal]:
    """Return the signals in the order of their owners in `specs`."""
    rank = {name: index for index, name in enumerate(specs)}
    return sorted(signals.values(), key=lambda signal: rank[signal.owner])


def bind_input_sources(
    specs: Mapping[str, ComponentSpec],
    signals: Mapping[str, Signal],
    limits: list[Limit],
    sources: dict[str, InputSource],
) -> None:
    """Set every component's `input_sources`, and mark the signals whose health the guard must check."""
    for spec in specs.values():
        spec.component.input_sources = {name: sources[wire.signal] for name, wire in spec.wires.items()}
    # A wrench that only commands, such as a joystick's, rests at an exact value, so it is not checked.
    limited_origins = {sources[limit.signal].origin for limit in limits}
    for name, signal in signals.items():
        is_wrench = issubclass(signal.port.type, Wrench) and len(signal.port.type.fields) == len(Wrench.fields)
        is_reading = is_wrench and isinstance(specs[signal.owner].component, Sensor)
        is_relied_on = name in limited_origins or (signal.is_consumed and signal.port.frame == "sensor")
        if is_reading and is_relied_on and not (signal.truth or signal.is_applied):
            signal.is_health_checked = signal.has_listeners = True


def select_guarded_signals(
    specs: Mapping[str, ComponentSpec], signals: Mapping[str, Signal], sources: dict[str, InputSource]
) -> dict[str, list[Signal]]:
    """Return, for each actuator, the limited signals that feed it or are computed from its outputs.

    The only actuator of a rig gets all of them. A policy's outputs are commands, and are left out.
    """
    actuators = [name for name, spec in specs.items() if isinstance(spec.component, Actuator)]
    limited = [
        signal
        for name, signal in signals.items()
        if sources[name].limits and not signal.truth and not isinstance(specs[signal.owner].component, Policy)
    ]
    if len(actuators) < 2 or not limited:
        return dict.fromkeys(actuators, limited)
    upstream = {}
    for name in {*actuators, *(signal.owner for signal in limited)}:
        upstream_signals = find_upstream_signals(specs[name].wires.values(), specs, signals)
        upstream[name] = {name, *(signals[signal_name].owner for signal_name in upstream_signals)}
    return {
        name: [signal for signal in limited if signal.owner in upstream[name] or name in upstream[signal.owner]]
        for name in actuators
    }
