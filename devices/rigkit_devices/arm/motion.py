"""An arm's joint command, which moves only to states from which it can stop within its limits and without collision."""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from rigkit import Array, SafetyStop
from rigkit.kit.kernels import Struct, compile_kernel, make_readonly_array
from rigkit_devices.arm import steps, tip_limits
from rigkit_devices.arm.collision import CollisionChecker
from rigkit_devices.arm.limiter import POSITION, create_limiter, set_dynamic_limits
from rigkit_devices.arm.model import ArmModel

_REACH_MARGIN = 0.01
"""Metres of reach kept beyond the back-off, for the travel between two checks."""
_REST_TOLERANCE = 1e-6


class JointMotion:
    """Advances `command` by one `period`, in seconds, for each call of a step method.

    `tip` is from `tip_limits.create_tip_state`. A method that raises SafetyStop leaves the command as it was, and
    `brake` then stops it along a path that has already been checked.
    """

    def __init__(self, model: ArmModel, period: float, checker: CollisionChecker, tip: Struct | None = None) -> None:
        self.model = model
        self.period = period
        self.checker = checker
        self.kinematics = model.create_kinematics()
        self.before_check: Callable[[], None] | None = None
        """Called before each collision check, to update the other arms."""
        self.blockage = ""
        """What kept the latest step of a back-off from being taken, if it was a collision."""
        if tip is None:
            tip = tip_limits.create_tip_state(dict.fromkeys(tip_limits.SETTING_NAMES, inf), None)
        self._tip = tip
        joint_count = len(model.chain.joints)
        limits = model.limits
        limiter, self._path = create_limiter(limits.top_speed, limits.acceleration, limits.jerk, period)
        self._arm = steps.create_step_state(self.kinematics.struct, limiter)
        self._fields = fields = self._arm.view(np.ndarray)
        self.state: Array = fields["limiter"]["state"][0, :, :joint_count]
        """The commanded position, velocity and acceleration, a row each."""
        self.command: Array = self.state[POSITION]
        self.pose: Array = fields["pose"][0]
        """The tool's pose at `command`."""
        self.measured_joints: Array = fields["measured_joints"][0, :joint_count]
        self._previous_state = fields["limiter"]["previous_state"][0, :, :joint_count]
        self._goal = fields["goal"][0, :joint_count]
        self._point_count = fields["limiter"]["point_count"]
        arguments = self._arm, tip, self._path
        self._follow_twist = compile_kernel(steps.follow_twist, *arguments, make_readonly_array(), False, 0.0)
        self._follow_goal = compile_kernel(steps.follow_goal, *arguments)
        self._brake_joints = compile_kernel(steps.brake_joints, *arguments)
        self._retreat_to_pose = compile_kernel(steps.retreat_to_pose, self._arm, self.pose, self._path)
        self.kinematics.prepare_kernels()

    def start_from(self, joints: Sequence[float] | Array) -> None:
        """Put the command at rest at `joints`. What is past a limit or a margin there may return, but not go on."""
        joint_count = len(self.command)
        self.state[:] = 0.0
        self.command[:] = joints
        self._previous_state[:] = self.state
        self._point_count[0] = 0
        self._fields["limiter"]["lower"][0, :joint_count] = np.minimum(self.kinematics.lower, self.command)
        self._fields["limiter"]["upper"][0, :joint_count] = np.maximum(self.kinematics.upper, self.command)
        self.pose[:] = self.kinematics.compute_pose(self.command)
        self.reset_reserve()
        if self.before_check is not None:
            self.before_check()
        self.checker.accept_start(self.command)

    @property
    def is_at_rest(self) -> bool:
        return bool(np.abs(self.state[1:]).max() < _REST_TOLERANCE)

    def select_limits(self, is_force_control: bool) -> None:
        """Allow the quicker changes of speed that force control needs, or the usual ones. Call it only at rest."""
        usual_limits = self.model.limits.acceleration, self.model.limits.jerk
        limits = self.model.get_force_control_limits() if is_force_control else usual_limits
        set_dynamic_limits(self._fields["limiter"], *limits)

    def reset_reserve(self) -> None:
        """Solve the room for a back-off again, starting from the present command."""
        self._fields["retracted_joints"][0, : len(self.command)] = self.command
        self._fields["checked_pose"][0] = steps.UNCHECKED_POSE

    def measure_uncertainty(self) -> Array:
        """Return how far from `command` each joint is now, or may be during a stop."""
        positions = np.vstack([self._path[: int(self._point_count[0])], self.measured_joints])
        return np.asarray(np.abs(positions - self.command).max(axis=0))

    def _find_collision(self) -> str | None:
        if self.before_check is not None:
            # Another arm that approaches a stationary one has to stop by itself.
            if np.ptp(self._path[: int(self._point_count[0])], axis=0).max() < 1e-9:
                return None
            self.before_check()
        return self.checker.find_collision(self._path, int(self._point_count.item()))

    def _undo_step(self) -> None:
        self.state[:] = self._previous_state
        self.pose[:] = self.kinematics.compute_pose(self.command)

    def _refuse_step(self, reason: str) -> SafetyStop:
        self._undo_step()
        self._tip.target[0] = self.pose
        self._tip.move_count[0] = self._fields["previous_move_count"][0]  # A refused first step is no motion.
        return SafetyStop(reason)

    def follow_twist(self, twist: Array, is_base_frame: bool, back_off: float) -> None:
        """Step with `twist`, keeping room to retreat `back_off` metres. Raises SafetyStop."""
        reserve = back_off and back_off + _REACH_MARGIN
        code = self._follow_twist(self._arm, self._tip, self._path, twist, is_base_frame, reserve)
        if code:
            raise self._refuse_step(self._describe_refusal(code, back_off))
        if collision := self._find_collision():
            raise self._refuse_step(collision)

    def follow_trajectory(self, joints: Sequence[float]) -> bool:
        """Step to `joints`, and return False if it had to deviate or to brake instead. Raises SafetyStop."""
        self._goal[:] = joints
        code = self._follow_goal(self._arm, self._tip, self._path)
        if code in (steps.JOINT_LIMIT, steps.TIP_SPEED):
            self.state[:] = self._previous_state
            self.brake()
        elif code > 0:
            raise self._refuse_step(tip_limits.describe_violation(self._tip, code))
        elif collision := self._find_collision():
            raise self._refuse_step(collision)
        return not code

    def brake(self) -> bool:
        """Step towards rest, and return whether it has been reached."""
        return self._brake_joints(self._arm, self._tip, self._path)

    def retreat_to(self, pose: Array) -> None:
        """Step to the next `pose` of a back-off, or hold if it is out of reach, beyond a limit or in collision."""
        is_reachable = not self._retreat_to_pose(self._arm, pose, self._path)
        self.blockage = (is_reachable and self._find_collision()) or ""
        if self.blockage:
            self._undo_step()

    def _describe_refusal(self, code: int, back_off: float) -> str:
        if code > 0:
            return tip_limits.describe_violation(self._tip, code)
        if code == steps.JOINT_LIMIT:
            index = int(self._fields["joint_index"][0])
            joint = self.model.chain.joints[index]
            return (
                f"joint {index + 1} would reach {self._fields['joint_position'][0]:.3f} {joint.unit}, outside the "
                f"{joint.lower:.3f} to {joint.upper:.3f} {joint.unit} of {joint.name}"
            )
        cause = {
            steps.UNREACHABLE: "is out of reach",
            steps.NO_ROOM: f"is too near the limit of reach to back off {back_off:g} m",
            steps.NO_JOINT_ROOM: f"is too near a joint limit to back off {back_off:g} m",
            steps.SINGULARITY: "is too near a singularity: a joint would pass its top speed",
        }[code]
        return f"the tip at {np.round(self._tip.target[0, :3], 3).tolist()} m {cause}"
