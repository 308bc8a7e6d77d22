"""The SO-101 follower, leader and commands, against the emulator."""

import contextlib
import json
import time
from math import radians

import numpy as np
import pytest

import rigkit
from emulation_support import AGE, wait_until
from rigkit import Fault, InputError
from rigkit.lowlevel import ComponentContext, ComponentHost, create_component
from rigkit_devices.so101 import commands
from rigkit_devices.so101.calibration import read_servo_calibration
from rigkit_devices.so101.emulator import LeaderEmulator
from rigkit_devices.so101.protocol import ErrorBits, Register
from runners import get_compile_errors, run_cli, start_cli, step_to
from so101_support import START, count_writes, get_values, run_emulator, set_torque

pytestmark = pytest.mark.slow

TARGET = [0.2, -0.2, 0.2, 0.3, 0.3]
SAG = radians(1.5)


@pytest.fixture
def emulator():
    with run_emulator() as emulator:
        yield emulator


def create_scenario(driver_settings, joint_target=TARGET, opening_target=None):
    """Return a scenario with constant targets. If `joint_target` is None, it is the first measured joints."""

    class Script(rigkit.Policy):
        inputs = {"joints": rigkit.Input(rigkit.Joints)}
        outputs = {"joint_target": rigkit.Output(rigkit.Joints), "opening_target": rigkit.Output(rigkit.Scalar)}
        target = joint_target

        def act(self, joints):
            self.target = self.target or joints.tolist()
            return {"joint_target": self.target, "opening_target": opening_target}

    names = ["joint_target"] if opening_target is None else ["joint_target", "opening_target"]
    arm = {"use": "so101", "max_age": AGE, "max_lead": 0.2, "inputs": {name: f"script.{name}" for name in names}}
    script = {"use": Script, "inputs": {"joints": "arm.joints"}}
    return {"rate": 100, "components": {"arm": arm | driver_settings, "script": script}}


def create_rig(emulator, *targets, **settings):
    return rigkit.Rig(create_scenario(emulator.driver_settings | settings, *targets), yes=True)


def step_until(rig, condition):
    while not condition():
        assert rig.step()
        assert rig.now < 10


def step_to_end(rig):
    """Step until the run has stopped by itself, and return its duration from now, in seconds."""
    start_time = rig.now
    while rig.step():
        assert rig.now < start_time + 10
    return rig.now - start_time


def test_follower_moves_grips_and_holds_both_through_later_runs(emulator):
    emulator.object_opening = 0.7
    gripper = emulator.servos[5]
    gripper.set_value(Register.OVERLOAD_TORQUE, 25)  # LeRobot leaves this in the EEPROM.
    gripper.set_value(Register.PROTECTION_TIME, 10)
    with create_rig(emulator, TARGET, 0.0) as rig:
        step_until(rig, lambda: rig["arm.moving"])
        assert not rig["arm.holding"]
        step_until(rig, lambda: rig["arm.holding"] and np.allclose(rig["arm.applied_joint_target"], TARGET))
        step_to(rig, rig.now + 0.1)
        assert rig["arm.opening"] == pytest.approx(0.7, abs=0.01)
        assert not rig["arm.moving"]
        assert rig["arm.joints"] == pytest.approx(emulator.joints, abs=0.004)
    assert rig.summary.status not in ("fault", "safety_stop"), rig.summary.reason
    assert emulator.joints == pytest.approx(TARGET, abs=SAG)
    assert emulator.joints[1] - emulator.servos[1].get_goal_angle() > radians(0.7)

    goals = get_values(emulator, Register.GOAL)
    with create_rig(emulator, None) as rig:
        step_to(rig, 0.25)
        assert rig["arm.holding"]
    assert get_values(emulator, Register.GOAL) == goals
    assert get_values(emulator, Register.TORQUE_ENABLE) == [1] * 6
    assert gripper.get_value(Register.LOAD) == -225
    assert not gripper.error_bits

    gripper.set_value(Register.TORQUE_LIMIT, 1000)
    wait_until(lambda: gripper.error_bits == ErrorBits.OVERLOAD)


