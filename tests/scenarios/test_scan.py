"""The shipped scan, against the metrics that the README claims. All in simulation."""

import json
from pathlib import Path

import numpy as np
import pytest

import rigkit
from hazards import run_scan
from runners import run_cli_scenario, run_scan_scenario

QUIET_TRACES = ("N", "O")
IRREGULAR_TRACES = ("T", "LT")


def get_trace_settings(data, trace_code):
    (file,) = (data / "ultrasound/breathing").glob(f"*-1-{trace_code}-*.csv")
    return {"file": str(file), "time": "Timestamp", "time_unit": "ms", "column": "z", "unit": "mm"}


@pytest.mark.slow
def test_run_writes_its_directory_and_prints_its_summary(scan_folder):
    printed = run_cli_scenario("ultrasound-scan", "--duration", 8)
    (run_directory,) = Path("runs").iterdir()
    files = {"recording.mcap", "scenario.yaml", "summary.json", "log.jsonl", "report.html"}
    assert {file.name for file in run_directory.iterdir()} == files
    assert printed == json.loads((run_directory / "summary.json").read_text())
    assert (printed["status"], printed["stop_s"], printed["metrics_source"]) == ("completed", 8, "true state")
    assert printed["ticks"] == round(printed["time_s"] * 125) + 1
    phases = [json.loads(line).get("phase") for line in (run_directory / "log.jsonl").read_text().splitlines()]
    assert phases == ["run", "stop", "stopped", None]


@pytest.mark.slow
@pytest.mark.parametrize(("trace_code", "warning_count"), [("N", 1), ("O", 0), ("T", 1), ("LT", 1)])
def test_every_real_trace_runs_as_it_is_saved(data, trace_code, warning_count, capsys):
    breathing = ", ".join(f"{key}: {value}" for key, value in get_trace_settings(data, trace_code).items())
    summary = run_scan_scenario(["patient.stiffness=1500", f"patient.breathing={{{breathing}}}"], duration=60)
    assert summary.status == "completed"
    assert capsys.readouterr().err.count("skipped 1 row whose time does not advance") == warning_count
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("stiffness", [500, 1500, 3000])
@pytest.mark.parametrize("trace_code", QUIET_TRACES)
def test_force_is_held_on_quiet_breathing(data, trace_code, stiffness):
    settings = {"patient.breathing": get_trace_settings(data, trace_code), "patient.stiffness": stiffness}
    for seed in range(3):
        summary = run_scan_scenario(settings, duration=60, seed=seed)
        assert summary.status == "completed"
        assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.2)
        assert summary.metrics["force_sd_n"] <= 0.4
        assert summary.metrics["force_peak_n"] < 15
        assert summary.metrics["contact_fraction"] == 1
    slow_summary = run_scan_scenario(settings | {"arm.lag": 0.08}, duration=60)
    assert slow_summary.status == "completed"
    assert summary.metrics["force_sd_n"] < slow_summary.metrics["force_sd_n"] <= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("stiffness", [500, 1500, 3000])
@pytest.mark.parametrize("trace_code", IRREGULAR_TRACES)
def test_talking_and_laughing_are_held_or_stop_safely(data, trace_code, stiffness):
    summary = run_scan_scenario(
        {"patient.breathing": get_trace_settings(data, trace_code), "patient.stiffness": stiffness}, duration=140
    )
    assert summary.status == "completed" or (stiffness == 3000 and "force limit" in summary.reason)
    assert summary.metrics["force_peak_n"] < 25
    assert summary.metrics["force_final_n"] == 0


def test_force_error_of_the_fixed_law_is_damping_times_the_speed_of_the_skin():
    stiffness = 3000
    damping = 333
    mass = 5
    angular_frequency = 2 * np.pi * 15 / 60
    summary = run_scan_scenario(
        {"patient.stiffness": stiffness, "patient.breathing.depth": 0.016, "control.law": "fixed", "sweep.speed": 0},
        duration=60,
    )
    impedance = 1j * angular_frequency * damping - mass * angular_frequency**2
    expected = 0.008 * abs(1 / (1 / stiffness + 1 / impedance)) / np.sqrt(2)
    assert summary.metrics["force_sd_n"] == pytest.approx(expected, rel=0.05)


def test_force_is_held_with_a_sensor_as_noisy_as_one_newton():
    summary = run_scan_scenario({"wrist.noise": 1, "patient.stiffness": 3000})
    assert summary.status == "completed"
    assert summary.metrics["force_sd_n"] < 1


