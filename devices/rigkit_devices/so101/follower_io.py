"""The follower's blocking calls, which run in its device thread. None of them switches the torque off."""

from collections.abc import Callable, Sequence
from math import inf
from time import perf_counter
from typing import NamedTuple

import numpy as np

from rigkit import Array, Fault
from rigkit.kit.stream import Acquired
from rigkit_devices.so101 import inspection
from rigkit_devices.so101.bus import ServoBus, ServoRegisters
from rigkit_devices.so101.calibration import GRIPPER_INDEX, JOINT_COUNT, Calibration, convert_counts_to_joints
from rigkit_devices.so101.gripper_monitor import GripperMonitor
from rigkit_devices.so101.protocol import FULL_TORQUE, Register

MAX_SAG_COUNTS = 57
"""5 degrees. A joint that stands further from its goal is blocked, not just loaded."""
_OFFSET_DECAY = 0.1
"""The fraction of a joint's travel by which its initial goal offset shrinks."""
_PROBLEM_DURATION = 0.1
"""Seconds for which a problem must persist. Single temperature and voltage readings can be outliers."""
_OVERLOAD_FRACTION = 0.9
"""The gripper's torque limit stays below this fraction of its servo's overload threshold."""


class FollowerCommand(NamedTuple):
    joints: list[float]
    opening: float | None
    """None keeps the gripper's goal."""
    is_stopping: bool


class FollowerState(NamedTuple):
    joints: list[float]
    opening: float
    is_moving: bool
    is_holding: bool
    problem: str
    """A persistent problem of a servo that still replies, or ""."""
    unpowered_servos: list[str]
    """The servos whose torque has gone off since `take_control`."""


