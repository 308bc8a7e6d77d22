"""Checks of the gripper contract: direction, scale, flags and the stop."""

import time
from collections.abc import Callable
from typing import NamedTuple

from rigkit import Actuator, Component
from rigkit.testing.trial import POST_STOP_DURATION, SUBJECT, Trial

TARGET_INPUT = "opening_target"
OUTPUT_NAMES = ("opening", "moving", "holding")
TEST_TARGETS = (1.0, 0.65, 0.85)
MOVE_TIMEOUT = 10.0
"""Seconds for one move."""
_OPENING_TOLERANCE = 0.05
_RELEASE_TOLERANCE = 0.02


class _State(NamedTuple):
    opening: float
    moving: bool
    holding: bool
    true_opening: float | None


def is_gripper(component: Component) -> bool:
    """Return whether `component` is an actuator with the input and the `opening` of the gripper contract."""
    return isinstance(component, Actuator) and TARGET_INPUT in component.inputs and "opening" in component.outputs


def _can_hold(opening: float, target: float) -> bool:
    """Return whether fingers at `opening` may have stalled on their way to `target` while closing."""
    return target < min(opening + _OPENING_TOLERANCE, 1.0)


class GripperExerciser:
    """Commands the gripper of one trial. Pass `get_target` as the value of TARGET_INPUT."""

    def __init__(self, get_true_opening: Callable[[Component], float | None]) -> None:
        self._get_true_opening = get_true_opening
        self._target = 1.0

    def get_target(self, now: float) -> float:
        """Return the opening to move to."""
        return self._target

    def _read_outputs(self) -> tuple[float, bool, bool]:
        opening, moving, holding = (self._trial.rig[f"{SUBJECT}.{name}"] for name in OUTPUT_NAMES)
        return opening, moving, holding

    def _read_state(self) -> _State:
        return _State(*self._read_outputs(), self._get_true_opening(self._trial.component))

    def _begin_trial(self, trial: Trial, target: float) -> None:
        """Step the open `trial` until each output of the contract has a sample."""
        self._trial = trial
        self._target = target
        for name in OUTPUT_NAMES:
            assert name in trial.outputs, f"A gripper needs the output {name}."
        trial.step_until_true(lambda: None not in self._read_outputs() and trial.rig.phase == "run", MOVE_TIMEOUT)
        self._assert_running()
        assert None not in self._read_outputs(), f"One of {', '.join(OUTPUT_NAMES)} never had a sample."

    def _assert_running(self) -> None:
        if self._trial.rig.phase not in ("settle", "run"):
            self._trial.rig.close()
            self._trial.assert_completed()
            raise AssertionError(f"The run ended early: {self._trial.rig.summary.reason}")

    def _move_fingers(self, target: float) -> _State:
        """Command `target`, and assert that the fingers reach it or stall on an object."""
        self._target = target
        start_opening = self._read_outputs()[0]
        moving_samples = self._trial.samples["moving"]
        moving_samples.clear()

        def is_at_rest() -> bool:
            opening, moving, holding = self._read_outputs()
            has_ended = _can_hold(opening, target) if holding else abs(opening - target) < _OPENING_TOLERANCE
            return has_ended and not moving

        self._trial.step_until_true(is_at_rest, MOVE_TIMEOUT)
        self._assert_running()
        state = self._read_state()
        is_stalled = state.holding and _can_hold(state.opening, target)
        for label, opening in (("reported", state.opening), ("true", state.true_opening)):
            expected = state.opening if is_stalled else target
            if opening is not None and abs(opening - expected) >= _OPENING_TOLERANCE:
                message = f"With {TARGET_INPUT}={target:g}, its {label} opening is {opening:.3g}."
                assert abs(1 - opening - expected) >= _OPENING_TOLERANCE, f"{message} It is inverted: 1 must be open."
                assert abs(opening) < 2, f"{message} Is it in millimetres, percent or counts?"
                raise AssertionError(f"{message} Scale it to the stroke, from 0 to 1, and report a stall as `holding`.")
        assert not state.moving, f"`moving` is still true {MOVE_TIMEOUT:g} s after {TARGET_INPUT}={target:g}."
        if abs(state.opening - start_opening) > 2 * _OPENING_TOLERANCE:
            assert any(sample.value for sample in moving_samples), "`moving` stayed false while the fingers moved."
        assert is_stalled or not state.holding, "`holding` is true although the fingers are not closing on anything."
        return state

    def check_motion(self, trial: Trial) -> None:
        """Assert that the gripper of `trial` reaches each of TEST_TARGETS, and reports `moving` on the way."""
        with trial.rig:
            self._begin_trial(trial, TEST_TARGETS[0])
            for target in TEST_TARGETS:
                self._move_fingers(target)
        trial.assert_completed()

    def check_stop(self, trial: Trial) -> None:
        """Assert that a stop neither opens the closed gripper nor releases its grip.

        `trial` must have `observes_after_stop`.
        """
        with trial.rig as rig:
            self._begin_trial(trial, 0.0)
            closed = self._move_fingers(0.0)
            trial.samples["opening"].clear()
            trial.stop_subject()
            while rig.step():
                pass
            final = self._read_state()
        trial.assert_completed()
        widest = max((sample.value for sample in trial.samples["opening"]), default=final.opening)
        assert widest < closed.opening + _RELEASE_TOLERANCE, (
            f"A stop opened it from {closed.opening:.3g} to {widest:.3g}."
        )
        assert final.holding or not closed.holding, "A stop released its grip: `holding` became false."
        if closed.true_opening is not None:
            true_opening = final.true_opening
            if trial.component.real:
                time.sleep(POST_STOP_DURATION)
                true_opening = self._get_true_opening(trial.component)
            assert true_opening is not None, "true_opening returned None after the stop."
            assert true_opening < closed.true_opening + _RELEASE_TOLERANCE, (
                f"A stop or close() opened it: its true opening went from {closed.true_opening:.3g} to {true_opening}."
            )
