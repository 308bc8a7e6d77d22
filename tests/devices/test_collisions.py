"""An arm stops short of itself, the table, obstacles and other arms, judged by closed forms and by Pinocchio."""

import re

import numpy as np
import pytest

import rigkit
from arm_support import create_scenario, create_script, record_signals

DOWN = [0, -1.3, 1.6, -1.87, -1.57, 0]
"""A UR's joints with the tool pointing down, at negative x."""
ARM = {"model": "ur3e", "tool": [0, 0, 0.1], "joints": DOWN}
MARGIN = 0.005
TOOL_RADIUS = 0.015


def run_arm(arm=None, **options):
    return record_signals(create_scenario(ARM | (arm or {}), **options), "arm.pose")


def create_base_twist(*velocity):
    return {"twist": [*velocity, 0, 0, 0], "frames": {"twist": "base"}}


@pytest.mark.parametrize("table", [0.0, 0.03])
@pytest.mark.parametrize("stop_mode", ["hold", "retract"])
def test_tool_stops_short_of_the_table(table, stop_mode):
    summary, poses = run_arm({"table": table, "stop_mode": stop_mode}, twist=[0, 0, 0.1, 0, 0, 0])
    assert (summary.status, summary.reason) == ("safety_stop", "arm: tool would collide with table")
    assert MARGIN / 2 <= poses[:, 2].min() - table < 2.5 * MARGIN


def test_tip_cannot_enter_the_arms_own_base():
    summary, poses = run_arm({"model": "ur3", "stop_mode": "hold"}, pose_target=[-0.115, 0.0, 0.03, 0, 1, 0, 0])
    assert re.fullmatch(r"arm: \w+ would collide with \w+", summary.reason)
    assert "table" not in summary.reason
    assert np.hypot(*poses[:, :2].T).min() > 0.064 + TOOL_RADIUS


def test_elbow_cannot_pass_through_the_table_while_the_tip_stays_high():
    arm = {"model": "ur5", "joints": [0, -0.3, -1.9, 0, 1.57, 0]}
    summary, poses = run_arm(arm, joint_target=[0, 0.6, -2.6, 0, 1.57, 0])
    assert re.fullmatch(r"arm: (upper_arm|forearm)\w* would collide with table", summary.reason)
    assert poses[:, 2].min() > 0.2


@pytest.mark.parametrize("rate", [5, 125])
def test_fast_arm_cannot_step_over_a_thin_wire(rate):
    start_pose = run_arm(joint_target=DOWN, duration=0.1)[1][0]
    wire = {"cylinder": [0.0005, 0.04], "position": [*(start_pose[:2] + np.array([0, 0.1])), start_pose[2]]}
    arm = {"obstacles": {"wire": wire}, "max_speed": 0.5, "max_lead": 0.2, "stop_mode": "hold", "delay": 0}
    summary, poses = run_arm(arm, rate=rate, **create_base_twist(0, 0.35, 0))
    assert summary.reason == "arm: tool would collide with wire"
    assert poses[:, 1].max() < start_pose[1] + 0.1 - TOOL_RADIUS - MARGIN / 2


def test_arm_passes_close_by_an_obstacle_without_stopping():
    start_pose = run_arm(joint_target=DOWN, duration=0.1)[1][0]
    shelf = {"box": [0.05, 0.1, 0.02], "position": [start_pose[0], start_pose[1] + 0.1, start_pose[2] - 0.017]}
    summary, poses = run_arm({"obstacles": {"shelf": shelf}}, duration=2, **create_base_twist(0, 0.1, 0))
    assert summary.status == "completed"
    assert poses[-1, 1] - poses[0, 1] > 0.18


def test_allowed_contact_is_not_checked():
    summary, poses = run_arm({"allowed_contacts": [["table", "tool"]]}, twist=[0, 0, 0.1, 0, 0, 0])
    assert poses[:, 2].min() < -0.01
    assert "tool" not in summary.reason


