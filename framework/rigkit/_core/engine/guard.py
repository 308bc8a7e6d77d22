"""Checks ages, limits and the health of sensors, below every policy."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any

from rigkit._core.compiler.input_sources import describe_signals, select_guarded_signals
from rigkit._core.compiler.plan import ExecutionPlan, Limit, Signal
from rigkit._core.compiler.wiring import select_timestamp_inputs
from rigkit._core.contract.component import Actuator, Analyzer, Component, Policy
from rigkit._core.contract.errors import GuardViolationError
from rigkit._core.contract.ports import GuardedSignal, Sample
from rigkit._core.contract.signal_types import STAMP_TOLERANCE
from rigkit._core.engine.sensor_health import SensorHealth
from rigkit._core.engine.signal_store import NEVER, Listener, SignalStore

_NOTABLE_EXCESS = 0.1
"""The fraction of its bound by which the limit that began a stop must be exceeded further to be reported again."""


class Guard:
    """Raises GuardViolationError for the first violation. After `begin_stop` it collects violations instead."""

    def __init__(self, plan: ExecutionPlan, store: SignalStore, components: Mapping[str, Component]) -> None:
        self._plan = plan
        self._store = store
        self._aging_signals = [
            (signal, store.slots[name])
            for name, signal in plan.signals.items()
            if signal.is_consumed and signal.max_age < inf
        ]
        self._expiry = -inf
        self._has_enabled_limits = False
        self._is_stopping = False
        self._failed_sensors: set[str] = set()
        self._late_failures: list[str] = []
        self._tripping_values: dict[int, float] = {}
        self._worst_values: dict[int, float] = {}
        """By index in the plan's limits: the worst value beyond the bound since the stop began."""
        self._sources = describe_signals(plan.parts, plan.signals, plan.limits, components)
        for signal in plan.signals.values():
            if signal.is_health_checked:
                self._monitor_health(signal)
        self._connect_actuators(components)

    def _monitor_health(self, signal: Signal) -> None:
        def report_failure(problem: str) -> None:
            if signal.name not in self._failed_sensors:
                self._failed_sensors.add(signal.name)
                if not self._is_stopping:
                    raise GuardViolationError(f"{signal.name} {problem}")
                self._late_failures.append(f"{signal.name} {problem}")

        fields = getattr(signal.port.type, "fields", ())
        health = SensorHealth(fields, min(signal.max_age, 1.0) * signal.rate, report_failure)
        self._store.listeners[signal.name].append(health.check_sample)

    def _connect_actuators(self, components: Mapping[str, Component]) -> None:
        plan = self._plan
        for name, signals in select_guarded_signals(plan.parts, plan.signals, self._sources).items():
            actuator = components[name]
            assert isinstance(actuator, Actuator)
            actuator.guarded_signals = [
                GuardedSignal(signal.port, self._sources[signal.name], partial(self._read_if_healthy, signal))
                for signal in signals
            ]

    def _read_if_healthy(self, signal: Signal, now: float) -> Sample | None:
        origin = self._sources[signal.name].origin
        stamp = self._store.stamps[self._store.slots[signal.name]]
        value = self._store.get_value(signal.name)
        if value is None or now > stamp + signal.max_age or origin in self._failed_sensors:
            return None
        return Sample(value, stamp)

    def list_awaited_signals(self, now: float) -> list[str]:
        """Return the signals that need a fresh sample before anything moves, and have none. Root causes come first."""
        store = self._store
        return [
            name
            for name, signal in self._plan.signals.items()
            if signal.awaited
            and (store.ticks[slot := store.slots[name]] == NEVER or now > store.stamps[slot] + signal.max_age)
        ]

    def enable_limits(self) -> None:
        """Start checking limits as samples are published, beginning with those already there."""
        store = self._store
        self._has_enabled_limits = True
        checks = []
        for index, limit in enumerate(self._plan.limits):
            check_sample = _create_limit_check(
                limit, self._plan.signals[limit.signal].rate, partial(self._on_crossing, index)
            )
            store.listeners[limit.signal].append(check_sample)
            checks.append((check_sample, store.get_value(limit.signal), store.stamps[store.slots[limit.signal]]))
        for check_sample, value, stamp in checks:
            if value is not None:
                check_sample(value, [value] if isinstance(value, float) else value.tolist(), stamp)

    def _on_crossing(self, index: int, value: float) -> None:
        limit = self._plan.limits[index]
        if not self._is_stopping:
            self._tripping_values[index] = value
            raise GuardViolationError(_format_crossing(limit, value))
        select_worse = min if limit.measure.lower else max
        self._worst_values[index] = select_worse(value, self._worst_values.get(index, value))

    def begin_stop(self) -> None:
        """Collect violations from now on, for `get_late_violations`."""
        self._is_stopping = True
        if not self._has_enabled_limits:
            self.enable_limits()

    def get_late_violations(self) -> list[str]:
        """Return a description of each sensor failure and each limit crossing since `begin_stop`."""
        violations = list(self._late_failures)
        for index, value in self._worst_values.items():
            limit = self._plan.limits[index]
            if self._sources[limit.signal].origin in self._failed_sensors:
                continue
            excess = (value - self._tripping_values.get(index, value)) * (-1 if limit.measure.lower else 1)
            if index not in self._tripping_values or excess > _NOTABLE_EXCESS * abs(limit.bound):
                violations.append(_format_crossing(limit, value))
        return [f"while stopping, {violation}" for violation in violations]

    def check_ages(self, tick: int, now: float) -> None:
        # Stamps only advance, so nothing can be stale before the earliest expiry that the last scan found.
        if now <= self._expiry:
            return
        ticks = self._store.ticks
        stamps = self._store.stamps
        expiry = inf
        for signal, slot in self._aging_signals:
            if ticks[slot] == NEVER:
                expiry = now
            elif now > (expiry_time := stamps[slot] + signal.max_age):
                source = self._find_stale_source(signal.name, now, now - stamps[slot])
                cause = "" if source == signal.name else f"{source} has gone quiet, so "
                raise GuardViolationError(
                    f"{cause}{signal.name} is stale: its last sample is {(now - stamps[slot]) * 1000:.0f} ms old, "
                    f"and {signal.max_age * 1000:.0f} ms is allowed"
                )
            elif expiry_time < expiry:
                expiry = expiry_time
        self._expiry = expiry

    def _find_stale_source(self, name: str, now: float, age: float) -> str:
        """Return the root cause. A derived signal keeps its oldest input's stamp, so it can expire first."""
        plan = self._plan
        store = self._store
        spec = plan.parts[plan.signals[name].owner]
        if isinstance(spec.component, Policy | Analyzer):
            for source in (spec.wires[input_name].signal for input_name in select_timestamp_inputs(spec, plan.signals)):
                if now - store.stamps[store.slots[source]] > 0.8 * age:
                    return self._find_stale_source(source, now, age)
        return name


