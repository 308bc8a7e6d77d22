"""The UR driver, through the real ur-rtde, against its emulator."""

import contextlib
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from emulation_support import AGE, format_set_options, get_relaxed_settings, needs_ur, start_emulators, wait_until
from rigkit.lowlevel import ComponentContext, ComponentHost, create_component
from rigkit_devices.ur import rtde
from rigkit_devices.ur.messages import RtdeError
from runners import get_compile_errors, start_cli

pytestmark = needs_ur
PROFILES = ["hardware", "no-images"]
READ_ONLY_QUERIES = {"PolyscopeVersion", "get robot model", "get serial number", "is in remote control"}


@pytest.mark.slow
def test_robot_that_cannot_run_is_refused_with_the_cause_and_left_unchanged():
    def get_failure_with(**state):
        original_state = robot.call(lambda emulator: {key: getattr(emulator, key) for key in state})
        robot.call(lambda emulator: vars(emulator).update(state))
        try:
            return robot.failure()
        finally:
            robot.call(lambda emulator: vars(emulator).update(original_state))

    with start_emulators("ur", model="ur3e") as robot:
        assert robot.failure() is None
        assert "the robot is a ur3e, and `model` is ur3" in robot.failure(model="ur3")
        assert "the robot is a ur3e, and `model` is ur5e" in robot.failure(model="ur5e")
        assert "remote control is off" in get_failure_with(is_remote_control=False)
        assert "PROFINET" in get_failure_with(is_fieldbus_enabled=True)
        assert "not powered on" in get_failure_with(is_powered=False)
        assert "protective stop" in get_failure_with(protective_stop=True)
        assert "the speed slider is at 60%" in get_failure_with(speed_slider=0.6)
        assert "PolyScope 5.3" in get_failure_with(version=(5, 3, 1, 0))
        assert robot.call(lambda emulator: emulator.program.upload_count) == 0
        robot.call(lambda emulator: emulator.program.start_script())
        assert "a program is running" in robot.failure()
        assert robot.call(lambda emulator: emulator.program.state) == rtde.PLAYING
        assert robot.call(lambda emulator: emulator.dashboard_requests) <= READ_ONLY_QUERIES


@pytest.mark.slow
def test_robot_that_accepts_a_connection_and_never_replies_does_not_hang_the_run(children):
    with start_emulators("ur") as robot:
        robot.call(lambda emulator: setattr(emulator, "_handle_packet", lambda *ignored: None))
        assert "got no answer" in robot.failure()
    assert not children()


@pytest.mark.slow
def test_refusal_keeps_its_type_and_ends_the_worker(children):
    with start_emulators("ur") as robot:
        robot.call(lambda emulator: setattr(emulator, "is_powered", False))
        emulation_processes = children()
        host = ComponentHost(create_component("ur", robot.settings), ComponentContext("arm", 0.008, realtime=True))
        with contextlib.closing(host):
            with pytest.raises(RtdeError, match="not powered on"):
                host.open()
            wait_until(lambda: children() == emulation_processes)
            with pytest.raises(RtdeError, match="not powered on"):
                host.engage()


@pytest.mark.slow
def test_emulator_serves_the_librarys_default_recipe():
    with start_emulators("ur") as robot:
        code = (
            f"import os, rtde_receive as r; receiver = r.RTDEReceiveInterface({robot.settings['host']!r}); "
            "print(*receiver.getActualTCPPose(), flush=True); os._exit(0)"
        )
        pose = np.array(subprocess.check_output([sys.executable, "-c", code], timeout=60).split(), float)
    assert np.allclose(pose[:3], [0.31, 0, 0.145], atol=1e-5)
    assert np.allclose(Rotation.from_rotvec(pose[3:]).apply([0, 0, 1]), [0, 0, -1], atol=1e-5)


class TiltOscillator(rigkit.Policy):
    """Tilts back and forth through straight down, where the rotation vector flips."""

    outputs = {"twist": rigkit.Output(rigkit.Twist, frame="tool")}

    def act(self, now):
        return [0, 0, 0, 0.1 * np.cos(8 * now), 0, 0]


