"""Joint, pose and twist commands, judged by finite differences of the joints of an arm with no servo lag."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rigkit
from arm_support import create_scenario, record_signals
from paths import ROOT

RATE = 125
START = np.array([0, -1.5, 1.2, -1.3, -1.57, 0])
ARM = {"model": "ur3e", "tool": [0, 0, 0.05], "joints": START.tolist(), "delay": 0, "lag": 0}
GOAL = [0.7, -1.7, 1.0, -1.0, -1.2, 1.0]


def run_arm(arm=None, **options):
    """Return the summary, the joints and the poses of a run."""
    return record_signals(create_scenario(ARM | (arm or {}), **options), "arm.joints", "arm.pose")


def compute_peak(values, order, rate=RATE):
    return np.abs(np.diff(values, order, axis=0)).max(axis=0) * rate**order


def assert_within_limits(joints, speed=1.0, acceleration=8.0, jerk=500.0, rate=RATE):
    for order, limit in enumerate((speed, acceleration, jerk), 1):
        assert np.all(compute_peak(joints, order, rate) <= np.multiply(limit, 1 + 1e-4)), f"derivative {order}"


def compute_tip_speed(poses):
    return np.linalg.norm(np.diff(poses[:, :3], axis=0), axis=1).max() * RATE


def test_joint_target_is_reached_on_a_straight_line_and_held():
    summary, joints, poses = run_arm(joint_target=GOAL, duration=4)
    assert summary.status == "completed"
    assert joints[-50:] == pytest.approx(np.tile(GOAL, (50, 1)), abs=1e-9)
    progress = (joints - START) / (GOAL - START)
    assert np.ptp(progress, axis=1).max() < 1e-6
    assert_within_limits(joints)
    assert 0.2 < compute_tip_speed(poses) <= 0.25


def test_move_of_one_joint_takes_the_time_of_an_optimal_jerk_limited_profile():
    limits = {"max_joint_speed": 0.5, "max_joint_acceleration": 1, "max_joint_jerk": 4}
    _, joints, _ = run_arm(limits, joint_target=[*START[:5], 1.0], duration=4)
    moving_ticks = np.flatnonzero(np.abs(np.diff(joints[:, 5])) > 1e-12)
    assert np.ptp(moving_ticks) / RATE == pytest.approx(1 / 0.5 + 0.5 / 1 + 1 / 4, abs=0.02)


@pytest.mark.parametrize("rate", [30, 125, 500])
@pytest.mark.parametrize("command", ["joint_target", "pose_target", "twist"])
def test_slow_and_jumpy_policy_moves_smoothly(command, rate):
    def draw_command(now):
        values = np.random.default_rng(int(now * 4)).uniform(-1, 1, 6)
        orientation = Rotation.from_rotvec(0.2 * values[3:]) * Rotation.from_quat([0.7071, 0.7071, 0, 0])
        return {
            "joint_target": START + 0.2 * values,
            "pose_target": [*np.add([-0.3, -0.13, 0.3], 0.04 * values[:3]), *orientation.as_quat()],
            "twist": values * [0.1, 0.1, 0.1, 0.5, 0.5, 0.5],
        }[command]

    limits = {"max_joint_speed": 0.6, "max_joint_acceleration": [2, 2, 2, 4, 4, 4], "max_joint_jerk": 40}
    summary, joints, _ = run_arm(limits | {"stop_mode": "hold"}, duration=2, rate=rate, **{command: draw_command})
    assert summary.status == "completed"
    assert np.ptp(joints, axis=0).min() > 0.005
    assert_within_limits(joints, 0.6, [2, 2, 2, 4, 4, 4], 40, rate)


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(0.2, 3), st.floats(0.5, 50), st.floats(2, 5000))
def test_control_passes_between_commands_and_to_a_stop_without_a_jump(seed, speed, acceleration, jerk):
    def draw_values(now):
        return np.random.default_rng([seed, int(now * 7)]).uniform(-1, 1, 6)

    limits = {"max_joint_speed": speed, "max_joint_acceleration": acceleration, "max_joint_jerk": jerk}
    summary, joints, _ = run_arm(
        limits | {"stop_mode": "hold"},
        duration=1,
        twist=lambda now: draw_values(now) * [0.1, 0.1, 0.1, 0.5, 0.5, 0.5],
        joint_target=lambda now: START + 0.3 * draw_values(now),
        pose_target=[-0.3, -0.1, 0.3, 0.7071, 0.7071, 0, 0],
        mode=lambda now: ("twist", "joint_target", "pose_target")[int(abs(draw_values(now)[0]) * 2.99)],
    )
    assert "safe state" not in summary.reason
    assert_within_limits(joints, speed, acceleration, jerk)
    assert np.ptp(joints[-3:], axis=0).max() < 1e-9


def test_pose_target_is_reached_in_the_base_frame():
    target = [-0.25, 0.1, 0.15, *(Rotation.from_euler("xz", [3.0, 1.2]).as_quat())]
    _, _, poses = run_arm(pose_target=target, duration=4)
    assert poses[-1, :3] == pytest.approx(target[:3], abs=1e-5)
    assert (Rotation.from_quat(poses[-1, 3:]).inv() * Rotation.from_quat(target[3:])).magnitude() < 1e-5


def test_pose_target_in_the_tool_frame_is_relative_to_the_start_and_does_not_run_on():
    turn = Rotation.from_rotvec([0, 0, 0.3])
    _, _, poses = run_arm(pose_target=[0.02, 0, 0.05, *turn.as_quat()], frames={"pose_target": "tool"}, duration=3)
    start = Rotation.from_quat(poses[0, 3:])
    assert poses[-1, :3] == pytest.approx(poses[0, :3] + start.apply([0.02, 0, 0.05]), abs=1e-5)
    assert (Rotation.from_quat(poses[-1, 3:]).inv() * start * turn).magnitude() < 1e-5


def test_twist_in_the_base_frame_keeps_its_direction_while_the_tool_turns():
    twist = [0, 0.03, 0, 0, 0, 0.4]
    scenario = create_scenario(ARM | {"stop_mode": "hold"}, twist=twist, frames={"twist": "base"}, duration=2)
    _, poses, applied = record_signals(scenario, "arm.pose", "arm.applied_twist")
    assert poses[-1, :3] - poses[0, :3] == pytest.approx([0, 0.06, 0], abs=5e-4)
    rotation = Rotation.from_quat(poses[-1, 3:]) * Rotation.from_quat(poses[0, 3:]).inv()
    assert rotation.as_rotvec() == pytest.approx([0, 0, 0.8], abs=5e-3)
    assert applied[100] == pytest.approx(twist)
    assert rigkit.load(scenario).signals["arm.applied_twist"].port.frame == "base"


@pytest.mark.parametrize(
    ("command", "stop_mode", "lift"),
    [("twist", None, 0.08), ("twist", "hold", 0), ("joint_target", None, 0), ("joint_target", "retract", 0.08)],
)
def test_stop_mode_defaults_to_retract_only_for_a_twist(command, stop_mode, lift):
    low_start = {"joints": [0, -1.3, 1.6, -1.87, -1.57, 0], "stop_mode": stop_mode}
    value = [0.02, 0, 0, 0, 0, 0] if command == "twist" else [0.3, *low_start["joints"][1:]]
    summary, _, poses = run_arm(low_start, duration=0.3, **{command: value})
    assert summary.status == "completed"
    assert poses[-1, 2] - poses[0, 2] == pytest.approx(lift, abs=0.002)


def test_target_just_beyond_a_joint_limit_is_clamped_with_a_warning():
    summary, joints, _ = run_arm({"joint_limits": {"wrist_3_joint": [-1, 0.5]}}, joint_target=[*START[:5], 0.6])
    assert summary.status == "completed"
    assert joints[:, 5].max() == pytest.approx(0.5, abs=1e-8)
    assert any("wrist_3_joint at 0.600 rad, so it is clamped" in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ({"joint_target": [0, -90, 90, -90, -90, 0]}, "shoulder_lift_joint at -90.000 rad.*degrees"),
        ({"joint_target": [*START[:5], 90]}, "more than three turns away"),
        ({"pose_target": [300, 0, 200, 1, 0, 0, 0]}, "out of reach"),
        ({"pose_target": [-0.3, 0, 0.2, 0, 0, 0, 0]}, "quaternion of length 0"),
        ({"twist": np.zeros(6), "joint_target": GOAL, "mode": "twsit"}, 'Did you mean "twist"'),
    ],
)
def test_mistaken_command_stops_the_run_before_any_motion(command, cause):
    summary, joints, _ = run_arm(**command)
    assert summary.status == "safety_stop"
    assert re.search(cause, summary.reason)
    assert np.ptp(joints, axis=0).max() == 0


def test_joint_target_of_another_length_never_reaches_the_arm():
    summary, joints, _ = run_arm(joint_target=[0, 0, 0])
    assert summary.status == "fault"
    assert "script.joint_target" in summary.reason
    assert np.ptp(joints, axis=0).max() == 0


@pytest.mark.parametrize("command", [{"joint_target": [0, -1.2, 1.5, -1.3, -1.57, 0]}, {"twist": [0, 0, 0.1, 0, 0, 0]}])
def test_braking_ends_inside_the_workspace(command):
    summary, _, poses = run_arm({"workspace": [[-1, -1, 0.22], [1, 1, 1]], "stop_mode": "hold"}, **command)
    assert "leave the workspace" in summary.reason
    assert 0.22 <= poses[:, 2].min() < 0.225


def test_configured_tip_limits_apply_to_targets():
    summary, _, poses = run_arm({"max_speed": 0.05, "max_travel": 0.1}, joint_target=GOAL)
    assert "max_travel is 0.1 m" in summary.reason
    assert 0.045 < compute_tip_speed(poses) <= 0.05
    assert 0.098 < np.linalg.norm(poses[-1, :3] - poses[0, :3]) <= 0.1


def test_arm_that_does_not_follow_a_target_is_stopped():
    summary, _, _ = run_arm({"lag": 0.5}, joint_target=GOAL)
    assert "does not follow its commands" in summary.reason


def test_five_joints_reach_the_position_and_warn_of_the_orientation():
    table = [
        {"d": 0.2, "alpha": np.pi / 2},
        {"a": 0.25},
        {"a": 0.25},
        {"alpha": np.pi / 2},
        {"d": 0.08},
    ]
    arm = {"model": None, "dh": table, "joints": [0, 1.0, -1.5, 0.5, 0]}
    sideways = Rotation.from_euler("x", np.pi - 0.4).as_quat()
    summary, _, poses = run_arm(arm, pose_target=[0.35, 0.0, 0.15, *sideways])
    assert poses[-1, :3] == pytest.approx([0.35, 0.0, 0.15], abs=1e-4)
    assert any("5 joints miss the orientation" in warning for warning in summary.warnings)
    _, _, poses = run_arm(arm, twist=[0, 0.03, 0, 0, 0, 0], frames={"twist": "base"})
    assert poses[-1, :3] - poses[0, :3] == pytest.approx([0, 0.15, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("arm", "commands", "cause"),
    [
        ({}, {"twist": np.zeros(6), "joint_target": GOAL}, "wire `mode` too"),
        ({"joints": [0, 0, 0]}, {}, "`joints` has 3 values, and needs 6: shoulder_pan_joint"),
        ({"joints": [0, 0, 4, 0, 0, 0]}, {}, "elbow_joint would start at 4.000 rad"),
        ({"joint_limits": {"elbow": [0, 1]}}, {}, 'Did you mean "elbow_joint"'),
        ({"joint_limits": {"elbow_joint": [4, 5]}}, {}, "leaves elbow_joint no range"),
        ({"max_joint_speed": [1, 1]}, {}, "`max_joint_speed` has 2 values"),
        ({"allowed_contacts": [["tol", "table"]]}, {}, 'Did you mean "tool"'),
        ({"obstacles": {"wall": {"position": [1, 0, 0]}}}, {}, "give one of `box`, `sphere` and `cylinder`"),
        ({"base_pose": [0, 0, 1, 1, 0, 0, 0], "gravity": [0, 0, -9.81]}, {}, "180 degrees from what `base_pose`"),
    ],
)
def test_bad_setting_does_not_compile(arm, commands, cause):
    with pytest.raises(rigkit.InputError, match=re.escape(cause)):
        rigkit.load(create_scenario(ARM | arm, **commands or {"joint_target": GOAL}))


def test_no_source_sets_ruckigs_waypoints_which_it_would_upload():
    sources = [path for name in ("framework", "devices", "plugins") for path in (ROOT / name).rglob("*.py")]
    texts = [text for text in (path.read_text(encoding="utf-8") for path in sources) if "import ruckig" in text]
    assert texts
    assert not any(re.search(r"(?<!`)intermediate_positions", text) for text in texts)


def test_force_control_takes_over_from_a_fast_move_within_the_usual_limits():
    scenario = create_scenario(
        ARM | {"start_check": "none", "stop_mode": "hold"},
        duration=2,
        twist=np.zeros(6),
        joint_target=GOAL,
        mode=lambda now: "twist" if 1 < now < 1.5 else "joint_target",
    )
    scenario["components"] |= {
        "patient": {"use": "sim.patient", "position": [1, 1]},
        "wrist": {"use": "sim.force_torque"},
        "contact": {"use": "payload", "inputs": {"wrench": "wrist.wrench", "pose": "arm.pose"}},
    }
    summary, joints = record_signals(scenario | {"limits": [{"signal": "contact.wrench", "force": 15}]}, "arm.joints")
    assert summary.status == "completed"
    assert np.abs(joints[120] - joints[119]).max() * RATE > 0.3
    assert np.ptp(joints[150:185], axis=0).max() < 1e-9
    assert_within_limits(joints)
