"""Runs one component in a real rig, between generated sources and listeners."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from math import inf
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

import rigkit
from rigkit import Actuator, Analyzer, Component, Input, Joints, Output, Sensor

SUBJECT = "subject"
"""The name of the component under test."""
RATE = 125
RELAXED_MAX_AGE = 5.0
"""Seconds. `max_age` on wall time, so that a busy machine does not fail a correct component."""
POST_STOP_DURATION = 0.3
"""Seconds for which an actuator is observed after its `stop` has returned True."""
FULL_POSE_JOINTS = 6
"""An arm with fewer joints cannot follow every twist."""
TIMED_METHODS = ("advance", "read", "act", "analyze", "write", "stop")

_EXAMPLE_VALUES: dict[type[rigkit.SignalType], object] = {
    rigkit.Wrench: [0.2, -0.1, -5.0, 0.01, 0.02, 0.0],
    rigkit.Twist: [0.0, 0.0, 0.005, 0.0, 0.0, 0.0],
    rigkit.Pose: [0.3, 0.0, 0.2, 1.0, 0.0, 0.0, 0.0],
    rigkit.Joints: [0.0, -1.5, 1.5, -1.5, -1.5, 0.0],
    rigkit.Scalar: 1.0,
    rigkit.Flag: True,
    rigkit.Text: "test",
    rigkit.Image: (np.arange(48 * 64 * 3) % 251).astype(np.uint8).reshape(48, 64, 3),
    rigkit.Data: [],
}

type SourceFactory = Callable[[Input, object], type[Sensor]]
"""Returns a sensor whose output `out` feeds a port with a value, or with a function of the time."""


class Subject(NamedTuple):
    """The component under test. The fields are those of `Conformance`."""

    use: str | type[Component]
    settings: Mapping[str, object]
    inputs: Mapping[str, object]
    world: Mapping[str, object]


class Call(NamedTuple):
    """One call of one of `TIMED_METHODS`."""

    now: float
    result: object
    blocked_seconds: float
    """The time for which it yielded the CPU."""
    cpu_seconds: float


class JointPorts(NamedTuple):
    """The names of an actuator's joint target and measured joints."""

    input: str
    output: str
    signal_type: type[Joints]
    """The output's."""


def find_port(ports: Mapping[str, Input | Output], signal_type: type[rigkit.SignalType]) -> str:
    """Return the name of the first of `ports` that has `signal_type`, or "" if there is none."""
    return next((name for name, port in ports.items() if issubclass(port.type, signal_type)), "")


def find_joint_ports(component: Component) -> JointPorts | None:
    """Return the first `Joints` input and output of `component`, or None unless it is an actuator with both."""
    input_name = find_port(component.inputs, Joints)
    for output_name, port in component.outputs.items():
        if isinstance(component, Actuator) and input_name and issubclass(port.type, Joints):
            return JointPorts(input_name, output_name, port.type)
    return None


def is_underactuated(component: Component) -> bool:
    """Return whether `component` takes a joint target, and names fewer than FULL_POSE_JOINTS joints."""
    ports = find_joint_ports(component)
    return ports is not None and 0 < len(ports.signal_type.fields) < FULL_POSE_JOINTS


def has_world(component: Component, world_settings: Mapping[str, object]) -> bool:
    """Return whether a trial attaches `component` to a world. An optional one needs `world_settings`."""
    return component.world_type is not None and (component.requires_world or bool(world_settings))


def _select_wired_inputs(component: Component, provided_names: Collection[str]) -> set[str]:
    """Return `provided_names`, the required inputs of `component`, and one alternative if they include none."""
    names = {name for name, port in component.inputs.items() if not (port.optional or port.alternative)}
    alternatives = {name: port for name, port in component.inputs.items() if port.alternative}
    if alternatives and alternatives.keys().isdisjoint(provided_names):
        names.add((is_underactuated(component) and find_port(alternatives, Joints)) or next(iter(alternatives)))
    return names.union(provided_names)


def _get_example_value(name: str, port: Input) -> object:
    if issubclass(port.type, Joints) and port.type.fields:
        return np.resize(np.array(_EXAMPLE_VALUES[Joints]), len(port.type.fields))
    for signal_type in port.type.__mro__:
        if signal_type in _EXAMPLE_VALUES:
            return _EXAMPLE_VALUES[signal_type]
    if fields := getattr(port.type, "fields", ()):
        return np.ones(len(fields))
    raise AssertionError(f'The suite has no example of a {port.type.name}. Set inputs = {{"{name}": VALUE}}.')


