"""Six servos on a pseudo-terminal, in front of a simulated arm."""

from abc import abstractmethod
from collections.abc import Mapping
from math import ceil, inf, sin, tau

import numpy as np

import rigkit
from rigkit import Array, Emulator, InputError
from rigkit.kit.wire import Terminal
from rigkit_devices.robot import RobotSettings
from rigkit_devices.robot.so101 import SO101
from rigkit_devices.sim.arm import SimArm
from rigkit_devices.so101 import protocol
from rigkit_devices.so101.calibration import (
    DEFAULT_IDS,
    GRIPPER_INDEX,
    JOINT_COUNT,
    RADIANS_PER_COUNT,
    Calibration,
    ServoCalibration,
    read_servo_calibration,
    write_servo_calibration,
)
from rigkit_devices.so101.emulated_servo import EmulatedServo, handle_request
from rigkit_devices.so101.follower import Follower
from rigkit_devices.so101.protocol import ErrorBits, Register
from rigkit_devices.so101.settings import BusSettings

_HOMING_OFFSETS = (-1470, 310, 1184, -925, 2001, -62)
_CENTER_COUNT = 2047
_GRIPPER_RANGE = (2030, 3280)
_FAULTY_SERVO_INDEX = 2
_HOT_TEMPERATURE = 67
"""Celsius: near the servo's own cut-off."""
_SAG_PER_METRE = 0.06
"""Radians for each metre of the tip's lever arm about a joint, which gives 1.2 degrees at the stretched shoulder."""
_MIN_FALLING_LEVER = 0.02
"""Friction holds an unpowered joint with a shorter lever arm, m."""
_FALLING_SPEED = 1.5
"""In rad/s."""
_NO_LOAD_SPEED = 4.7
"""At full torque, rad/s."""
_OPERATOR_PERIOD = 4.0
_OPERATOR_AMPLITUDE = 0.3
"""In rad."""


def _create_calibration(arm: SimArm) -> Calibration:
    """Return a calibration whose ranges cover the joint limits of `arm`."""
    half_ranges = (max(-joint.lower, joint.upper) / RADIANS_PER_COUNT for joint in arm.robot.chain.joints)
    half_counts = (ceil(min(half_range, _CENTER_COUNT)) for half_range in half_ranges)
    ranges = [*((_CENTER_COUNT - count, _CENTER_COUNT + count) for count in half_counts), _GRIPPER_RANGE]
    return [
        ServoCalibration(id=servo_id, drive_mode=0, homing_offset=offset, range_min=lowest, range_max=highest)
        for servo_id, offset, (lowest, highest) in zip(DEFAULT_IDS, _HOMING_OFFSETS, ranges, strict=True)
    ]


class _BusEmulator(Emulator):
    """The servos hold the driver's `servo_calibration`. Without one, the emulator gives the driver its own."""

    address = {"port": "emulated"}
    faults = (*Emulator.faults, "missing_servo")
    rate = 250.0
    settings: BusSettings
    device: SimArm
    _terminal: Terminal | None = None

    def __init__(self, settings: BusSettings, device: rigkit.Component | None) -> None:
        super().__init__(settings, device)
        if not isinstance(device, SimArm) or len(device.model.chain.joints) != JOINT_COUNT:
            raise InputError(f"the simulated arm that it replaces must be a `sim.arm` with `model: {SO101}`")

    def open(self) -> dict[str, object]:
        self._terminal = Terminal(self)
        path = self.settings.servo_calibration
        if path is None:
            path = self._terminal.path.with_name("servo_calibration.json")
            write_servo_calibration(path, _create_calibration(self.device))
        self.servos = [EmulatedServo(calibration) for calibration in read_servo_calibration(path)]
        self.joints = self.device.motion.measured_joints.copy()
        """The true joint angles, rad."""
        self.opening = 1.0
        """The true opening."""
        self._previous_time = 0.0
        self._previous_fault: str | None = None
        self._update_feedback(0.0)
        return {"port": str(self._terminal.path), "servo_calibration": path}

    def _convert_opening_to_angle(self, opening: float) -> float:
        calibration = self.servos[GRIPPER_INDEX].calibration
        return calibration.convert_count_to_angle(calibration.convert_opening_to_count(opening))

    def _update_feedback(self, now: float) -> None:
        angles = [*self.joints.tolist(), self._convert_opening_to_angle(self.opening)]
        for servo, angle in zip(self.servos, angles, strict=True):
            servo.update_feedback(now, angle)

    @abstractmethod
    def _advance_mechanism(self, now: float, elapsed_time: float) -> None:
        """Command the simulated arm and update `opening`, `elapsed_time` seconds after the previous call."""

    def _apply_fault(self, servo: EmulatedServo) -> None:
        """Put `servo` in the state that `fault` calls for. Called when `fault` changes."""
        servo.is_connected = self.fault != "missing_servo"

    def step(self, now: float, sample: Mapping[str, Array] | None) -> None:
        assert self._terminal is not None
        if self.fault != self._previous_fault:
            self._previous_fault = self.fault
            self._apply_fault(self.servos[_FAULTY_SERVO_INDEX])
        if sample is not None:
            self.joints[:] = sample["joints"]
            self._advance_mechanism(now, now - self._previous_time)
            self._previous_time = now
            self._update_feedback(now)
        link = self._terminal.poll()
        if link is not None and link.received:
            if not self._terminal.has_baud_rate(protocol.BAUD_RATE):
                link.received.clear()
            link.send(b"".join(handle_request(self.servos, packet) for packet in protocol.take_packets(link.received)))

    def close(self) -> None:
        if self._terminal is not None:
            self._terminal.close()


