"""The conformance suite's test class."""

import contextlib
import functools
import logging
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import pytest
from numpy.typing import ArrayLike

import rigkit
from rigkit import Actuator, Analyzer, Array, Component, Sensor, World
from rigkit.testing import grippers, hosts, joints, open_failure, physics
from rigkit.testing.trial import Subject, Trial, find_joint_ports, find_port, has_world, is_underactuated, to_comparable

_SECRET_NAME = re.compile(r"passw|passphrase|secret|credential|api_?key|token$", re.IGNORECASE)
_WRONG_PASSWORD = "canary-7f3a91c2"
_MAX_BLOCKED_SECONDS = 0.001
_MAX_CPU_SECONDS = 0.05
_MIN_RETRACTION = 0.004
"""Metres."""
_OPEN_ENDED_DURATION = 600.0
"""Seconds. The duration of a trial that its check ends."""


def _skip_unless(is_applicable: bool, scope: str) -> None:
    if not is_applicable:
        pytest.skip(f"applies to {scope}")


@contextlib.contextmanager
def _assert_no_exception(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{label} raised {rigkit.lowlevel.format_error(error)}") from error


@functools.cache
def _list_startup_modules() -> frozenset[str]:
    """Return the modules that a new process has imported once it has loaded every entry point."""
    code = "import sys, rigkit; rigkit.installed(); print(); print(*sys.modules)"
    return frozenset(subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split())


def _collect_samples(trial: Trial) -> dict[str, list[tuple[float, object]]]:
    """Step the open rig of `trial` to its end, and remove and return each output's stamps and values."""
    while trial.rig.step():
        pass
    collected = {}
    for name, samples in trial.samples.items():
        collected[name] = [(sample.stamp, to_comparable(sample.value)) for sample in samples]
        samples.clear()
    return collected


class Conformance:
    """Subclass it as `Test...` and set `use`. A check that does not apply to the component is skipped.

    A real device is really opened, so point its settings at a mock. The methods that a subclass overrides receive the
    component as `Any`, so that they can declare its own class.
    """

    use: str | type[Component]
    """The component's name, or its class."""
    settings: Mapping[str, object] = {}
    """The component's settings. It may be a property, or be set from a fixture."""
    inputs: Mapping[str, object] = {}
    """A value, or a function of the time, for any input whose generated example is unsuitable."""
    world: Mapping[str, object] = {}
    """The settings of a simulated device's world. Without any, a device that does not require a world has none."""
    seconds = 1.0
    """The duration of each trial."""
    yes = False
    """Confirms that a real actuator may move."""
    checks_other_hosts = True
    """Also run the component in a worker process or in the emulation server, which take about 1 s to start."""

    def is_safe(self, component: Any) -> bool | None:
        """Return whether the actuator `component` is in its safe state, or None to trust the result of its `stop`."""
        return None

    def true_pose(self, component: Any) -> ArrayLike | None:
        """Return the true pose of the tip of the arm `component`, or None if its world or mock does not know it."""
        return getattr(getattr(component, "world", None), "tool", None)

    def true_joints(self, component: Any) -> ArrayLike | None:
        """Return the true joint positions of `component`, in rad or m, or None if its mock does not know them."""
        return None

    def true_opening(self, component: Any) -> float | None:
        """Return the true opening of the gripper `component`, from 0 (closed) to 1 (open), or None if it is unknown."""
        return None

    def push(self, component: Any, wrench: Array) -> None:
        """Make the world or mock of the force sensor `component` exert `wrench` (N, N m) on the tool's tip."""
        if not hasattr(getattr(component, "world", None), "push"):
            pytest.skip("define push(self, component, wrench) to have the sensor's signs and units checked")
        component.world.push(wrench)

    def _get_subject(self, settings: Mapping[str, object] = {}, inputs: Mapping[str, object] = {}) -> Subject:
        """Return the subject with `settings` and `inputs` added. An alternative input replaces the others."""
        ports = self._create_component().inputs if inputs else {}
        alternatives = {name for name, port in ports.items() if port.alternative}
        replaced_names = alternatives if alternatives & inputs.keys() else set()
        retained_inputs = {name: value for name, value in self.inputs.items() if name not in replaced_names}
        return Subject(self.use, {**self.settings, **settings}, {**retained_inputs, **inputs}, self.world)

    def _create_trial(
        self,
        subject: Subject | None = None,
        *,
        seconds: float = 0.0,
        realtime: bool = False,
        out: Path | None = None,
        observes_after_stop: bool = False,
    ) -> Trial:
        subject = subject or self._get_subject()
        trial = Trial(
            subject,
            seconds=seconds or self.seconds,
            realtime=realtime,
            yes=self.yes,
            out=out,
            observes_after_stop=observes_after_stop,
        )
        if trial.rig.plan.real_actuators and not self.yes:
            pytest.fail("The suite would move a real actuator. Point it at a mock, and set yes = True.", pytrace=False)
        return trial

    def _create_component(self) -> Component:
        component: Component = rigkit.lowlevel.create_component(self.use, self.settings)
        return component

    def _is_arm(self) -> bool:
        component = self._create_component()
        twist_port = find_port(component.inputs, rigkit.Twist)
        pose_port = find_port(component.outputs, rigkit.Pose)
        return isinstance(component, Actuator) and bool(twist_port and pose_port)

    def _get_stop_mode(self) -> object:
        return getattr(self._create_component().settings, "stop_mode", None)

    def _create_joint_trial(self, *, observes_after_stop: bool) -> tuple[joints.JointExerciser, Trial]:
        ports = find_joint_ports(self._create_component())
        if ports is None:
            pytest.skip("applies to actuators with a Joints input and output")
        exerciser = joints.JointExerciser(ports, self.true_joints)
        subject = self._get_subject(inputs={ports.input: exerciser.get_target})
        return exerciser, self._create_trial(
            subject, seconds=_OPEN_ENDED_DURATION, observes_after_stop=observes_after_stop
        )

    def _create_gripper_trial(self, *, observes_after_stop: bool) -> tuple[grippers.GripperExerciser, Trial]:
        _skip_unless(grippers.is_gripper(self._create_component()), "grippers")
        exerciser = grippers.GripperExerciser(self.true_opening)
        subject = self._get_subject(inputs={grippers.TARGET_INPUT: exerciser.get_target})
        return exerciser, self._create_trial(
            subject, seconds=_OPEN_ENDED_DURATION, observes_after_stop=observes_after_stop
        )

    def test_entry_point_is_lazy_and_has_the_right_role(self) -> None:
        components = rigkit.installed().components
        _skip_unless(isinstance(self.use, str) and isinstance(components[self.use].target, str), "a packaged plugin")
        info = components[str(self.use)]
        assert isinstance(self._create_component(), getattr(rigkit, info.role.title())), f"It is not a {info.role}."
        module = str(info.target).partition(":")[0]
        assert module not in _list_startup_modules(), (
            f'Its entry point imports {module}, and so would every command. Give the class as "module:Class".'
        )

    def test_calls_do_not_block(self) -> None:
        _skip_unless(getattr(self._create_component(), "quick", True), "components that run in the loop")
        for method, calls in self._create_trial(realtime=True).run().calls.items():
            cpu_seconds = float(np.median([call.cpu_seconds for call in calls]))
            assert cpu_seconds < _MAX_CPU_SECONDS, (
                f"{method}() blocked the loop with {cpu_seconds * 1000:.0f} ms of work."
            )
            waits = [call.blocked_seconds for call in calls if call.blocked_seconds > _MAX_BLOCKED_SECONDS]
            assert len(waits) <= max(1, len(calls) // 20), (
                f"{method}() blocked in {len(waits)} of {len(calls)} calls, for up to {max(waits) * 1000:.0f} ms. "
                "Wait in a thread, and return the latest value or None."
            )

    def test_outputs_match_the_declared_ports(self) -> None:
        trial = self._create_trial().run()
        silent_outputs = trial.list_silent_outputs()
        assert not silent_outputs, f"{', '.join(silent_outputs)} never had a sample."
        for name, port in trial.outputs.items():
            if issubclass(port.type, rigkit.Pose):
                norms = np.linalg.norm([sample.value[3:] for sample in trial.samples[name]] or [[1.0]], axis=1)
                assert np.allclose(norms, 1, atol=1e-3), f"{name} does not hold a unit quaternion."

    def test_stamps_advance(self) -> None:
        component = self._create_component()
        has_stream = any(not port.event for port in component.outputs.values())
        _skip_unless(isinstance(component, Sensor) and has_stream, "streams")
        trial = self._create_trial()
        trial.rig.run()
        calls = [call for call in trial.calls["read"] if call.result is not None]
        stamps = np.array([getattr(call.result, "stamp", call.now) for call in calls])
        assert (np.diff(stamps) >= 0).all(), "A stamp went backwards."
        assert len(set(stamps)) > 1, "Its stamps do not advance."
        max_lead = max(stamps - [call.now for call in calls])
        assert max_lead < 0.1, f"A stamp is {max_lead:.3g} s ahead of `now`. Stamps are seconds from the run's start."
        trial.assert_completed()

    def test_close_is_safe_twice_and_leaves_no_thread(self) -> None:
        earlier_threads = set(threading.enumerate())
        trial = self._create_trial().run()
        with _assert_no_exception("A second close()"):
            trial.component.close()
        deadline = time.monotonic() + 2
        for thread in set(threading.enumerate()) - earlier_threads:
            thread.join(max(deadline - time.monotonic(), 0))
            assert not thread.is_alive(), f"close() left the thread {thread.name} running."

    def test_close_is_safe_after_a_failed_open(self) -> None:
        for line_count in range(open_failure.MAX_LINE_COUNT):
            component = self._create_trial().component
            has_failed = open_failure.inject_open_failure(component, line_count)
            label = f"After open() failed at step {line_count + 1}, close()" if has_failed else "close() after open()"
            with _assert_no_exception(label):
                component.close()
            if not has_failed:
                break

    def test_stop_reaches_a_safe_state(self) -> None:
        _skip_unless(isinstance(self._create_component(), Actuator), "actuators")
        for has_moved in (False, True):
            trial = self._create_trial()
            with trial.rig as rig:
                trial.step_until(self.seconds * has_moved)
                rig.stop()
                poses = trial.samples[find_port(trial.component.outputs, rigkit.Pose)]
                count_at_stop = len(poses)
                while rig.step():
                    pass
                is_safe = self.is_safe(trial.component)
            trial.assert_completed()
            assert is_safe is None or is_safe, "stop() returned True, but it is not in a safe state."
            if has_moved and self._is_arm() and find_port(trial.component.inputs, rigkit.Twist) in trial.wiring:
                retraction = -physics.compute_tool_motion(poses[count_at_stop - 1].value, poses[-1].value)[2]
                if self._get_stop_mode() == "hold":
                    assert retraction < _MIN_RETRACTION, "With stop_mode: hold, an arm must not back off."
                else:
                    assert retraction > _MIN_RETRACTION, (
                        "An arm that has moved must stop by backing off along its tool's axis."
                    )

    def test_same_seed_gives_the_same_output(self) -> None:
        _skip_unless(not self._create_component().real, "components that are not real")
        first_trial = self._create_trial()
        second_trial = self._create_trial()
        with first_trial.rig:
            expected = _collect_samples(first_trial)
            first_trial.rig.reset()
            after_reset = _collect_samples(first_trial)
        with second_trial.rig:
            second_run = _collect_samples(second_trial)
        first_trial.assert_completed()
        for name, samples in expected.items():
            assert second_run[name] == samples, f"{name} differs between two runs. Use only `now` and self.rng."
            assert after_reset[name] == samples, f"{name} differs after a reset. Set all state in reset()."

    def test_analyzer_gives_the_same_results_in_a_worker(self) -> None:
        _skip_unless(self.checks_other_hosts, "suites with checks_other_hosts")
        component = self._create_component()
        has_source = any(name in self.inputs or not port.optional for name, port in component.inputs.items())
        is_in_worker = isinstance(component, Analyzer) and not component.quick
        _skip_unless(is_in_worker and has_source and not component.real, "analyzers that run in a worker")
        try:
            pickle.dumps([value for value in self.inputs.values() if not callable(value)])
        except pickle.PicklingError, TypeError:
            pytest.skip("a value in `inputs` cannot be pickled, so it cannot be sent to a worker")
        hosts.check_worker(self._get_subject(), self.seconds)

    def test_simulation_runs_in_the_emulation_server(self) -> None:
        _skip_unless(self.checks_other_hosts, "suites with checks_other_hosts")
        component = self._create_component()
        is_simulated = isinstance(component, World) or has_world(component, self.world)
        _skip_unless(is_simulated and not component.real, "worlds and their devices")
        hosts.check_emulation_server(self._get_subject(), self.seconds)

    def test_secrets_stay_hidden(
        self, capfd: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture, tmp_path: Path
    ) -> None:
        settings = self._create_component().settings
        fields = type(settings).model_fields
        secret_names = [name for name, field in fields.items() if "SecretStr" in str(field.annotation)]
        for name in fields:
            assert name in secret_names or not _SECRET_NAME.search(name), f'Give "{name}" the type pydantic.SecretStr.'
        _skip_unless(bool(secret_names), "components with a SecretStr setting")
        correct_passwords = {
            name: (getattr(settings, name) or pydantic.SecretStr("")).get_secret_value() for name in secret_names
        }
        for index, passwords in enumerate([correct_passwords, dict.fromkeys(secret_names, _WRONG_PASSWORD)]):
            with caplog.at_level(logging.DEBUG):
                try:
                    trial = self._create_trial(self._get_subject(passwords), out=tmp_path / str(index))
                    message = f"{trial.rig.run().reason} {trial.component!r}"
                except rigkit.InputError as error:
                    message = str(error)
            file_contents = [file.read_bytes().decode("latin-1") for file in tmp_path.glob(f"{index}/*")]
            output = "".join([*capfd.readouterr(), caplog.text, message, *file_contents])
            for name, value in passwords.items():
                assert len(value) < 6 or value not in output, f'The value of "{name}" was printed, logged or saved.'

    def test_arm_moves_as_commanded_in_metres(self) -> None:
        _skip_unless(self._is_arm(), "arms")
        _skip_unless(not is_underactuated(self._create_component()), "arms that can follow a twist on every axis")
        twist_port = find_port(self._create_component().inputs, rigkit.Twist)
        subject = self._get_subject(inputs={twist_port: physics.compute_test_twist})
        physics.check_arm(self._create_trial(subject, seconds=7 * physics.AXIS_DURATION), self.true_pose)

    def test_joints_follow_their_targets(self) -> None:
        exerciser, trial = self._create_joint_trial(observes_after_stop=False)
        exerciser.check_motion(trial)

    def test_joints_hold_at_a_stop(self) -> None:
        _skip_unless(self._get_stop_mode() != "retract", "actuators that hold at a stop")
        exerciser, trial = self._create_joint_trial(observes_after_stop=True)
        exerciser.check_stop(trial)

    def test_gripper_follows_its_target(self) -> None:
        exerciser, trial = self._create_gripper_trial(observes_after_stop=False)
        exerciser.check_motion(trial)

    def test_gripper_stays_closed_at_a_stop(self) -> None:
        exerciser, trial = self._create_gripper_trial(observes_after_stop=True)
        exerciser.check_stop(trial)

    def test_force_sensor_has_the_right_signs_and_units(self) -> None:
        component = self._create_component()
        has_wrench = bool(find_port(component.outputs, rigkit.Wrench))
        _skip_unless(isinstance(component, Sensor) and has_wrench and not component.waits, "force sensors")
        zero_twists = {name: np.zeros(6) for name, port in component.inputs.items() if port.type is rigkit.Twist}
        trial = self._create_trial(self._get_subject(inputs=zero_twists), seconds=7.5 * physics.AXIS_DURATION)
        physics.check_force_sensor(trial, self.push)
