"""The back-off keeps to its bounds, never presses harder, and reports what it could not do."""

import numpy as np
import pytest

import fake_components
import rigkit
from hazards import FORCE_LIMIT, CartesianArm, draw_hazard, run_scan
from rigkit_devices.arm import CollisionChecker
from rigkit_devices.arm.motion import JointMotion
from rigkit_devices.robot.universal_robots import get_ur_table

STILL_BLOCK = {"patient.shape": "block", "patient.breathing": None}


def run_lateral_move(arm, limits=(), duration=1):
    """Slide an arm with no force sensor along its x axis, and return the summary and its positions."""
    components = {
        "world": {"use": "sim.patient", "position": [-1, 0]},
        "arm": {"use": "sim.arm", "inputs": {"twist": "motion.command"}, **arm},
        "motion": {"use": "handover", "type": "twist", "phases": {"slide": {"add": [0.01, 0, 0, 0, 0, 0]}}},
    }
    scenario = {"rate": 125, "duration": duration, "components": components, "limits": list(limits)}
    rig = rigkit.Rig(scenario)
    positions = []
    rig.listen("arm.pose", lambda pose: positions.append(pose[:3]))
    return rig.run(), np.array(positions)


@pytest.mark.parametrize(
    ("settings", "limits"),
    [({"workspace": [[0.3, -0.1, 0.48], [0.5, 0.1, 0.6]]}, []), ({}, [{"signal": "arm.pose", "min_z": 0.48}])],
)
def test_back_off_ends_at_the_workspace_or_a_pose_limit_and_says_so(settings, limits):
    upside_down = {"model": "ur5e", "start": [0.4, 0, 0.5], "start_rotation": [3.14159, 0, 0]}
    summary, positions = run_lateral_move(upside_down | settings, limits)
    assert 0.48 <= positions[:, 2].min() < 0.482
    assert summary.status == "safety_stop"
    assert "the back-off ended after 0.019 m of 0.08 m: it reached the edge of its workspace" in summary.reason


def test_tool_that_stops_at_the_side_of_the_workspace_still_lifts():
    summary = run_scan({"arm.workspace": [[0, -1, 0], [1, 0.03, 1]]}, out="run")
    positions = rigkit.Recording("run")["arm.pose"].values
    assert "would leave the workspace at y" in summary.reason
    assert "back-off" not in summary.reason
    assert positions[:, 1].max() < 0.0305
    assert rigkit.Recording("run")["patient.clearance"].values[-1] > 0.05


def test_back_off_keeps_to_a_speed_limit():
    summary, positions = run_lateral_move({}, [{"signal": "arm.applied_twist", "speed": 0.02}])
    assert summary.status == "completed"
    assert np.abs(np.diff(positions[:, 2])).max() * 125 < 0.0201
    assert positions[-1, 2] - positions[0, 2] == pytest.approx(0.08, abs=0.0015)


ELBOW_JOINTS = [2.9, -1.57, 1.57, -1.57, -1.57, 0]


def create_links_with_elbow_limit():
    links = get_ur_table("ur3")
    links[2] = links[2].model_copy(update={"lower": 1.5, "upper": 1.64})
    return links


def test_arm_does_not_move_where_a_joint_limit_would_block_its_back_off():
    summary, positions = run_lateral_move(
        {"dh": [link.model_dump() for link in create_links_with_elbow_limit()], "joints": ELBOW_JOINTS}
    )
    assert "too near a joint limit to back off" in summary.reason
    assert np.ptp(positions, axis=0).max() == 0


def test_command_holds_the_path_when_a_joint_limit_blocks_a_back_off():
    table = [link.model_dump() for link in create_links_with_elbow_limit()]
    model = rigkit.lowlevel.create_component("sim.arm", {"dh": table, "joints": ELBOW_JOINTS}).model
    motion = JointMotion(model, 0.008, CollisionChecker(model))
    motion.start_from(ELBOW_JOINTS)
    start = motion.pose.copy()
    for height in np.linspace(0, 0.08, 100):
        motion.retreat_to(start + [0, 0, height, 0, 0, 0, 0])  # noqa: RUF005
    reached = motion.kinematics.compute_pose(motion.command)
    assert reached[:2] == pytest.approx(start[:2], abs=1e-5)
    assert 0 < reached[2] - start[2] < 0.04


@pytest.mark.parametrize("duration", [0.75, 1.6], ids=["during the start check", "after it"])
@pytest.mark.parametrize(("stiffness", "angle"), [(500, 0.8), (1500, 1.05), (3000, 1.25)])
def test_back_off_towards_the_body_reverses_and_is_reported(stiffness, angle, duration):
    patient_settings = {"patient.position": [0.5, 0], "patient.height": 0.15, "patient.stiffness": stiffness}
    arm = {"arm.model": "ur5", "arm.start": [0.5, 0.15, 0.06], "arm.start_rotation": [angle, 0, 0]}
    summary = run_scan(patient_settings | arm | {"patient.shape": "block"}, duration=duration)
    assert summary.status == "safety_stop"
    assert "the back-off ended after" in summary.reason
    assert "opposing it" in summary.reason
    assert summary.metrics["force_final_n"] == 0
    assert 1 < summary.metrics["force_peak_n"] < FORCE_LIMIT


