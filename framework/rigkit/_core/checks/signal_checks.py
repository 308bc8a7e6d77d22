"""Refuses limits and required inputs on signals that would never have a sample."""

from rigkit._core.compiler.plan import ComponentSpec, Limit, Signal
from rigkit._core.compiler.wiring import is_queued
from rigkit._core.contract.component import Analyzer, Policy
from rigkit._core.scenario.overlays import Scenario


def _get_blocking_signals(spec: ComponentSpec, signals: dict[str, Signal]) -> set[str]:
    """Return the signals that need a sample before the first call of `spec` with its inputs."""
    blocking_signals = set()
    for name, wire in spec.wires.items():
        signal = signals[wire.signal]
        has_initial_value = (wire.delayed or signal.is_applied) and not (
            isinstance(spec.component, Analyzer) or is_queued(spec, name, signal)
        )
        if not (spec.component.inputs[name].optional or has_initial_value):
            blocking_signals.add(wire.signal)
    return blocking_signals


def _find_unproduced_signals(specs: dict[str, ComponentSpec], signals: dict[str, Signal]) -> dict[str, str]:
    """Return the cause and fix for each signal that would never have a sample, by the signal's name."""
    causes = {}
    dependencies: dict[str, set[str]] = {}
    for name, signal in signals.items():
        spec = specs[signal.owner]
        input_name = name.removeprefix(f"{spec.name}.applied_")
        if signal.is_applied and input_name not in spec.wires:
            causes[name] = f"{spec.name}.inputs.{input_name} is not wired.\n  Wire that input, or use another signal."
        elif signal.is_applied or isinstance(spec.component, Policy | Analyzer):
            dependencies[name] = _get_blocking_signals(spec, signals)
    previous_count = None
    while previous_count != len(dependencies):
        previous_count = len(dependencies)
        for name in list(dependencies):
            if not any(dependency in dependencies for dependency in dependencies[name]):
                del dependencies[name]
    # What remains waits, directly or not, for a cycle in which no input has an initial value.
    for name, blocking_signals in dependencies.items():
        causes[name] = (
            f"{signals[name].owner} waits for {min(blocking_signals & dependencies.keys())}, which depends on a cycle "
            "of required inputs.\n  Make one input of the cycle optional."
        )
    return causes


def check_produced(
    scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal], limits: list[Limit]
) -> None:
    """Add an error for each limit and required input whose signal is never produced. The wiring must be valid."""
    causes = _find_unproduced_signals(specs, signals)
    for spec in specs.values():
        for name, wire in spec.wires.items():
            if wire.signal in causes and not spec.component.inputs[name].optional:
                message = f"{spec.name}.inputs.{name}: {wire.signal} is never produced: {causes[wire.signal]}"
                scenario.add_error(wire.origin, message)
    for limit in limits:
        if limit.signal in causes:
            scenario.add_error(limit.origin, f"limit: {limit.signal} is never produced: {causes[limit.signal]}")
