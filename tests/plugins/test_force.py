"""The simulated force sensor, payload compensation and the admittance law."""

import numpy as np
import pytest
from scipy import signal
from scipy.spatial.transform import Rotation

import rigkit
from hazards import run_scan
from runners import create_scan_rig, run_scan_scenario, step_to

NOISELESS_SENSOR = {f"wrist.{key}": 0 for key in ("noise", "torque_noise", "drift", "torque_drift")}
IDENTITY_POSE = np.array([0, 0, 0, 0, 0, 0, 1.0])
MOUNT = {"mass": 1.2, "centre": [0.01, -0.02, 0.05], "tip": [0.02, 0.01, 0.14], "rotation": [0.3, -0.2, 1.0]}


def create_reset_component(name, period, **settings):
    component = rigkit.lowlevel.create_component(name, settings)
    component.period = period
    component.reset(0)
    return component


def test_sensor_measures_weight_contact_and_bias_in_its_own_frame():
    settings = NOISELESS_SENSOR | {
        f"{name}.{key}": value for key, value in MOUNT.items() for name in ("wrist", "contact")
    }
    with create_scan_rig(settings) as rig:
        step_to(rig, 8)
        true_wrench, raw, contact, pose = (
            rig[name] for name in ("patient.wrench", "wrist.wrench", "contact.wrench", "arm.pose")
        )
    mount = Rotation.from_rotvec(MOUNT["rotation"])
    weight = (mount * Rotation.from_quat(pose[3:]).inv()).apply([0, 0, -9.81 * 1.2])
    force = mount.apply(true_wrench[:3].copy())
    torque = mount.apply(true_wrench[3:].copy()) + np.cross(MOUNT["tip"], force) + np.cross(MOUNT["centre"], weight)
    assert true_wrench[2] < -9
    assert raw - [12, -19, 6, 0.45, -0.17, -0.06] == pytest.approx([*(force + weight), *torque])
    assert contact == pytest.approx(true_wrench, abs=1e-9)


@pytest.mark.slow
def test_sensor_has_its_configured_rate_noise_and_drift():
    def record_readings(seed, **settings):
        components = {"patient": {"use": "sim.patient"}, "wrist": {"use": "sim.force_torque", **settings}}
        rigkit.Rig(rigkit.load({"rate": 125, "duration": 40, "components": components}, seed=seed), out=f"{seed}").run()
        return rigkit.Recording(f"{seed}")["wrist.wrench"].values

    noisy = record_readings(0, drift=0, torque_drift=0)
    drifting = record_readings(1, noise=0, drift=0.5)
    assert len(noisy) == 4001
    assert noisy.std(axis=0) == pytest.approx([0.1] * 3 + [0.005] * 3, rel=0.05)
    assert np.diff(drifting[::25, :3], axis=0).std() == pytest.approx(0.5 * np.sqrt(0.25), rel=0.1)


def test_payload_compensates_a_real_sensor_in_24_poses(data):
    from rigkit.kit.table import Table

    table = Table(data / "ultrasound/ft/0-calibration_fts-accel.csv")
    raw = np.stack([table.read_column(name) for name in rigkit.Wrench.fields], axis=-1)
    rotations = np.stack([table.read_column(f"r{i}{j}") for i in "123" for j in "123"], axis=-1).reshape(-1, 3, 3)
    bias = [9.077, -1.018, 9.985, 0.433, -0.692, -0.157]
    payload = create_reset_component(
        "payload", 0.01, mass=0.932, centre=[0.0003, 0.0001, 0.0439], tip=[0, 0, 0], bias=bias
    )
    poses = np.hstack([np.zeros((24, 3)), Rotation.from_matrix(rotations).as_quat()])
    residuals = np.array([payload.analyze(0.0, wrench, pose).copy() for wrench, pose in zip(raw, poses, strict=True)])
    assert np.sqrt((residuals[:, :3] ** 2).mean()) < 0.1
    assert np.sqrt((residuals[:, 3:] ** 2).mean()) < 0.005


def test_arm_backs_off_from_a_breathing_body_that_touches_the_probe_during_zeroing():
    summary = run_scan_scenario({"arm.start": [0.31, 0, 0.0901]})
    assert summary.status == "safety_stop"
    assert summary.reason.startswith("contact: the tool started in contact: wrist.wrench changed by")
    assert summary.metrics["force_peak_n"] < 5
    assert summary.metrics["force_final_n"] == 0


def test_zeroing_starts_again_after_a_light_touch():
    hand = {"use": "sim.hand", "at": 0.1, "seconds": 0.3, "strength": 1}
    summary = run_scan_scenario({"hand": hand}, duration=12)
    assert summary.status == "completed"
    assert "zeroing starts again" in summary.warnings[0]
    assert summary.metrics["force_peak_n"] == pytest.approx(10.4, abs=0.3)


@pytest.mark.parametrize("axis", range(6))
def test_each_axis_is_a_mass_spring_and_damper(axis):
    constants = {
        "mass": 4,
        "damping": 200,
        "stiffness": 900,
        "inertia": 0.05,
        "rotary_damping": 3,
        "rotary_stiffness": 8,
    }
    admittance = create_reset_component(
        "admittance", 1e-4, law="fixed", force=0, axes=["x", "y", "z", "rx", "ry", "rz"], **constants
    )
    unit = np.eye(6)[axis]
    twists = np.array([admittance.act(1.5 * unit, IDENTITY_POSE, 0.5 * unit, None).copy() for _ in range(5000)])
    times = np.arange(5001) * 1e-4
    _, expected = signal.step(([1, 0], list(constants.values())[axis // 3 * 3 :][:3]), T=times)
    assert twists == pytest.approx(np.outer(expected[1:], unit), abs=0.005 * expected.max())


def test_non_compliant_axis_follows_only_the_motion_input():
    admittance = create_reset_component("admittance", 0.008, axes=["rz"])
    motion = np.array([0.01, 0.02, 0.03, 0.1, 0.2, 0.0])
    assert admittance.act(np.array([5.0, 5, 5, 1, 1, 0]), IDENTITY_POSE, None, motion).tolist() == motion.tolist()


def test_speed_stays_low_when_the_body_drops_away():
    settings = {"patient.breathing": {"depth": 0.08, "per_minute": 30}, "arm.start": [0.31, 0, 0.16]}
    summary = run_scan(settings, duration=30, out="run")
    recording = rigkit.Recording("run")
    twist = recording["control.twist"]
    clearance = recording["patient.clearance"]
    is_clear = np.convolve(clearance.values > 0, np.ones(10))[twist.ticks] == 10
    assert summary.metrics["force_peak_n"] > 3
    assert twist.values[is_clear, 2].max() <= 0.025
