"""The base class of arms that are commanded in joint positions, and so have a model and collision checks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import inf, isfinite
from typing import Annotated, Any

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Input, InputError, Joints, Pose, SafetyStop, Sample, Text
from rigkit.kit import pose as p
from rigkit.lowlevel import format_suggestion
from rigkit_devices.arm import tip_limits
from rigkit_devices.arm.base import MAX_POSE_AGE, Arm
from rigkit_devices.arm.cell import CellSettings
from rigkit_devices.arm.collision import CollisionChecker
from rigkit_devices.arm.drawing import create_solids
from rigkit_devices.arm.gravity import MAX_RIG_DISAGREEMENT, STANDARD_GRAVITY, compute_angle
from rigkit_devices.arm.limiter import compute_braking_time
from rigkit_devices.arm.model import NOTE, ArmModel, check_contact_names, create_motion_limits, restrict_chain
from rigkit_devices.arm.motion import JointMotion
from rigkit_devices.arm.standstill import StandstillDetector
from rigkit_devices.robot import load_robot
from rigkit_devices.robot.kinematics import FULL_POSE_JOINTS
from rigkit_devices.robot.model import IDENTITY, PoseTuple, compose_poses, invert_pose

COMMANDS = ("twist", "joint_target", "pose_target")
MAX_LEVEL_TILT = 5.0
"""Degrees. A base with more tilt does not stand on the table."""
_DEFAULT_TIP_SPEED = 0.25
"""Towards a target, m/s."""
_DEFAULT_LEAD_TIME = 0.2
"""By default the tip may trail the command by this many seconds at the speed towards a target."""


class JointArm(Arm):
    """A driver supplies `read_joints`, `send_joints` and `halt`. If it overrides `reset`, it calls `super()` too."""

    class Settings(Arm.Settings, CellSettings):
        max_speed: Annotated[float | None, rigkit.Restriction] = Field(None, gt=0, le=1)  # type: ignore[assignment]
        """The tip's maximum speed, m/s. By default 0.1 under `twist`, and 0.25 towards a target."""
        max_spin: Annotated[float | None, rigkit.Restriction] = Field(None, gt=0, le=3.2)  # type: ignore[assignment]
        """The tool's maximum angular speed, rad/s. By default 0.8 under `twist`, and unlimited towards a target."""
        max_travel: Annotated[float | None, rigkit.Restriction] = Field(None, gt=0, le=3)  # type: ignore[assignment]
        """How far the tip may go from its start, m. By default 0.25 from where `twist` took control."""
        max_turn: Annotated[float | None, rigkit.Restriction] = Field(None, gt=0, le=3.15)  # type: ignore[assignment]
        """How far the tool may rotate from its start, rad. By default 1 from where `twist` took control."""
        max_lead: Annotated[float | None, rigkit.Restriction] = Field(None, gt=0, le=0.2)  # type: ignore[assignment]
        """How far the command may lead the measured tip, m. By default 0.03, or 0.2 s of travel towards a target."""

    settings: Settings
    inputs = {
        "twist": replace(Arm.inputs["twist"], alternative=True),
        "joint_target": Input(Joints, "The joint positions to move to", alternative=True),
        "pose_target": Input(
            Pose,
            "The pose to move to. In the frame `tool` it is relative to the pose at which this input took control",
            frame="base",
            other_frames=("tool",),
            alternative=True,
        ),
        "mode": Input(Text, "The name of the input that is in control, if several are wired", optional=True),
    }
    joint_resolution = 5e-4
    """The noise or quantization of a measured joint position, rad. Less change than this counts as standing still."""
    _checker: CollisionChecker | None = None
    """Kept between episodes, since MuJoCo takes half a millisecond to allocate its data."""

    def __init__(self, settings: Settings) -> None:
        self._configured = settings
        defaults = {name: Arm.Settings.model_fields[name].default for name in tip_limits.SETTING_NAMES}
        self._twist_limits = {name: getattr(settings, name) or default for name, default in defaults.items()}
        resolved: dict[str, object] = {**self._twist_limits, "gravity": _derive_gravity(settings)}
        super().__init__(settings.model_copy(update=resolved))
        self.robot = load_robot(settings)
        check_contact_names(self.robot, settings)
        if not self.robot.shapes:
            self.warn(f"{self.robot.name} has no collision geometry, so only the tool is checked for collisions")
        self.model = self._create_model()
        self.notes = self.notes | self.model.to_notes()
        chain = self.model.chain
        joints_type = Joints.with_names(chain.joint_names, [joint.unit for joint in chain.joints])
        self.inputs = self.inputs | {"joint_target": replace(self.inputs["joint_target"], type=joints_type)}
        self.outputs = self.outputs | {"joints": replace(self.outputs["joints"], type=joints_type)}
        # With fewer joints, the tool cannot in general move along its own axis.
        self._stop_mode = settings.stop_mode or ("hold" if len(chain.joints) < FULL_POSE_JOINTS else None)
        limits = self.model.limits
        self.stop_deadline += compute_braking_time(limits.top_speed, limits.acceleration, limits.jerk)

    def get_base_pose(self) -> PoseTuple | None:
        """Return the base's pose in the world frame, or None if it is unknown. Called by `__init__`."""
        if self.settings.base_pose is not None:
            return (*self.settings.base_pose[:3], *p.normalize(p.orientation(self.settings.base_pose)))
        if compute_angle(self.settings.gravity or STANDARD_GRAVITY, STANDARD_GRAVITY) <= MAX_LEVEL_TILT:
            return IDENTITY
        if self.settings.obstacles:
            raise InputError("its base is tilted, so `obstacles` needs `base_pose`.")
        self.warn("its base is tilted and has no `base_pose`, so it is not checked against the table")
        return None

    def get_start_joints(self) -> Sequence[float] | None:
        """Return the initial joint positions if they are known before the arm opens. Called by `__init__`."""
        return None

    def _create_model(self) -> ArmModel:
        settings = self.settings
        configured = self._configured
        assert settings.tool is not None
        chain = restrict_chain(self.robot.chain, settings)
        limits = replace(
            create_motion_limits(chain, settings, configured.max_speed or _DEFAULT_TIP_SPEED),
            tip_spin=configured.max_spin or inf,
            travel=configured.max_travel or inf,
            turn=configured.max_turn or inf,
            workspace=settings.workspace,
        )
        start = self.get_start_joints()
        return ArmModel(
            chain,
            (*settings.tool, *p.from_rotation_vector(settings.tool_rotation)),
            self.get_base_pose(),
            settings.model_dump_json(include=set(CellSettings.model_fields)),
            limits,
            None if start is None else tuple(start),
        )

    def solids(self) -> list[dict[str, object]]:
        return create_solids(self.model)

    def check_wiring(self) -> None:
        wired = [name for name in COMMANDS if name in self.input_sources]
        if len(wired) > 1 and "mode" not in self.input_sources:
            raise InputError(f"{' and '.join(wired)} are wired, so wire `mode` too, to name the one in control.")

    @abstractmethod
    def read_joints(self, now: float) -> Any:
        """Return the newest joint positions, or None. Never blocks. A `Sample` gives their acquisition time."""

    @abstractmethod
    def send_joints(self, now: float, joints: Array) -> None:
        """Send the next joint positions. Never blocks. The array is reused, so copy it to keep it."""

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._neighbours = self._find_neighbours()
        if self._checker is None or self._neighbours:
            self._checker = CollisionChecker(self.model, [(arm.name, arm.model) for arm in self._neighbours])
        self.motion = JointMotion(self.model, self.period, self._checker, self._tip)
        if self._neighbours:
            self.motion.before_check = self._update_neighbours
        self._wired_commands = [name for name in COMMANDS if name in self.input_sources] or ["twist"]
        self._command_name = self._wired_commands[0]
        self._has_single_twist = self._wired_commands == ["twist"]
        if not self._has_single_twist:
            # Ruckig lengthens a process's exit, and a twist does not need it.
            from rigkit_devices.arm.targets import TargetFollower

            self._follower = TargetFollower(self.motion, self.warn)
        self._is_pose_relative = (
            "pose_target" in self.input_sources and self.input_sources["pose_target"].frame == "tool"
        )
        self._reserve = 0.0 if self._stop_mode == "hold" else self.settings.back_off
        self._applied_commands = {"twist": self._applied}
        self._is_started = False
        self._is_force_control = False
        self._has_braked = False
        self._standstill: StandstillDetector | None = None

    def _find_neighbours(self) -> list[JointArm]:
        """Return the other arms that share this one's world frame."""
        neighbours = []
        for peer in self.peers:
            if not isinstance(peer, JointArm) and NOTE in peer.notes and self.world is None:
                self.warn(f"it is not checked for collisions with {peer.name}, which runs in the emulation server")
            elif isinstance(peer, JointArm) and (None in (self.world, peer.world) or self.world is peer.world):
                poses = self.model.base_pose, peer.model.base_pose
                if poses[0] is None or poses[1] is None or poses[0][:3] == poses[1][:3]:
                    self.warn(f"it is not checked for collisions with {peer.name}. Give each its `base_pose`")
                else:
                    neighbours.append(peer)
        return neighbours

    def _update_neighbours(self) -> None:
        occupancies = [arm.get_occupancy() for arm in self._neighbours]
        self.motion.checker.set_other_joints(*map(np.concatenate, zip(*occupancies, strict=True)))

    def get_occupancy(self) -> tuple[Array, Array]:
        """Return the joint positions, and how far from them each joint is now or may be during a stop."""
        motion = self.motion
        if self._is_started:
            return motion.command, motion.measure_uncertainty()
        return motion.measured_joints, np.zeros(len(motion.command))

    def state(self, now: float) -> Any:
        sample = self.read_joints(now)
        if sample is None:
            return None
        joints = np.array(sample.value if type(sample) is Sample else sample, float)
        if isfinite(joints.sum()):
            self.motion.measured_joints[:] = joints
        state = self.motion.kinematics.compute_pose(joints), joints
        return Sample(state, sample.stamp) if type(sample) is Sample else state

    def _start_motion(self) -> None:
        """Start the command from the measured joints."""
        motion = self.motion
        motion.start_from(motion.measured_joints)
        for overlap in motion.checker.list_overlaps(motion.command):
            self.warn(f"in its model, {overlap} at the start. Check `tool`, `table` and `obstacles`")
        self._is_started = True

    def _select_command(self, name: str) -> None:
        """Give control to the input `name`. The joint command keeps its velocity and acceleration."""
        if name not in self._wired_commands:
            raise SafetyStop(
                f'mode is "{name}", which is no wired input. {format_suggestion(name, self._wired_commands)}'
            )
        supervisor = self._supervisor or self._create_supervisor()
        if not self._is_started:
            self._start_motion()
        motion = self.motion
        limits = self.model.limits
        tip = self._tip.view(np.ndarray)
        if name == "twist":
            values = self._twist_limits
            motion.reset_reserve()
            if limits.travel == inf:
                tip["start"][0, :3] = motion.pose[:3]
            if limits.turn == inf:
                tip["start"][0, 3:] = motion.pose[3:]
        else:
            lead = self._configured.max_lead or max(
                self._twist_limits["max_lead"], _DEFAULT_LEAD_TIME * limits.tip_speed
            )
            target_limits = limits.tip_speed, limits.tip_spin, limits.travel, limits.turn, lead
            values = dict(zip(tip_limits.SETTING_NAMES, target_limits, strict=True))
            self._follower.restart()
            self._reference_pose = tuple(motion.pose.tolist())
        for key, value in values.items():
            tip[key] = value
        is_force_control = name == "twist" and supervisor.has_force_signal
        if is_force_control != self._is_force_control:
            self._is_force_control = is_force_control
            motion.select_limits(is_force_control)
            # The tool is then meant to touch things, and the force limit guards that contact.
            motion.checker.allow_tool_on_table(is_force_control, motion.command)
        self._command_name = name

    def _needs_rest(self, mode: str | None) -> bool:
        """Return whether the arm must brake before `mode`: a checked stop holds only under the same limits."""
        has_force_signal = self._supervisor is not None and self._supervisor.has_force_signal
        return has_force_signal and "twist" in (mode, self._command_name) and not self.motion.is_at_rest

    def write(  # type: ignore[override]
        self, now: float, twist: Array, joint_target: Array, pose_target: Array, mode: str | None
    ) -> dict[str, Any] | None:
        if self._has_single_twist and self._is_started:
            Arm.write(self, now, twist)
            return self._applied_commands
        if mode is None and len(self._wired_commands) > 1:
            return None
        if not self._is_started or mode not in (None, self._command_name):
            if self._needs_rest(mode):
                self.motion.brake()
                self._follower.restart()
                self.send_joints(now, self.motion.command)
                return self._collect_applied_commands(self._command_name)
            self._select_command(mode or self._command_name)
        if self._command_name == "twist":
            super().write(now, twist)
        else:
            assert self._supervisor is not None
            self._supervisor.poll_contact(now)
            if self._command_name == "joint_target":
                self._follower.follow_joints(joint_target)
            elif self._is_pose_relative:
                self._follower.follow_pose(np.array(compose_poses(self._reference_pose, tuple(pose_target))))
            else:
                self._follower.follow_pose(pose_target)
            self.send_joints(now, self.motion.command)
        return self._collect_applied_commands(mode)

    def _collect_applied_commands(self, mode: str | None = None) -> dict[str, Any]:
        """Return the joint command as a value of each wired input."""
        applied: dict[str, Any] = {"mode": mode}
        for name in self._wired_commands:
            if name == "pose_target" and self._is_pose_relative and self._command_name == name:
                applied[name] = compose_poses(invert_pose(self._reference_pose), tuple(self.motion.pose))
            elif name == "pose_target":
                applied[name] = IDENTITY if self._is_pose_relative else self.motion.pose
            else:
                applied[name] = self._applied if name == "twist" else self.motion.command
        return applied

    def _apply_twist(self, now: float, twist: Array, is_base_frame: bool = False) -> None:
        motion = self.motion
        motion.follow_twist(twist, is_base_frame, self._reserve)
        self.send_joints(now, motion.command)

    def servo(self, now: float, target: Array) -> None:
        """Take a step of the back-off."""
        motion = self.motion
        motion.retreat_to(target)
        if motion.blockage and self._active_back_off is not None:
            self._active_back_off.blockage = motion.blockage
        self.send_joints(now, motion.command)

    @property
    def will_retract(self) -> bool:
        """Whether a stop would now retreat along the tool's axis, rather than hold."""
        return (self._stop_mode or ("retract" if self._command_name == "twist" else "hold")) == "retract"

    def is_blind_back_off_safe(self, now: float) -> bool:
        return self.will_retract and not self._neighbours and super().is_blind_back_off_safe(now)

    def stop(self, now: float) -> Any:
        """Brake along the checked path and hold, or retreat along the tool's axis, and verify the outcome."""
        # A retreat from a twist begins at once, since the tool may be pressing on something.
        if self._is_started and not self._has_braked and not (self.will_retract and self._command_name == "twist"):
            is_at_rest = self.motion.brake()
            self.send_joints(now, self.motion.command)
            self._has_braked = is_at_rest and self._has_settled(now)
            return self._collect_applied_commands()
        if not self.will_retract or self._pose_time == -inf:
            self.halt()
            return True
        if not self._is_started:
            self._select_command(self._command_name)
        result = super().stop(now)
        if isinstance(result, bool):
            return result
        self._applied[:] = result
        self.motion.pose[:] = self.motion.kinematics.compute_pose(self.motion.command)
        return self._collect_applied_commands()

    def _has_settled(self, now: float) -> bool:
        """Return whether the measured joints stand still, or have ceased to arrive."""
        if now - self._pose_time > MAX_POSE_AGE:
            if self.has_moved:
                self.stop_hazard = "it reports no joint positions, so its standstill is not verified"
            return True
        joints = self.motion.measured_joints.tolist()
        self._standstill = self._standstill or StandstillDetector(self._pose_time, joints, self.joint_resolution)
        return self._standstill.process_sample(self._pose_time, joints)


def _derive_gravity(settings: JointArm.Settings) -> p.Vec | None:
    """Return gravity in the base frame, from `gravity` or else from a tilted `base_pose`. Raises InputError."""
    if settings.base_pose is None:
        return settings.gravity
    gravity = p.rotate(p.inverse(p.normalize(p.orientation(settings.base_pose))), STANDARD_GRAVITY)
    angle = compute_angle(gravity, settings.gravity or STANDARD_GRAVITY)
    if settings.gravity is not None and angle > MAX_RIG_DISAGREEMENT:
        raise InputError(f"`gravity` is {angle:.0f} degrees from what `base_pose` implies. Remove or correct one.")
    return settings.gravity or (gravity if angle > 1e-6 else None)