@pytest.mark.slow
@pytest.mark.parametrize("stiffness", [500, 3000])
@pytest.mark.parametrize("shape", ["torso", "dome", "block", "waves"])
def test_probe_stays_normal_while_it_sweeps(shape, stiffness):
    for path in ([[0, 0.04], [0, -0.04]], [[0.03, 0], [-0.04, 0]]):
        summary = run_scan_scenario({"patient.shape": shape, "patient.stiffness": stiffness, "sweep.path": path})
        assert summary.status == "completed", summary.reason
        assert summary.metrics["tilt_mean_deg"] <= 3


@pytest.mark.parametrize("stiffness", [500, 1500, 3000])
@pytest.mark.slow
def test_probe_that_lands_tilted_on_a_slope_becomes_normal(stiffness):
    tilted = {"arm.start": [0.3, 0.03, 0.145], "arm.start_rotation": [0.1, 0.15, 0], "patient.stiffness": stiffness}
    assert run_scan_scenario(tilted, profiles=["standing"]).metrics["tilt_mean_deg"] <= 1
    assert run_scan_scenario(tilted | {"control.axes": ["z"]}, profiles=["standing"]).metrics["tilt_mean_deg"] > 8


def test_light_touch_on_stiff_curved_tissue_still_settles_on_the_normal():
    settings = {"patient.shape": "dome", "patient.stiffness": 3000, "control.force": 5}
    summary = run_scan_scenario(settings | {"arm.start_rotation": [0, 0.2, 0]}, profiles=["standing"])
    assert summary.metrics["tilt_mean_deg"] <= 1.5


def test_sweep_follows_its_path_at_its_speed_and_can_finish_the_run():
    summary = run_scan({"sweep.path": [[0, 0.03], [0.02, 0.03]], "sweep.repeat": False}, duration=30, out="run")
    assert (summary.status, summary.reason) == ("completed", "sweep: reached the end of its path")
    pose = rigkit.Recording("run")["arm.pose"]
    for time_before_stop, expected in ((1, [0.32, 0.03]), (3.5, [0.31, 0.015])):
        index = np.searchsorted(pose.times, summary.stop_s - time_before_stop)
        assert pose.values[index, :2] == pytest.approx(expected, abs=1e-3)


def test_metrics_agree_with_the_recorded_true_state(scan_folder):
    recording = rigkit.Recording(scan_folder)
    wrench = recording["patient.wrench"]
    tilt = recording["patient.tilt"].values
    force = np.linalg.norm(wrench.values[:, :3], axis=1)
    window = (wrench.times >= wrench.times[force >= 0.5][0] + 3) & (wrench.times < 10)
    assert json.loads((scan_folder / "summary.json").read_text())["metrics"] == pytest.approx(
        {
            "force_mean_n": force[window].mean(),
            "force_sd_n": force[window].std(),
            "tilt_mean_deg": np.degrees(tilt[window]).mean(),
            "contact_fraction": (force[window] >= 0.5).mean(),
            "force_peak_n": force.max(),
            "force_final_n": force[-1],
        }
    )


def test_metrics_are_measured_once_the_world_is_removed():
    rows = [f"{i / 100},0,0,{-8 * (i > 50)},0,0,0" for i in range(600)]
    Path("log.csv").write_text("\n".join(["t,fx,fy,fz,tx,ty,tz", *rows]))
    wrench = {"type": "wrench", "frame": "tool", "columns": ["fx", "fy", "fz", "tx", "ty", "tz"]}
    overrides = dict.fromkeys(["patient", "arm", "wrist", "camera", "probe", "align", "sweep", "control"])
    overrides["contact"] = {"use": "files.table", "file": "log.csv", "time": "t", "outputs": {"wrench": wrench}}
    overrides["contact"]["inputs"] = {"wrench": None, "pose": None}
    summary = rigkit.run({"extends": "ultrasound-scan", "components": overrides}, record=False)
    assert summary.metrics_source == "measured"
    assert (summary.metrics["force_mean_n"], summary.metrics["tilt_mean_deg"]) == (8, None)


def test_run_too_short_to_touch_has_null_metrics():
    metrics = run_scan_scenario(duration=1).metrics
    assert (metrics["force_mean_n"], metrics["contact_fraction"], metrics["force_peak_n"]) == (None, None, 0)
