"""Checks of signs, units and stops, for actuators that are commanded in joint positions."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rigkit import Array, Component
from rigkit.testing.trial import POST_STOP_DURATION, JointPorts, Trial

STEP_SIZES = {"rad": 0.05, "m": 0.01}
"""How far a joint is moved, by its unit."""
MOVE_TIMEOUT = 3.0
"""Seconds for one step."""
SETTLE_DURATION = 0.2
"""Seconds after the first target, in which a joint under load sags to its steady error."""
MAX_POSITION = 20.0
"""A larger position is assumed to be in degrees, millimetres or counts."""
# These tolerances are fractions of a step.
_ARRIVAL_TOLERANCE = 0.1
_MOTION_TOLERANCE = 0.35
_HOLD_TOLERANCE = 0.25

type TrueJointsGetter = Callable[[Component], ArrayLike | None]


class _Snapshot(NamedTuple):
    reported: Array
    true: Array | None


class _Move(NamedTuple):
    """The `displacement` of every joint after the target of `joint_index` changed by `step`."""

    label: str
    joint_index: int
    step: float
    displacement: Array


class JointExerciser:
    """Commands the joints of one trial. Pass `get_target` as the value of the input in `ports`."""

    def __init__(self, ports: JointPorts, get_true_joints: TrueJointsGetter) -> None:
        self._ports = ports
        self._get_true_joints = get_true_joints
        self._target: Array | None = None

    def get_target(self, now: float) -> Array | None:
        """Return the joint target, or None until the joints have been measured."""
        return self._target

    def _take_snapshot(self) -> _Snapshot:
        true_joints = self._get_true_joints(self._trial.component)
        return _Snapshot(self._samples[-1].value, None if true_joints is None else np.array(true_joints, float))

    def _begin_trial(self, trial: Trial) -> _Snapshot | None:
        """Command the measured joints of the open `trial`, and return them, or None if it has none."""
        self._trial = trial
        self._samples = trial.samples[self._ports.output]
        if not trial.step_until_true(lambda: bool(self._samples), MOVE_TIMEOUT):
            return None
        start = self._take_snapshot()
        joint_count = len(start.reported)
        self._names = self._ports.signal_type.fields or tuple(f"joint {index + 1}" for index in range(joint_count))
        self._units = self._ports.signal_type.joint_units or ("rad",) * joint_count
        # Towards zero, which is within the limits of most joints.
        self._steps = np.array([STEP_SIZES[unit] for unit in self._units]) * np.where(start.reported > 0, -1, 1)
        assert start.true is None or start.true.shape == (joint_count,), f"true_joints must have {joint_count} values."
        for name, unit, position in zip(self._names, self._units, start.reported, strict=True):
            other_unit = "millimetres" if unit == "m" else "degrees" if abs(position) <= 360 else "encoder counts"
            assert abs(position) < MAX_POSITION, f"It reports {name} at {position:.0f}: is that in {other_unit}?"
        self._target = start.reported
        trial.step_until(trial.rig.now + SETTLE_DURATION)
        return self._take_snapshot()

    def _move_joint(self, index: int, start_position: float, step: float) -> bool:
        """Change the target of the joint `index` by `step`, and wait until it is that far from `start_position`.

        Returns False if the component clips the target.
        """
        assert self._target is not None
        self._target = target = self._target + step * np.eye(len(self._target))[index]

        def has_arrived() -> bool:
            return bool(abs(self._samples[-1].value[index] - start_position - step) < _ARRIVAL_TOLERANCE * abs(step))

        applied = self._trial.samples[f"applied_{self._ports.input}"]
        if self._trial.step_until_true(has_arrived, MOVE_TIMEOUT) or not applied or self._trial.rig.phase != "run":
            return True
        return bool(abs(applied[-1].value[index] - target[index]) < _MOTION_TOLERANCE * abs(step))

    def _exercise_joint(self, index: int) -> list[_Move]:
        """Move the joint `index` by one step, the other way if a limit is in the way, and return what was observed."""
        previous_target = self._target
        before = self._take_snapshot()
        step = self._steps[index]
        if not self._move_joint(index, before.reported[index], step):
            self._target = previous_target
            step = -step
            self._move_joint(index, before.reported[index], step)
        after = self._take_snapshot()
        moves = [_Move("reported", index, step, after.reported - before.reported)]
        if before.true is not None and after.true is not None:
            moves.append(_Move("true", index, step, after.true - before.true))
        return moves

    def _assert_move_matches(self, move: _Move) -> None:
        """Assert that only the commanded joint has moved, and by its step."""
        name = self._names[move.joint_index]
        unit = self._units[move.joint_index]
        is_prismatic = unit == "m"
        ratio = move.displacement[move.joint_index] / move.step
        other_fractions = np.abs(move.displacement / self._steps)
        other_fractions[move.joint_index] = 0.0
        other_name = self._names[int(other_fractions.argmax())]
        summary = self._trial.rig.summary
        message = (
            f"The target of {name} changed by {move.step:g} {unit}, and its {move.label} position "
            f"by {move.displacement[move.joint_index]:.3g}."
        )
        if summary.status != "completed":
            message = f"The run ended with a {summary.status}: {summary.reason}. {message}"
        assert other_fractions.max() < max(abs(ratio), 0.1), f"{message} {other_name} moved instead: are they swapped?"
        assert not -3 < ratio < -0.1, f"{message} The sign is flipped."
        # A run that has stopped explains a short move, but not a long one.
        if abs(ratio) > 1 or summary.status == "completed":
            assert ratio != 0, f"{message} It did not move. Does the device take degrees or encoder counts?"
            factor = max(abs(ratio), 1 / abs(ratio))
            assert is_prismatic or not 20 < factor <= 120, f"{message} Is it in degrees?"
            assert factor <= 120, f"{message} Is it in {'millimetres or ' * is_prismatic}encoder counts?"
        assert abs(ratio - 1) < _MOTION_TOLERANCE, f"{message} Is it scaled, or slower than {MOVE_TIMEOUT:g} s a step?"
        assert other_fractions.max() < _MOTION_TOLERANCE, f"{message} {other_name} moved too."

    def check_motion(self, trial: Trial) -> None:
        """Assert that each joint of `trial` in turn follows a step of its target, as reported and in truth."""
        moves = []
        with trial.rig as rig:
            start = self._begin_trial(trial)
            for index in range(0 if start is None else len(start.reported)):
                if rig.phase in ("settle", "run"):
                    moves += self._exercise_joint(index)
        for move in moves:
            self._assert_move_matches(move)
        trial.assert_completed()
        assert start is not None, f"{self._ports.output} had no sample within {MOVE_TIMEOUT:g} s."
        if start.true is not None:
            for name, offset, step in zip(self._names, start.reported - start.true, self._steps, strict=True):
                assert abs(offset) < abs(step), f"It reports {name} {offset:.3g} from the truth. Is its zero offset?"

    def _assert_within(self, positions: Array, first: Array, second: Array, problem: str) -> None:
        """Assert that each row of `positions` is between `first` and `second`. `problem` is the failure's message."""
        clipped = np.clip(positions, np.minimum(first, second), np.maximum(first, second))
        distances = np.abs(positions - clipped).reshape(-1, len(first)).max(axis=0, initial=0.0)
        for name, unit, distance in zip(self._names, self._units, distances, strict=True):
            assert distance < _HOLD_TOLERANCE * STEP_SIZES[unit], f"{name} moved {distance:.3g} {unit} {problem}"

    def check_stop(self, trial: Trial) -> None:
        """Assert that a stop during a move brakes, and then holds. `trial` must have `observes_after_stop`."""
        with trial.rig as rig:
            start = self._begin_trial(trial)
            assert start is not None, f"{self._ports.output} had no sample within {MOVE_TIMEOUT:g} s."
            assert self._target is not None
            self._target = self._target + 2 * self._steps
            target = start.reported + 2 * self._steps
            is_halfway = trial.step_until_true(
                lambda: bool((np.abs(self._samples[-1].value - start.reported) > np.abs(self._steps)).any()),
                MOVE_TIMEOUT,
            )
            stop_index = len(self._samples) - 1
            trial.stop_subject()
            stopped = self._take_snapshot()
            stopped_index = len(self._samples)
            while rig.step():
                pass
            final = self._take_snapshot()
        trial.assert_completed()
        assert is_halfway, f"No joint followed its target within {MOVE_TIMEOUT:g} s."
        positions = np.array([sample.value for sample in self._samples])
        problem = "off its path during the stop. Brake where it is, with no jump to another position."
        self._assert_within(positions[stop_index:stopped_index], positions[stop_index], target, problem)
        problem = "after stop() returned True. Brake to a standstill first, and keep the torque on."
        self._assert_within(positions[stopped_index:], stopped.reported, stopped.reported, problem)
        if stopped.true is not None and final.true is not None:
            self._assert_within(final.true, stopped.true, stopped.true, problem)
            if trial.component.real:
                time.sleep(POST_STOP_DURATION)
                closed_joints = np.array(self._get_true_joints(trial.component), float)
                self._assert_within(closed_joints, final.true, final.true, "after close(). Keep the torque on.")
