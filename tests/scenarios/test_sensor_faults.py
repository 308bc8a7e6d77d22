"""A force sensor that gives fresh samples with wrong values stops the run, and a healthy one never does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fake_components
import rigkit
from emulation_support import get_relaxed_settings, needs_ur
from hazards import CartesianArm, draw_channel_fault, draw_tissue, run_scan
from runners import run_cli_scenario

NOISE = np.array([0.1, 0.1, 0.1, 0.005, 0.005, 0.005])
OFFSET = np.array([12, -19, 6, 0.4, -0.2, 0.1])


def play_readings(readings):
    """Run a third party's sensor that gives `readings` at 100 Hz, under a limit that they never reach."""
    sensor = {
        "use": fake_components.Script,
        "kind": rigkit.Wrench,
        "says": lambda now: readings[round(now * 100) % len(readings)],
    }
    scenario = {"components": {"cell": sensor}, "limits": [{"signal": "cell.out", "force": 1000}]}
    return fake_components.run_scenario(scenario | {"rate": 100, "duration": (len(readings) - 1) / 100})[0]


def draw_readings(seed, sample_count, resolution=0.0):
    readings = OFFSET + np.random.default_rng(seed).normal(0, NOISE, (sample_count, 6))
    return np.round(readings / (resolution * NOISE)) * resolution * NOISE if resolution else readings


@given(st.integers(0, 5), st.integers(0, 150), st.sampled_from([0, 0.1, 0.2]), st.integers(0, 1000))
def test_stuck_channel_is_named_within_a_third_of_a_second(channel, first_index, resolution, seed):
    readings = draw_readings(seed, 200, resolution)
    readings[first_index:, channel] = readings[first_index, channel]
    summary = play_readings(readings)
    assert summary.status == "safety_stop"
    assert summary.reason.startswith(f"cell.out is stuck or saturated: {rigkit.Wrench.fields[channel]} was")
    assert first_index / 100 < summary.stop_s <= first_index / 100 + (0.16 if first_index > 50 else 0.33)


