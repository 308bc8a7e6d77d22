"""The policy `trajectory`, and passing control between it and other controllers."""

import contextlib
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from arm_support import record_signals
from rigkit.testing import Conformance
from rigkit_devices.sim.arm import SimArm
from rigkit_plugins.motion.trajectory import Trajectory
from runners import get_compile_errors

PERIOD = 0.008
HOME = [0, -1.57, 1.57, -1.57, -1.57, 0]
"""The UR3e's tool points down from [-0.299, -0.131, 0.153] m."""
UR3E = {"model": "ur3e", "tool": [0, 0, 0.15], "joints": HOME}
SO101 = {"model": "so101", "tool": None, "joints": [0, -0.2, 0, 1.4, 0]}
UNKNOWN_START = {"joints": None}
DOWN = [1, 0, 0, 0]
GRIPPER_INPUTS = {name: f"gripper.{name}" for name in ("opening", "moving", "holding")}


def create_scenario(waypoints, arm=None, *, active=None, gripper=None, duration=20, **settings):
    move = {"use": "trajectory", "waypoints": waypoints, **settings, "inputs": {"joints": "arm.joints"}}
    components = {
        "arm": {"use": "sim.arm", **UR3E, **(arm or {}), "inputs": {"joint_target": "move.joint_target"}},
        "move": move,
    }
    if active is not None:

        class Switch(rigkit.Policy):
            outputs = {"active": rigkit.Output(rigkit.Flag)}

            def act(self, now):
                return bool(active(now))

        components["switch"] = {"use": Switch}
        move["inputs"]["active"] = "switch.active"
    if gripper is not None:
        components["gripper"] = {"use": "sim.gripper", **gripper, "inputs": {"opening_target": "move.opening_target"}}
        move["inputs"] |= GRIPPER_INPUTS
    return {"rate": 1 / PERIOD, "duration": duration, "components": components}


def measure_line_error(positions, start, goal):
    direction = np.subtract(goal, start) / np.linalg.norm(np.subtract(goal, start))
    return np.linalg.norm(np.cross(positions - start, direction), axis=1).max()


def compute_speeds(values):
    return np.linalg.norm(np.diff(values, axis=0), axis=1) / PERIOD


def assert_finished(summary):
    assert (summary.status, summary.reason) == ("completed", "move: reached its last waypoint")


def test_joint_and_linear_pose_waypoints_on_a_urdf_end_the_run_and_replay_without_it(tmp_path, data):
    shutil.copytree(data / "robots/ur", tmp_path / "ur")
    (tmp_path / "move.yaml").write_text("""
components:
  arm:
    use: sim.arm
    urdf: ur/ur3e.urdf
    tip_link: tool0
    joints: [0, -1.2, 1.4, 0, 0.5, 0]
    stop_mode: hold
    inputs: {joint_target: move.joint_target}
  move:
    use: trajectory
    waypoints: [{joints: [0.4, -1.0, 1.2, 0, 0.5, 0]}, {pose: [0.4, 0, 0.3, 1, 0, 0, 0], linear: true}]
    inputs: {joints: arm.joints}
""")
    summary = rigkit.Rig(tmp_path / "move.yaml", out=tmp_path / "run").run()
    assert_finished(summary)
    assert any("waypoint 2: the tip follows the line, but" in warning for warning in summary.warnings)
    recording = rigkit.Recording(tmp_path / "run")
    poses = np.array(recording["arm.pose"].values)
    corner = np.abs(np.array(recording["arm.joints"].values) - [0.4, -1.0, 1.2, 0, 0.5, 0]).max(axis=1).argmin()
    assert np.abs(poses[-1]) == pytest.approx([0.4, 0, 0.3, 1, 0, 0, 0], abs=1e-4)
    assert measure_line_error(poses[corner:, :3], poses[corner, :3], [0.4, 0, 0.3]) < 0.002
    shutil.rmtree(tmp_path / "ur")
    assert rigkit.replay(tmp_path / "run").identical