class FollowerEmulator(_BusEmulator):
    """Gravity acts as a weight at the tip. A powered joint sags under it, and an unpowered one falls."""

    faults = (*_BusEmulator.faults, "overload", "overheat", "power_loss")
    settings: Follower.Settings

    @classmethod
    def simulated(cls, settings: Follower.Settings) -> dict[str, object]:
        names = {*RobotSettings.model_fields, "tool", "tool_rotation", "base_pose", "table"}
        shared_settings = settings.model_dump(mode="json", include=names, exclude_defaults=True)
        has_description = settings.urdf or settings.mjcf or settings.dh
        return {"use": "sim.arm", "tool": [0, 0, 0]} | ({} if has_description else {"model": SO101}) | shared_settings

    def open(self) -> dict[str, object]:
        address = super().open()
        self.is_supported = True
        """The unpowered arm rests on a support, until its torque is first switched on."""
        self.object_opening: float | None = None
        """The opening at which the gripper meets an object."""
        self.obstacle_limits = np.array([[-inf] * JOINT_COUNT, [inf] * JOINT_COUNT])
        """The lowest and highest angles that obstacles leave each joint, rad."""
        self._kinematics = self.device.model.create_kinematics()
        self._kinematics.compute_jacobian(self.joints)  # Compiles the kernel before the first tick.
        self._gravity_direction = np.array(self.device.settings.gravity or (0.0, 0.0, -1.0))
        self._gravity_direction /= np.linalg.norm(self._gravity_direction)
        self._command = self.joints.copy()
        return address

    def _apply_fault(self, servo: EmulatedServo) -> None:
        super()._apply_fault(servo)
        if self.fault == "overload":
            servo.error_bits |= ErrorBits.OVERLOAD
        elif self.fault == "overheat":
            servo.set_value(Register.TEMPERATURE, _HOT_TEMPERATURE)
        elif self.fault == "power_loss":
            for restarted_servo in self.servos:
                restarted_servo.set_value(Register.TORQUE_ENABLE, 0)

    def _advance_mechanism(self, now: float, elapsed_time: float) -> None:
        kinematics = self._kinematics
        levers = self._gravity_direction @ kinematics.compute_jacobian(self.joints)[:3]
        for index, servo in enumerate(self.servos[:JOINT_COUNT]):
            if servo.is_powered:
                self.is_supported = False
                self._command[index] = servo.get_goal_angle() + _SAG_PER_METRE * levers[index]
            elif not self.is_supported and abs(levers[index]) > _MIN_FALLING_LEVER and self._is_above_base():
                self._command[index] += np.sign(levers[index]) * _FALLING_SPEED * elapsed_time
        lowest, highest = self.obstacle_limits
        self._command = self._command.clip(np.maximum(lowest, kinematics.lower), np.minimum(highest, kinematics.upper))
        self.device.send_joints(now, self._command)
        self._advance_gripper(elapsed_time)

    def _is_above_base(self) -> bool:
        return bool(self._kinematics.compute_pose(self._command)[:3] @ self._gravity_direction < 0)

    def _advance_gripper(self, elapsed_time: float) -> None:
        servo = self.servos[GRIPPER_INDEX]
        if not servo.is_powered:
            return
        closed_angle = self._convert_opening_to_angle(0.0)
        stroke = self._convert_opening_to_angle(1.0) - closed_angle
        target = (servo.get_goal_angle() - closed_angle) / stroke
        if self.object_opening is not None and self.opening >= self.object_opening:
            target = max(target, self.object_opening)
        speed = _NO_LOAD_SPEED * servo.get_value(Register.TORQUE_LIMIT) / protocol.FULL_TORQUE
        max_step = speed * elapsed_time / abs(stroke)
        self.opening = min(max(target, self.opening - max_step), self.opening + max_step)


class LeaderEmulator(_BusEmulator):
    """An operator swings the first joint about its start, and squeezes the trigger, every 4 seconds."""

    @classmethod
    def simulated(cls, settings: BusSettings) -> dict[str, object]:
        return {"use": "sim.arm", "model": SO101}

    def open(self) -> dict[str, object]:
        address = super().open()
        self.operator_joints: list[float] | None = None
        """The joint angles at which the operator holds the arm instead, rad. `opening` then stays as it is set."""
        self._start = self.joints.copy()
        return address

    def _advance_mechanism(self, now: float, elapsed_time: float) -> None:
        if self.operator_joints is not None:
            self.device.send_joints(now, self.operator_joints)
            return
        swing = sin(tau * now / _OPERATOR_PERIOD)
        self.device.send_joints(now, [self._start[0] + _OPERATOR_AMPLITUDE * swing, *self._start[1:]])
        self.opening = 1 - swing**2 / 2
