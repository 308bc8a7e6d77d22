"""Moves an arm and its gripper through waypoints."""

from dataclasses import replace
from math import inf
from typing import Literal

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Array, Finished, Flag, Input, InputError, Joints, Output, Policy, SafetyStop, Scalar
from rigkit.kit.port_names import ACTIVE_INPUT
from rigkit_devices.arm import ArmModel, CollisionChecker
from rigkit_devices.arm.model import METRES_PER_RADIAN
from rigkit_plugins.motion.move import Move
from rigkit_plugins.motion.planner import Planner, Steps, run_steps
from rigkit_plugins.motion.sequence import WaypointSequence
from rigkit_plugins.motion.waypoint import JointValues, TipSpeed, Waypoint

_GRIPPER_INPUTS = {
    "opening": Input(Scalar, "The gripper's opening. A gripper step needs it", optional=True),
    "moving": Input(Flag, "The gripper is moving. A gripper step needs it", optional=True),
    "holding": Input(Flag, "The gripper holds an object. A gripper step needs it", optional=True),
}
_OPENING_TOLERANCE = 0.05
_MAX_LAG = 0.2
"""A timed move waits while a joint is further than this, plus `tolerance`, behind its target, rad."""
_MIN_PROGRESS = 1e-5
_PLANNING_STEPS_PER_SECOND = 500
"""Steps are counted instead of timed, so that a replay plans on the same ticks."""


def _apply_signal_limits(model: ArmModel, limits: dict[str, float]) -> ArmModel:
    """Return `model` with its joints' ranges narrowed to the scenario's `limits` on the signal `joints`."""
    joints = tuple(
        replace(
            joint,
            lower=max(joint.lower, limits.get(f"min_{joint.name}", -inf)),
            upper=min(joint.upper, limits.get(f"max_{joint.name}", inf)),
        )
        for joint in model.chain.joints
    )
    return replace(model, chain=replace(model.chain, joints=joints))


