"""The process behind `--emulate`: the worlds, their simulated devices and the emulators, on wall time."""

import contextlib
import gc
import pickle
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from rigkit._core.contract.component import Actuator, Component, Sensor, World
from rigkit._core.contract.emulator import Emulator
from rigkit._core.contract.errors import Fault, InputError, format_error
from rigkit._core.contract.ports import Sample
from rigkit._core.engine.clock import WallClock
from rigkit._core.engine.component_host import ComponentContext, ComponentHost, assign_peers
from rigkit._core.faults.distortion import DISTORTIONS, Distortion
from rigkit._core.faults.fault_injection import InjectedFault, find_wrench_outputs
from rigkit._core.system.request_reply import ScheduledService, make_portable
from rigkit._core.system.thread_priority import set_realtime_priority

ORPHAN_DELAY = 2.0
"""Seconds that the emulators outlive a killed run, or its last driver that is still making a device safe."""


class HostedSpec(NamedTuple):
    """How to construct one simulated component, an emulator or both in the server."""

    context: ComponentContext
    component: tuple[type[Component], object] | None
    """Its class and settings."""
    world_name: str | None
    seed: int
    emulator: tuple[type[Emulator], object] | None
    """Its class, and the driver's settings. Without one, the component has a proxy in the run."""


class StreamSamples(NamedTuple):
    name: str
    values: dict[str, object]
    acquired_at: float
    """A `perf_counter` reading."""


class EventSamples(NamedTuple):
    name: str
    values: dict[str, object]


class AppliedCommand(NamedTuple):
    name: str
    value: object


class StopFinished(NamedTuple):
    name: str
    hazard: str


class ComponentWarnings(NamedTuple):
    name: str
    warnings: list[str]


class ComponentFailure(NamedTuple):
    name: str
    error: Exception


type Notification = StreamSamples | EventSamples | AppliedCommand | StopFinished | ComponentWarnings | ComponentFailure


class _HostedComponent:
    """A simulated component with its schedule, and the emulator in front of it."""

    def __init__(self, spec: HostedSpec, hosted: dict[str, _HostedComponent]) -> None:
        self.spec = spec
        self.is_stopping = False
        self.has_failed = False
        self.emulator: Emulator | None = None
        self.host: ComponentHost | None = None
        self._call_index = -1
        self.device = None if spec.component is None else spec.component[0](spec.component[1])
        if spec.emulator is not None:
            self.emulator = spec.emulator[0](spec.emulator[1], self.device)
            self.emulator.name = spec.context.name
            self.emulator.rng = np.random.default_rng([spec.seed, 1])
        self.period = 1 / self.emulator.rate if self.emulator and self.emulator.rate else spec.context.period
        if self.device is not None:
            self.host = ComponentHost(self.device, replace(spec.context, period=self.period))
            if self.emulator is None:
                self.host.take_warnings()  # The compiler has reported them.
            if spec.world_name is not None:
                self.device.world = hosted[spec.world_name].device

    def open(self, cleanup: contextlib.ExitStack) -> dict[str, Any]:
        """Open the device and the emulator, and return the settings that point the driver at it."""
        if self.host is not None:
            cleanup.callback(self.host.close)
            self.host.open()
            self.host.reset(self.spec.seed)
        if self.emulator is None:
            return {}
        cleanup.callback(self.emulator.close)
        address = self.emulator.open()
        # An emulator commands its device from the start, as a robot's controller does.
        if self.host is not None:
            self.host.engage()
        return address

    def call_role(self, role: type[Component], now: float, inputs: dict[str, object]) -> Any:
        assert self.host is not None
        return self.host.call_role(role, now, "stop" if self.is_stopping else "run", inputs)

    def advance_schedule(self, tick: int, loop_rate: float) -> bool:
        """Return whether the device is due on `tick`."""
        previous_index = self._call_index
        self._call_index = int(tick / (self.period * loop_rate) + 1e-9)
        return isinstance(self.device, World) or self._call_index > previous_index

    def read_outputs(self, now: float) -> Sample | None:
        """Return the device's new outputs by name, with their acquisition time."""
        if not isinstance(self.device, World | Sensor):
            return None
        result = self.call_role(World if isinstance(self.device, World) else Sensor, now, {})
        value, stamp = result if isinstance(result, Sample) else (result, now)
        if value is None:
            return None
        return Sample(value if type(value) is dict else {next(iter(self.device.outputs)): value}, stamp)


