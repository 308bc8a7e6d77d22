"""Connects inputs to signals, orders the components, and derives each signal's rate and maximum age."""

import graphlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

from rigkit._core.compiler.plan import ComponentSpec, Signal, Wire
from rigkit._core.contract.component import Actuator, Analyzer, Policy, Sensor, World
from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.contract.joints import Joints
from rigkit._core.contract.ports import Input, Output, Port
from rigkit._core.scenario.overlays import Scenario
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin

MIN_AGE = 0.05
AGE_PERIODS = 3
"""By default a sample is stale after this many periods, or after MIN_AGE seconds if that is longer."""
MAX_SUGGESTIONS = 50
"""Later errors get no suggestion, since a search for a close match among thousands of signals is slow."""


def create_signals(spec: ComponentSpec) -> list[Signal]:
    component = spec.component
    signals = [Signal(f"{spec.name}.{name}", spec.name, port, spec.rate) for name, port in component.outputs.items()]
    for signal in signals:
        signal.is_consumed = signal.awaited = signal.port.vital
    if isinstance(component, Actuator):
        for name, port in component.inputs.items():
            output = Output(port.type, f"The {name} as applied", unit=port.unit, frame=port.frame, event=port.event)
            signals.append(Signal(f"{spec.name}.applied_{name}", spec.name, output, spec.rate))
            signals[-1].is_applied = True
    return signals


def find_signal(
    name: str, scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]
) -> Signal | None:
    """Return the signal `name`, or None if its component already has an error. Raises InputError if it is unknown."""
    if name in signals:
        return signals[name]
    owner = name.partition(".")[0]
    if owner in scenario.removed:
        raise InputError(f'"{name}" no longer exists: {owner} is removed at {scenario.removed[owner]}.')
    if owner in scenario.components and owner not in specs:
        return None
    if len(scenario.errors) > MAX_SUGGESTIONS:
        raise InputError(f'there is no signal "{name}".')
    choices = [signal.name for signal in signals.values() if signal.owner == owner] or signals
    raise InputError(f'there is no signal "{name}". {format_suggestion(name, choices)}')


def find_upstream_signals(
    wires: Iterable[Wire], specs: Mapping[str, ComponentSpec], signals: Mapping[str, Signal]
) -> set[str]:
    """Return the signals of `wires` and those that they are computed from, up to the outputs of the nearest devices."""
    names = {wire.signal for wire in wires}
    pending = list(names)
    while pending:
        producer = specs[signals[pending.pop()].owner]
        if isinstance(producer.component, Policy | Analyzer):
            pending += {wire.signal for wire in producer.wires.values()} - names
            names.update(wire.signal for wire in producer.wires.values())
    return names


def _get_joint_names(port: Port) -> tuple[str, ...]:
    return port.type.fields if issubclass(port.type, Joints) and port.type.joint_units else ()


def _find_mismatch(port: Input, signal: Signal, *, accepts_events: bool) -> str | None:
    """Return why `signal` cannot feed `port`, or None. `accepts_events` lets an event feed a stream input."""
    output = signal.port
    names = _get_joint_names(port)
    if names and issubclass(output.type, Joints):
        if output.type.fields not in ((), names):
            return f"expects the joints {list(names)}, but {signal.name} has the joints {list(output.type.fields)}."
        length, consumer = signal.required_length or (len(names), "")
        if length != len(names):
            return f"expects {len(names)} joints, but {signal.name} also feeds {consumer}, which expects {length}."
    elif not issubclass(output.type, port.type):
        return f"expects the type {port.type.name}, but {signal.name} has the type {output.type.name}."
    if port.unit is not None and port.unit != output.unit:
        return f'expects the unit "{port.unit}", but {signal.name} has the unit "{output.unit or ""}".'
    if port.frame is not None and output.frame not in (port.frame, *port.other_frames):
        actual = f'is in frame "{output.frame}"' if output.frame else "declares no frame"
        expected = " or ".join(f'"{frame}"' for frame in (port.frame, *port.other_frames))
        return f"expects frame {expected}, but {signal.name} {actual}."
    if output.event and not (port.event or accepts_events):
        return f"is a stream, but {signal.name} is an event, which would never go stale."
    return None