def test_waypoints_are_visited_in_order_with_their_dwell_and_the_last_is_held():
    waypoints = [{"joints": {"elbow_joint": 1.3}, "dwell": 0.5}, {"joints": "aside"}]
    aside = [0.3, *HOME[1:]]
    scenario = create_scenario(waypoints, named_joints={"aside": aside}, at_end="hold", duration=3)
    summary, joints, done = record_signals(scenario, "arm.joints", "move.done")
    assert summary.status == "completed"
    assert "waypoint" not in summary.reason
    is_at_first = np.abs(joints - [0, -1.57, 1.3, -1.57, -1.57, 0]).max(axis=1) <= 0.002
    assert is_at_first.sum() * PERIOD == pytest.approx(0.55, abs=0.05)
    is_at_last = np.abs(joints - aside).max(axis=1) <= 0.002
    assert done.tolist() == is_at_last[: len(done)].tolist()
    assert joints[-1] == pytest.approx(aside, abs=1e-9)


@pytest.mark.parametrize(("speed", "expected_speed", "max_error"), [(None, 0.1, 0.0005), (1, 0.225, 0.002)])
def test_linear_move_keeps_its_line_orientation_and_speed(speed, expected_speed, max_error):
    goal = [-0.3, 0.12, 0.1]
    summary, poses = record_signals(create_scenario([{"position": goal, "linear": True, "speed": speed}]), "arm.pose")
    assert_finished(summary)
    assert poses[-1, :3] == pytest.approx(goal, abs=1e-4)
    assert measure_line_error(poses[:, :3], poses[0, :3], goal) < max_error
    assert (Rotation.from_quat(poses[:, 3:]) * Rotation.from_quat(poses[0, 3:]).inv()).magnitude().max() < 0.005
    assert compute_speeds(poses[:, :3]).max() == pytest.approx(expected_speed, rel=0.06)


def test_joint_move_obeys_the_speed_and_is_straight_in_joint_space():
    goal = [0.4, -1.4, *HOME[2:]]
    summary, poses, joints = record_signals(create_scenario([{"joints": goal}], speed=0.1), "arm.pose", "arm.joints")
    assert_finished(summary)
    assert compute_speeds(poses[:, :3]).max() == pytest.approx(0.1, rel=0.05)
    assert joints[:, 1] + 1.57 == pytest.approx(joints[:, 0] * 0.17 / 0.4, abs=0.002)


def test_redundant_arm_ends_a_linear_move_at_the_given_joints(data):
    path = data / "robots/kuka_iiwa_14/iiwa14.xml"
    start = [0, 0.5, 0, -1.57, 0, 1.07, 0]
    goal = [0.5, 0.6, -0.3, -1.4, 0.2, 1.07, 0]
    arm = {"model": None, "mjcf": path, "tip_link": "attachment_site", "joints": start}
    scenario = create_scenario([{"joints": goal, "linear": True}], arm)
    summary, poses, joints = record_signals(scenario, "arm.pose", "arm.joints")
    assert_finished(summary)
    assert joints[-1] == pytest.approx(goal, abs=0.002)
    assert measure_line_error(poses[:, :3], poses[0, :3], poses[-1, :3]) < 0.001


def test_five_joints_reach_a_position_along_a_line():
    goal = [0.2, 0.1, 0.06]
    summary, poses = record_signals(
        create_scenario([{"position": goal, "linear": True, "speed": 0.05}], SO101), "arm.pose"
    )
    assert_finished(summary)
    assert poses[-1, :3] == pytest.approx(goal, abs=2e-4)
    assert measure_line_error(poses[:, :3], poses[0, :3], goal) < 0.001


def test_pose_takes_another_branch_if_the_nearest_collides():
    start = [0, -1.57, 0, -1.57, -1.57, 0]
    waypoints = [{"pose": [-0.3, -0.13, 0.2, *DOWN]}]
    _, free_joints, free_poses = record_signals(create_scenario(waypoints, {"joints": start}), "arm.joints", "arm.pose")
    obstacle = {"sphere": 0.02, "position": [-0.12, -0.02, 0.42]}
    scenario = create_scenario(waypoints, {"joints": start, "obstacles": {"lamp": obstacle}})
    summary, joints, poses = record_signals(scenario, "arm.joints", "arm.pose")
    assert_finished(summary)
    assert np.abs(poses[-1]) == pytest.approx(np.abs(free_poses[-1]), abs=1e-3)
    assert np.abs(joints[-1] - free_joints[-1]).max() > 1


POST = {"obstacles": {"post": {"cylinder": [0.01, 0.4], "position": [-0.2, -0.26, 0.0]}}}
BEYOND_POST = {"joints": {"shoulder_pan_joint": 1.0}}
TO_HOME = {"joints": HOME}


