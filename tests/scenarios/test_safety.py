"""Every failure of a run final_states with the actuators stopped and the probe clear."""

import dataclasses
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import fake_components
import rigkit
from fake_components import make_chain_scenario, run_scenario
from hazards import run_scan
from runners import (
    create_scan_rig,
    get_compile_errors,
    run_cli,
    run_cli_scenario,
    run_scan_scenario,
    start_cli,
    step_to,
    wait_until_recorded,
)

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
HEATER_SCENARIO = """
duration: 0.2
components:
  clock: {use: toy.clock}
  heater: {use: toy.heater, inputs: {power: clock.out}}
"""


def assert_backed_off(run_directory):
    recording = rigkit.Recording(run_directory)
    clearance = recording["patient.clearance"].values
    assert clearance.min() < -0.003, "the probe never made contact"
    assert clearance[-1] > 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault_type", "status"), [("freeze", "safety_stop"), ("nan", "safety_stop"), ("disconnect", "fault")]
)
def test_probe_backs_off_when_the_force_sensor_fails(fault_type, status):
    summary = run_scan(faults=[f"wrist:{fault_type}@8"], duration=30, out="run")
    assert (summary.status, summary.exit_code) == (status, 3)
    assert summary.reason.startswith("wrist")
    assert 8 <= summary.stop_s <= 8.06
    assert summary.metrics["force_peak_n"] < 15
    assert_backed_off("run")


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", ["control:crash", "control:nan", "control:freeze", "contact:nan", "arm:freeze", "arm:nan", "arm:crash"]
)
def test_probe_backs_off_when_any_other_component_fails(fault):
    summary = run_scan_scenario(faults=[f"{fault}@8"])
    assert summary.exit_code == 3
    assert summary.reason.startswith(fault.partition(":")[0])
    assert summary.metrics["force_peak_n"] < 15
    assert summary.metrics["force_final_n"] == 0


def test_crossed_limit_starts_the_back_off_within_two_ticks():
    settings = {"control.force": 10, "control.law": "fixed", "patient.breathing.depth": 0.03}
    summary = run_scan(settings, duration=30, out="run")
    assert summary.status == "safety_stop"
    assert summary.reason.startswith("contact.wrench crossed its force limit: 15.")
    recording = rigkit.Recording("run")
    wrench = recording["contact.wrench"]
    applied = recording["arm.applied_twist"]
    violation_tick = wrench.ticks[np.linalg.norm(wrench.values[:, :3], axis=1) > 15][0]
    back_off_tick = applied.ticks[applied.values[:, 2] < -0.09][0]
    assert 0 <= back_off_tick - violation_tick <= 2
    assert_backed_off("run")


def test_back_off_runs_along_the_tools_axis_for_its_configured_distance():
    with create_scan_rig() as rig:
        step_to(rig, 11)
        contact_pose = rig["arm.pose"]
    displacement = Rotation.from_quat(contact_pose[3:]).inv().apply(rig["arm.pose"][:3] - contact_pose[:3])
    assert abs(Rotation.from_quat(contact_pose[3:]).apply([0, 0, 1])[1]) > 0.1, "the tool is not tilted"
    assert displacement == pytest.approx([0, 0, -0.08], abs=0.0015)


def test_arm_that_never_moved_is_not_moved_by_the_stop():
    summary = run_scan(faults=["wrist:disconnect@0.1"], duration=30, out="run")
    assert summary.time_s == summary.stop_s
    assert np.ptp(rigkit.Recording("run")["arm.pose"].values, axis=0).max() == 0


def raise_valve_error():
    raise OSError("stuck valve")


@pytest.mark.parametrize(
    ("on_stop", "cause"), [(raise_valve_error, "OSError: stuck valve"), (lambda: None, "never returned True")]
)
def test_probe_backs_off_when_another_actuator_cannot_stop(on_stop, cause):
    valve = {
        "use": fake_components.Sink,
        "kind": rigkit.Twist,
        "on_stop": on_stop,
        "inputs": {"value": "control.twist"},
    }
    plan = rigkit.load("ultrasound-scan", profiles=["no-images"], settings={"valve": valve}, duration=8)
    # Reordered so that the valve is asked to stop before the arm.
    plan = dataclasses.replace(plan, parts={"patient": None, "valve": None} | dict(plan.parts))
    summary = rigkit.Rig(plan).run()
    assert summary.status == "fault"
    assert "valve did not reach a safe state" in summary.reason
    assert cause in summary.reason
    assert summary.metrics["force_final_n"] == 0


