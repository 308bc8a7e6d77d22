"""Follows joint and pose targets along time-optimal, jerk-limited trajectories from Ruckig."""

from collections.abc import Callable
from math import ceil, degrees, hypot

import numpy as np
import ruckig

from rigkit import Array, SafetyStop
from rigkit.kit import pose as p
from rigkit.kit.kernels import Struct, compile_kernel, kernel
from rigkit_devices.arm.motion import JointMotion
from rigkit_devices.robot.kinematics import FULL_POSE_JOINTS, solve_forward

_LIMIT_FRACTION = 0.999
"""Of each limit that Ruckig may use, so that rounding does not cross it."""
_TIP_SPEED_FRACTION = 0.98
_SAMPLE_SPACING = 0.1
"""Of the points at which the tip's speed is estimated, rad."""
_MAX_SAMPLE_COUNT = 64
_MAX_OVERRUN = {"rad": 0.2, "m": 0.02}
"""A target that is this far beyond a joint's limit is clamped. A further one is assumed to be a mistake."""
_MAX_CONTINUOUS_STEP = 20.0
"""The furthest target for a joint without limits, rad."""
_IK_STEPS = 300
_MAX_ORIENTATION_ERROR = 0.05


@kernel
def _compute_speed_scale(chain: Struct, start: Array, goal: Array, limits: Array, point: Array) -> float:
    """Return the fraction of the joints' speeds at which a straight move keeps to the tip's speed and spin.

    `limits` has the joints' speeds, then those two.
    """
    joint_count = len(goal)
    duration = distance = 0.0
    for j in range(joint_count):
        distance = max(distance, abs(goal[j] - start[j]))
        duration = max(duration, abs(goal[j] - start[j]) / limits[j])
    if distance < 1e-9:
        return 1.0
    sample_count = min(ceil(distance / _SAMPLE_SPACING), _MAX_SAMPLE_COUNT)
    position, orientation = solve_forward(chain[0], start)
    ratio = 1.0
    for k in range(1, sample_count + 1):
        for j in range(joint_count):
            point[j] = start[j] + (goal[j] - start[j]) * k / sample_count
        next_position, next_orientation = solve_forward(chain[0], point)
        ratio = max(
            ratio,
            p.norm(p.sub(next_position, position)) * sample_count / duration / limits[joint_count],
            p.norm(p.turn_between(orientation, next_orientation)) * sample_count / duration / limits[joint_count + 1],
        )
        position = next_position
        orientation = next_orientation
    return 1 / ratio


