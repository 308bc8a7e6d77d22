"""Binds each component's method to the signal store: when it is called, with what, and where its results go."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from fractions import Fraction
from typing import Any

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.compiler.wiring import is_queued, select_timestamp_inputs
from rigkit._core.contract.component import (
    ROLE_METHODS,
    Actuator,
    Analyzer,
    Component,
    Policy,
    Sensor,
    World,
    get_parameter_names,
)
from rigkit._core.contract.errors import Fault, format_suggestion
from rigkit._core.contract.ports import Sample
from rigkit._core.engine import codegen
from rigkit._core.engine.component_host import ComponentHost
from rigkit._core.engine.signal_store import NEVER, NOW, PHASE, UNWIRED, SignalStore

MAX_QUEUED_EVENTS = 10_000


class Node:
    """One role of one component. A device that senses and acts has two."""

    call: Callable[[int, float], None]
    """Does its work for a tick, given the tick's number and time."""
    emit: Callable[[object, int, float, float], None]
    """Publishes a result, given the tick, its time and the result's stamp."""
    source: str

    def __init__(
        self, spec: ComponentSpec, component: Component, role: type[Component], plan: ExecutionPlan, store: SignalStore
    ) -> None:
        self.name = spec.name
        self.role = role
        self.spec = spec
        self.component = component
        self._store = store
        self.method: Callable[..., Any] = getattr(component, ROLE_METHODS[role])
        inputs = {} if role in (Sensor, World) else component.inputs
        wires = {name: wire for name, wire in spec.wires.items() if name in inputs}

        ratio = (Fraction(spec.rate) / Fraction(plan.rate)).limit_denominator(10**9)
        self.rate_ratio = None if ratio == 1 else (ratio.numerator, ratio.denominator)
        self.next_tick = 0
        self.last_tick = NEVER
        """The tick whose inputs it last processed."""

        self.slots = dict.fromkeys(inputs, UNWIRED)
        self._queues: dict[str, deque[Sample]] = {}
        for name, wire in wires.items():
            signal = plan.signals[wire.signal]
            if is_queued(spec, name, signal):
                self._queues[name] = self._create_queue(name, wire.signal)
            elif wire.delayed or signal.is_applied:
                initial_value = None if inputs[name].optional or role is Analyzer else signal.port.type.initial
                self.slots[name] = store.add_delayed_slot(wire.signal, initial_value)
            else:
                self.slots[name] = store.slots[wire.signal]
        streams = [name for name in wires if name not in self._queues]
        self.missing_slots = [self.slots[name] for name in streams if not inputs[name].optional]
        first_input = next(iter(inputs), "")
        self.trigger_slot = self.slots[first_input] if role is Analyzer and first_input in streams else None
        self._required_queues = [queue for name, queue in self._queues.items() if not inputs[name].optional]

        self.parameter_names, self.is_positional = get_parameter_names(self.method, inputs)
        self.slots |= {"now": NOW, "phase": PHASE}
        self._stamped_inputs = [name for name in streams if inputs[name].stamped]
        self._timestamp_inputs = select_timestamp_inputs(spec, plan.signals) if role in (Policy, Analyzer) else []
        self.timestamp_slots = [self.slots[name] for name in self._timestamp_inputs if name in streams]
        self.is_direct = not (self._queues or self._stamped_inputs)
        """The generated code calls the method itself, instead of `deliver_inputs`."""

        prefix, ports = ("applied_", inputs) if role is Actuator else ("", component.outputs)
        self.outputs = {name: plan.signals[f"{spec.name}.{prefix}{name}"] for name in ports}
        self._last_stamp = -1.0
        self.consumers: list[tuple[Node, str]] = []
        """For a sensor that waits: the nodes, and their inputs, that must catch up before it is read."""

    def bind_code(self) -> None:
        """Generate `call` and `emit`. Later changes to `method` and `consumers` have no effect."""
        codegen.generate_functions(self, self._store)

    def _create_queue(self, input_name: str, signal: str) -> deque[Sample]:
        queue: deque[Sample] = deque()

        def enqueue_sample(value: object, numbers: Sequence[float], stamp: float) -> None:
            if len(queue) >= MAX_QUEUED_EVENTS:
                queue.clear()
                raise Fault(f"{self.name}.inputs.{input_name} has fallen {MAX_QUEUED_EVENTS:,} events behind {signal}")
            queue.append(Sample(value, stamp))

        self._store.listeners[signal].append(enqueue_sample)
        return queue

    def is_behind(self, input_name: str) -> bool:
        """Return whether it has yet to process the newest sample of an input."""
        if not all(self._required_queues):
            return False  # It cannot run until an event arrives, which may take more samples.
        if input_name in self._queues:
            return bool(self._queues[input_name])
        return self._store.ticks[self.slots[input_name]] > self.last_tick

    def deliver_inputs(self, tick: int, now: float, stamp: float) -> None:
        """For inputs that are stamped or queued: call the method once, or once for each event."""
        while (arguments := self._take_arguments(stamp)) is not None:
            self.last_tick = tick
            if (result := self.method(**arguments.value)) is not None:
                self.emit(result, tick, now, arguments.stamp)
            if not any(self._queues.values()):
                return

    def _take_arguments(self, stamp: float) -> Sample | None:
        """Return the next call's arguments and the stamp of its result, or None while a required event is missing."""
        if not all(self._required_queues):
            return None
        arguments = {name: self._store.values[slot] for name, slot in self.slots.items()}
        for name in self._stamped_inputs:
            if arguments[name] is not None:
                arguments[name] = Sample(arguments[name], self._store.stamps[self.slots[name]])
        for name, queue in self._queues.items():
            if queue:
                event = queue.popleft()
                arguments[name] = event if self.component.inputs[name].stamped else event.value
                stamp = min(stamp, event.stamp) if name in self._timestamp_inputs else stamp
        return Sample({name: arguments[name] for name in self.parameter_names}, stamp)

    def has_missing_input(self) -> bool:
        self.missing_slots = [slot for slot in self.missing_slots if self._store.values[slot] is None]
        return bool(self.missing_slots)

    def unwrap_result(self, result: object, now: float, stamp: float) -> tuple[object, float]:
        """Return the only output's value, or else the dict of them, with its stamp. None if there is nothing new."""
        if type(result) is Sample:
            if not result.stamp <= now + 1.0:
                raise Fault(f"a sample is stamped {result.stamp:.3f} s at {now:.3f} s. Count from the run's start")
            stamp = min(round(max(result.stamp, 0.0) * 1e9) / 1e9, now)  # Whole nanoseconds, as the clocks give.
            # A stamp that has not advanced is not new, so a frozen device is not taken for a live one.
            if result.value is None or stamp <= self._last_stamp:
                return None, stamp
            result = result.value
            self._last_stamp = stamp
        if len(self.outputs) != 1 and type(result) is not dict:
            raise Fault(f"it must return None or a dict with keys from its outputs, {list(self.outputs)}")
        if len(self.outputs) == 1 and type(result) is dict:
            self.check_keys(result)
            result = result.get(next(iter(self.outputs)))
        return result, stamp

    def check_keys(self, result: dict[str, object]) -> None:
        if self.role is not Analyzer:
            for name in result.keys() - self.outputs.keys():
                raise Fault(f'it returned "{name}", which is not an output. {format_suggestion(name, self.outputs)}')