class FollowerIO:
    """A `DeviceIO` for the arm on `port_name`.

    Args:
        port_name: The serial port.
        calibration: What the servos' registers must match.
        grip_torque: The gripper's torque limit, as a fraction of its stall torque.
        timeout: Seconds for which a request is repeated.
    """

    def __init__(self, port_name: str, calibration: Calibration, grip_torque: float, timeout: float) -> None:
        servo_ids = [servo.id for servo in calibration]
        self._open_bus: Callable[[], ServoBus] = lambda: ServoBus(port_name, servo_ids, timeout)
        self._bus: ServoBus | None = None
        self._calibration = calibration
        self._gripper = GripperMonitor(calibration[GRIPPER_INDEX])
        self.grip_torque_limit = round(grip_torque * FULL_TORQUE)
        """In the servo's unit. `connect` lowers it to below the overload threshold."""
        self._control_tables: list[ServoRegisters] = []
        self._max_temperatures: list[int] = []
        self._goals: list[int] = []
        self._positions: list[int] = []
        self._previous_counts: Array | None = None
        self._goal_offsets = np.zeros(JOINT_COUNT)
        self._is_gripper_halted = False
        self._problem_start_time = inf

    def _get_bus(self) -> ServoBus:
        assert self._bus is not None
        return self._bus

    def connect(self) -> None:
        self._bus = self._open_bus()
        if not self._control_tables:
            self._control_tables = tables = inspection.read_control_tables(self._bus)
            self._max_temperatures = [servo.get_value(Register.MAX_TEMPERATURE) for servo in tables]
            overload_torque = tables[GRIPPER_INDEX].get_value(Register.OVERLOAD_TORQUE) * FULL_TORQUE / 100
            self.grip_torque_limit = min(self.grip_torque_limit, round(_OVERLOAD_FRACTION * overload_torque))

    def disconnect(self) -> None:
        if self._bus is not None:
            self._bus.close()

    def diagnose_timeout(self) -> str:
        return "" if self._bus is None else self._bus.diagnose_timeout()

    def check_servos(self) -> None:
        """Raise Fault if the registers that `connect` read forbid a run. It does no I/O."""
        bus = self._get_bus()
        inspection.check_configuration(bus, self._control_tables, self._calibration)
        if problem := inspection.find_health_problem(bus, self._control_tables, self._max_temperatures):
            raise Fault(problem)
        self._check_positions(self._control_tables)

    def _check_positions(self, servos: Sequence[ServoRegisters]) -> None:
        for index, (servo, calibration) in enumerate(zip(servos, self._calibration, strict=True)):
            position = servo.get_value(Register.POSITION)
            if abs(position - calibration.clamp_count(position)) > MAX_SAG_COUNTS:
                raise Fault(
                    f"{self._get_bus().describe_servo(index)} is at count {position}, outside its calibrated range of "
                    f"{calibration.range_min} to {calibration.range_max}, and would jump into it. Calibrate it again"
                )

    def _read_servos(self) -> list[ServoRegisters]:
        servos = self._get_bus().read_registers(Register.TORQUE_ENABLE, Register.TEMPERATURE)
        self._positions = [servo.get_value(Register.POSITION) for servo in servos]
        return servos

    def take_control(self) -> None:
        bus = self._get_bus()
        servos = self._read_servos()
        self._check_positions(servos)
        # A powered servo keeps its goal. Its position in place of that would add the sag again, and release a grip.
        goals = [
            servo.get_value(Register.GOAL if servo.get_value(Register.TORQUE_ENABLE) else Register.POSITION)
            for servo in servos
        ]
        goals = self._clamp_goals(self._relieve_blocked_joints(goals))
        bus.write_values(Register.TORQUE_LIMIT, [*[None] * JOINT_COUNT, self.grip_torque_limit])
        bus.write_values(Register.GOAL, goals)
        bus.write_values(Register.TORQUE_ENABLE, [1] * len(goals))
        self._goals = goals
        self._previous_counts = None
        self._is_gripper_halted = False

    def _clamp_goals(self, goals: Sequence[float]) -> list[int]:
        return [servo.clamp_count(goal) for servo, goal in zip(self._calibration, goals, strict=True)]

    def _limit_goal_distance(self, index: int, goal: int) -> int:
        position = self._positions[index]
        return min(max(goal, position - MAX_SAG_COUNTS), position + MAX_SAG_COUNTS)

    def _relieve_blocked_joints(self, goals: Sequence[int]) -> list[int]:
        """Return `goals` with each joint's near its position, so that a blocked servo does not overload."""
        return [*(self._limit_goal_distance(index, goals[index]) for index in range(JOINT_COUNT)), goals[GRIPPER_INDEX]]

    def _halt_gripper(self) -> None:
        """Stop the gripper, once. A closing one keeps pressing, since it may have just reached an object."""
        if self._is_gripper_halted or self._gripper.is_holding:
            return
        self._is_gripper_halted = True
        goal = self._goals[GRIPPER_INDEX]
        position = self._positions[GRIPPER_INDEX]
        is_closing = (goal - position) * self._gripper.closing_sign > 0
        goal = self._limit_goal_distance(GRIPPER_INDEX, goal) if is_closing else position
        self._goals[GRIPPER_INDEX] = self._calibration[GRIPPER_INDEX].clamp_count(goal)

    def _compute_joint_goals(self, joints: Sequence[float]) -> list[float]:
        """Return the counts for `joints`, in rad.

        Commands start from the measured joints, which sag from the goals that hold them. That offset is kept, so that
        a stationary arm does not sink with each run, and it decays as the joint moves.
        """
        counts = np.array([self._calibration[i].convert_angle_to_count(angle) for i, angle in enumerate(joints)])
        if self._previous_counts is None:
            self._goal_offsets = np.clip(self._goals[:JOINT_COUNT] - counts, -MAX_SAG_COUNTS, MAX_SAG_COUNTS)
        else:
            decay = _OFFSET_DECAY * np.abs(counts - self._previous_counts)
            self._goal_offsets -= np.clip(self._goal_offsets, -decay, decay)
        self._previous_counts = counts
        return list((counts + self._goal_offsets).tolist())

    def exchange(self, command: FollowerCommand | None) -> Acquired | None:
        bus = self._get_bus()
        if command is not None:
            if command.opening is not None and not command.is_stopping:
                self._goals[GRIPPER_INDEX] = self._calibration[GRIPPER_INDEX].convert_opening_to_count(command.opening)
            self._goals = self._clamp_goals([*self._compute_joint_goals(command.joints), self._goals[GRIPPER_INDEX]])
            bus.send_values(Register.GOAL, self._goals)
        request_time = perf_counter()
        servos = bus.poll_registers(Register.TORQUE_ENABLE, Register.TEMPERATURE)
        if servos is None:
            return None
        state = self._create_state(request_time, servos)
        # Only after a reply: a goal that is derived from a stale position could reopen the gripper.
        if command is not None and command.is_stopping:
            self._halt_gripper()
        return Acquired(state, request_time)

    def _create_state(self, time: float, servos: Sequence[ServoRegisters]) -> FollowerState:
        bus = self._get_bus()
        self._positions = [servo.get_value(Register.POSITION) for servo in servos]
        is_powered = [bool(servo.get_value(Register.TORQUE_ENABLE)) for servo in servos]
        gripper_goal = servos[GRIPPER_INDEX].get_value(Register.GOAL) if is_powered[GRIPPER_INDEX] else None
        self._gripper.process_sample(time, self._positions[GRIPPER_INDEX], gripper_goal)
        unpowered_servos = [bus.describe_servo(index) for index in range(len(self._goals)) if not is_powered[index]]
        problem = inspection.find_health_problem(bus, servos, self._max_temperatures)
        self._problem_start_time = min(self._problem_start_time, time) if problem else inf
        if unpowered_servos:
            problem = problem or f"the torque of {', '.join(unpowered_servos)} went off. Was the power interrupted?"
        elif time - self._problem_start_time < _PROBLEM_DURATION:
            problem = ""
        return FollowerState(
            convert_counts_to_joints(self._calibration, self._positions),
            self._calibration[GRIPPER_INDEX].convert_count_to_opening(self._positions[GRIPPER_INDEX]),
            self._gripper.is_moving,
            self._gripper.is_holding,
            problem,
            unpowered_servos,
        )

    def make_safe(self) -> bool:
        if self._goals:
            servos = self._read_servos()
            self._halt_gripper()
            self._goals = self._clamp_goals(self._relieve_blocked_joints(self._goals))
            is_powered = [servo.get_value(Register.TORQUE_ENABLE) for servo in servos]
            goals = [goal if is_powered[index] else None for index, goal in enumerate(self._goals)]
            self._get_bus().write_values(Register.GOAL, goals)
        return True