@pytest.mark.parametrize(
    ("duration", "cause"), [(0.7, "axis may be flipped"), (1.45, "`tool_rotation`"), (10, "`tool_rotation`")]
)
@pytest.mark.parametrize("stiffness", [1500, 15_000])
def test_flipped_tool_does_not_back_off_into_the_body(stiffness, duration, cause):
    arm = {"use": CartesianArm, "flipped": True, "home": [0.31, 0, 0.12]}
    summary = run_scan(STILL_BLOCK | {"arm": arm, "patient.stiffness": stiffness}, duration=duration)
    assert summary.status == "safety_stop"
    assert cause in summary.reason
    assert summary.metrics["force_peak_n"] < 15
    assert summary.metrics["force_final_n"] == 0


def test_blind_back_off_that_leads_sideways_only_retraces_the_way_in():
    arm = {"use": CartesianArm, "home": [0.31, 0.14, 0.06], "tilt": [1.3, 0, 0]}
    summary = run_scan(STILL_BLOCK | {"arm": arm}, faults=["wrist:nan@2.5"])
    assert "has no force signal to guard it" in summary.reason
    assert summary.metrics["force_peak_n"] == 0


def test_body_that_rises_faster_than_the_back_off_does_not_halt_it():
    deep_breathing = {
        "patient.breathing": {"depth": 0.06, "per_minute": 15},
        "arm.back_off_speed": 0.03,
        "arm.back_off": 0.12,
    }
    summary = run_scan(deep_breathing | {"arm.start": [0.31, 0, 0.1], "patient.stiffness": 500}, duration=4.3)
    assert "is over; then while stopping, contact.wrench crossed its force limit" in summary.reason
    assert "opposing" not in summary.reason
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.parametrize(
    "short_back_off", [{"arm.back_off": 0.005}, {"patient.stiffness": 1000, "arm.back_off": 0.009}]
)
def test_contact_that_remains_is_reported(short_back_off):
    summary = run_scan(STILL_BLOCK | {"patient.stiffness": 500} | short_back_off, duration=10)
    reported = float(summary.reason.split("contact remains after the back-off: wrist.wrench shows ")[1].split()[0])
    assert summary.status == "safety_stop"
    assert summary.metrics["force_final_n"] > 0.5
    assert reported == pytest.approx(summary.metrics["force_final_n"], abs=0.3)


def test_body_that_keeps_up_with_the_back_off_is_not_taken_for_an_offset():
    rising_body = {"patient.drift": [0, 0, 0.01], "arm.start": [0.31, 0, 0.125], "arm.back_off_speed": 0.01}
    summary = run_scan(STILL_BLOCK | rising_body | {"control.force": 4, "arm.back_off": 0.02}, duration=4)
    assert "contact remains after the back-off" in summary.reason
    assert 3 < summary.metrics["force_final_n"] < 10


def test_limit_that_is_crossed_while_stopping_is_in_the_status_and_the_reason():
    scenario = fake_components.make_chain_scenario({"says": lambda now: 5.0 if now > 1.05 else 1.0}, duration=1)
    scenario["components"]["sink"]["on_stop"] = iter([False] * 20 + [True]).__next__
    summary, _ = fake_components.run_scenario(scenario | {"limits": [{"signal": "sensor.out", "max": 2}]})
    assert summary.status == "safety_stop"
    assert summary.reason.endswith("is over; then while stopping, sensor.out crossed its max limit: 5 is above 2")


def test_arm_that_never_moved_backs_off_from_a_body_that_presses_on_it():
    rising_body = {"patient.breathing": None, "patient.drift": [0, 0, 0.01], "arm.start": [0.31, 0, 0.11]}
    summary = run_scan(rising_body | {"control.force": 0, "control.axes": [], "sweep.gain": 0, "sweep.speed": 0})
    assert summary.reason.startswith("contact.wrench crossed its force limit")
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_run_that_crossed_its_limit_or_ended_in_contact_is_never_completed(first_seed):
    outcomes = set()
    for seed in range(first_seed, first_seed + 30):
        summary = run_scan(**draw_hazard(np.random.default_rng(seed)))
        is_unsafe = summary.metrics["force_peak_n"] > FORCE_LIMIT or summary.metrics["force_final_n"] > 0.5
        assert not (is_unsafe and summary.status == "completed"), (seed, summary.metrics)
        assert "Error" not in summary.reason
        outcomes.add((is_unsafe, summary.status == "completed"))
    assert {(True, False), (False, True)} <= outcomes