@pytest.mark.parametrize(
    ("waypoint", "arm", "message"),
    [
        ({"joints": [0, 1]}, {}, "`joints` has 2 values, and needs 6: shoulder_pan_joint"),
        ({"joints": {"elbow": 1}}, {}, 'there is no joint "elbow".'),
        ({"joints": "hom"}, {}, '"hom" is not a key of `named_joints`'),
        (
            {"joints": [0, -90, 90, -90, -90, 0]},
            {},
            "shoulder_lift_joint is -90, outside -6.283 to 6.283 rad. Is it in",
        ),
        ({"joints": {"elbow_joint": 2}}, {"joint_limits": {"elbow_joint": [0, 1.8]}}, "elbow_joint is 2, outside"),
        ({"position": [2, 0, 0]}, {}, "[2.0, 0.0, 0.0] m is out of reach"),
        ({"pose": [0.6, 0, 0.3, *DOWN]}, {}, "[0.6, 0.0, 0.3] m is out of reach, with that orientation"),
        ({"offset": [-0.3, 0, 0], "linear": True}, {}, "the line goes out of reach at [-0.47"),
        (
            {"offset": [0, 0.1, 0], "linear": True},
            {"joint_limits": {"shoulder_pan_joint": [-0.2, 3]}},
            "the line takes shoulder_pan_joint outside -0.200 to 3.000 rad",
        ),
        ({"offset": [0, 0, -0.2]}, {}, "tool overlaps table by"),
        (BEYOND_POST, POST, "tool would collide with post on the way there"),
        ({"joints": {"elbow_joint": 3.1, "shoulder_lift_joint": -2}}, {"table": -1}, "_link overlaps"),
        (BEYOND_POST, {"workspace": [[-1, -0.2, 0], [1, 1, 1]]}, "the tip would leave the `workspace` at y = -0.2"),
    ],
)
@pytest.mark.parametrize("start", [{}, UNKNOWN_START], ids=["known start", "unknown start"])
def test_impossible_waypoint_does_not_compile(waypoint, arm, message, start):
    errors = get_compile_errors(create_scenario([TO_HOME, waypoint], arm | start))
    assert "move: waypoint 2: " in errors
    assert message in errors


@pytest.mark.parametrize(
    ("waypoint", "arm", "message"),
    [
        (BEYOND_POST, {"max_travel": 0.1}, "further from its start than `max_travel`, 0.1 m"),
        (BEYOND_POST, {"max_turn": 0.5}, "further from its start than `max_turn`, 0.5 rad"),
        (
            {"pose": [-0.3, -0.37, 0.24, 0.66, 0.1, 0.1, 0.74], "linear": True},
            {"joints": [0, -1.2, 1.4, 0, 0, 0]},
            "the line passes a singularity at",
        ),
        ({"joints": [0, -0.11, -1.57, 0.11, -1.57, 0], "linear": True}, {}, "the line ends in another configuration"),
        ({"pose": [0.2, 0, 0.1, 0.707, 0, 0, 0.707]}, SO101, "the arm's 5 joints miss the orientation of `pose` by"),
        ({"pose": [-0.3, 0, -0.05, *DOWN]}, UNKNOWN_START, "overlaps table by"),
        ({"joints": HOME, "position": [0, 0, 1]}, {}, "give only one of `joints`"),
        ({"gripper": 1, "linear": True}, {}, "`linear` and `speed` need one of"),
        ({}, {}, "give one of `joints`"),
        ({"gripper": 1}, {}, "move.inputs.holding is not wired"),
    ],
)
def test_impossible_first_waypoint_does_not_compile(waypoint, arm, message):
    assert message in get_compile_errors(create_scenario([waypoint], arm))


def test_arm_completes_random_waypoints_if_they_compile():
    rng = np.random.default_rng(0)
    summaries = []
    for _ in range(12):
        targets = (
            {"joints": (HOME + rng.uniform(-0.6, 0.6, 6)).tolist()},
            {"offset": rng.uniform(-0.1, 0.1, 3).tolist()},
        )
        waypoints = [target | {"linear": bool(rng.integers(2))} for target in targets]
        with contextlib.suppress(rigkit.InputError):
            summaries += record_signals(create_scenario(waypoints, speed=1))
    assert 5 < len(summaries) < 12
    for summary in summaries:
        assert_finished(summary)