def _parse_input_entry(entry: object, scenario: Scenario) -> tuple[str | None, bool]:
    """Return the signal that an entry of `inputs` names, and whether it is delayed."""
    is_delayed = False
    if isinstance(entry, LocatedDict) and entry.keys() <= {"signal", "delayed"} and "signal" in entry:
        is_delayed = entry.get("delayed", False)
        entry = entry["signal"]
    if isinstance(entry, list) and entry and all(isinstance(name, str) for name in entry):
        entry = next((name for name in entry if name.partition(".")[0] not in scenario.removed), None)
    if not (isinstance(entry, str | None) and isinstance(is_delayed, bool)):
        raise InputError("write COMPONENT.PORT, a list of alternatives, or {signal: ..., delayed: true}.")
    return entry, is_delayed


def _format_unwired(spec: ComponentSpec, name: str, signals: dict[str, Signal]) -> str:
    port = spec.component.inputs[name]
    others = [other for other in signals.values() if other.owner != spec.name]
    candidates = [other.name for other in others if not _find_mismatch(port, other, accepts_events=False)]
    hint = f"\n  These would fit: {', '.join(candidates[:8])}." if candidates else ""
    return f"{spec.name}.inputs.{name} is not wired. It takes the type {port.type.name}.{hint}"


def connect_inputs(
    spec: ComponentSpec, scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]
) -> None:
    """Fill `spec.wires` from its `inputs`, and add an error for each input that cannot be wired."""
    ports = spec.component.inputs
    is_analyzer = isinstance(spec.component, Analyzer)
    entries = spec.raw_config.get("inputs") or LocatedDict(spec.raw_config.origin)
    if not isinstance(entries, LocatedDict):
        scenario.add_error(spec.raw_config.get_origin("inputs"), "`inputs` must have the form {INPUT: COMPONENT.PORT}.")
        return
    for name in entries:
        if name not in ports and entries[name] is not None:
            message = f'{spec.use} has no input "{name}". {format_suggestion(name, ports)}'
            scenario.add_error(entries.get_origin(name), message)
    alternatives = [name for name, port in ports.items() if port.alternative]
    unwired_alternatives = []
    for name, port in ports.items():
        origin = entries.get_origin(name)
        label = f"{spec.name}.inputs.{name}"
        try:
            signal_name, is_delayed = _parse_input_entry(entries.get(name), scenario)
            signal = None if signal_name is None else find_signal(signal_name, scenario, specs, signals)
        except InputError as error:
            scenario.add_error(origin, f"{label}: {error}")
            continue
        if signal_name is None and port.alternative:
            unwired_alternatives.append(name)
        elif signal_name is None and not port.optional:
            scenario.add_error(origin, _format_unwired(spec, name, signals))
        if signal is None:
            continue
        can_start_empty = port.optional or port.event or is_analyzer or signal.port.type.initial is not None
        if mismatch := _find_mismatch(port, signal, accepts_events=is_analyzer):
            scenario.add_error(origin, f"{label} {mismatch}" + (f"\n  {port.hint}" if port.hint else ""))
        elif (is_delayed or signal.is_applied) and not can_start_empty:
            scenario.add_error(origin, f"{label} is delayed by a tick, and a {port.type.name} has no initial value.")
        elif is_delayed and port.event:
            scenario.add_error(origin, f"{label} takes events, which cannot be delayed.")
        else:
            spec.wires = {**spec.wires, name: Wire(signal.name, is_delayed, origin)}
            signal.is_consumed = True
            signal.has_listeners |= is_queued(spec, name, signal)
            signal.awaited |= not (port.optional or port.event or signal.is_applied)
            if (joint_names := _get_joint_names(port)) and not _get_joint_names(signal.port):
                signal.required_length = len(joint_names), label
            if port.other_frames and (applied := signals.get(f"{spec.name}.applied_{name}")):
                applied.port = replace(applied.port, frame=signal.port.frame)
    if alternatives and unwired_alternatives == alternatives:
        hint = f"\n  Or wire {' or '.join(alternatives[1:])}." if alternatives[1:] else ""
        scenario.add_error(entries.origin, _format_unwired(spec, alternatives[0], signals) + hint)


def is_queued(spec: ComponentSpec, name: str, signal: Signal) -> bool:
    """Return whether the input `name` receives every sample of `signal` instead of the latest."""
    return spec.component.inputs[name].event or (signal.port.event and spec.wires[name] is spec.trigger)