def test_engage_sets_the_goal_before_the_torque(emulator, monkeypatch):
    servo = emulator.servos[1]
    position = servo.get_value(Register.POSITION)
    write_bytes = servo.write_bytes
    powered_goals = []

    def record_write(address, data):
        write_bytes(address, data)
        if servo.is_powered:
            powered_goals.append(servo.get_value(Register.GOAL))

    monkeypatch.setattr(servo, "write_bytes", record_write)
    with create_rig(emulator, None) as rig:
        step_to(rig, 0.1)
    assert powered_goals[0] == position
    assert powered_goals == pytest.approx([position] * len(powered_goals), abs=15)  # The arm settles into its sag.


def test_stop_halts_an_opening_gripper(emulator):
    emulator.opening = 0.0
    wait_until(lambda: emulator.servos[5].get_value(Register.POSITION) == 2030)
    with create_rig(emulator, None, 1.0, grip_torque=0.1) as rig:
        step_until(rig, lambda: emulator.opening > 0.02)
    assert emulator.servos[5].get_value(Register.GOAL) < 2030 + 0.2 * 1250


def test_stop_without_replies_does_not_reopen_a_closing_gripper(emulator):
    with create_rig(emulator, None, 0.0, timeout=0.3, max_age=0.2) as rig:
        step_until(rig, lambda: emulator.servos[5].get_value(Register.GOAL) == 2030)
        emulator.fault = "garbage"
        step_to_end(rig)
    assert emulator.servos[5].get_value(Register.GOAL) == 2030


def test_blocked_joint_stops_the_run_and_is_relieved_before_it_overloads(emulator):
    emulator.obstacle_limits[1, 0] = 0.02
    with create_rig(emulator, [1.0, *START[1:]], max_lead=0.04) as rig:
        step_to_end(rig)
    assert "arm: it does not follow its commands" in rig.summary.reason
    wait_until(lambda: 0 < emulator.servos[0].get_value(Register.LOAD) < 800, 1)


def test_goals_stay_within_the_calibrated_range(emulator, tmp_path):
    content = json.loads(emulator.driver_settings["servo_calibration"].read_text())
    content["shoulder_pan"] |= {"range_min": 2000, "range_max": 2100}
    path = tmp_path / "narrow.json"
    path.write_text(json.dumps(content))
    with run_emulator(servo_calibration=path) as narrow, create_rig(narrow, [0.25, *START[1:]], -0.2) as rig:
        step_until(rig, lambda: narrow.servos[0].get_value(Register.GOAL) >= 2100)
        step_to(rig, rig.now + 0.15)
        assert rig["arm.applied_joint_target"][0] == pytest.approx(radians(50 * 360 / 4095))
        assert get_values(narrow, Register.GOAL)[::5] == [2100, 2030]


@pytest.mark.parametrize(
    ("fault", "expected_reason"),
    [
        ("freeze", "No servo replies"),
        ("garbage", "are not valid replies"),
        ("disconnect", "Was it unplugged?"),
        ("missing_servo", "no reply from elbow_flex (id 3)."),
        ("overload", "arm: elbow_flex (id 3) reports an overload"),
        ("overheat", "arm: elbow_flex (id 3) is at 67 C"),
    ],
)
def test_fault_stops_the_run_with_the_torque_on(emulator, fault, expected_reason):
    with create_rig(emulator, [1.5, *START[1:]], timeout=0.3) as rig:
        step_until(rig, lambda: emulator.joints[0] > 0.02)
        emulator.fault = fault
        assert step_to_end(rig) < 2.5
    assert rig.summary.status in ("fault", "safety_stop")
    assert rig.summary.reason.startswith("arm")
    assert expected_reason in rig.summary.reason
    assert get_values(emulator, Register.TORQUE_ENABLE) == [1] * 6
    assert emulator.joints[0] < 0.6
    assert emulator.joints[1:] == pytest.approx(START[1:], abs=SAG)


def test_arm_falls_after_a_power_loss_and_the_run_says_so(emulator):
    with create_rig(emulator, None) as rig:
        step_to(rig, 0.05)
        emulator.fault = "power_loss"
        step_to_end(rig)
    assert "Was the power interrupted?" in rig.summary.reason
    assert "so the arm may fall" in rig.summary.reason
    assert emulator.joints[1] > START[1] + 0.1


