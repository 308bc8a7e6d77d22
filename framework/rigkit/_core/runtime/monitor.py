"""Reads a rig's devices and writes to none: for checking a connection, and for teaching by hand."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from rigkit._core.contract.component import Actuator, Sensor, World
from rigkit._core.contract.errors import InputError
from rigkit._core.contract.ports import Sample
from rigkit._core.emulation.client import Emulation
from rigkit._core.emulation.plan import Plan
from rigkit._core.engine.clock import WallClock
from rigkit._core.engine.loop import classify_exception
from rigkit._core.engine.nodes import Node
from rigkit._core.engine.signal_store import NEVER, NOW, PHASE, SignalStore
from rigkit._core.runtime.hosting import create_manager

SAMPLING_DURATION = 1.0
"""Seconds for which `connect` counts samples."""


class Monitor:
    """Opens and reads devices in a `with` block. No actuator is engaged, written or stopped.

    A device that fails is skipped from then on, with its cause in `failures`.

    Args:
        plan: The compiled scenario.
        names: The devices to open, by default all. The worlds are always opened.
        check: Also count a device as failed if it could not start a run.
    """

    def __init__(self, plan: Plan, names: Iterable[str] | None = None, *, check: bool = False) -> None:
        selected_names = set(plan.parts if names is None else names)
        self.names = [
            name
            for name, spec in plan.parts.items()
            if isinstance(spec.component, World)
            or (name in selected_names and isinstance(spec.component, Sensor | Actuator))
        ]
        self.failures: dict[str, str] = {}
        self.emulation = Emulation(plan) if plan.emulated else None
        self.now = 0.0
        self._plan = plan
        self._check = check
        self._manager = create_manager(plan, realtime=True, emulation=self.emulation)
        self._clock = WallClock(plan.rate)
        self._store = SignalStore(plan, None)
        self._store.values[PHASE] = "settle"
        self._nodes: list[Node] = []

    def __enter__(self) -> Self:
        try:
            if self.emulation is not None:
                self.emulation.open(self._manager)
            self.failures = self._manager.open_selected(self.names, check=self._check)
        except BaseException:
            self.__exit__()
            raise
        for name in self.names:
            component = self._manager.hosts[name].component
            for role in (World, Sensor):
                if isinstance(component, role) and name not in self.failures:
                    node = Node(self._plan.parts[name], component, role, self._plan, self._store)
                    node.bind_code()
                    self._nodes.append(node)
        return self

    def __exit__(self, *details: object) -> None:
        self._manager.close()
        if self.emulation is not None:
            self.emulation.close()

    def step(self) -> dict[str, Sample]:
        """Wait for the next tick, and return the new samples by signal."""
        tick, self.now = self._clock.wait_for_tick()
        store = self._store
        store.values[NOW] = self.now
        for node in self._nodes:
            if node.name not in self.failures:
                try:
                    node.call(tick, self.now)
                except Exception as error:
                    self.failures[node.name] = self._plan.secrets.redact(classify_exception(error, node.name)[1])
        return {
            name: Sample(store.get_value(name), store.stamps[slot])
            for name, slot in store.slots.items()
            if store.ticks[slot] == tick
        }

    def list_silent_signals(self) -> list[str]:
        """Return the streams that have had no sample yet, of the devices that have not failed."""
        return [
            signal.name
            for node in self._nodes
            for signal in node.outputs.values()
            if node.name not in self.failures
            and not signal.port.event
            and self._store.ticks[self._store.slots[signal.name]] == NEVER
        ]


class Reading(NamedTuple):
    """What `connect` found of one device."""

    failure: str | None
    signals: dict[str, tuple[float, Any]]
    """Each output's rate in Hz, and its last value."""


def connect(plan: Plan) -> dict[str, Reading]:
    """Open each real or emulated device of `plan`, check that it could run, and read it for a second.

    Nothing moves. Returns the result for each device by name. Raises InputError if `plan` has no such device.
    """
    names = [*plan.real, *plan.emulated]
    if not names:
        raise InputError(f"{plan.name} has no real device to connect to. Is a --profile missing?")
    sample_counts: Counter[str] = Counter()
    first_stamps: dict[str, float] = {}
    last_samples: dict[str, Sample] = {}
    with Monitor(plan, names, check=True) as monitor:
        while monitor.now < SAMPLING_DURATION or (monitor.list_silent_signals() and monitor.now < plan.settle):
            for name, sample in monitor.step().items():
                sample_counts[name] += 1
                first_stamps.setdefault(name, sample.stamp)
                last_samples[name] = sample
        for name in monitor.list_silent_signals():
            monitor.failures.setdefault(plan.signals[name].owner, f"{name} gave no sample in {plan.settle:g} s")
    readings = {name: Reading(None, {}) for name in names}
    for name, (value, stamp) in last_samples.items():
        signal = plan.signals[name]
        age = monitor.now - stamp
        if age > max(signal.max_age, SAMPLING_DURATION / 2):
            monitor.failures.setdefault(signal.owner, f"{name} stopped giving samples {age:.1f} s ago")
        rate = (sample_counts[name] - 1) / (stamp - first_stamps[name] or 1)
        with contextlib.suppress(KeyError):  # The signal is a world's.
            readings[signal.owner].signals[name] = rate, value
    return {name: reading._replace(failure=monitor.failures.get(name)) for name, reading in readings.items()}
