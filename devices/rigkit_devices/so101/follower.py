"""The SO-101 follower: five joints and a gripper."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

import rigkit
from rigkit import Array, Fault, InputError, Sample
from rigkit.kit.device_thread import MIN_TIMEOUT_PERIODS, STOP_MARGIN, DeviceThread, Timeouts
from rigkit_devices.arm import JointArm
from rigkit_devices.grippers.base import GRIPPER_INPUTS, GRIPPER_OUTPUTS, clip_opening_target
from rigkit_devices.robot import load_robot
from rigkit_devices.robot.so101 import SO101
from rigkit_devices.so101.bus import DEFAULT_TIMEOUT
from rigkit_devices.so101.calibration import (
    JOINT_COUNT,
    RADIANS_PER_COUNT,
    read_servo_calibration,
    require_servo_calibration,
)
from rigkit_devices.so101.follower_io import FollowerCommand, FollowerIO, FollowerState
from rigkit_devices.so101.protocol import FULL_TORQUE
from rigkit_devices.so101.settings import BusSettings

_DEFAULT_GRIP_TORQUE = 0.3


class Follower(JointArm):
    """Its torque stays on at a stop, after a fault and after the run. `rigkit release-so101` switches it off."""

    class Settings(JointArm.Settings, BusSettings):
        grip_torque: Annotated[float | None, rigkit.Restriction] = Field(None, ge=0.05, le=0.7)
        """A fraction of the gripper's stall torque, by default 0.3. It is kept below the servo's overload threshold."""
        timeout: float = Field(DEFAULT_TIMEOUT, ge=0.1, le=10)
        """Seconds without a reply from every servo until the bus counts as lost. The joints go stale sooner."""

    settings: Settings
    inputs = JointArm.inputs | {"opening_target": replace(GRIPPER_INPUTS["opening_target"], optional=True)}
    outputs = JointArm.outputs | GRIPPER_OUTPUTS
    default_rate = 100.0
    joint_resolution = 2.5 * RADIANS_PER_COUNT
    _thread: DeviceThread[FollowerCommand, FollowerState] | None = None

    def __init__(self, settings: Settings) -> None:
        has_description = settings.urdf or settings.mjcf or settings.dh
        if settings.model not in (None, SO101):
            raise InputError(f"`model` is {settings.model}, which is no SO-101. Remove it, or give a `urdf`.")
        defaults = {"model": None if has_description else SO101, "tool": settings.tool or (0.0, 0.0, 0.0)}
        settings = settings.model_copy(update=defaults)
        super().__init__(settings.model_copy(update={"joint_limits": _restrict_joint_limits(settings)}))
        self.stop_deadline += settings.timeout + STOP_MARGIN

    def check_wiring(self) -> None:
        super().check_wiring()
        if self.real:
            require_servo_calibration(self.settings.servo_calibration)

    def open(self) -> None:
        settings = self.settings
        calibration = require_servo_calibration(settings.servo_calibration)
        grip_torque = settings.grip_torque or _DEFAULT_GRIP_TORQUE
        self._io = FollowerIO(settings.port, calibration, grip_torque, settings.timeout)
        timeout = max(settings.timeout, MIN_TIMEOUT_PERIODS * self.period)
        timeouts = Timeouts(
            state=timeout,
            command=max(timeout, Timeouts.command),
            connect=settings.timeout + Timeouts.connect,
            stop=settings.timeout + STOP_MARGIN,
        )
        self._thread = DeviceThread(self._io, self.period, timeouts, needs_realtime_priority=True)
        self._thread.open()

    def _get_thread(self) -> DeviceThread[FollowerCommand, FollowerState]:
        assert self._thread is not None
        return self._thread

    def check(self) -> None:
        self._io.check_servos()
        grip_torque = self._io.grip_torque_limit / FULL_TORQUE
        if grip_torque < round(self.settings.grip_torque or 0.0, 3):
            self.warn(f"grip_torque is lowered to {grip_torque:g}, to stay below the servo's overload threshold")

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._opening_target: float | None = None
        self._is_stopping = False
        self._is_halted = False
        self._reported_problem = ""

    def engage(self) -> None:
        self._get_thread().engage()

    def read_joints(self, now: float) -> Sample | None:
        sample = self._get_thread().take_state(now)
        if sample is None:
            return None
        self._state: FollowerState = sample.value
        # It is raised once, and not during a stop, because the stop needs the following samples.
        if self._state.problem and not self._reported_problem:
            self._reported_problem = self._state.problem
            if not self._is_stopping:
                raise Fault(self._state.problem)
            self.warn(self._state.problem)
        return Sample(self._state.joints, sample.stamp)

    def read(self, now: float) -> Sample | None:
        sample = super().read(now)
        assert not isinstance(sample, dict)
        if sample is not None:
            state = self._state
            sample.value.update(opening=state.opening, moving=state.is_moving, holding=state.is_holding)
        return sample

    def write(  # type: ignore[override]
        self,
        now: float,
        twist: Array,
        joint_target: Array,
        pose_target: Array,
        mode: str | None,
        opening_target: float | None,
    ) -> dict[str, Any] | None:
        if opening_target is not None:
            self._opening_target = clip_opening_target(opening_target)
        applied = super().write(now, twist, joint_target, pose_target, mode)
        return applied and applied | {"opening_target": self._opening_target}

    def send_joints(self, now: float, joints: Array) -> None:
        self._get_thread().send_command(FollowerCommand(joints.tolist(), self._opening_target, self._is_stopping))

    def halt(self) -> None:
        self._is_halted = True

    def stop(self, now: float) -> Any:
        """Brake or back off, and return True once the servos have confirmed the goals that they hold."""
        self._is_stopping = True
        thread = self._get_thread()
        if not self._is_halted and thread.failure is None:
            result = super().stop(now)
            if result is not True:
                return result
        try:
            if not thread.stop():
                return False
        except Fault as error:
            self.stop_deadline = 0.0
            raise Fault(f"{error}. A servo that has power holds its last goal") from None
        if thread.latest_state is not None and thread.latest_state.unpowered_servos:
            self.stop_hazard = f"{', '.join(thread.latest_state.unpowered_servos)} has no torque, so the arm may fall"
        return True

    def close(self) -> None:
        if self._thread is not None:
            self._thread.close()


def _restrict_joint_limits(settings: Follower.Settings) -> dict[str, tuple[float, float]]:
    """Return `joint_limits` within the calibrated ranges. Raises InputError unless the model has an SO-101's joints."""
    joints = load_robot(settings).chain.joints
    if len(joints) != JOINT_COUNT or any(joint.is_prismatic for joint in joints):
        raise InputError(
            f"an SO-101 has {JOINT_COUNT} revolute joints, and its description has "
            f"{', '.join(joint.name for joint in joints)}. Is `tip_link` a link before the moving jaw?"
        )
    limits = dict(settings.joint_limits)
    if settings.servo_calibration is not None:
        for joint, servo in zip(joints, read_servo_calibration(settings.servo_calibration)[:JOINT_COUNT], strict=True):
            half_range = servo.convert_count_to_angle(servo.range_max)
            lower, upper = limits.get(joint.name, (-half_range, half_range))
            limits[joint.name] = max(lower, -half_range), min(upper, half_range)
    return limits