class TargetFollower:
    """Moves `motion` towards the latest target, with all joints arriving together. `warn` receives warnings."""

    def __init__(self, motion: JointMotion, warn: Callable[[str], None]) -> None:
        self._motion = motion
        self._warn = warn
        self._warned_subjects: set[str] = set()
        limits = motion.model.limits
        joint_count = len(motion.command)
        self._speeds = [_LIMIT_FRACTION * speed for speed in limits.speed]
        tip_limits = _TIP_SPEED_FRACTION * np.array([limits.tip_speed, limits.tip_spin])
        self._limits = np.concatenate([self._speeds, tip_limits])
        self._lower = motion.kinematics.lower.tolist()
        self._upper = motion.kinematics.upper.tolist()
        # `intermediate_positions` must never be set: Ruckig would send the problem to its vendor's server.
        self._generator = ruckig.Ruckig(joint_count, motion.period)
        self._input = ruckig.InputParameter(joint_count)
        self._output = ruckig.OutputParameter(joint_count)
        self._input.synchronization = ruckig.Synchronization.Phase
        self._input.max_acceleration = [_LIMIT_FRACTION * limit for limit in limits.acceleration]
        self._input.max_jerk = [_LIMIT_FRACTION * limit for limit in limits.jerk]
        self._goal = np.zeros(joint_count)
        self._scale_arguments = motion.kinematics.struct, motion.command, self._goal, self._limits, self._goal.copy()
        self._compute_speed_scale = compile_kernel(_compute_speed_scale, *self._scale_arguments)
        self.restart()

    def restart(self) -> None:
        """Forget the target, after another command has moved the arm."""
        self._target: list[float] | None = None
        self._is_synchronized = False
        self._goal[:] = self._motion.command

    def _warn_once(self, subject: str, text: str) -> None:
        if subject not in self._warned_subjects:
            self._warned_subjects.add(subject)
            self._warn(text)

    def follow_joints(self, joints: Array) -> None:
        """Step towards `joints`. Raises SafetyStop if they are far beyond a limit, or if the step is unsafe."""
        target = joints.tolist()
        if target != self._target:
            self._set_goal(np.array(self._clamp_joints(target)))
            self._target = target
        self._advance_motion()

    def _clamp_joints(self, target: list[float]) -> list[float]:
        chain = self._motion.model.chain
        clamped = list(map(min, map(max, target, self._lower, strict=True), self._upper, strict=True))
        if clamped == target and hypot(*target) < _MAX_CONTINUOUS_STEP / 2:
            return clamped
        for joint, position, limited, present in zip(chain.joints, target, clamped, self._motion.command, strict=True):
            limits = f"{joint.lower:.3f} to {joint.upper:.3f} {joint.unit}"
            subject = f"joint_target puts {joint.name} at {position:.3f} {joint.unit}"
            if abs(position - limited) > _MAX_OVERRUN[joint.unit]:
                other_unit = "millimetres" if joint.is_prismatic else "degrees"
                raise SafetyStop(f"{subject}, far outside {limits}. Is it in {other_unit}?")
            if abs(position - present) > _MAX_CONTINUOUS_STEP:
                raise SafetyStop(f"{subject}, more than three turns away. Is it in degrees?")
            if position != limited:
                self._warn_once(joint.name, f"{subject}, so it is clamped to {limits}")
        return clamped

    def follow_pose(self, pose: Array) -> None:
        """Step towards `pose`, in the base frame. Raises SafetyStop if it is out of reach, or if the step is unsafe."""
        target = pose.tolist()
        if target != self._target:
            if abs(hypot(*target[3:]) - 1) > 0.01:
                raise SafetyStop(f"pose_target has a quaternion of length {hypot(*target[3:]):.3g}, not 1")
            self._set_goal(self._solve_pose(pose))
            self._target = target
        self._advance_motion()

    def _solve_pose(self, pose: Array) -> Array:
        kinematics = self._motion.kinematics
        joints = kinematics.solve_pose(pose, self._goal, _IK_STEPS)
        if joints is None:
            joints = kinematics.solve_pose(pose, self._motion.command, _IK_STEPS)
        if joints is None:
            raise SafetyStop(
                f"pose_target {np.round(pose, 3).tolist()} is out of reach from the present joint positions"
            )
        if len(joints) < FULL_POSE_JOINTS:
            error = p.norm(p.turn_between(p.orientation(kinematics.compute_pose(joints)), p.orientation(pose)))
            if error > _MAX_ORIENTATION_ERROR:
                text = f"its {len(joints)} joints miss the orientation of pose_target by {degrees(error):.0f} degrees"
                self._warn_once("", text)
        return joints

    def _set_goal(self, joints: Array) -> None:
        self._goal[:] = joints
        self._input.target_position = joints.tolist()
        self._update_speeds()

    def _update_speeds(self) -> None:
        scale = self._compute_speed_scale(*self._scale_arguments)
        self._input.max_velocity = [scale * speed for speed in self._speeds]

    def _advance_motion(self) -> None:
        motion = self._motion
        state = self._input
        if not self._is_synchronized:
            position, velocity, acceleration = motion.state
            state.current_position = position.tolist()
            # A backward difference is the velocity of half a tick ago.
            state.current_velocity = (velocity + acceleration * (motion.period / 2)).tolist()
            state.current_acceleration = acceleration.tolist()
            self._update_speeds()
            self._generator.reset()
        try:
            self._generator.update(state, self._output)
        except ruckig.RuckigError:
            # Its solver fails on rare degenerate states. The next tick's state is a different one.
            motion.brake()
            self._is_synchronized = False
            return
        self._output.pass_to_input(state)
        self._is_synchronized = motion.follow_trajectory(self._output.new_position)