def test_killed_run_leaves_the_torque_on(emulator, tmp_path):
    with run_emulator(LeaderEmulator) as leader:
        inputs = {"joint_target": "leader.joints", "opening_target": "leader.opening"}
        components = {
            "leader": {"use": "so101.leader", "max_age": 2, **leader.driver_settings},
            "arm": {"use": "so101", "max_age": 2, "max_lead": 0.2, "inputs": inputs, **emulator.driver_settings},
        }
        path = tmp_path / "teleoperation.yaml"
        path.write_text(json.dumps({"rate": 50, "duration": 60, "components": components}, default=str))
        leader.operator_joints = TARGET
        leader.opening = 0.8
        with start_cli("run", path, "--yes", "--no-record") as process:
            try:
                wait_until(lambda: process.poll() is not None or emulator.joints[4] > TARGET[4] - 0.003, 60)
                assert process.poll() is None, process.communicate()
            finally:
                process.kill()
        assert count_writes(leader) == 0
    time.sleep(0.15)
    assert get_values(emulator, Register.TORQUE_ENABLE) == [1] * 6
    assert emulator.joints == pytest.approx(TARGET, abs=SAG)
    assert emulator.opening == pytest.approx(0.8, abs=0.01)


def test_emulated_leader_drives_an_emulated_follower_without_a_calibration():
    inputs = {"joint_target": "leader.joints", "opening_target": "leader.opening"}
    components = {
        "leader": {"use": "so101.leader", "port": "${LEADER_PORT}", "max_age": AGE},
        "arm": {"use": "so101", "port": "${FOLLOWER_PORT}", "max_age": AGE, "max_lead": 0.2, "inputs": inputs},
    }
    with rigkit.Rig(rigkit.load({"rate": 100, "components": components}, emulate=True)) as rig:
        step_until(rig, lambda: rig.now > 0.2 and abs(rig["arm.joints"][0]) > 0.1 and rig["arm.opening"] < 0.9)
    assert rig.summary.status not in ("fault", "safety_stop"), rig.summary.reason


def get_connect_failure(driver_settings, use="so101"):
    """Return the message of the Fault that `open` or `check` must raise."""
    host = ComponentHost(create_component(use, driver_settings), ComponentContext("arm", 0.01, realtime=True))
    with contextlib.closing(host), pytest.raises(Fault) as failure:
        host.open()
    return str(failure.value)


@pytest.mark.parametrize(
    ("register", "value", "expected_failure"),
    [
        (Register.ID, 9, "no reply from wrist_flex (id 4)."),
        (Register.MODEL, 2825, "wrist_flex (id 4) has the model number 2825"),
        (Register.MODE, 1, "wrist_flex (id 4) is in operating mode 1"),
        (Register.PHASE, 0x1C, "wrist_flex (id 4) reports multi-turn positions"),
        (Register.HOMING_OFFSET, 7, "wrist_flex (id 4) has homing_offset=7, and `servo_calibration` has -925"),
        (Register.MAX_POSITION, 4095, "wrist_flex (id 4) has range_max=4095"),
        (Register.TEMPERATURE, 75, "wrist_flex (id 4) reports overheating"),
    ],
)
def test_check_names_the_servo_and_writes_nothing(emulator, register, value, expected_failure):
    emulator.servos[3].set_value(register, value)
    assert expected_failure in get_connect_failure(emulator.driver_settings | {"timeout": 0.3})
    assert count_writes(emulator) == 0


def test_leader_refuses_a_powered_arm_and_leaves_it_powered(emulator):
    set_torque(emulator, True)
    assert "Is a follower on" in get_connect_failure(emulator.driver_settings, "so101.leader")
    assert count_writes(emulator) == 0