class Trajectory(Policy):
    """Moves the arm through `waypoints`, which are checked against its limits and for collisions before it moves.

    While `active` is false it brakes and waits. It then resumes from where the arm is, or restarts if it was done.
    """

    class Settings(rigkit.Settings):
        waypoints: list[Waypoint] = Field(min_length=1, max_length=1000)
        """The steps, in order. Errors number them from 1."""
        named_joints: dict[str, JointValues] = {}
        """Joint positions that a waypoint's `joints` may name, such as `home`."""
        speed: TipSpeed | None = None
        """The tip's maximum speed where a waypoint states none, m/s. By default 0.1 along a line, or else the arm's."""
        tolerance: float = Field(0.002, ge=1e-5, le=0.2)
        """How near each measured joint must come to a waypoint, rad. For a prismatic joint a quarter of it, m."""
        timeout: float = Field(3.0, ge=0.1, le=600)
        """The run stops if the arm or the gripper comes no nearer to its target for this long, s."""
        at_end: Literal["finish", "hold"] = "finish"
        """Whether the last waypoint ends the run, or the arm stays there."""

    settings: Settings
    inputs = {
        "joints": Input(Joints, "The arm's measured joints, which carry its model"),
        "active": ACTIVE_INPUT,
        **_GRIPPER_INPUTS,
    }
    outputs = {
        "joint_target": Output(Joints, "The joint positions to move to"),
        "opening_target": Output(Scalar, "The opening to move the gripper to, if a waypoint has `gripper`"),
        "done": Output(Flag, "The last waypoint has been reached"),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._warned_texts: set[str] = set()
        self.finishes = settings.at_end == "finish"
        if any(waypoint.gripper is not None for waypoint in settings.waypoints):
            self.inputs = self.inputs | {name: replace(port, optional=False) for name, port in _GRIPPER_INPUTS.items()}
        else:
            self.outputs = {name: port for name, port in self.outputs.items() if name != "opening_target"}

    def _create_planner(self, model: ArmModel, checker: CollisionChecker | None) -> Planner:
        settings = self.settings
        model = _apply_signal_limits(model, self.input_sources["joints"].limits)
        return Planner(model, checker, settings.waypoints, settings.named_joints, settings.speed, self._warn_once)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned_texts:
            self._warned_texts.add(text)
            self.warn(text)

    def check_wiring(self) -> None:
        if "joints" not in self.input_sources:
            return
        model = ArmModel.from_source(self.input_sources["joints"])
        planner = self._create_planner(model, CollisionChecker(model))
        if model.start is not None:
            planner.set_initial_joints(model.start)
        if model.start is None or "active" in self.input_sources:
            planner.check_without_start()
        else:
            run_steps(planner.plan_moves(np.array(model.start)))

    def reset(self, seed: int) -> None:
        model = ArmModel.from_source(self.input_sources["joints"])
        try:
            checker = CollisionChecker(model)
        except InputError as error:
            # Only a replay can lack the description, since the arm has loaded it otherwise.
            self.warn(f"its moves are planned without collision checks: {error}")
            checker = None
        self._planner = self._create_planner(model, checker)
        self._chain = model.chain
        self._joint_scales = np.array([METRES_PER_RADIAN if joint.is_prismatic else 1 for joint in model.chain.joints])
        self._target: Array | None = None
        self._opening_target: float | None = None
        self._has_commanded_gripper = False
        self._restart_sequence()

    def _restart_sequence(self) -> None:
        self._sequence = WaypointSequence(self.settings.waypoints, self.period)
        self._moves: dict[int, Move] = {}
        self._reference: Array | None = None
        """The joint positions from which the current waypoint counts, if it is relative."""
        self._steps: Steps[None] | None = None
        self._is_planned = False
        self._is_done = False

    def act(
        self,
        phase: str,
        joints: Array,
        active: bool | None,
        opening: float | None,
        moving: bool | None,
        holding: bool | None,
    ) -> dict[str, object]:
        if self._is_done and self.finishes:
            raise Finished("reached its last waypoint")
        if self._target is None:
            self._planner.set_initial_joints(joints)
            self._target = joints
        if not self._has_commanded_gripper and (holding or self._opening_target is None):
            # A target at the present opening would release the force on an object.
            self._opening_target = 0.0 if holding else opening
        if phase != "run" or (active is not True and "active" in self.input_sources):
            self._pause_motion(joints, self._target)
        elif not self._is_planned:
            self._advance_planning(joints)
        elif not self._is_done:
            self._advance_sequence(joints, opening, bool(moving), bool(holding))
        outputs: dict[str, object] = {"joint_target": self._target, "done": self._is_done}
        if "opening_target" in self.outputs:
            outputs["opening_target"] = self._opening_target
        return outputs

    def _measure_errors(self, joints: Array, target: Array) -> Array:
        """Return each joint's distance from `target`, on the scale of `tolerance`."""
        errors: Array = np.abs(target - joints) / self._joint_scales
        return errors

    def _pause_motion(self, joints: Array, target: Array) -> None:
        """Keep the target within a dead band of `joints`: the arm stops, or another controller moves it."""
        if self._is_done:
            self._restart_sequence()
        self._steps = None
        self._is_planned = False
        ratio = self._measure_errors(joints, target).max() / (2 * self.settings.tolerance)
        if ratio > 1:
            self._target = joints + (target - joints) / ratio

    def _plan_remaining_moves(self, start: Array) -> Steps[None]:
        self._target = start
        if self._reference is None:
            self._reference = start
        index = self._sequence.index
        moves = yield from self._planner.plan_moves(start, index, self._reference)
        self._moves = dict(enumerate(moves, index))
        self._is_planned = True
        self._begin_move()

    def _advance_planning(self, joints: Array) -> None:
        self._steps = self._steps or self._plan_remaining_moves(joints)
        try:
            for _ in range(max(round(self.period * _PLANNING_STEPS_PER_SECOND), 1)):
                next(self._steps, None)
        except InputError as error:
            raise SafetyStop(f"from the arm's present position, {str(error).removesuffix('.')}") from None

    def _begin_move(self) -> None:
        self._move_time = 0.0
        self._has_arm_arrived = False
        self._reset_progress()

    def _reset_progress(self) -> None:
        self._least_error = inf
        self._stall_time = 0.0

    def _has_timed_out(self, error: float) -> bool:
        """Return whether `error` has not decreased for `timeout` seconds. Called once in each period."""
        self._stall_time += self.period
        if error < self._least_error - _MIN_PROGRESS:
            self._least_error = error
            self._stall_time = 0.0
        return self._stall_time > self.settings.timeout

    def _format_timeout(self, cause: str) -> str:
        return f"waypoint {self._sequence.index + 1}: no progress within timeout={self.settings.timeout:g} s: {cause}"

    def _advance_sequence(self, joints: Array, opening: float | None, is_moving: bool, is_holding: bool) -> None:
        sequence = self._sequence
        index = sequence.index
        waypoint = sequence.current
        if not self._has_arm_arrived:
            self._has_arm_arrived = self._follow_move(self._moves[index], joints)
            if not self._has_arm_arrived:
                return
            self._reset_progress()
        has_arrived = True
        if waypoint.gripper is not None and opening is not None and not sequence.is_dwelling:
            has_arrived = self._move_gripper(waypoint.gripper, opening, is_moving, is_holding)
        sequence.update_progress(has_arrived, waypoint.dwell)
        if sequence.index != index:
            self._reference = self._moves[index].goal
            self._is_done = sequence.is_finished
            self._begin_move()

    def _follow_move(self, move: Move, joints: Array) -> bool:
        """Advance the target along `move`, and return whether `joints` have arrived. Raises SafetyStop on timeout."""
        tolerance = self.settings.tolerance
        self._target = move.interpolate_joints(self._move_time)
        errors = self._measure_errors(joints, self._target)
        error = float(errors.max())
        if self._move_time >= move.duration:
            if error <= tolerance:
                return True
        elif error <= _MAX_LAG + tolerance:
            self._move_time += self.period
            self._reset_progress()
        if self._has_timed_out(error):
            joint = self._chain.joints[errors.argmax()]
            scale = self._joint_scales[errors.argmax()]
            distance = f"{error * scale:.4f} {joint.unit} from its target"
            raise SafetyStop(self._format_timeout(f"{joint.name} is {distance}, and tolerance={tolerance * scale:g}"))
        return False

    def _move_gripper(self, target: float, opening: float, is_moving: bool, is_holding: bool) -> bool:
        """Command `target`, and return whether the gripper is there or has closed on an object. Raises SafetyStop."""
        is_new_target = target != self._opening_target
        self._opening_target = target
        self._has_commanded_gripper = True
        error = abs(target - opening)
        if not (is_new_target or is_moving) and (error <= _OPENING_TOLERANCE or (is_holding and target < opening)):
            return True
        if self._has_timed_out(error):
            raise SafetyStop(self._format_timeout(f"the gripper's opening is {opening:.2f}, not {target:g}"))
        return False
