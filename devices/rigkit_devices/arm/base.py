"""The base class of arms: speed and travel limits, twist integration, the start check and the back-off."""

from abc import abstractmethod
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import Actuator, Array, Input, InputError, Joints, Output, Pose, SafetyStop, Sample, Sensor, Twist
from rigkit.kit import pose as p
from rigkit.kit.kernels import compile_kernel, make_readonly_array
from rigkit.kit.quantities import Position, RotationVector, ToolPosition
from rigkit_devices.arm import tip_limits
from rigkit_devices.arm.back_off import BackOff
from rigkit_devices.arm.calibration import read_calibration
from rigkit_devices.arm.gravity import Gravity, select_gravity
from rigkit_devices.arm.supervisor import ContactSupervisor

MAX_POSE_AGE = 0.25
"""An older pose does not show where a stop ended, s."""


class Arm(Sensor, Actuator):
    """A driver supplies `state`, `servo` and `halt`. If it overrides `open` or `reset`, it calls `super()` too."""

    class Settings(rigkit.Settings):
        tool: ToolPosition | None = None
        """Where the tool's tip is in the flange's frame, m. A real arm must state it."""
        tool_rotation: RotationVector = (0.0, 0.0, 0.0)
        """The tool's axes in the flange's frame, as a rotation vector in rad. Its z points out of the tip."""
        gravity: Annotated[Gravity | None, rigkit.Restriction] = None
        """Gravity in the base frame, m/s^2: [0, 0, 9.81] on a ceiling. By default the base is level."""
        calibration: Path | None = None
        """From `rigkit calibrate`. It overrides `tool` and `gravity`, and the recording keeps all of it."""
        max_speed: Annotated[float, rigkit.Restriction] = Field(0.1, gt=0, le=1)
        """The tip's maximum speed, m/s. A faster command is scaled down."""
        max_spin: Annotated[float, rigkit.Restriction] = Field(0.8, gt=0, le=3.2)
        """The tool's maximum angular speed, rad/s. A faster command is scaled down."""
        max_travel: Annotated[float, rigkit.Restriction] = Field(0.25, gt=0, le=3)
        """How far the tip may go from where it started, m."""
        max_turn: Annotated[float, rigkit.Restriction] = Field(1.0, gt=0, le=3.15)
        """How far the tool may rotate from its initial orientation, rad."""
        max_lead: Annotated[float, rigkit.Restriction] = Field(0.03, gt=0, le=0.2)
        """How far the command may run ahead of the measured tip, m."""
        workspace: Annotated[tuple[Position, Position] | None, rigkit.Restriction] = None
        """The lowest and highest corner of a box that the tip must stay in, m in the base frame."""
        stop_mode: Annotated[Literal["retract", "hold"] | None, rigkit.Restriction] = None
        """Whether a stop backs off along the tool's axis, as by default under `twist`, or brakes and holds."""
        back_off: Annotated[float, rigkit.Restriction] = Field(0.08, ge=0.005, le=0.5)
        """How far the tool retreats along its axis at a stop, m."""
        back_off_speed: Annotated[float, rigkit.Restriction] = Field(0.1, ge=0.01, le=0.25)
        """The speed of the back-off, m/s."""
        start_check: Literal["full", "zero", "none"] = "full"
        """Under a force limit, a lift of 3.5 mm verifies the sensor's zero and, with `full`, a tilt its scale."""

        @model_validator(mode="after")
        def _validate_workspace(self) -> Self:
            if self.workspace and any(low >= high for low, high in zip(*self.workspace, strict=True)):
                raise ValueError("the first corner of `workspace` must be lower than the second on each axis")
            return self

    settings: Settings
    inputs = {"twist": Input(Twist, "How the tool's tip should move", frame="tool", other_frames=("base",))}
    outputs = {
        "pose": Output(Pose, "The tool's tip", frame="base", vital=True),
        "joints": Output(Joints, "Joint angles"),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        calibration = read_calibration(settings.calibration)
        if calibration.tip is not None:
            self.settings = settings = settings.model_copy(update={"tool": calibration.tip.tool})
        self.notes = settings.model_dump(include={"tool", "tool_rotation", "max_speed"}) | {
            "calibration": calibration.model_dump(),
            **calibration.get_latency_note(),
        }
        gravity = select_gravity(settings.gravity, calibration.payload.gravity if calibration.payload else None)
        if gravity is not None:
            self.settings = settings = settings.model_copy(update={"gravity": gravity})
            self.notes = self.notes | {"gravity": gravity}
        if settings.tool is None:
            raise InputError("state the `tool`: its tip's position on the flange in metres, as in [0, 0, 0.19].")
        if settings.workspace is not None and "pose" in self.outputs:
            names = ("min_x", "min_y", "min_z", "max_x", "max_y", "max_z")
            bounds = tuple(zip(names, settings.workspace[0] + settings.workspace[1], strict=True))
            self.outputs = self.outputs | {"pose": replace(self.outputs["pose"], bounds=bounds)}
        self.stop_deadline = settings.back_off / settings.back_off_speed + 1.5
        self._deadline_extension = 0.0
        self.is_backing_off = False

    @abstractmethod
    def state(self, now: float) -> Any:
        """Return the newest (pose, joints), or None. Never blocks.

        The pose is the tool tip's, in the base frame. An arm that leaves `joints` out of its outputs gives None for
        them. Wrap the pair in a `Sample` to give its acquisition time.
        """

    @abstractmethod
    def servo(self, now: float, target: Array) -> None:
        """Send the tip's next pose. Never blocks. The array is reused, so copy it to keep it."""

    @abstractmethod
    def halt(self) -> None:
        """Stop servoing and stand still."""

    def reset(self, seed: int) -> None:
        settings = self.settings
        limits = {name: getattr(settings, name) for name in tip_limits.SETTING_NAMES}
        self._tip = tip_limits.create_tip_state(limits, settings.workspace)
        tip = self._tip.view(np.ndarray)
        self._reported = tip["reported"][0]
        self._measured = tip["measured"][0]
        self._target: Array = tip["target"][0]
        self._applied: Array = tip["applied"][0]
        self._move_count = tip["move_count"]
        self._is_base_frame = "twist" in self.input_sources and self.input_sources["twist"].frame == "base"
        tip["is_base_frame"] = self._is_base_frame
        self._store_pose = compile_kernel(tip_limits.store_reported_pose, self._tip)
        self._integrate_twist = compile_kernel(tip_limits.integrate_twist, self._tip, make_readonly_array(), False, 0.0)
        self._pose_time = -inf
        self.is_backing_off = False
        self._supervisor: ContactSupervisor | None = None
        self._active_back_off: BackOff | None = None
        self.stop_deadline -= self._deadline_extension
        self._deadline_extension = 0.0

    @property
    def has_moved(self) -> bool:
        """Whether it has been commanded to move, and so has to back off."""
        return bool(self._move_count[0])

    def read(self, now: float) -> Sample | dict[str, Array] | None:
        state = self.state(now)
        if state is None:
            return None
        is_stamped = type(state) is Sample
        self._reported[:], joints = state.value if is_stamped else state
        if self._store_pose(self._tip):
            self._pose_time = state.stamp if is_stamped else now
        outputs = {"pose": self._reported} if joints is None else {"pose": self._reported, "joints": joints}
        return Sample(outputs, state.stamp) if is_stamped else outputs

    def _create_supervisor(self) -> ContactSupervisor:
        self._tip.start[0] = self._target[:] = self._measured
        self._supervisor = ContactSupervisor(self, self._measured, self._target)
        return self._supervisor

    def get_pose_bounds(self) -> tuple[Array, Array]:
        """Return the corners of the box that `workspace` and the limits on `pose` allow, m. For use in `servo`."""
        assert self._supervisor is not None
        return self._supervisor.bounds

    def is_blind_back_off_safe(self, now: float) -> bool:
        """Return whether a driver that outlives the run should back off by itself, with no force signal."""
        if self._supervisor is None or (self._active_back_off is not None and self._active_back_off.obstruction):
            return False
        return self.has_moved and self._supervisor.is_path_trusted(now)

    def write(self, now: float, twist: Array) -> Array:
        supervisor = self._supervisor or self._create_supervisor()
        if now < supervisor.next_call_time or not supervisor.run_checks(now, twist, self._apply_twist):
            self._apply_twist(now, twist, self._is_base_frame)
        return self._applied

    def _apply_twist(self, now: float, twist: Array, is_base_frame: bool = False) -> None:
        move_count = self._move_count.item()
        # The nominal period, not the elapsed time: after missed ticks the arm falls behind rather than jumps.
        if limit_code := self._integrate_twist(self._tip, twist, is_base_frame, self.period):
            raise SafetyStop(tip_limits.describe_violation(self._tip, limit_code))
        try:
            self.servo(now, self._target)
        except SafetyStop:
            self._move_count[0] = move_count  # An arm that refuses its very first step has nothing to undo.
            raise

    def _begin_back_off(self, now: float) -> BackOff | None:
        """Return the back-off, or None if the arm holds, cannot be in contact or has never reported a pose."""
        if self._pose_time == -inf or self.settings.stop_mode == "hold":
            return None
        supervisor = self._supervisor or self._create_supervisor()
        self.stop_hazard = supervisor.get_unreported_failure()
        if not supervisor.needs_back_off(now):
            return None
        self.is_backing_off = True
        self._move_count[0] += 1
        back_off = supervisor.create_back_off(now)
        settings = self.settings
        self._deadline_extension = settings.back_off * (1 / back_off.retreat.speed - 1 / settings.back_off_speed)
        self.stop_deadline += self._deadline_extension
        return back_off

    def stop(self, now: float) -> Array | bool:
        """Retreat along the tool's axis, since holding still on a breathing body is unsafe, and verify the outcome."""
        back_off = self._active_back_off = self._active_back_off or self._begin_back_off(now)
        if back_off is None:
            self.halt()
            return True
        speed = back_off.advance(now, self._measured)
        self.servo(now, back_off.retreat.target)
        if not back_off.is_over(now, self._measured, self._pose_time):
            direction = back_off.retreat.direction if self._is_base_frame else (0.0, 0.0, -1.0)
            return np.array([*p.scale(p.head(direction), speed), 0.0, 0.0, 0.0])
        self.halt()
        problem, is_hazard = back_off.verify_outcome(now, self._measured, has_pose=now - self._pose_time < MAX_POSE_AGE)
        if is_hazard:
            self.stop_hazard = "; ".join(filter(None, (self.stop_hazard, problem)))
        elif problem:
            self.warn(problem)
        return True
