"""The conformance checks of joints and grippers accept correct actuators, and name the fault of each wrong one."""

import time

import numpy as np
import pytest

import rigkit
from rigkit import Input, Joints, Output
from rigkit.testing import Conformance
from rigkit_devices.grippers.simulated import SimGripper
from rigkit_devices.sim.arm import SimArm

COUNTS_PER_RADIAN = 4096 / (2 * np.pi)
DEGREES_PER_RADIAN = 180 / np.pi
NAMED = Joints.with_names(["waist", "elbow", "slide"], ["rad", "rad", "m"])
PLANAR_ARM = {"dh": [{"d": 0.4, "a": 0.3}, {"a": 0.25}, {"a": 0.1}], "joints": [0.2, 0.8, -0.5], "tool": [0, 0, 0.05]}


class Servos(rigkit.Sensor, rigkit.Actuator):
    """Three servos that follow at 1 unit a second, up to `upper_limits`, and sag at 0.2 without torque."""

    inputs = {"target": Input(NAMED)}
    outputs = {"joints": Output(NAMED)}
    real = False
    start = (0.4, -0.7, 0.1)
    upper_limits = np.inf

    def reset(self, seed):
        self.positions = np.array(self.start)
        self.goal = self.positions.copy()
        self.has_torque = True

    def encode_positions(self, positions):
        return positions

    def decode_positions(self, values):
        return values

    def read(self):
        velocities = np.clip((self.goal - self.positions) / self.period, -1, 1) if self.has_torque else [0, -0.2, 0]
        self.positions += np.multiply(velocities, self.period)
        return self.encode_positions(self.positions)

    def write(self, target):
        applied = np.minimum(target, self.upper_limits)
        self.goal = self.decode_positions(applied)
        return applied

    def stop(self, now):
        self.goal = self.positions.copy()
        return True


def create_servos(**members):
    return type("Wrong", (Servos,), members)


def create_scaled_servos(factors, **members):
    """Return servos that convert wrongly both ways, and so agree with themselves."""
    return create_servos(
        encode_positions=lambda self, positions: positions * factors,
        decode_positions=lambda self, values: values / factors,
        **members,
    )


def create_suite(component_class, **members):
    hooks = {
        "true_joints": lambda self, servos: servos.positions,
        "true_opening": lambda self, gripper: gripper.opening,
    }
    return type("Suite", (Conformance,), {"use": component_class, **hooks, **members})()


def swap_joints(self, positions):
    return positions[[1, 0, 2]]


def return_to_zero(self, now):
    self.goal = np.zeros(3)
    return not self.positions.round(6).any()


@pytest.mark.parametrize(
    "component_class",
    [
        Servos,
        create_servos(start=(0.0, -0.7, 0.1), upper_limits=(0.0, 1.0, 1.0)),
        create_servos(inputs={"target": Input(Joints)}, outputs={"joints": Output(Joints)}),
        create_servos(encode_positions=lambda self, angles: np.round(angles * COUNTS_PER_RADIAN) / COUNTS_PER_RADIAN),
        create_servos(decode_positions=lambda self, values: values - 0.025),
    ],
    ids=["named", "at a limit", "unnamed", "quantized", "sagging"],
)
def test_joint_checks_accept_correct_servos(component_class):
    suite = create_suite(component_class)
    suite.test_outputs_match_the_declared_ports()
    suite.test_joints_follow_their_targets()
    suite.test_joints_hold_at_a_stop()