@pytest.mark.slow
def test_tool_that_points_straight_down_never_jumps_and_an_old_command_is_not_replayed():
    with start_emulators("ur") as robot:
        stale_registers = {"input_int_register_0": 11, "input_double_register_0": 1.0}
        robot.call(lambda emulator: emulator.program.registers.update(stale_registers))
        plan = robot.plan({"still": {"use": TiltOscillator}}, duration=1.5, max_age=AGE, back_off=0.01)
        # A stop by `servoStop` would outlast the watchdog.
        robot.call(lambda emulator: setattr(emulator.motion, "stop_duration", 1.5))
        assert rigkit.Rig(plan, out="run", yes=True).run().status == "completed"
        assert robot.call(lambda emulator: (emulator.program.stop_cause, emulator.protective_stop)) == ("asked", False)
    recording = rigkit.Recording("run")
    poses = recording["it.pose"].values
    joints = recording["it.joints"]
    tilts = Rotation.from_quat(poses[:, 3:]).apply([0, 0, 1])[:, 1]
    assert tilts.min() < -0.002 < 0.002 < tilts.max()
    assert np.abs(poses[:, :3] - [0.31, 0, 0.145]).max() < 0.011
    assert np.abs(joints.values - joints.values[0]).max() < 0.06


@pytest.mark.slow
def test_e_series_scans_at_500_hz_with_its_own_sensor():
    settings = get_relaxed_settings("arm") | {"rate": 500, "patient.height": 0.135, "patient.breathing": None}
    plan = rigkit.load("ultrasound-scan", profiles=[*PROFILES, "e-series"], settings=settings, emulate=True, duration=7)
    summary = rigkit.Rig(plan).run()
    assert (summary.status, plan.parts["arm"].rate) == ("completed", 500)
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.5)


@contextlib.contextmanager
def start_scan_in_contact(**settings):
    """Yield a scan in another process, on emulators that outlive it, once its probe presses on the body."""
    with rigkit.Emulation(rigkit.load("ultrasound-scan", profiles=PROFILES, emulate=True)) as emulation:
        overrides = (
            get_relaxed_settings() | emulation.settings | {f"arm.{key}": value for key, value in settings.items()}
        )
        profiles = [argument for profile in PROFILES for argument in ("--profile", profile)]
        with start_cli(
            "run", "ultrasound-scan", *profiles, *format_set_options(overrides), "--yes", "--out", "run"
        ) as run:
            try:
                wait_until(
                    lambda: run.poll() is not None or emulation.call("patient", lambda world: world.wrench[2]) < -8, 90
                )
                assert run.poll() is None, run.communicate()
                yield emulation, run, psutil.Process(run.pid).children(recursive=True)
            finally:
                run.kill()


def get_program_end(emulation):
    """Return why the control program stopped, and the seconds from its last register write to the stop."""

    def read_end(emulator):
        program = emulator.program
        return program.stop_cause, program.stop_time - program.last_write_time

    return emulation.call("arm", read_end)


def get_tip_position(emulation):
    return emulation.call("patient", lambda world: world.tool[:3])