def test_exception_in_the_users_program_backs_off_and_is_raised():
    with pytest.raises(ZeroDivisionError), create_scan_rig() as rig:  # noqa: PT012
        step_to(rig, 8)
        raise ZeroDivisionError
    assert rig.summary.status == "fault"
    assert rig["patient.clearance"] > 0.02


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_repeated_signals_to_the_whole_group_do_not_abort_the_back_off(scan_folder, name):
    arguments = ["--profile", "no-images", "--set", "arm.start=[0.31, 0, 0.102]", "--set", "patient.breathing=null"]
    process = start_cli("run", "ultrasound-scan", *arguments, "--realtime", "--json", "--no-report", "--out", "run")
    wait_until_recorded("run", 2.5)
    for _ in range(3):
        os.killpg(process.pid, getattr(signal, name))
        time.sleep(0.1)
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 130, output + errors
    assert json.loads(output)["status"] == "interrupted"
    assert rigkit.Recording("run").complete
    assert_backed_off("run")


@pytest.mark.slow
@needs_posix
def test_probe_backs_off_when_the_disk_fills(scan_folder):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    summary = run_cli_scenario("ultrasound-scan", "--duration", 600, "--out", "run", code=3, preexec_fn=limit_file_size)
    assert summary["reason"].startswith("the recording failed")
    assert "File too large" in summary["reason"]
    assert summary["stop_s"] < 30
    assert summary["metrics"]["force_peak_n"] > 9
    assert summary["metrics"]["force_final_n"] == 0
    assert summary == json.loads(Path("run/summary.json").read_text())
    assert "the recording failed" in Path("run/report.html").read_text()


@pytest.mark.slow
@needs_posix
def test_call_that_blocks_is_interrupted_and_the_other_actuators_still_stop():
    scenario = make_chain_scenario({"says": lambda now: time.sleep(60) if 0.1 < now < 0.4 else 1.0})
    scenario["components"] = {
        "stuck": {"use": fake_components.Sink, "on_stop": lambda: time.sleep(60), "inputs": {"value": "sum.out"}}
    } | scenario["components"]
    summary, components = run_scenario(scenario, realtime=True)
    assert summary.reason.startswith("sensor: it held up the loop")
    assert "stuck did not reach a safe state" in summary.reason
    assert components["sink"].seen("stop")
    assert summary.time_s < 30


@pytest.mark.slow
@given(st.lists(st.floats(0, 30), min_size=1, max_size=40))
def test_force_limit_stops_the_run_on_the_first_short_mean_above_it(forces):
    duration = len(forces) / 100 - 1e-6

    def read_wrench(now):
        if now >= duration:
            return None
        force = forces[round(now * 100)]
        return [0, 0.6 * force, -0.8 * force, 0, 0, 0]

    components = {"sensor": {"use": fake_components.Script, "kind": rigkit.Wrench, "says": read_wrench}}
    limits = [{"signal": "sensor.out", "force": 15.0001}]
    summary, _ = run_scenario({"rate": 100, "duration": duration, "components": components, "limits": limits})
    violations = [i for i in range(len(forces)) if np.mean(forces[max(i - 2, 0) : i + 1]) > 15.0001]
    assert summary.status == ("safety_stop" if violations else "completed")
    assert round(summary.stop_s * 100) == (violations[0] if violations else len(forces))


@given(rate=st.sampled_from([3, 10, 16, 50, 100]), freeze_time=st.floats(0.4, 2))
def test_stale_input_stops_the_run_after_three_periods_or_fifty_milliseconds(rate, freeze_time):
    summary, components = run_scenario(
        make_chain_scenario({"rate": rate, "says": lambda now: now if now < freeze_time else None}, duration=5)
    )
    last_write, last_sample = components["sink"].seen("write")[-1]
    max_age = max(0.05, 3 / rate)
    assert summary.reason.startswith("sensor.out is stale")
    assert last_write - last_sample <= max_age + 1e-9
    assert summary.stop_s - last_sample <= max_age + 0.01 + 1e-9


def test_sample_whose_stamp_does_not_advance_is_not_fresh():
    summary, _ = run_scenario(make_chain_scenario({"says": lambda now: rigkit.Sample(1.0, min(now, 0.3))}))
    assert summary.reason.startswith("sensor.out is stale")
    assert summary.stop_s == 0.36


def test_sample_stamped_by_another_clock_is_a_fault():
    summary, _ = run_scenario(make_chain_scenario({"says": lambda now: rigkit.Sample(1.0, time.time())}))
    assert summary.status == "fault"
    assert "Count from the run's start" in summary.reason


@pytest.mark.parametrize("invalid_value", [float("nan"), float("inf"), "ten", [1, 2]])
def test_invalid_value_never_reaches_an_actuator_and_the_fault_latches(invalid_value):
    summary, components = run_scenario(make_chain_scenario({"says": lambda now: invalid_value if now == 0.5 else 1.0}))
    assert summary.exit_code == 3
    assert "sensor.out is not" in summary.reason
    assert {value for _, value in components["sink"].seen("write")} == {1.0}
    assert [name for name, _, _ in components["sink"].calls[-3:]] == ["write", "stop", "close"]