def sort_components(
    scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]
) -> dict[str, ComponentSpec]:
    """Return `specs` in execution order. Feedback through a device is no cycle: it is read before it is written."""
    graph: dict[str, list[str]] = {name: [] for name in specs if isinstance(specs[name].component, Policy | Analyzer)}
    for name in graph:
        producers = [signals[wire.signal].owner for wire in specs[name].wires.values() if not wire.delayed]
        graph[name] = [producer for producer in producers if producer in graph]
    try:
        order = list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        wires = specs[cycle[1]].wires
        name, wire = next((name, wire) for name, wire in wires.items() if signals[wire.signal].owner == cycle[0])
        scenario.add_error(
            wire.origin,
            f"These components form a cycle: {' -> '.join(cycle)}.\n"
            f"  Delay one input by a tick, as in `{name}: {{signal: {wire.signal}, delayed: true}}`.",
        )
        order = list(graph)
    sources = [name for role in (World, Sensor) for name, spec in specs.items() if isinstance(spec.component, role)]
    return {name: specs[name] for name in [*sources, *order, *specs]}


def select_timestamp_inputs(spec: ComponentSpec, signals: Mapping[str, Signal]) -> list[str]:
    """Return the inputs whose oldest timestamp the outputs of a policy or analyzer inherit."""
    return [
        name
        for name, wire in spec.wires.items()
        if not (wire.delayed or signals[wire.signal].is_applied or spec.component.inputs[name].optional)
        and (signals[wire.signal].max_age < inf or wire is spec.trigger)
    ]


def derive_timing(spec: ComponentSpec, loop_rate: float, signals: dict[str, Signal]) -> None:
    """Set the rate and maximum age of the outputs of `spec`, from those of the components before it."""
    component = spec.component
    rate = spec.rate
    max_age = max(MIN_AGE, AGE_PERIODS / spec.rate)
    is_sparse = False
    if isinstance(component, Policy | Analyzer):
        input_ages = [signals[spec.wires[name].signal].max_age for name in select_timestamp_inputs(spec, signals)]
        input_age = max(input_ages, default=0.0)
        is_sparse = any(component.inputs[name].event and not component.inputs[name].optional for name in spec.wires)
        if spec.trigger is not None:
            rate = min(rate, signals[spec.trigger.signal].rate)
            is_sparse |= not signals[spec.trigger.signal].awaited
        # A lower rate or a worker process adds its latency to the age that a sample reaches before it is replaced.
        adds_latency = spec.runs_in_worker or spec.rate < loop_rate
        max_age = input_age + max(MIN_AGE, AGE_PERIODS / rate) if adds_latency else max(input_age, max_age)
    # A command always ages, even one computed from events: an actuator must not repeat it indefinitely.
    if (is_sparse and isinstance(component, Analyzer)) or (isinstance(component, Sensor) and component.waits):
        max_age = inf
    for name, port in component.outputs.items():
        signal = signals[f"{spec.name}.{name}"]
        signal.rate = rate
        signal.max_age = inf if port.event else spec.max_age or max_age
        signal.awaited &= not (is_sparse or port.event)


def propagate_truth(scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]) -> None:
    """Mark true state and the outputs of the analyzers that consume it. Add an error for any other consumer."""
    consumers: dict[str, list[tuple[ComponentSpec, str, Origin]]] = {}
    for spec in specs.values():
        for name, wire in spec.wires.items():
            consumers.setdefault(wire.signal, []).append((spec, name, wire.origin))
    worlds = {name for name, spec in specs.items() if isinstance(spec.component, World)}
    pending = [signal for signal in signals.values() if signal.port.truth or signal.owner in worlds]
    while pending:
        signal = pending.pop()
        if signal.truth:
            continue
        signal.truth = True
        for spec, name, origin in consumers.get(signal.name, []):
            if isinstance(spec.component, Analyzer):
                pending += [signals[f"{spec.name}.{output}"] for output in spec.component.outputs]
            else:
                message = f"{spec.name}.inputs.{name} is wired to {signal.name}, which is true state."
                scenario.add_error(origin, f"{message}\n  Only analyzers may receive it. Wire a sensor's output here.")