class DeferredAnalyzer(ComponentHost, ABC):
    """The host of an analyzer whose result arrives on a later tick."""

    @abstractmethod
    def submit_job(self, arguments: dict[str, object]) -> Future[object]:
        """Start `analyze(**arguments)` without blocking."""

    def raise_if_failed(self) -> None:
        """Raise the cause if the host can take no more jobs."""


class DeferredNode(Node):
    """Runs one job at a time, and publishes a result on the tick on which it arrives."""

    def __init__(
        self,
        spec: ComponentSpec,
        plan: ExecutionPlan,
        store: SignalStore,
        host: DeferredAnalyzer,
        on_result: Callable[[str], None],
    ) -> None:
        super().__init__(spec, host.component, Analyzer, plan, store)
        self.is_direct = False
        self._host = host
        self._on_result = on_result
        self._job: Future[object] | None = None
        self._job_stamp = 0.0

    def bind_code(self) -> None:
        super().bind_code()
        self._start_job = self.call
        self.call = self._poll_job

    def is_behind(self, input_name: str) -> bool:
        return self._job is not None or super().is_behind(input_name)

    def _poll_job(self, tick: int, now: float) -> None:
        if (job := self._job) is not None:
            if not job.done():
                return
            self._job = None
            self._on_result(self.name)
            if (result := job.result()) is not None:
                self.emit(result, tick, now, self._job_stamp)
        self._host.raise_if_failed()
        self._start_job(tick, now)

    def deliver_inputs(self, tick: int, now: float, stamp: float) -> None:
        if (arguments := self._take_arguments(stamp)) is not None:
            self.last_tick = tick
            self._job_stamp = arguments.stamp
            self._job = self._host.submit_job(arguments.value)


def link_waiting_sensors(nodes: list[Node], plan: ExecutionPlan) -> None:
    """Make each sensor that `waits` wait for its consumers, and for those of the analyzers among them."""
    for sensor in nodes:
        if sensor.role is Sensor and isinstance(sensor.component, Sensor) and sensor.component.waits:
            sources = {sensor.name}
            for node in nodes:
                for name, wire in node.spec.wires.items():
                    signal = plan.signals[wire.signal]
                    if name in node.slots and signal.owner in sources and not signal.is_applied:
                        sensor.consumers.append((node, name))
                        if node.role is Analyzer:
                            sources.add(node.name)