@pytest.mark.parametrize(
    ("component_class", "cause"),
    [
        (create_scaled_servos(np.array([1, -1, 1])), "elbow .* true position.*sign is flipped"),
        (create_scaled_servos(DEGREES_PER_RADIAN), "reports waist at 23: is that in degrees"),
        (create_scaled_servos(DEGREES_PER_RADIAN, start=(0.0,) * 3), "waist .* true position.*in degrees"),
        (create_scaled_servos(np.array([1, COUNTS_PER_RADIAN, 1])), "elbow at -456: is that in encoder counts"),
        (create_scaled_servos(COUNTS_PER_RADIAN, start=(0.0,) * 3), "true position.*in encoder counts"),
        (create_scaled_servos(np.array([1, 1, 1000])), "slide at 100: is that in millimetres"),
        (create_scaled_servos(np.array([1, 2, 1])), "elbow .*scaled"),
        (create_servos(encode_positions=swap_joints, decode_positions=swap_joints), "waist .*elbow moved instead"),
        (create_servos(write=lambda self, target: target), "did not move"),
        (
            create_servos(start=(0.0,) * 3, decode_positions=lambda self, values: values * [-1, 1, 1]),
            "waist .* reported position.*sign is flipped",
        ),
        (
            create_servos(start=(0.0,) * 3, decode_positions=lambda self, values: values + [0, values[0] / 2, 0]),  # noqa: RUF005
            "elbow moved too",
        ),
        (
            create_servos(encode_positions=lambda self, angles: angles + 0.3, decode_positions=lambda self, x: x - 0.3),
            "reports waist 0.3 from the truth",
        ),
        (create_servos(read=lambda self: None), "joints had no sample|no fresh sample"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_motion_check_names_the_fault_of_wrong_servos(component_class, cause):
    with pytest.raises(AssertionError, match=cause):
        create_suite(component_class).test_joints_follow_their_targets()


@pytest.mark.parametrize(
    ("stop", "cause"),
    [
        (lambda self, now: setattr(self, "has_torque", False) or True, r"elbow moved .* after stop\(\) returned True"),
        (lambda self, now: True, r"after stop\(\) returned True"),
        (return_to_zero, "off its path during the stop"),
        (lambda self, now: False, "never returned True"),
    ],
    ids=["torque off", "keeps moving", "jumps to zero", "never stops"],
)
def test_stop_check_catches_servos_that_do_not_hold(stop, cause):
    with pytest.raises(AssertionError, match=cause):
        create_suite(create_servos(stop=stop)).test_joints_hold_at_a_stop()


def test_stop_check_catches_a_driver_that_removes_the_torque_in_close():
    def get_true_joints(self, servos):
        return servos.positions - [0, 0.2 * (time.monotonic() - getattr(servos, "close_time", time.monotonic())), 0]

    driver = create_servos(real=True, close=lambda self: setattr(self, "close_time", time.monotonic()))
    with pytest.raises(AssertionError, match=r"elbow moved .* after close\(\)"):
        create_suite(driver, yes=True, true_joints=get_true_joints).test_joints_hold_at_a_stop()


def create_arm_suite(component_class=SimArm, **members):
    return create_suite(component_class, true_joints=lambda self, arm: arm._joints, **members)


@pytest.mark.slow
@pytest.mark.parametrize(
    "members",
    [
        {"settings": PLANAR_ARM},
        {"settings": {"stop_mode": "hold"}},
        {"inputs": {"pose_target": [0.31, 0, 0.2, 1, 0, 0, 0]}},
    ],
    ids=["three joints", "hold", "pose target"],
)
def test_arm_checks_accept_a_joint_arm_without_a_world(members):
    suite = create_arm_suite(**members)
    suite.test_outputs_match_the_declared_ports()
    suite.test_stop_reaches_a_safe_state()
    suite.test_same_seed_gives_the_same_output()
    suite.test_joints_follow_their_targets()
    suite.test_joints_hold_at_a_stop()
    if members.get("settings") is not PLANAR_ARM:
        suite.test_arm_moves_as_commanded_in_metres()


@pytest.mark.slow
def test_motion_check_names_a_flipped_sign_although_the_arm_stops_itself():
    def send_joints(self, now, joints):
        SimArm.send_joints(self, now, np.where(np.arange(6) == 0, 2 * self._start - joints, joints))

    arm_class = type("Wrong", (SimArm,), {"send_joints": send_joints})
    with pytest.raises(AssertionError, match="sign is flipped"):
        create_arm_suite(arm_class, settings={"max_lead": 0.02}).test_joints_follow_their_targets()


@pytest.mark.slow
def test_stop_check_catches_an_arm_that_backs_off_although_it_must_hold():
    def reset(self, seed):
        self.settings = self.settings.model_copy(update={"stop_mode": "retract"})
        self._stop_mode = "retract"
        SimArm.reset(self, seed)

    suite = create_arm_suite(type("Wrong", (SimArm,), {"reset": reset}), settings={"stop_mode": "hold"})
    with pytest.raises(AssertionError, match="must not back off"):
        suite.test_stop_reaches_a_safe_state()


def create_gripper(convert_target=lambda target: target, **conversions):
    """Return a gripper whose target passes through `convert_target`, and each output through its conversion."""

    class Wrong(SimGripper):
        def read(self, now):
            outputs = super().read(now)
            return outputs | {name: convert(outputs[name]) for name, convert in conversions.items()}

        def move_fingers(self, opening):
            super().move_fingers(convert_target(opening))

    return Wrong


@pytest.mark.parametrize("settings", [{}, {"opening": 0}, {"object_width": 0.03}, {"object_width": 0.08}], ids=str)
def test_gripper_checks_accept_a_correct_gripper(settings):
    suite = create_suite(SimGripper, settings=settings)
    suite.test_gripper_follows_its_target()
    suite.test_gripper_stays_closed_at_a_stop()


@pytest.mark.parametrize(
    ("component_class", "cause"),
    [
        (create_gripper(lambda target: 1 - target), "reported opening is 0.*inverted"),
        (create_gripper(lambda target: 1 - target, opening=lambda value: 1 - value), "true opening is 0.*inverted"),
        (create_gripper(opening=lambda value: 85 * value), "millimetres, percent or counts"),
        (create_gripper(lambda target: target / 2, opening=lambda value: 2 * value), "true opening is 0.5.*Scale it"),
        (create_gripper(moving=lambda value: False), "`moving` stayed false"),
        (create_gripper(moving=lambda value: True), "`moving` is still true"),
        (create_gripper(holding=lambda value: True), "`holding` is true"),
        (type("Wrong", (SimGripper,), {"outputs": {"opening": Output(rigkit.Scalar)}}), "needs the output moving"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_motion_check_names_the_fault_of_a_wrong_gripper(component_class, cause):
    with pytest.raises(AssertionError, match=cause):
        create_suite(component_class).test_gripper_follows_its_target()


@pytest.mark.parametrize(
    ("get_stop_target", "settings", "cause"),
    [
        (lambda gripper: 1.0, {}, "A stop opened it"),
        (lambda gripper: 1.0, {"object_width": 0.03}, "A stop opened it from 0.353"),
        (lambda gripper: gripper.opening, {"object_width": 0.03}, "released its grip"),
    ],
)
def test_stop_check_catches_a_gripper_that_opens_or_releases(get_stop_target, settings, cause):
    def stop(self, now):
        self.target = get_stop_target(self)
        return True

    suite = create_suite(type("Wrong", (SimGripper,), {"stop": stop}), settings=settings)
    with pytest.raises(AssertionError, match=cause):
        suite.test_gripper_stays_closed_at_a_stop()
