"""Refuses limits that no sample can satisfy."""

from rigkit._core.checks.measure_checks import is_same_quantity
from rigkit._core.compiler.plan import ComponentSpec, Limit, Signal
from rigkit._core.contract.component import Sensor
from rigkit._core.contract.ports import InputSource
from rigkit._core.scenario.overlays import Scenario


def _format_bound(name: str, bound: float, unit: str) -> str:
    return f"{name}={bound:g} {unit}".rstrip()


def _are_inverted(signal: Signal, first: tuple[str, float], second: tuple[str, float]) -> bool:
    """Return whether two (measure name, bound) pairs are a floor above a ceiling on one quantity of `signal`."""
    measures = signal.port.type.measures
    if measures[first[0]].lower == measures[second[0]].lower:
        return False
    (lower_name, floor), (upper_name, ceiling) = (first, second) if measures[first[0]].lower else (second, first)
    return floor > ceiling and is_same_quantity(signal.port.type, lower_name, upper_name)


def _find_error(
    limit: Limit, earlier_limits: list[Limit], signal: Signal, spec: ComponentSpec, is_measured: bool
) -> str | None:
    """Return why `limit` can never hold, or None. `is_measured` says that `signal` derives from a sensor's output."""
    bound = (limit.name, limit.bound)
    subject = f"{_format_bound(*bound, limit.unit)} on {limit.signal}"
    if limit.measure.magnitude and not limit.measure.lower and (limit.bound < 0 or (limit.bound == 0 and is_measured)):
        return f"{subject} can never hold: {limit.name} is a magnitude.\n  Give a bound above 0."
    for other in earlier_limits:
        if _are_inverted(signal, bound, (other.name, other.bound)):
            return (
                f"{subject} contradicts {_format_bound(other.name, other.bound, other.unit)} at {other.origin}: "
                "no value satisfies both.\n  Put the lower bound below the upper bound."
            )
    for name, value in signal.port.bounds:
        if name in signal.port.type.measures and _are_inverted(signal, bound, (name, value)):
            return (
                f"{subject} can never hold: the settings of {spec.name} at {spec.raw_config.origin} keep it within "
                f"{_format_bound(name, value, limit.unit)}.\n  Change the limit or those settings so that they overlap."
            )
    return None


def check_satisfiable(
    scenario: Scenario,
    specs: dict[str, ComponentSpec],
    signals: dict[str, Signal],
    limits: list[Limit],
    sources: dict[str, InputSource],
) -> None:
    """Add an error for each limit that contradicts its measure's range, an earlier limit or its output's `bounds`."""
    tightest_limits: dict[str, dict[str, Limit]] = {}
    for limit in limits:
        signal = signals[limit.signal]
        first_signal = signals[sources[limit.signal].origin]
        is_measured = isinstance(specs[first_signal.owner].component, Sensor) and not first_signal.is_applied
        by_measure = tightest_limits.setdefault(limit.signal, {})
        if error := _find_error(limit, list(by_measure.values()), signal, specs[signal.owner], is_measured):
            scenario.add_error(limit.origin, f"limit: {error}")
        select_tighter = max if limit.measure.lower else min
        by_measure[limit.name] = select_tighter(by_measure.get(limit.name, limit), limit, key=lambda item: item.bound)