def test_limit_on_the_joints_signal_is_checked():
    scenario = create_scenario([BEYOND_POST]) | {"limits": [{"signal": "arm.joints", "max_shoulder_pan_joint": 0.5}]}
    assert "waypoint 1: shoulder_pan_joint is 1, outside -6.283 to 0.500 rad" in get_compile_errors(scenario)


def test_move_from_an_unknown_start_is_checked_before_the_first_motion():
    waypoints = [{"offset": [0, 0.02, 0]}, {"offset": [0, 0, -0.2], "linear": True}]
    summary, joints = record_signals(create_scenario(waypoints, UNKNOWN_START), "arm.joints")
    assert summary.status == "safety_stop"
    assert "waypoint 2: tool overlaps table by 55.0 mm there" in summary.reason
    assert np.ptp(joints, axis=0).max() == 0


def test_arm_that_stays_outside_the_tolerance_times_out():
    class SaggingArm(SimArm):
        def send_joints(self, now, joints):
            super().send_joints(now, np.add(joints, [0, 0, 0.01, 0, 0, 0]))

    waypoints = [{"joints": {"shoulder_pan_joint": 0.2}}]
    (summary,) = record_signals(create_scenario(waypoints, {"use": SaggingArm}, timeout=0.5))
    assert summary.status == "safety_stop"
    assert "waypoint 1: no progress within timeout=0.5 s: elbow_joint is 0.0100 rad from its target" in summary.reason
    assert_finished(*record_signals(create_scenario(waypoints, {"use": SaggingArm}, tolerance=0.011)))


@pytest.mark.parametrize("is_linear", [False, True])
def test_it_waits_pauses_and_resumes_to_the_same_goal(is_linear):
    waypoints = [{"offset": [0, 0.2, 0], "linear": is_linear}]
    scenario = create_scenario(waypoints, active=lambda now: 0.5 < now < 1.1 or now > 2.5)
    summary, poses = record_signals(scenario, "arm.pose")
    assert_finished(summary)
    distances = poses[:, 1] - poses[0, 1]
    assert not distances[: round(0.5 / PERIOD)].any()
    paused = distances[round(1.7 / PERIOD) : round(2.5 / PERIOD)]
    assert 0.02 < paused[0] < 0.16
    assert np.ptp(paused) < 1e-5
    assert poses[-1, :3] - poses[0, :3] == pytest.approx([0, 0.2, 0], abs=2e-4)


def test_it_restarts_if_it_is_activated_after_it_was_done():
    waypoints = [{"offset": [0, 0.02, 0]}]
    scenario = create_scenario(waypoints, active=lambda now: not 1 < now < 1.2, at_end="hold", duration=2.2)
    _, poses, done = record_signals(scenario, "arm.pose", "move.done")
    assert np.diff(done.astype(int))[np.diff(done).nonzero()].tolist() == [1, -1, 1]
    assert poses[-1, 1] - poses[0, 1] == pytest.approx(0.04, abs=1e-4)


def test_arm_waits_for_each_gripper_step():
    waypoints = [{"gripper": 1}, {"offset": [0, 0.02, 0], "gripper": 0}, {"offset": [0, 0, 0.02]}]
    scenario = create_scenario(waypoints, gripper={"opening": 0.1, "object_width": 0.034})
    summary, poses, openings, holding = record_signals(scenario, "arm.pose", "gripper.opening", "gripper.holding")
    assert_finished(summary)
    offsets = np.abs(poses[:, :3] - poses[0, :3])
    assert openings[np.argmax(offsets[:, 1] > 1e-5)] == 1
    assert holding[np.argmax(offsets[:, 2] > 1e-3) :].all()
    assert openings[-1] == pytest.approx(0.4)


class StuckGripper(rigkit.Sensor, rigkit.Actuator):
    class Settings(rigkit.Settings):
        holding: bool

    real = False
    inputs = {"opening_target": rigkit.Input(rigkit.Scalar)}
    outputs = {name: rigkit.Output(rigkit.Scalar if name == "opening" else rigkit.Flag) for name in GRIPPER_INPUTS}

    def read(self):
        return {"opening": 0.4, "moving": False, "holding": self.settings.holding}

    def write(self, opening_target):
        return opening_target

    def stop(self, now):
        return True