def _create_stream_source(port: Input, value: object) -> type[Sensor]:
    class Source(Sensor):
        outputs = {"out": Output(port.type, unit=port.unit, frame=port.frame)}
        real = False

        def read(self, now: float) -> dict[str, object]:
            return {"out": value(now) if callable(value) else value}

    return Source


def _create_listener(port: Output, samples: list[rigkit.Sample]) -> type[Analyzer]:
    class Listener(Analyzer):
        inputs = {"sample": Input(port.type, stamped=True, event=True)}
        quick = True

        def analyze(self, sample: rigkit.Sample) -> None:
            samples.append(sample)

    return Listener


def _create_stop_delay(has_subject_stopped: Callable[[], bool]) -> type[Actuator]:
    """Return an actuator that keeps the rig's sensors running until POST_STOP_DURATION after the subject's stop."""

    class StopDelay(Actuator):
        real = False
        stop_deadline = 60.0
        end_time = 0.0

        def write(self) -> None:
            return None

        def stop(self, now: float) -> bool:
            if not (self.end_time and has_subject_stopped()):
                self.end_time = now + POST_STOP_DURATION
            return now >= self.end_time

    return StopDelay


def _find_world(world_type: type[rigkit.World]) -> str | type[rigkit.World]:
    """Return `world_type`, or if that is abstract the name of an installed subclass."""
    if not world_type.__abstractmethods__:
        return world_type
    components = rigkit.installed().components
    for name, [(_, info), *_] in components.claims.items():
        if info.role == "world" and issubclass(components.load(name), world_type):
            return name
    raise AssertionError(f"No installed world is a {world_type.__name__}. Set world = {{'use': ...}}.")


def _count_voluntary_switches() -> int | None:
    """Return this thread's number of voluntary context switches, or None if the system does not report it."""
    try:
        import resource

        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    except ImportError, AttributeError:
        return None


