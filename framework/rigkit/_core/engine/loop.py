"""One run's ticks: read, compute, guard and write, through the phases settle, run and stop."""

import traceback
from collections.abc import Callable, Sequence
from math import inf
from typing import Literal

import numpy as np

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.contract.component import Actuator, Policy, Sensor
from rigkit._core.contract.errors import (
    Fault,
    Finished,
    GuardViolationError,
    SafetyStop,
    TickTimeoutError,
    format_error,
)
from rigkit._core.engine.guard import Guard
from rigkit._core.engine.nodes import Node
from rigkit._core.engine.signal_store import PHASE, SignalStore

Status = Literal["completed", "safety_stop", "fault", "interrupted"]
type Phase = Literal["settle", "run", "stop", "stopped"]
type TickFunction = Callable[[int, float], None]
type EventHandler = Callable[[str, dict[str, object]], None]


def classify_exception(error: BaseException, name: str) -> tuple[Status, str]:
    """Return the status and reason for an exception that the component `name` raised."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted", "interrupted by Ctrl-C"
    has_prefix = name and not isinstance(error, GuardViolationError)
    reason = f"{name}: {format_error(error)}" if has_prefix else format_error(error)
    if isinstance(error, Finished):
        return "completed", reason.removesuffix(": ")
    return "safety_stop" if isinstance(error, SafetyStop) else "fault", reason


class Loop:
    """Steps `nodes` under a guard. `on_event` receives each change of phase and each exception."""

    def __init__(self, plan: ExecutionPlan, store: SignalStore, nodes: list[Node], on_event: EventHandler) -> None:
        self.phase: Phase = "settle"
        self.status: Status = "completed"
        self.reason = ""
        self.stop_time: float | None = None
        self.requested_stop: tuple[Status, str] | None = None
        """Set from anywhere, a signal handler included, to stop at the next tick."""
        self.failed_component = ""
        """The component whose failure began the stop. Its later failures are not reported."""
        self._plan = plan
        self._store = store
        self._on_event = on_event
        self._guard = Guard(plan, store, {node.name: node.component for node in nodes})
        self._duration = plan.duration or inf
        self._nodes_by_function: dict[TickFunction, Node] = {node.call: node for node in nodes}
        self._observers = [node for node in nodes if node.role not in (Policy, Actuator)]
        self._active_actuators = {
            node: node.component for node in nodes if node.role is Actuator and isinstance(node.component, Actuator)
        }
        """Those that have not reached a safe state."""
        self._set_stop_cause(None)
        self._stop_tick_count = 0
        self._stop_errors: dict[str, str] = {}
        computations: list[TickFunction] = [node.call for node in nodes if node.role is not Actuator]
        writes = [node.call for node in self._active_actuators]
        copies: list[TickFunction] = [store.end_tick] if store.delayed_slots else []
        self._functions = [*computations, self._check_settled, *copies]
        self._run_functions = [*computations, self._guard.check_ages, *writes, *copies]
        store.values[PHASE] = self.phase

    def step(self, tick: int, now: float) -> None:
        """Run the tick at `now` seconds. An exception from a component begins the stop, and is not raised."""
        if self.stop_time is not None:
            self._run_stop_tick(self._observers, tick, now)
            return
        if self.requested_stop is not None or now >= self._duration:
            self._begin_stop(now, *self.requested_stop or self._classify_timeout(now))
            self._run_stop_tick(self._observers, tick, now)
            return
        functions = self._functions
        try:
            for function in functions:
                function(tick, now)
        except BaseException as error:
            nodes = self._nodes_by_function
            self.failed_component = nodes[function].name if function in nodes else ""
            cause = self.requested_stop if isinstance(error, TickTimeoutError) else None
            called_count = functions.index(function) + 1
            called_names = [nodes[called].name for called in functions[:called_count] if called in nodes]
            self._begin_stop(now, *cause or classify_exception(error, self.failed_component), called_names)
            self._set_stop_cause(error)
            self._log_exception(error, self.failed_component)
            # The stop begins on this tick, after the sensors that had not yet been read.
            remaining_functions = functions[called_count:]
            self._run_stop_tick([node for node in self._observers if node.call in remaining_functions], tick, now)

    def _set_stop_cause(self, error: BaseException | None) -> None:
        for actuator in self._active_actuators.values():
            actuator.stop_cause = error
            actuator.stop_hazard = ""

    def _check_settled(self, tick: int, now: float) -> None:
        if not (awaited := self._guard.list_awaited_signals(now)):
            self._functions = self._run_functions
            self._enter_phase("run")
            self._guard.enable_limits()
        elif now >= self._plan.settle:
            raise Fault(f"{awaited[0]} gave no fresh sample in the {self._plan.settle:g} s allowed for settling")

    def _classify_timeout(self, now: float) -> tuple[Status, str]:
        reason = f"the duration of {self._duration:g} s is over"
        awaited = self._guard.list_awaited_signals(now - 1 / self._plan.rate) if self.phase == "settle" else []
        if not awaited:
            return "completed", reason
        # A short run may end before a sensor is zeroed; one whose sensor never gave a sample has failed.
        is_sensor = isinstance(self._plan.parts[self._plan.signals[awaited[0]].owner].component, Sensor)
        return "fault" if is_sensor else "completed", f"{awaited[0]} gave no fresh sample, and {reason}"

    def _enter_phase(self, phase: Phase, **details: object) -> None:
        self.phase = self._store.values[PHASE] = phase
        self._on_event("phase", {"phase": phase, **details})

    def _log_exception(self, error: BaseException, name: str) -> None:
        if name:
            self._on_event("raised", {"component": name})
        if not isinstance(error, Fault | Finished | KeyboardInterrupt):
            # Source lines are not looked up: that would read files before the back-off begins.
            frames = traceback.StackSummary.extract(traceback.walk_tb(error.__traceback__), lookup_lines=False)
            stack = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames]
            self._on_event("exception", {"error": format_error(error), "stack": stack})

    def _begin_stop(self, now: float, status: Status, reason: str, called_names: Sequence[str] = ()) -> None:
        """`called_names` are the components that this tick has already called."""
        self.stop_time = now
        self.status = status
        self.reason = reason
        self._guard.begin_stop()
        self._enter_phase("stop", status=status, reason=reason, ran=list(called_names))

    def add_failure(self, reason: str) -> None:
        """Add a fault after the stop has begun. The first cause stays first, and a safety stop stays one."""
        self.reason = f"{self.reason}; then {reason}" if self.reason else reason
        if self.status != "safety_stop":
            self.status = "fault"

    def _report_hazard(self, reason: str) -> None:
        """Add an unsafe outcome of the stop to the reason. A run that had not failed becomes a safety stop."""
        self.reason = f"{self.reason}; then {reason}"
        if self.status != "fault":
            self.status = "safety_stop"

    def _run_stop_tick(self, observers: list[Node], tick: int, now: float) -> None:
        for node in observers.copy():
            try:
                node.call(tick, now)
            except KeyboardInterrupt:
                pass
            except BaseException as error:
                self._observers.remove(node)
                is_interruption = isinstance(error, TickTimeoutError) and self.status == "interrupted"
                if node.name != self.failed_component and not (isinstance(error, Finished) or is_interruption):
                    self.add_failure(classify_exception(error, node.name)[1])
                self._log_exception(error, node.name)
        for node, actuator in list(self._active_actuators.items()):
            if self._stop_actuator(node, actuator, tick, now):
                del self._active_actuators[node]
        self._store.end_tick(tick, now)
        self._stop_tick_count += 1
        if not self._active_actuators:
            for violation in self._guard.get_late_violations():
                self._report_hazard(violation)
            self._enter_phase("stopped")

    def _stop_actuator(self, node: Node, actuator: Actuator, tick: int, now: float) -> bool:
        """Return True once it needs no more calls. One that raises is called again until its deadline."""
        try:
            result = actuator.stop(now)
            if isinstance(result, bool | np.bool_):
                if result:
                    if actuator.stop_hazard:
                        self._report_hazard(f"{node.name}: {actuator.stop_hazard}")
                    return True
            elif result is not None:
                node.emit(result, tick, now, now)
        except KeyboardInterrupt:
            pass
        except BaseException as error:
            if node.name not in self._stop_errors:
                self._stop_errors[node.name] = format_error(error)
                self._log_exception(error, node.name)
            if isinstance(error, TickTimeoutError):
                self.add_failure(f"{node.name} did not reach a safe state: {format_error(error)}")
                return True
        # Counted in ticks, so that a pause of the whole process does not use up the time for the back-off.
        if self._stop_tick_count < actuator.stop_deadline * self._plan.rate:
            return False
        cause = self._stop_errors.get(node.name, "its stop() never returned True")
        deadline = f" in {actuator.stop_deadline:g} s" if actuator.stop_deadline else ""
        self.add_failure(f"{node.name} did not reach a safe state{deadline}: {cause}")
        return True