@pytest.mark.parametrize(("is_holding", "first_target"), [(True, 0), (False, 0.4)])
def test_gripper_is_not_opened_before_its_first_step_and_times_out_if_stuck(is_holding, first_target):
    gripper = {"use": StuckGripper, "holding": is_holding}
    scenario = create_scenario([{"dwell": 0.2}, {"gripper": 1}], gripper=gripper, timeout=0.3)
    summary, targets = record_signals(scenario, "move.opening_target")
    assert set(targets[: round(0.2 / PERIOD)]) == {first_target}
    assert summary.status == "safety_stop"
    assert "waypoint 2: no progress within timeout=0.3 s: the gripper's opening is 0.40, not 1" in summary.reason


class TrajectoryWithModel(Trajectory):
    """The conformance suite's source of joints carries no model, so this adds the UR3e's."""

    def _add_model(self):
        notes = rigkit.lowlevel.create_component("sim.arm", UR3E).notes
        self.input_sources = {"joints": replace(self.input_sources["joints"], notes=notes)}

    def check_wiring(self):
        self._add_model()
        super().check_wiring()

    def reset(self, seed):
        self._add_model()
        super().reset(seed)


class TestTrajectory(Conformance):
    use = TrajectoryWithModel
    settings = {"waypoints": [{"pose": [-0.2, 0.25, 0.2, *DOWN]}]}
    seconds = 0.3


HANDOVER_SCENARIO = """
rate: 125
duration: 30
components:
  patient: {use: sim.patient, stiffness: 1500, breathing: {depth: 0.005, per_minute: 15}}
  arm:
    use: sim.arm
    world: patient
    start: [0.28, 0.05, 0.2]
    max_joint_acceleration: 8
    max_joint_jerk: 500
    inputs: {joint_target: phases.command, twist: press.twist, mode: phases.mode}
  wrist: {use: sim.force_torque, world: patient}
  contact: {use: payload, mass: 0.35, inputs: {wrench: wrist.wrench, pose: arm.pose}}
  approach:
    use: trajectory
    waypoints: [{pose: [0.31, 0, 0.13, 1, 0, 0, 0]}]
    at_end: hold
    inputs: {joints: arm.joints, active: {signal: phases.approach, delayed: true}}
  press:
    use: admittance
    force: 10
    inputs: {wrench: contact.wrench, pose: arm.pose, active: {signal: phases.press, delayed: true}}
  leave:
    use: trajectory
    waypoints: [{offset: [0, 0, 0.05], linear: true}]
    inputs: {joints: arm.joints, active: {signal: phases.leave, delayed: true}}
  phases:
    use: handover
    type: joints
    phases:
      approach: {mode: joint_target, follow: [to_start], next: [{to: press, when: {arrived: true}}]}
      press: {mode: twist, next: [{to: leave, when: {force: {measure: force, above: 8}}, after: 2}]}
      leave: {mode: joint_target, follow: [away]}
    inputs: {to_start: approach.joint_target, away: leave.joint_target, arrived: approach.done, force: contact.wrench}
limits:
  - {signal: contact.wrench, force: 15}
"""


@pytest.mark.slow
def test_control_passes_to_admittance_and_back_without_a_jump(tmp_path):
    path = tmp_path / "handover.yaml"
    path.write_text(HANDOVER_SCENARIO)
    summary = rigkit.Rig(path, out=tmp_path / "run").run()
    assert (summary.status, summary.reason) == ("completed", "leave: reached its last waypoint")
    recording = rigkit.Recording(tmp_path / "run")
    phases = recording["phases.phase"]
    assert list(phases.values) == ["approach", "press", "leave"]
    _, press_tick, leave_tick = phases.ticks
    wrenches = recording["patient.wrench"]
    forces = np.linalg.norm(np.array(wrenches.values)[:, :3], axis=1)
    assert not forces[:press_tick].any()
    assert forces[leave_tick - 125 : leave_tick] == pytest.approx(10, abs=0.5)
    assert forces[leave_tick:].max() < 10.5
    assert forces[-1] == 0
    commands = np.array(recording["arm.applied_joint_target"].values)
    assert np.abs(np.diff(commands, 2, axis=0)).max() / PERIOD**2 <= 8.0001
    assert np.abs(np.diff(commands, 3, axis=0)).max() / PERIOD**3 <= 500.01
    assert rigkit.replay(tmp_path / "run").identical
