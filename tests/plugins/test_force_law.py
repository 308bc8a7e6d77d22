"""Force control on any surface, with a calibrated latency, friction and drift. All in simulation."""

import json
from pathlib import Path

import numpy as np
import pytest

import rigkit
from hazards import FORCE_LIMIT, SHAPES, draw_cough, draw_tissue, run_scan
from runners import get_compile_errors


@pytest.mark.parametrize(("stiffness", "shape"), list(zip([250, 2000, 7000, 15_000], SHAPES, strict=True)))
def test_force_is_held_on_a_still_surface_of_any_stiffness(stiffness, shape):
    summary = run_scan({"patient.stiffness": stiffness, "patient.shape": shape, "patient.breathing": None}, duration=20)
    assert summary.status == "completed"
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.3)
    assert summary.metrics["force_sd_n"] <= 0.5


@pytest.mark.parametrize("seed", range(6))
def test_hard_surface_is_held_or_stops_the_run_below_25_newtons(seed):
    rng = np.random.default_rng(seed)
    table = {"patient.position": [0.9, 0.5], "arm.start": [0.31, 0, rng.uniform(0.02, 0.03)]}
    hard = {"patient.stiffness": rng.uniform(15_000, 50_000), "patient.breathing": None}
    tilt = {"arm.start_rotation": [*(rng.uniform(-0.1, 0.1, 2) * (seed > 1)).tolist(), 0]}
    summary = run_scan((table if seed % 2 else hard) | tilt, seed=seed)
    assert 9 < summary.metrics["force_peak_n"] <= (FORCE_LIMIT if summary.status == "completed" else 25)
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stiffness", "first", "second"), [(300, 8, 13.5), (1500, 8, 13.5), (12_000, 4, 10), (1500, 12, 6)]
)
def test_set_point_step_overshoots_by_less_than_a_tenth(stiffness, first, second):
    phases = {
        "first": {"add": [0, 0, -first, 0, 0, 0], "next": [{"to": "second", "after": 12}]},
        "second": {"add": [0, 0, -second, 0, 0, 0]},
    }
    block = {"patient.shape": "block", "patient.breathing": None, "patient.stiffness": stiffness, "sweep.speed": 0}
    steps = {
        "steps": {"use": "handover", "phases": phases},
        "control.force": 0,
        "control.inputs.desired": "steps.command",
    }
    assert run_scan(block | steps, duration=17, out="run").status == "completed"
    wrench = rigkit.Recording("run")["patient.wrench"]
    progress = (-wrench.values[:, 2] - first) / (second - first)
    assert progress[(wrench.times > 12) & (wrench.times < 17)].max() < 1.1
    assert progress[(wrench.times > 14.5) & (wrench.times < 17)].mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("component", ["arm", "contact"])
def test_calibrated_latency_keeps_a_slow_arm_stable(component):
    Path("slow.json").write_text(json.dumps({"format": 1, "latency": {"delay": 0.23, "lag": 0.02}}))
    assert run_scan({"arm.delay": 28}, duration=25).status == "safety_stop"
    summary = run_scan({"arm.delay": 28, f"{component}.calibration": "slow.json"}, duration=25)
    assert summary.status == "completed"
    assert summary.metrics["force_sd_n"] < 1.2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"patient.stiffness": 9000, "control.law": "fixed", "control.damping": 200, "control.force": 5}, "oscillates"),
        ({"arm.max_speed": 0.004, "patient.stiffness": 250, "patient.drift": [0, 0, -0.003]}, "missed its set point"),
    ],
)
def test_oscillation_or_a_missed_set_point_stops_the_run_below_the_limit(settings, cause):
    near_block = {
        "patient.breathing": None,
        "patient.shape": "block",
        "arm.start": [0.31, 0, 0.1005],
        "arm.start_check": "none",
    }
    summary = run_scan(near_block | settings, duration=20)
    assert summary.status == "safety_stop"
    assert cause in summary.reason
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.parametrize("friction", [0, 0.2])
def test_friction_is_estimated_rather_than_mistaken_for_tilt(friction):
    assert run_scan({"patient.friction": friction}, duration=30).metrics["tilt_mean_deg"] < 1.2


@pytest.mark.slow
def test_drift_of_the_force_sensor_is_not_mistaken_for_tilt():
    # Five times the drift accumulates an hour's drift in 150 s.
    drifting = {"wrist.drift": 0.025, "sweep.speed": 0}
    tracked, untracked = (
        run_scan(drifting | {"align.drift": drift}, duration=400, seed=1).metrics["tilt_mean_deg"]
        for drift in (0.025, 0)
    )
    assert untracked > 2.5
    assert tracked < untracked / 2


@pytest.mark.slow
def test_healthy_runs_with_a_noisy_sensor_complete():
    for seed in range(30):
        summary = run_scan(draw_tissue(np.random.default_rng(seed)) | {"wrist.noise": 1}, seed=seed)
        assert summary.status == "completed", (seed, summary.reason)
        assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.6)


def make_constant_setpoint(add):
    steps = {"use": "handover", "phases": {"press": {"add": add}}}
    return {"steps": steps, "control.inputs.desired": "steps.command"}


@pytest.mark.parametrize(
    ("scenario", "settings", "cause"),
    [
        ("ultrasound-scan", {"control.force": 30}, "set point of 30 N is not below the force limit of 15 N"),
        ("ultrasound-scan", make_constant_setpoint([0, 0, -6, 0, 0, 0]), "set point of 16 N"),
        ("ultrasound-guided", {"guide.most": 20}, "most=20 is not below the force limit of 15 N"),
        ("ultrasound-scan", make_constant_setpoint(-5), "a wrench needs 6 numbers: [fx, fy, fz, tx, ty, tz]"),
        ("ultrasound-scan", make_constant_setpoint([0, 0, 0, 50, 0, 0]), "a torque of 50 N m, above the maximum of 10"),
    ],
)
def test_set_point_that_cannot_work_does_not_compile(scenario, settings, cause):
    assert cause in get_compile_errors(scenario, settings=settings)


@pytest.mark.parametrize("stiffness", [300, 1500])
def test_cough_is_held_on_soft_tissue(stiffness):
    summary = run_scan(**draw_cough(np.random.default_rng(0), Path("cough.csv"), stiffness))
    assert summary.status == "completed"
    assert 11 < summary.metrics["force_peak_n"] < FORCE_LIMIT