def test_back_off_ends_short_of_an_obstacle_and_names_it():
    ceiling = {"box": [0.2, 0.4, 0.02], "position": [-0.38, -0.1, 0.42]}
    summary, poses = run_arm({"obstacles": {"ceiling": ceiling}}, duration=0.2, twist=[0.01] + [0] * 5)
    assert summary.status == "safety_stop"
    assert re.search(r"the back-off ended after .* would collide with ceiling", summary.reason)
    assert 0.01 < poses[-1, 2] - poses[0, 2] < 0.06


def test_arm_that_starts_within_the_margin_can_leave_and_return_but_not_touch():
    start_height = run_arm(joint_target=DOWN, duration=0.1)[1][0, 2]
    table = {"table": start_height - 0.003, "stop_mode": "hold", "allowed_contacts": [["upper_arm_link", "table"]]}
    summary, poses = run_arm(table, twist=lambda now: [0, 0, 0.02 if now > 0.5 else -0.02, 0, 0, 0])
    assert summary.reason == "arm: tool would collide with table"
    assert summary.stop_s > 1
    assert poses[:, 2].min() > table["table"]


def test_simulation_that_starts_in_a_collision_is_refused():
    with pytest.raises(rigkit.InputError, match=r"at the start, \w+ overlaps table by \d+"):
        run_arm({"table": 0.2}, joint_target=DOWN)


def test_model_without_geometry_says_so():
    arm = {"dh": [{"a": 0.3}, {"a": 0.2}], "joints": [0, 1], "table": -0.1}
    (warning,) = rigkit.load(create_scenario(arm, joint_target=[0, 0])).warnings
    assert "has no collision geometry" in warning


def create_two_arms(left_target, right_target, right_base=(-0.75, 0, 0, 0, 0, 1, 0)):
    components = {}
    for name, target, base_pose in (("left", left_target, None), ("right", right_target, right_base)):
        components[f"{name}_script"] = {"use": create_script(joint_target=target)}
        inputs = {"joint_target": f"{name}_script.joint_target"}
        components[name] = {"use": "sim.arm", **ARM, "joints": [1.3, *DOWN[1:]], "inputs": inputs}
        components[name]["base_pose"] = base_pose and list(base_pose)
    return {"rate": 125, "duration": 6, "components": components}


@pytest.mark.parametrize("right_angle", [1.3, -1.2], ids=["one at rest", "both moving"])
def test_arms_stop_short_of_each_other(right_angle):
    scenario = create_two_arms([-1.2, *DOWN[1:]], [right_angle, *DOWN[1:]])
    if right_angle == 1.3:
        scenario["components"]["right"]["joints"] = DOWN
        scenario["components"]["right_script"]["use"] = create_script(joint_target=DOWN)
    summary, left_poses, right_poses = record_signals(scenario, "left.pose", "right.pose")
    assert re.fullmatch(r"(left|right): \w+ would collide with \w+ of (right|left)", summary.reason)
    right_tips = right_poses[:, :2] * -1 + [-0.75, 0]
    assert 2 * TOOL_RADIUS < np.linalg.norm(left_poses[-1, :2] - right_tips[-1]) < 0.4


def test_arms_without_base_poses_are_not_checked_and_say_so():
    summary = rigkit.Rig(create_two_arms(DOWN, DOWN, right_base=None)).run()
    assert summary.status == "completed"
    assert "left: it is not checked for collisions with right. Give each its `base_pose`" in summary.warnings


@pytest.mark.slow
@pytest.mark.parametrize(("robot", "count"), [("ur3e", 40), ("fr3", 40), ("iiwa14", 40), ("so101", 10)])
def test_random_commands_cross_no_limit_and_touch_nothing(data, robot, count):
    random_motion = pytest.importorskip("random_motion")
    outcomes = list(random_motion.run_sequences(data, robot, range(count)))
    assert min(outcome.clearance for outcome in outcomes) > MARGIN / 2
    assert min(outcome.limit_margin for outcome in outcomes) > -1e-8
    assert max(outcome.derivative_ratio for outcome in outcomes) < 1 + 1e-6
    assert sum("would collide" in outcome.reason for outcome in outcomes) >= count / 5
