"""The whole scan on emulators, `--emulate` itself, and real-time priority."""

import json
import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

import rigkit
from emulation_support import (
    AGE,
    PASSWORD,
    format_set_options,
    get_relaxed_settings,
    make_device_scenario,
    needs_ur,
    wait_until,
)
from rigkit_devices.arm import Arm
from runners import get_compile_errors, run_cli, run_cli_scenario, start_cli, wait_until_recorded

HARDWARE = ("ultrasound-scan", "--profile", "hardware")


@pytest.mark.slow
@needs_ur
@pytest.mark.extended
def test_scan_holds_its_force_through_all_four_real_clients_and_replays():
    summary = run_cli_scenario(
        *HARDWARE, "--emulate", "--duration", 20, *format_set_options(get_relaxed_settings()), "--out", "run"
    )
    assert (summary["emulated"], summary["real"]) == (["arm", "wrist", "camera", "probe"], [])
    assert summary["metrics_source"] == "true state"
    assert summary["metrics"].keys() == rigkit.run("ultrasound-scan", duration=0.1, record=False).metrics.keys()
    assert summary["metrics"]["force_mean_n"] == pytest.approx(10, abs=0.5)
    assert summary["metrics"]["force_sd_n"] <= 1.0
    assert summary["metrics"]["force_final_n"] == 0
    recording = rigkit.Recording("run")
    for name, minimum_count in (("camera.image", 80), ("probe.image", 250), ("wrist.wrench", 1600)):
        assert len(recording[name].stamps) > minimum_count
    assert rigkit.replay("run").identical
    # The saved scenario has no address until the user sets one.
    assert 'needs the setting "host"' in get_compile_errors("run/scenario.yaml")
    assert rigkit.load("run/scenario.yaml", emulate=True).emulated.keys() == set(summary["emulated"])


@pytest.mark.slow
@needs_ur
def test_run_with_no_world_reports_measured_metrics():
    # The mean is over less than a breath, and these emulators breathe from their own start, not from the run's.
    Path("still.yaml").write_text("{extends: ultrasound-scan, components: {patient: {breathing: null, height: 0.135}}}")
    with start_cli("emulate", "still.yaml", *HARDWARE[1:], "--json") as emulators:
        try:
            address = json.loads(emulators.stdout.readline())
            assert "--yes" in run_cli("run", *HARDWARE, *format_set_options(address), code=2).stderr
            summary = run_cli_scenario(
                *HARDWARE,
                *format_set_options(address | get_relaxed_settings()),
                "--duration",
                7,
                "--yes",
                "--no-record",
            )
        finally:
            emulators.send_signal(signal.SIGINT)
    assert emulators.returncode == 130
    assert (summary["metrics_source"], summary["emulated"]) == ("measured", [])
    assert summary["metrics"]["force_mean_n"] == pytest.approx(10, abs=0.5)
    assert summary["metrics"]["contact_fraction"] == 1


@pytest.mark.slow
@needs_ur
@pytest.mark.parametrize(
    "fault",
    [
        *(f"{name}:{fault_type}" for name in ("wrist", "arm") for fault_type in rigkit.Emulator.faults),
        "arm:protective_stop",
    ],
)
def test_fault_in_contact_ends_the_scan_within_three_seconds(fault, children):
    scenario = {"extends": "ultrasound-scan", "components": {"patient": {"breathing": None, "height": 0.143}}}
    settings = get_relaxed_settings() | {"arm.start_check": "none"}
    plan = rigkit.load(scenario, profiles=["hardware", "no-images"], settings=settings, emulate=True)
    summary = rigkit.Rig(plan, out="run", faults=[f"{fault}@2"]).run()
    device = fault.partition(":")[0]
    assert summary.exit_code == 3
    assert summary.reason.startswith((f"{device}:", f"{device}."))
    assert 2 <= summary.stop_s <= summary.time_s < 5
    assert summary.metrics["force_peak_n"] > 5
    assert summary.metrics["force_final_n"] == 0 or (device == "arm" and "Check where the tool is" in summary.reason)
    assert rigkit.Recording("run").figures["summary"]["reason"] == summary.reason
    assert not children()


@pytest.mark.slow
@needs_ur
def test_no_process_outlives_an_emulated_run_that_is_killed():
    with start_cli("run", *HARDWARE, "--emulate", *format_set_options(get_relaxed_settings()), "--out", "run") as run:
        wait_until_recorded("run", 1.0)
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(children) == 6  # The writer, the emulators and the UR driver, each with its supervisor.
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))