def test_nothing_moves_until_the_inputs_have_samples_and_settling_has_a_timeout():
    _, components = run_scenario(make_chain_scenario({"says": lambda now: 1.0 if now >= 0.3 else None}))
    assert components["sink"].seen("write")[0][0] == 0.31
    summary, components = run_scenario(make_chain_scenario({"says": lambda now: None}, settle=0.5))
    assert (summary.status, summary.stop_s) == ("fault", 0.5)
    assert summary.reason.startswith("sensor.out gave no fresh sample")
    assert not components["sink"].seen("write")


def test_run_whose_sensor_gives_no_sample_has_not_completed():
    summary = run_scan_scenario(faults=["wrist:freeze@0.2"], duration=3)
    assert summary.status == "fault"
    assert summary.reason.startswith("wrist.wrench gave no fresh sample")


def test_reset_clears_a_fault_in_simulation_and_repeats_the_run():
    with create_scan_rig(faults=["wrist:freeze@4"]) as rig:
        final_states = []
        for _ in range(2):
            while rig.step():
                pass
            final_states.append((rig.now, rig["arm.pose"].tolist()))
            rig.reset()
            assert rig.phase == "settle"
    assert final_states[0] == final_states[1]


@pytest.mark.slow
def test_real_actuator_is_not_opened_without_confirmation():
    env = fake_components.install_plugin("site")
    Path("heat.yaml").write_text(HEATER_SCENARIO)
    assert "--yes" in run_cli("run", "heat.yaml", env=env, code=2).stderr
    assert "real devices" in run_cli("run", "heat.yaml", "--yes", "--fault", "clock:nan@0", env=env, code=2).stderr
    assert not Path("opened").exists()
    assert not list(Path("runs").glob("*"))
    assert run_cli_scenario("heat.yaml", "--yes", env=env)["clock"] == "wall"


@pytest.mark.slow
@needs_posix
@pytest.mark.parametrize(("answer", "code"), [(b"y\n", 0), (b"\n", 2)])
def test_terminal_is_prompted_before_a_real_actuator_moves(answer, code):
    Path("heat.yaml").write_text(HEATER_SCENARIO)
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    process = run_cli(
        "run", "heat.yaml", "--no-record", env=fake_components.install_plugin("site"), stdin=terminal, code=code
    )
    assert "moves real hardware: heater" in process.stderr
    assert Path("opened").exists() == (code == 0)


def test_real_rig_is_not_reset_by_a_program():
    components = {
        "clock": {"use": fake_components.Clock},
        "heater": {"use": fake_components.Heater, "inputs": {"power": "clock.out"}},
    }
    with rigkit.Rig(rigkit.load({"components": components}), yes=True) as rig, pytest.raises(rigkit.InputError):
        rig.reset()


def test_every_failure_to_open_is_reported_and_everything_is_closed():
    scenario = make_chain_scenario()
    for name in ("one", "two"):
        scenario["components"][name] = {"use": fake_components.Heater, "refuse": True, "inputs": {"power": "sum.out"}}
    summary, components = run_scenario(scenario, yes=True)
    assert summary.status == "fault"
    assert "one failed to open" in summary.reason
    assert "two failed to open" in summary.reason
    assert [name for name, _, _ in components["sink"].calls] == ["open", "close"]


def test_real_arm_without_a_configured_tool_does_not_compile():
    from rigkit_devices.arm import Arm

    real_arm = type("RealArm", (Arm,), dict.fromkeys(["state", "servo", "halt"], lambda *_: None))
    assert "state the `tool`" in get_compile_errors("ultrasound-scan", settings={"arm.use": real_arm})


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wrist", "expected COMPONENT:KIND@SECONDS"),
        ("wirst:nan@1", 'Did you mean "wrist"'),
        ("wrist:frieze@1", 'Did you mean "freeze"'),
        ("camera:nan@1", 'no fault "nan"'),
        ("wrist:nan@99", "before the fault"),
    ],
)
def test_fault_that_would_not_happen_is_rejected(fault, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        rigkit.run("ultrasound-scan", faults=[fault])


@pytest.mark.slow
@needs_posix
def test_ctrl_c_interrupts_a_slow_analyzer_on_virtual_time():
    slow = "{use: toy.slow, seconds: 300, inputs: {value: witness.out}}"
    Path("s.yaml").write_text(f"components: {{witness: {{use: toy.witness}}, slow: {slow}}}")
    process = start_cli("run", "s.yaml", "--no-record", env=fake_components.install_plugin("site"))
    while not (Path("witnessed").exists() and Path("witnessed").read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert process.returncode == 130