class Trial:
    """A rig that holds `subject`, a source for each input that needs one and a listener for each output.

    Args:
        subject: The component under test.
        seconds: The run's duration. It is extended to four periods of the component.
        realtime: Run on wall time.
        yes: Move a real actuator without asking.
        out: The directory for the run's files.
        max_age: The `max_age` in seconds of the component and its sources on wall time.
        rate: Replaces the component's rate, in Hz.
        create_source: Creates the sensor that feeds each input.
        emulated_driver: The name of a driver to add and emulate, which moves worlds and their devices to the emulation
            server.
        observes_after_stop: Keep reading the actuator for POST_STOP_DURATION after its `stop` has returned True.
    """

    def __init__(
        self,
        subject: Subject,
        *,
        seconds: float,
        realtime: bool = False,
        yes: bool = False,
        out: Path | None = None,
        max_age: float = RELAXED_MAX_AGE,
        rate: float | None = None,
        create_source: SourceFactory = _create_stream_source,
        emulated_driver: str = "",
        observes_after_stop: bool = False,
    ) -> None:
        prototype: Component = rigkit.lowlevel.create_component(subject.use, subject.settings)
        self.samples: dict[str, list[rigkit.Sample]] = defaultdict(list)
        """By output name."""
        self.calls: dict[str, list[Call]] = defaultdict(list)
        """By method name, for the calls in this process."""
        self.outputs = dict(prototype.outputs)
        """The component's outputs, and an actuator's `applied_X` for each wired input."""
        self._stop_time = inf
        age_config = {"max_age": max_age} if realtime or prototype.real else {}
        wiring: dict[str, str] = {}
        self.wiring = wiring
        """The signal of each wired input."""
        components = {SUBJECT: {"use": subject.use, **subject.settings, **age_config, "inputs": wiring}}
        limits = []
        if rate is not None:
            components[SUBJECT]["rate"] = rate
        if prototype.world_type is not None and has_world(prototype, subject.world):
            world_use = subject.world.get("use") or _find_world(prototype.world_type)
            components["world"] = {"use": world_use, **subject.world}
        if emulated_driver:
            components["driver"] = {"use": emulated_driver}
        if observes_after_stop:
            components["stop_delay"] = {"use": _create_stop_delay(self._has_subject_stopped)}
        wired_names = _select_wired_inputs(prototype, subject.inputs)
        values = dict(subject.inputs)
        if joint_ports := find_joint_ports(prototype):
            # No fixed example is a safe target for every arm, so it is told to stay where it starts.
            measured = self.samples[joint_ports.output]
            values.setdefault(joint_ports.input, lambda now: measured[0].value if measured else None)
        for index, (name, port) in enumerate(prototype.inputs.items()):
            if name in wired_names:
                value = values[name] if name in values else _get_example_value(name, port)
                components[f"source{index}"] = {"use": create_source(port, value), **age_config}
                wiring[name] = f"source{index}.out"
                if measure := port.type.measures.get(port.needs_limit or ""):
                    limits.append({"signal": wiring[name], port.needs_limit: min(measure.largest, 1e9)})
                if isinstance(prototype, Actuator):
                    self.outputs[f"applied_{name}"] = Output(port.type, event=port.event)
        for index, (name, output) in enumerate(self.outputs.items()):
            listener = _create_listener(output, self.samples[name])
            components[f"listener{index}"] = {"use": listener, "inputs": {"sample": f"{SUBJECT}.{name}"}}
        duration = max(seconds, 4 / (prototype.default_rate or RATE))
        scenario = {"rate": RATE, "duration": duration, "settle": duration + RELAXED_MAX_AGE}
        plan = rigkit.load(scenario | {"components": components, "limits": limits}, emulate=bool(emulated_driver))
        self.component = plan.parts[SUBJECT].component
        self.rig = rigkit.Rig(plan, realtime=realtime, yes=yes, out=out)
        for name in TIMED_METHODS:
            if hasattr(self.component, name):
                setattr(self.component, name, self._time_calls(name, getattr(self.component, name)))

    def _time_calls(self, name: str, method: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(method)
        def call_method(*args: object, **kwargs: object) -> object:
            switch_count = _count_voluntary_switches()
            wall_start = time.perf_counter()
            cpu_start = time.thread_time()
            result = method(*args, **kwargs)
            cpu_seconds = time.thread_time() - cpu_start
            wall_seconds = time.perf_counter() - wall_start
            has_blocked = switch_count is None or _count_voluntary_switches() != switch_count
            blocked_seconds = wall_seconds - cpu_seconds if has_blocked else 0.0
            self.calls[name].append(Call(self.rig.now, result, blocked_seconds, cpu_seconds))
            return result

        return call_method

    def run(self) -> Self:
        """Run to the end, and assert that the run completed."""
        self.rig.run()
        self.assert_completed()
        return self

    def assert_completed(self) -> None:
        """Assert that the closed rig's status is "completed"."""
        summary = self.rig.summary
        assert summary.status == "completed", f"The run ended with a {summary.status}: {summary.reason}"

    def step_until(self, seconds: float) -> None:
        """Step the open rig until the time `seconds`, or until it begins to stop."""
        while self.rig.now < seconds and self.rig.phase != "stop" and self.rig.step():
            pass

    def step_until_true(self, condition: Callable[[], bool], timeout: float) -> bool:
        """Step the open rig until `condition` holds, for at most `timeout` seconds. Return False if it never does."""
        deadline = self.rig.now + timeout
        while self.rig.now < deadline and self.rig.phase != "stop" and self.rig.step():
            if condition():
                return True
        return False

    def _has_subject_stopped(self) -> bool:
        """Return whether the actuator's `stop` has returned True, or has had its `stop_deadline` to do so."""
        assert isinstance(self.component, Actuator)
        self._stop_time = min(self._stop_time, self.rig.now)
        results = [call.result for call in self.calls["stop"][-1:]]
        has_returned = any(isinstance(result, bool | np.bool_) and result for result in results)
        return has_returned or self.rig.now > self._stop_time + self.component.stop_deadline

    def stop_subject(self) -> None:
        """Begin the stop, and step the open rig until the actuator has stopped."""
        self.rig.stop()
        while self.rig.step() and not self._has_subject_stopped():
            pass

    def list_silent_outputs(self) -> list[str]:
        """Return the names of the outputs, other than events, that have had no sample."""
        return [name for name, port in self.outputs.items() if not (port.event or self.samples[name])]


def to_comparable(value: object) -> object:
    """Return a sample's `value` in a form that `==` compares exactly."""
    return value.tobytes() if isinstance(value, np.ndarray) else value