@pytest.mark.parametrize(
    ("fault", "expected_reason"), [("missing_servo", "elbow_flex (id 3)"), ("disconnect", "Was it unplugged?")]
)
def test_leader_fault_stops_a_simulated_follower(fault, expected_reason):
    with run_emulator(LeaderEmulator) as leader:
        components = {
            "leader": {"use": "so101.leader", "timeout": 0.3, "max_age": 1, **leader.driver_settings},
            "arm": {"use": "sim.arm", "model": "so101", "joints": START, "inputs": {"joint_target": "leader.joints"}},
        }
        with rigkit.Rig({"rate": 100, "components": components}) as rig:
            step_until(rig, lambda: rig.now > 0.05 and abs(rig["arm.joints"][0]) > 0.02)
            leader.fault = fault
            assert step_to_end(rig) < 2
    assert rig.summary.reason.startswith("leader")
    assert expected_reason in rig.summary.reason


def test_invalid_settings_do_not_compile():
    assert "needs `servo_calibration`" in get_compile_errors(create_scenario({"port": "unused"}))
    leader = {"components": {"leader": {"use": "so101.leader", "port": "unused"}}}
    assert "needs `servo_calibration`" in get_compile_errors(leader)
    assert "no SO-101" in get_compile_errors(create_scenario({"port": "unused", "model": "ur3"}))


def answer_prompts(monkeypatch, *actions):
    """Make each read of the standard input call the next of `actions`, and return its result as the line."""

    class StandardInput:
        remaining_actions = iter(actions)

        def readline(self):
            return next(self.remaining_actions)()

    monkeypatch.setattr("sys.stdin", StandardInput())


def test_release_asks_first_and_the_arm_then_falls(emulator, monkeypatch):
    port = emulator.driver_settings["port"]
    set_torque(emulator, True)
    for answer in ("", "\n", "no\n"):
        answer_prompts(monkeypatch, lambda answer=answer: answer)
        with pytest.raises(InputError):
            commands.release_arm(port)
    assert count_writes(emulator) == 0
    assert "Is it supported? [y/N]" in run_cli("release-so101", port, stdin=None, input="y\n").stderr
    wait_until(lambda: emulator.joints[1] > START[1] + 0.1)


def test_calibration_by_hand_recovers_the_true_angles(tmp_path, monkeypatch, capsys):
    path = tmp_path / "leader.json"
    with run_emulator(LeaderEmulator) as leader:
        port = leader.driver_settings["port"]
        for servo in leader.servos:
            for register, value in ((Register.HOMING_OFFSET, 0), (Register.MODE, 1), (Register.PHASE, 0x1C)):
                servo.set_value(register, value)

        def move_arm(*poses):
            for joints, opening in poses:
                leader.operator_joints = joints
                leader.opening = opening
                wait_until(lambda joints=joints: np.allclose(leader.joints, joints, atol=1e-4))
                time.sleep(0.1)
            return "\n"

        stops = np.array([1.6, 1.6, 1.6, 1.6, 0.0])
        answer_prompts(
            monkeypatch,
            lambda: move_arm(([0.2, -0.1, 0.1, 0.0, 0.0], 0.5)),
            lambda: move_arm((stops, 1.0)),
            lambda: move_arm((-stops, 0.0)),
        )
        commands.calibrate_arm(port, path)
        assert "shoulder_pan has moved 80 of at least 170 degrees" in capsys.readouterr().err
        calibration = read_servo_calibration(path)
        assert [Register.HOMING_OFFSET.decode_value(servo.eeprom) for servo in leader.servos] == [
            servo.homing_offset for servo in calibration
        ]
        move_arm((TARGET, 0.25))
        settings = {"use": "so101.leader", "port": port, "servo_calibration": path}
        with rigkit.Rig({"rate": 100, "components": {"leader": settings}}) as rig:
            step_until(rig, lambda: rig["leader.joints"] is not None)
            assert rig["leader.joints"] == pytest.approx(TARGET, abs=0.003)
            assert rig["leader.opening"] == pytest.approx(0.25, abs=0.003)

        with pytest.raises(InputError, match="is not overwritten"):
            commands.calibrate_arm(port, path)
        commands.calibrate_arm(port, leader.driver_settings["servo_calibration"], restore=True)
        assert get_values(leader, Register.HOMING_OFFSET) == [-1470, 310, 1184, -925, 2001, -62]