@contextlib.contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Raise any exception again as an InputError or a Fault that names the component `name`."""
    try:
        yield
    except Exception as error:
        error_type = InputError if isinstance(error, InputError) else Fault
        raise error_type(f"{name}: {format_error(error)}") from error


class EmulationServer(ScheduledService):
    """Opens `specs`, worlds first, and steps them at `loop_rate` in Hz or at their own rates if higher."""

    def __init__(self, specs: list[HostedSpec], loop_rate: float) -> None:
        self._hosted: dict[str, _HostedComponent] = {}
        self._addresses: dict[str, dict[str, Any]] = {}
        self._faults: dict[InjectedFault, Distortion] = {}
        self._fault_origin = 0.0
        self._now = 0.0
        self._is_shut_down = False
        with contextlib.ExitStack() as cleanup:
            for spec in specs:
                with _prefix_errors(spec.context.name):
                    self._hosted[spec.context.name] = _HostedComponent(spec, self._hosted)
            # The device behind an emulator stands for hardware, which knows of no other device.
            assign_peers([hosted.device for hosted in self._hosted.values() if hosted.emulator is None])
            for name, hosted in self._hosted.items():
                with _prefix_errors(name):
                    self._addresses[name] = hosted.open(cleanup)
            self._cleanup = cleanup.pop_all()
        self._rate = max(loop_rate, *(round(1 / hosted.period, 9) for hosted in self._hosted.values()))
        gc.freeze()
        set_realtime_priority()

    def close(self) -> None:
        self._cleanup.close()

    def run(self) -> None:
        clock = WallClock(self._rate)
        exit_time = inf
        while True:
            tick, self._now = clock.wait_for_tick()
            self.answer_requests()
            if self.is_parent_closed:
                emulators = filter(None, (hosted.emulator for hosted in self._hosted.values()))
                if exit_time == inf or any(emulator.is_under_control for emulator in emulators):
                    exit_time = self._now + ORPHAN_DELAY
            if self._is_shut_down or self._now > exit_time:
                return
            for name, hosted in self._hosted.items():
                if not hosted.has_failed:
                    with self._report_failure(name, is_fatal=True):
                        self._step_component(name, hosted, tick)
                if hosted.host is not None and (warnings := hosted.host.take_warnings()):
                    self.notify(ComponentWarnings(name, warnings))

    def get_addresses(self) -> dict[str, dict[str, Any]]:
        """Return the settings that point each driver at its emulator, by the driver's name."""
        return self._addresses

    def schedule_faults(self, faults: list[InjectedFault], origin: float) -> None:
        """Inject `faults`, whose times count from the `perf_counter` reading `origin`."""
        self._fault_origin = origin
        self._faults = {fault: Distortion(fault.kind, fault.argument) for fault in faults}

    def call_function(self, name: str, pickled_call: bytes) -> object:
        """Return the result of a pickled function and arguments on the emulator or device `name`."""
        function, arguments = pickle.loads(pickled_call)
        return function(self._hosted[name].emulator or self._hosted[name].device, *arguments)

    def engage_actuator(self, name: str) -> None:
        host = self._hosted[name].host
        assert host is not None
        host.engage()

    def write_actuator(self, name: str, inputs: dict[str, object]) -> None:
        with self._report_failure(name):
            self.notify(AppliedCommand(name, self._hosted[name].call_role(Actuator, self._now, inputs)))

    def stop_actuator(self, name: str) -> None:
        self._hosted[name].is_stopping = True

    def shut_down(self) -> None:
        self._is_shut_down = True

    @contextlib.contextmanager
    def _report_failure(self, name: str, *, is_fatal: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.notify(ComponentFailure(name, make_portable(error)))
            self._hosted[name].has_failed |= is_fatal

    def _apply_faults(self, name: str, emulator: Emulator) -> None:
        """Tell the emulator of the component `name` which of its faults are active."""
        time = perf_counter() - self._fault_origin
        faults = [fault for fault in self._faults if fault.component == name]
        active_kinds = (fault.kind for fault in faults if fault.kind not in DISTORTIONS and fault.is_active(time))
        emulator.fault = next(active_kinds, None)
        emulator.distortions = [
            (self._faults[fault].apply, fault.is_active(time)) for fault in faults if fault.kind in DISTORTIONS
        ]

    def _step_component(self, name: str, hosted: _HostedComponent, tick: int) -> None:
        is_due = hosted.advance_schedule(tick, self._rate)
        sample = hosted.read_outputs(self._now) if is_due else None
        outputs = {} if hosted.device is None else hosted.device.outputs
        if (emulator := hosted.emulator) is not None:
            values = sample and sample.value
            if self._faults:
                self._apply_faults(name, emulator)
                if values and emulator.distortions:
                    wrench_names = values.keys() & find_wrench_outputs(outputs)
                    values = values | {key: emulator.distort_wrench(values[key]) for key in wrench_names}
            emulator.step(self._now, values)
            return
        if sample is not None:
            if events := {key: value for key, value in sample.value.items() if key in outputs and outputs[key].event}:
                self.notify(EventSamples(name, events))
            if streams := {key: value for key, value in sample.value.items() if key not in events}:
                acquired_at = perf_counter() - (self._now - sample.stamp)
                self.notify(StreamSamples(name, streams, acquired_at), is_droppable=True)
        if is_due and hosted.is_stopping and isinstance(hosted.device, Actuator):
            result = hosted.device.stop(self._now)
            if not isinstance(result, bool | np.bool_):
                self.notify(AppliedCommand(name, result))
            elif result:
                hosted.is_stopping = False
                self.notify(StopFinished(name, hosted.device.stop_hazard))
