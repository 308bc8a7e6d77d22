"""The arm base class and the simulated arm, against `ur-analytic-ik`, SciPy and closed forms."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import fake_components
import rigkit
from arm_support import create_scenario
from rigkit_devices.arm import Arm
from rigkit_devices.robot import RobotSettings, load_robot
from rigkit_devices.robot.kinematics import Kinematics
from rigkit_devices.robot.universal_robots import UR_MODELS, get_ur_table
from runners import step_to


def make_transform(position, quaternion):
    result = np.eye(4)
    result[:3, :3] = Rotation.from_quat(quaternion).as_matrix()
    result[:3, 3] = position
    return result


def create_arm_rig(twist, **settings):
    """Return a rig with an arm in free space, under the constant command `twist`."""
    components = {
        "policy": {"use": ConstantTwist, "twist": twist},
        "arm": {"use": "sim.arm", "inputs": {"twist": "policy.twist"}, **settings},
    }
    return rigkit.Rig(rigkit.load({"rate": 125, "duration": 30, "components": components}))


class ConstantTwist(rigkit.Policy):
    class Settings(rigkit.Settings):
        twist: list[float]

    outputs = {"twist": rigkit.Output(rigkit.Twist, frame="tool")}

    def act(self):
        return self.settings.twist


# ur-analytic-ik has no g-Series. Each of those has the geometry of an earlier model.
SAME_GEOMETRY = {"ur10g-1750": "ur8long", "ur17g-1300": "ur15", "ur18g-950": "ur18"}


def get_analytic_solver(model):
    return getattr(pytest.importorskip("ur_analytic_ik"), SAME_GEOMETRY.get(model, model))


@pytest.mark.parametrize("model", UR_MODELS)
def test_kinematics_agree_with_the_analytic_solver(model):
    kinematics = Kinematics(load_robot(RobotSettings(model=model)).chain)
    reference = get_analytic_solver(model)
    rng = np.random.default_rng(0)
    for joints in rng.uniform(0.3, 2.8, (40, 6)) * rng.choice([-1, 1], (40, 6)):
        position, quaternion = np.split(kinematics.compute_pose(joints), [3])
        assert make_transform(position, quaternion) == pytest.approx(reference.forward_kinematics(*joints), abs=1e-9)
        solution = kinematics.solve_pose([*position, *quaternion], joints + rng.normal(0, 0.02, 6), 200)
        solutions = np.reshape(reference.inverse_kinematics(make_transform(position, quaternion)), (-1, 6))
        assert np.abs(np.angle(np.exp(1j * (solutions - solution)))).max(axis=1).min() < 5e-3


INSTANT = {"max_joint_acceleration": 200, "max_joint_jerk": 100_000}
"""Limits under which a slow twist takes effect within one tick."""


@pytest.mark.parametrize("model", UR_MODELS)
def test_every_model_reports_a_pose_that_its_joints_give(model):
    with create_arm_rig([0.01, 0.01, -0.01, 0.05, 0, 0.1], model=model.upper()) as rig:
        step_to(rig, 1)
        tip = get_analytic_solver(model).forward_kinematics(*rig["arm.joints"]) @ make_transform(
            [0, 0, 0.1875], [0, 0, 0, 1]
        )
        assert make_transform(rig["arm.pose"][:3], rig["arm.pose"][3:]) == pytest.approx(tip, abs=1e-9)


def test_seven_joint_table_moves_as_commanded():
    link_twists = np.array([-1, 1, 1, -1, -1, 1, 0]) * np.pi / 2
    table = [{"d": d, "alpha": alpha} for d, alpha in zip([0.34, 0, 0.4, 0, 0.4, 0, 0.126], link_twists, strict=True)]
    joints = [0, 0.5, 0, -1.4, 0, 1.2, 0]
    with create_arm_rig([0.02, 0, 0, 0, 0, 0], dh=table, joints=joints, delay=0, lag=0, **INSTANT) as rig:
        step_to(rig, 0.008)
        start = rig["arm.pose"]
        step_to(rig, 2.008)
        expected = start[:3] + Rotation.from_quat(start[3:]).apply([0.04, 0, 0])
        assert rig["arm.pose"] == pytest.approx([*expected, *start[3:]], abs=1e-5)


@pytest.mark.parametrize(("delay", "lag"), [(3, 0.02), (0, 0.08), (8, 0.0)])
def test_tip_trails_a_ramp_by_its_delay_and_lag(delay, lag):
    period = 0.008
    speed = 0.02
    with create_arm_rig([0, 0, speed, 0, 0, 0], delay=delay, lag=lag, **INSTANT) as rig:
        step_to(rig, period * (1 + delay))
        assert rig["arm.pose"][2] == pytest.approx(0.145, abs=1e-6)
        step_to(rig, 2)
        tracking_delay = delay * period + (period / np.expm1(period / lag) if lag else 0)
        assert 0.145 - rig["arm.pose"][2] == pytest.approx(speed * (2 - period - tracking_delay), abs=5e-6)


def test_tool_that_points_straight_down_turns_smoothly_about_its_tip():
    with create_arm_rig([0, 0, 0, 0.1, -0.2, 0.1], delay=0, lag=0, start=[0.28, 0, 0.1], **INSTANT) as rig:
        step_to(rig, 1.008)
        expected = Rotation.from_euler("x", np.pi) * Rotation.from_rotvec([0.1, -0.2, 0.1])
        assert rig["arm.pose"][:3] == pytest.approx([0.28, 0, 0.1], abs=1e-5)
        assert (expected.inv() * Rotation.from_quat(rig["arm.pose"][3:])).magnitude() < 1e-5


def test_command_is_scaled_to_the_speed_limit_and_reported_as_applied():
    with create_arm_rig([3, 4, 0, 0, 0, 100]) as rig:
        step_to(rig, 0.3)
        assert rig["arm.applied_twist"] == pytest.approx([0.06, 0.08, 0, 0, 0, 0.8])


SLOW_LINKS = [link.model_dump() | {"speed": 0.02} for link in get_ur_table("ur3")]
NARROW_LINKS = [link.model_dump() | {"lower": -3.0, "upper": 3.0} for link in get_ur_table("ur3")]
JOINTS = [2.9, -1.57, 1.57, -1.57, -1.57, 0]


@pytest.mark.parametrize(
    ("twist", "settings", "cause"),
    [
        ([0, 0, 0.05, 0, 0, 0], {"max_travel": 0.05}, "from its start, and max_travel is 0.05 m"),
        ([0, 0, 0, 0, 0, 0.5], {}, "max_turn is 1 rad"),
        ([0, 0, 0.05, 0, 0, 0], {"workspace": [[0, -1, 0.1], [1, 1, 1]]}, "leave the workspace at z = 0.100"),
        ([0.05, 0, 0, 0, 0, 0], {}, "too near the limit of reach to back off"),
        (
            [0, 0, 0, 0, 0, 0.5],
            {"dh": NARROW_LINKS, "joints": [*JOINTS[:5], 2.9], "back_off": 0.02},
            "joint 6 would reach 3.00",
        ),
    ],
)
def test_limit_stops_the_run_and_leaves_room_to_back_off(twist, settings, cause):
    summary = create_arm_rig(twist, **settings).run()
    assert summary.status == "safety_stop"
    assert summary.reason.startswith("arm: ")
    assert cause in summary.reason
    assert "safe state" not in summary.reason


def test_arm_that_lags_its_commands_is_stopped():
    assert "does not follow its commands" in create_arm_rig([0, 0, 0.1, 0, 0, 0], lag=0.5).run().reason


def test_arm_whose_joints_are_too_slow_is_stopped_and_its_failed_back_off_is_reported():
    scenario = create_scenario({"dh": SLOW_LINKS, "joints": JOINTS}, twist=lambda now: [0, 0, 0.1 * now, 0, 0, 0])
    summary = rigkit.Rig(scenario).run()
    assert "a joint would pass its top speed" in summary.reason
    assert "arm did not reach a safe state" in summary.reason


@pytest.mark.parametrize(
    ("start", "cause"), [([0.9, 0, 0.1], "cannot reach its `start`"), ([0.31, 0, 0.08], "10 mm inside patient")]
)
def test_impossible_start_is_bad_input(start, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        rigkit.run("ultrasound-scan", profiles=["no-images"], settings={"arm.start": start}, record=False)


def test_third_party_arm_needs_only_state_servo_and_halt():
    class Gantry(Arm):
        real = False
        pose = [0, 0, 0.3, 1, 0, 0, 0]
        is_halted = False

        def state(self, now):
            return rigkit.Sample((self.pose, None), now)

        def servo(self, now, target):
            self.pose = target.tolist()

        def halt(self):
            self.is_halted = True

    arm = {"use": Gantry, "tool": [0, 0, 0.1], "inputs": {"twist": "policy.twist"}}
    policy = {"use": ConstantTwist, "twist": [0, 0, 0.01, 0, 0, 0]}
    summary, components = fake_components.run_scenario({"duration": 2, "components": {"arm": arm, "policy": policy}})
    assert summary.status == "completed"
    assert components["arm"].is_halted
    assert components["arm"].pose[2] == pytest.approx(0.3 - 0.02 + 0.08, abs=1.5e-3)