@pytest.mark.slow
def test_configured_device_is_never_contacted_and_no_variable_is_read(monkeypatch):
    monkeypatch.delenv("NOT_SET", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as configured:
        configured.setblocking(False)
        address = {"host": "127.0.0.1", "port": configured.getsockname()[1]}
        camera = address | {"password": "${NOT_SET}", "channel": "${NOT_SET}"}
        scenario = make_device_scenario("hikvision", camera, probe={"use": "openigtlink", **address})
        summary = rigkit.run(scenario, emulate=True, duration=0.5, record=False)
        with pytest.raises(BlockingIOError):
            configured.accept()
    assert summary.status == "completed"
    assert "it.channel takes its default" in summary.warnings[0]


class Unemulated(Arm):
    def open(self):
        raise AssertionError("real hardware was opened")

    state = servo = halt = open


@pytest.mark.slow
def test_device_with_no_emulator_falls_back_to_the_simulated_one():
    settings = {"arm": {"use": Unemulated, "tool": [0, 0, 0.1], "max_age": AGE}, "wrist.max_age": AGE}
    settings |= {"patient.stiffness": 900, "patient.height": 0.14, "patient.breathing": None}
    plan = rigkit.load("ultrasound-scan", profiles=["hardware"], settings=settings, emulate=True, duration=3.5)
    with rigkit.Rig(plan) as rig:
        assert rig.emulation.call("patient", lambda world: world.settings.stiffness) == 900
        summary = rig.run()
    assert summary.status == "completed"
    assert "arm: Unemulated has no emulator, so sim.arm stands in for it" in summary.warnings
    assert (round(summary.metrics["force_peak_n"], -1), summary.metrics["force_final_n"]) == (10, 0)


@pytest.mark.slow
def test_invalid_emulation_or_fault_is_rejected():
    assert "cannot be emulated" in get_compile_errors(
        make_device_scenario(Unemulated, {"tool": [0, 0, 0.1]}), emulate=True
    )
    assert "was removed" in get_compile_errors(
        "ultrasound-scan", profiles=["hardware"], settings={"patient.stiffness": 900}
    )
    plan = rigkit.load("ultrasound-scan", profiles=["hardware"], emulate=True)
    for fault, cause in (("wrist:protective_stop@1", "has no fault"), ("wrist:freeze@2-1", "must end after")):
        with pytest.raises(rigkit.InputError, match=cause):
            rigkit.Rig(plan, faults=[fault])
    with pytest.raises(rigkit.InputError, match="real devices"):
        rigkit.Rig(make_device_scenario("hikvision", {"host": "127.0.0.1"}), faults=["it:freeze@1"])
    assert "no real device" in run_cli("check", "ultrasound-scan", "--connect", code=2).stderr


def test_no_shipped_driver_has_a_default_address(monkeypatch):
    for name in ("UR_HOST", "CAMERA_HOST", "SCANNER_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CAMERA_PASSWORD", PASSWORD)
    assert get_compile_errors("ultrasound-scan", profiles=["hardware"]).count("is not set") == 3
    registry = rigkit.installed()
    for name in registry.emulators.claims:
        fields = registry.components.load(name).Settings.model_fields
        assert any(fields[key].is_required() for key in registry.emulators.load(name).address)


@pytest.mark.slow
def test_killed_emulator_process_ends_the_run():
    plan = rigkit.load(make_device_scenario("ft300.tcp", {}), duration=30, emulate=True)
    with rigkit.Rig(plan) as rig:
        os.kill(rig.emulation.call("it", lambda _: os.getpid()), signal.SIGKILL)
        assert "the emulators failed" in rig.run().reason


def test_real_time_priority_is_used_where_allowed_and_then_restored(monkeypatch):
    def deny_request(*arguments):
        raise PermissionError

    scenario = {"duration": 0.05, "components": {"patient": {"use": "sim.patient"}}}
    with rigkit.Rig(scenario, realtime=True) as rig:
        policy_during_run = os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK
    assert (policy_during_run == os.SCHED_FIFO) == rig.summary.real_time_priority == (not rig.summary.warnings)
    assert os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK == os.SCHED_OTHER
    assert not rigkit.Rig(scenario, realtime=True, priority=False).run().real_time_priority
    monkeypatch.setattr(os, "sched_setscheduler", deny_request)
    summary = rigkit.Rig(scenario, realtime=True, out=Path("run")).run()
    assert (summary.status, summary.real_time_priority) == ("completed", False)
    assert "real-time priority is not allowed" in summary.warnings[0]