def wait_for_exit(processes):
    def has_exited(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_until(lambda: all(map(has_exited, processes)))


def find_worker(processes):
    (worker,) = (
        process for process in processes if any("rtde_control" in mapping.path for mapping in process.memory_maps())
    )
    return worker


@pytest.mark.slow
def test_watchdog_stops_the_arm_when_the_driver_is_killed_too():
    with start_scan_in_contact(watchdog=0.1) as (emulation, run, children):
        worker = find_worker(children)
        run.kill()
        worker.kill()
        assert wait_until(lambda: get_program_end(emulation)[0]) == "watchdog"
        wait_until(lambda: emulation.call("arm", lambda emulator: not emulator.motion.is_active))
        _, watchdog_delay = get_program_end(emulation)
        stopped_pose = get_tip_position(emulation)
        assert emulation.call("arm", lambda emulator: emulator.protective_stop)
        assert watchdog_delay <= 0.2
        assert wait_for_exit(children)
        assert np.array_equal(get_tip_position(emulation), stopped_pose)


@pytest.mark.slow
def test_crash_of_the_library_is_a_fault_that_names_the_arm():
    with start_scan_in_contact() as (_, run, children):
        find_worker(children).send_signal(signal.SIGKILL)
        output, _ = run.communicate(timeout=60)
        assert run.returncode == 3
        assert "arm: ur-rtde crashed" in output
        assert "could not back off" in output


@pytest.mark.slow
@pytest.mark.parametrize("fault_kind", ["disconnect", "freeze", "protective_stop"])
def test_motion_does_not_resume_when_a_fault_passes(fault_kind):
    with start_emulators("ur") as robot:
        plan = robot.plan({"still": {"use": TiltOscillator}}, duration=20, max_age=AGE, watchdog=0.3)
        with rigkit.Rig(plan, yes=True) as rig:
            for end_time, fault in ((0.5, fault_kind), (1.1, None)):
                while rig.now < end_time and rig.step():
                    pass
                robot.call(lambda emulator, fault=fault: setattr(emulator, "fault", fault))
                time.sleep(0.05)
            wait_until(lambda: robot.call(lambda emulator: emulator.protective_stop and not emulator.motion.is_active))
            stopped_pose = robot.call(lambda emulator: emulator.device.true_pose)
        time.sleep(0.5)
        assert rig.summary.status != "completed"
        assert np.array_equal(robot.call(lambda emulator: emulator.device.true_pose), stopped_pose)
        assert robot.call(lambda emulator: (emulator.program.upload_count, emulator.protective_stop)) == (1, True)
        assert robot.call(lambda emulator: emulator.dashboard_requests) <= READ_ONLY_QUERIES


def step_until_moving(rig):
    """Step until the arm has followed its commands for a moment, and return its tip's height."""
    while rig.phase != "run":
        assert rig.step()
    end_time = rig.now + 0.2
    while rig.now < end_time:
        assert rig.step()
    return rig["it.pose"][2]


@pytest.mark.slow
def test_halt_that_ends_in_a_protective_stop_is_not_completed():
    def fail_at_program_end(emulator):
        stop_program = emulator.program.stop

        def stop_with_protective_stop(now, cause):
            stop_program(now, cause)
            emulator.protective_stop = cause == "asked"

        emulator.program.stop = stop_with_protective_stop

    with start_emulators("ur") as robot:
        robot.call(fail_at_program_end)
        with rigkit.Rig(robot.plan({"still": {"use": TiltOscillator}}, max_age=AGE, back_off=0.01), yes=True) as rig:
            step_until_moving(rig)
    assert rig.summary.status == "fault"
    assert "its halt failed: the robot is in a protective stop" in rig.summary.reason


@pytest.mark.slow
def test_reduced_speed_is_refused_at_the_start_and_stops_a_run_with_a_full_back_off():
    with start_emulators("ur") as robot:
        plan = robot.plan({"still": {"use": TiltOscillator}}, duration=20, max_age=AGE, back_off=0.02)
        robot.call(lambda emulator: setattr(emulator, "speed_scaling", 0.5))
        assert "scales its speed to 50%" in rigkit.Rig(plan, yes=True).run().reason
        robot.call(lambda emulator: setattr(emulator, "speed_scaling", 1.0))
        with rigkit.Rig(plan, yes=True) as rig:
            start_height = step_until_moving(rig)
            robot.call(lambda emulator: setattr(emulator, "speed_slider", 0.08))
            while rig.step():
                pass
        assert rig.summary.status == "safety_stop"
        assert rig.summary.reason.startswith("it: the speed slider is at 8%")
        assert "; then" not in rig.summary.reason
        # 19 mm at 8 mm/s, which is longer than the stop's deadline at full speed.
        assert rig.summary.time_s - rig.summary.stop_s > 2.2
        height, protective_stop = robot.call(lambda emulator: (emulator.device.true_pose[2], emulator.protective_stop))
        assert height - start_height == pytest.approx(0.02, abs=0.002)
        assert not protective_stop


def test_g_series_is_refused_for_its_software():
    arm = {"use": "ur", "model": "ur17g-1300", "host": "127.0.0.1", "tool": [0, 0, 0.1]}
    assert "runs PolyScope X" in get_compile_errors({"components": {"arm": arm}})


@pytest.mark.slow
@pytest.mark.parametrize(("is_obstructed", "expected_rise"), [(False, 0.02), (True, 0.0)])
def test_drivers_own_back_off_respects_the_workspace_and_an_obstacle(is_obstructed, expected_rise, monkeypatch):
    monkeypatch.setattr("rigkit_devices.ur.driver.UR.is_blind_back_off_safe", lambda arm, now: not is_obstructed)
    with start_emulators("ur") as robot:
        plan = robot.plan({"still": {"use": TiltOscillator}}, max_age=AGE, workspace=[[0, -1, 0], [1, 1, 0.165]])
        with rigkit.Rig(plan, yes=True) as rig:
            start_height = step_until_moving(rig)
            assert wait_until(lambda: robot.call(lambda emulator: emulator.program.stop_cause)) == "asked"
        height = robot.call(lambda emulator: emulator.device.true_pose[2])
    assert height - start_height == pytest.approx(expected_rise, abs=0.002)
    assert height <= 0.165
    assert rig.summary.status == "fault"
    assert ("meet an obstacle" if is_obstructed else "backed off only") in rig.summary.reason
