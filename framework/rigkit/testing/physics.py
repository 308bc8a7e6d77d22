"""Checks of signs and units, for arms and force sensors."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import rigkit
from rigkit import Array, Component
from rigkit.kit import pose
from rigkit.testing.trial import SUBJECT, Trial, find_port

AXIS_DURATION = 0.6
"""Seconds for each axis."""
LINEAR_SPEED = 0.01
"""m/s."""
ANGULAR_SPEED = 0.05
"""rad/s."""
TEST_WRENCH = (4.0, 4.0, 4.0, 0.2, 0.2, 0.2)
"""What is exerted on each axis in turn, in N and N m."""
MAX_POSITION = 5.0
"""Metres. A larger coordinate is assumed to be in millimetres."""


class _ArmSnapshot(NamedTuple):
    commanded_motion: Array
    """The integral of the applied twist."""
    reported_pose: Array
    true_pose: Array | None


def _assert_vectors_match(label: str, actual: Array, expected: Array) -> None:
    ratio = float(actual @ expected / (expected @ expected))
    message = f"{label}: expected {np.round(expected, 4).tolist()}, got {np.round(actual, 4).tolist()}."
    assert not -3 < ratio < -0.3, f"{message} The sign is flipped."
    assert not 300 < abs(ratio) < 3000, f"{message} That is 1000 times too large: is it in millimetres?"
    assert not 3e-4 < abs(ratio) < 3e-3, f"{message} That is 1000 times too small: is it in millimetres?"
    assert not 20 < abs(ratio) < 170, f"{message} Is it in degrees?"
    assert np.linalg.norm(actual - expected) < 0.35 * np.linalg.norm(expected), f"{message} Are axes swapped or scaled?"


def _get_axis_group(axis: int) -> slice:
    """Return the linear or the angular half of a 6-vector, whichever holds `axis`."""
    return slice(0, 3) if axis < 3 else slice(3, 6)


def compute_test_twist(now: float) -> Array:
    """Return the twist at `now` seconds. After one AXIS_DURATION at rest, each axis moves for half of one in turn.

    Along z the tool retracts.
    """
    twist = np.zeros(6)
    axis = int(now / AXIS_DURATION) - 1
    if 0 <= axis < 6 and now % AXIS_DURATION < AXIS_DURATION / 2:
        twist[axis] = (LINEAR_SPEED, LINEAR_SPEED, -LINEAR_SPEED, ANGULAR_SPEED, ANGULAR_SPEED, ANGULAR_SPEED)[axis]
    return twist


def compute_tool_motion(start_pose: Array, end_pose: Array) -> Array:
    """Return the translation (m) and rotation vector (rad) from `start_pose` to `end_pose`, in the tool's frame."""
    base_to_tool = pose.inverse(pose.orientation(start_pose))
    translation = pose.sub(pose.head(end_pose), pose.head(start_pose))
    rotation_vector = pose.turn_between(pose.orientation(start_pose), pose.orientation(end_pose))
    return np.array([*pose.rotate(base_to_tool, translation), *pose.rotate(base_to_tool, rotation_vector)])


def check_arm(trial: Trial, get_true_pose: Callable[[Component], ArrayLike | None]) -> None:
    """Assert that the reported and true poses follow the twist of `trial`, which must be `compute_test_twist`."""
    pose_port = find_port(trial.component.outputs, rigkit.Pose)
    twist_port = find_port(trial.component.inputs, rigkit.Twist)
    snapshots = []
    with trial.rig as rig:
        for axis in range(7):
            trial.step_until((axis + 1) * AXIS_DURATION - 0.02)
            if rig.phase != "run":
                break
            reported_pose = rig[f"{SUBJECT}.{pose_port}"]
            true_pose = get_true_pose(trial.component)
            coordinate = np.abs(reported_pose[:3]).max()
            assert coordinate < MAX_POSITION, f"It reports a position of {coordinate:.0f}: is that in millimetres?"
            twist_sum = sum((sample.value for sample in trial.samples[f"applied_{twist_port}"]), np.zeros(6))
            true_array = None if true_pose is None else np.array(true_pose, float)
            snapshots.append(_ArmSnapshot(twist_sum * trial.component.period, reported_pose, true_array))
    for axis, (before, after) in enumerate(pairwise(snapshots)):
        group = _get_axis_group(axis)
        name = rigkit.Twist.fields[axis]
        commanded = (after.commanded_motion - before.commanded_motion)[group]
        # An arm that cannot rotate reports zero as what it applied.
        if not commanded.any():
            continue
        motion = compute_tool_motion(before.reported_pose, after.reported_pose)
        _assert_vectors_match(f"Its pose after a command of {name}", motion[group], commanded)
        if before.true_pose is not None and after.true_pose is not None:
            motion = compute_tool_motion(before.true_pose, after.true_pose)
            _assert_vectors_match(f"Its true motion after a command of {name}", motion[group], commanded)
    trial.assert_completed()


def check_force_sensor(trial: Trial, exert_wrench: Callable[[Component, Array], None]) -> None:
    """Assert that the sensor measures what `exert_wrench` applies to each axis. Its axes must be the tool's."""
    samples = trial.samples[find_port(trial.component.outputs, rigkit.Wrench)]
    means = []
    with trial.rig:
        for index, wrench in enumerate([np.zeros(6), *np.diag(TEST_WRENCH)]):
            exert_wrench(trial.component, wrench)
            trial.step_until((index + 0.5) * AXIS_DURATION)
            samples.clear()
            trial.step_until((index + 1) * AXIS_DURATION)
            if samples:
                means.append(np.mean([sample.value for sample in samples], axis=0))
        exert_wrench(trial.component, np.zeros(6))
    trial.assert_completed()
    assert len(means) == 7, "It gave no sample during one of the pushes."
    for axis, measured in enumerate(np.array(means[1:]) - means[0]):
        group = _get_axis_group(axis)
        expected = np.diag(TEST_WRENCH)[axis, group]
        _assert_vectors_match(f"Pushed with {rigkit.Wrench.fields[axis]}", measured[group], expected)
        lever = np.linalg.norm(measured[3:]) / TEST_WRENCH[axis]
        assert axis >= 3 or lever < 1, f"A force gives the torque of a {lever:.0f} m lever: is that in millimetres?"