@given(st.sampled_from([0, 0.1, 0.5, 1, 2, 4, 20]), st.integers(1, 12), st.integers(0, 1000))
def test_coarse_or_slowly_updated_sensor_is_healthy(resolution, hold_count, seed):
    readings = np.repeat(draw_readings(seed, 600 // hold_count, resolution), hold_count, axis=0)
    assert play_readings(readings).status == "completed"


def test_ideal_sensor_and_one_with_fewer_axes_are_healthy():
    press = np.outer(np.clip(np.sin(np.arange(600) / 40), 0, None), [0.3, 0, -10, 0, 0.1, 0])
    assert play_readings(press).status == "completed"
    assert play_readings(press + draw_readings(0, 600) * [0, 0, 0, 1, 1, 1]).status == "completed"
    assert play_readings(draw_readings(0, 600) * [1, 1, 1, 0, 0, 0]).status == "completed"
    assert play_readings(draw_readings(0, 600) * [0, 0, 1, 0, 0, 0]).status == "completed"
    assert "fz was 0" in play_readings(draw_readings(0, 600) * [1, 1, 0, 1, 1, 1]).reason


@pytest.mark.parametrize("stride", [1, 7])
@pytest.mark.parametrize("name", ["0-steady-state", "1-baseline", "3-vibrations-contact"])
def test_real_force_log_is_healthy_forwards_and_backwards(data, name, stride):
    readings = np.loadtxt(data / f"ultrasound/ft/{name}_wrench.csv", delimiter=",", skiprows=1)[::stride, -6:]
    assert play_readings(readings).status == "completed"
    assert play_readings(readings[::-1]).status == "completed"
    assert "has lost gain" in play_readings(np.concatenate([readings[:90], 0.1 * readings[:90]])).reason


@pytest.mark.parametrize("seed", range(12))
def test_stuck_or_saturated_channel_stops_the_scan_with_the_probe_clear(seed):
    rng = np.random.default_rng(seed)
    summary = run_scan(draw_tissue(rng), faults=[draw_channel_fault(rng)], seed=seed)
    assert summary.status == "safety_stop"
    assert "wrist.wrench" in summary.reason
    assert summary.metrics["force_peak_n"] <= 20
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.parametrize("factor", [0.1, 0.4, -1])
@pytest.mark.parametrize("stiffness", [400, 3000])
def test_wrong_scale_is_detected_from_the_payloads_weight_before_any_contact(stiffness, factor):
    summary = run_scan({"patient.stiffness": stiffness}, faults=[f"wrist:scale={factor}@0"])
    assert summary.status == "safety_stop"
    assert float(summary.reason.split("wrist.wrench showed ")[1].split("%")[0]) == pytest.approx(100 * factor, abs=30)
    assert summary.metrics["force_peak_n"] == 0


@pytest.mark.parametrize("time", [0, 3, 9])
def test_wrong_scale_without_a_payload_or_bias_stops_below_60_newtons(time):
    weightless = {"wrist.mass": 0, "contact.mass": 0, "wrist.bias": [0] * 6}
    summary = run_scan(weightless, faults=[f"wrist:scale@{time}"])
    assert summary.status == "safety_stop"
    assert "wrist.wrench" in summary.reason
    assert summary.metrics["force_peak_n"] <= 60
    assert summary.metrics["force_final_n"] == 0


def test_saturation_that_keeps_its_noise_is_detected_from_displacement():
    from rigkit_devices.sim.force_torque import ForceTorque

    class SaturatingAmplifier(ForceTorque):
        def read(self):
            reading = super().read().copy()
            reading[2] -= min(self.world.wrench[2] + 6, 0)
            return reading

    summary = run_scan({"wrist.use": SaturatingAmplifier, "patient.breathing": None})
    assert summary.reason.startswith("control: wrist.wrench d")
    assert summary.metrics["force_peak_n"] < 40
    assert summary.metrics["force_final_n"] == 0


def run_from_contact(force, stiffness, **settings):
    arm = {"use": CartesianArm, "home": [0.31, 0, 0.1 - force / stiffness], **settings.pop("arm", {})}
    block = {"patient.shape": "block", "patient.stiffness": stiffness, "patient.breathing": None}
    return run_scan(block | {"arm": arm} | {key.replace("_", "."): value for key, value in settings.items()})


@pytest.mark.parametrize(
    ("force", "stiffness", "noise"), [(10, 1500, 0.1), (3, 250, 0.1), (10, 250, 1), (11, 15000, 0.1)]
)
def test_steady_contact_is_not_mistaken_for_bias(force, stiffness, noise):
    summary = run_from_contact(force, stiffness, wrist_noise=noise)
    assert summary.status == "safety_stop"
    assert "started in contact" in summary.reason
    assert "remains" not in summary.reason
    assert summary.metrics["force_peak_n"] == pytest.approx(force, abs=0.2)
    assert summary.metrics["force_final_n"] == 0


def test_start_in_contact_with_no_room_to_lift_is_detected_by_pressing_slightly():
    summary = run_from_contact(8, 1500, arm={"workspace": [[0, -1, 0], [1, 1, 0.095]]})
    assert "had no room to lift" in summary.reason
    assert summary.metrics["force_peak_n"] < 8 + 3


def test_start_in_contact_with_a_known_bias_completes():
    summary = run_from_contact(8, 1000, contact_bias=[12, -19, 6, 0.45, -0.17, -0.06])
    assert summary.status == "completed"
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.2)
    assert summary.metrics["force_peak_n"] < 12


@pytest.mark.slow
def test_start_check_returns_the_tool_to_its_start_and_can_be_turned_off():
    for mode, expected_lift, expected_tilt in (("full", 0.0035, 0.1), ("zero", 0.0035, 0), ("none", 0, 0)):
        summary = run_scan({"arm.start_check": mode, "control.axes": ["z"]}, duration=2.5, out=mode)
        pose = rigkit.Recording(mode)["arm.pose"]
        poses = pose.values[pose.times < summary.stop_s]
        tilts = 2 * np.arccos(np.abs(poses[:, 3:] @ poses[0, 3:]).clip(max=1))
        assert poses[:, 2].max() - 0.145 == pytest.approx(expected_lift, abs=2e-4)
        assert (tilts.max(), tilts[-1]) == pytest.approx((expected_tilt, 0), abs=2e-3)


@pytest.mark.slow
def test_command_line_injects_a_fault_with_a_value_and_the_run_replays():
    arguments = ["--profile", "no-images", "--fault", "wrist:saturate=7@1", "--no-report", "--out", "run"]
    summary = run_cli_scenario("ultrasound-scan", *arguments, code=3)
    assert summary["reason"].startswith("wrist.wrench is stuck or saturated: fz")
    assert 7 < summary["metrics"]["force_peak_n"] < 9
    assert rigkit.replay("run").identical


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("arm:stuck@1", 'no fault "stuck"'),
        ("wrist:stuck=fq@1", 'no channel "fq"'),
        ("wrist:scale=0,1@1", "takes a factor"),
        ("wrist:saturate=-3@1", "takes a range"),
        ("wrist:freeze=2@1", "takes no value"),
    ],
)
def test_fault_with_an_invalid_value_is_rejected(fault, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        run_scan(faults=[fault])


@pytest.mark.slow
@needs_ur
@pytest.mark.parametrize(
    ("profiles", "fault", "cause"),
    [([], "wrist:saturate=3@0", "is stuck or saturated: fz"), (["e-series"], "arm:scale=0.2@0", "change in weight")],
)
def test_distortion_reaches_the_driver_through_its_emulator(profiles, fault, cause):
    scenario = {"extends": "ultrasound-scan", "components": {"patient": {"breathing": None, "height": 0.135}}}
    settings = get_relaxed_settings("arm") if profiles else get_relaxed_settings()
    profiles = ["hardware", "no-images", *profiles]
    plan = rigkit.load(scenario, profiles=profiles, settings=settings, emulate=True, duration=10)
    summary = rigkit.Rig(plan, faults=[fault]).run()
    assert cause in summary.reason
    assert summary.metrics["force_peak_n"] < 12
    assert summary.metrics["force_final_n"] == 0