def _format_crossing(limit: Limit, value: float) -> str:
    return (
        f"{limit.signal} crossed its {limit.name} limit: {value:.4g} {limit.unit}".rstrip()
        + f" is {'below' if limit.measure.lower else 'above'} {limit.bound:g} {limit.unit}".rstrip()
    )


def _create_limit_check(limit: Limit, rate: float, on_crossing: Callable[[float], None]) -> Listener:
    """Return a listener that calls `on_crossing` with the measure's recent mean whenever that is beyond `limit`."""
    measure = limit.measure.of
    sign = -1.0 if limit.measure.lower else 1.0
    bound = sign * limit.bound
    recent: deque[float] = deque(maxlen=max(1, int(limit.measure.window * rate + 0.5)))

    def check_sample(value: Any, numbers: Sequence[float], stamp: float) -> None:
        recent.append(sign * measure(numbers))
        if sum(recent) > bound * len(recent):
            on_crossing(sign * sum(recent) / len(recent))

    window = limit.measure.window
    history: deque[tuple[float, Sequence[float]]] = deque()

    def check_derivative(value: Any, numbers: Sequence[float], stamp: float) -> None:
        if history and len(history[0][1]) != len(numbers):
            history.clear()
        history.append((stamp, numbers))
        while len(history) > 2 and history[1][0] <= stamp - window + STAMP_TOLERANCE:
            history.popleft()
        start_stamp, start = history[0]
        # Until the history spans `window`, the signal counts as constant before its first sample.
        duration = max(stamp - start_stamp, window, STAMP_TOLERANCE)
        quantity = measure([(new - old) / duration for new, old in zip(numbers, start, strict=True)])
        if sign * quantity > bound:
            on_crossing(quantity)

    return check_derivative if limit.measure.derivative else check_sample
