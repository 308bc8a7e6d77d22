"""`rigkit check-force`: verifies the force sensor's sign and mounting from three pushes on a stationary probe."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import acos, degrees, hypot

import cv2
import numpy as np

import rigkit
from rigkit import Array, Fault, InputError
from rigkit.kit import options
from rigkit.kit import pose as p
from rigkit.kit.kernels import make_readonly_array
from rigkit_devices.arm.gravity import compute_level_rotation, get_gravity
from rigkit_plugins.control import by_hand
from rigkit_plugins.control.payload import Payload, is_steady

PUSH_INSTRUCTIONS = (
    "on the probe's face, straight along the probe",
    "on the probe's tip, level, towards the robot's base",
    "on the probe's tip, level, to the left as seen from the robot's base",
)
MAX_ANGLE_ERROR = 25.0
"""The tolerance on the direction of a manual push, degrees."""
MAX_LEVER_ERROR = 0.04
"""The tolerance on the distance between a manual push and the tip, m."""
_MIN_PUSH_FORCE = 4.0
_MAX_RELEASED_FORCE = 1.5
_AVERAGING_TIME = 0.3
_OPERATOR_TIMEOUT = 60.0


def compute_push_directions(pose: Array, gravity: p.Vec) -> Array:
    """Return the directions of `PUSH_INSTRUCTIONS` in the tool's frame. `pose` and `gravity` are in the base frame.

    Raises InputError unless the tool points roughly down and is at least 5 cm from the base's vertical axis.
    """
    to_level = compute_level_rotation(gravity)
    position = p.rotate(to_level, p.head(pose))
    to_tool = p.inverse(p.compose(to_level, p.orientation(pose)))
    radius = hypot(position[0], position[1])
    if p.rotate(to_tool, p.Z)[2] > -0.7 or radius < 0.05:
        raise InputError(
            "Guide the probe to point roughly down, away from the robot's base, and try again. If the base is not "
            "level, set the arm's `gravity`."
        )
    x = position[0] / radius
    y = position[1] / radius
    return np.array([(0.0, 0.0, -1.0), p.rotate(to_tool, (-x, -y, 0.0)), p.rotate(to_tool, (-y, x, 0.0))])


def _match_directions(measured: Array, expected: Array) -> bool:
    """Return whether each unit vector of `measured` is within MAX_ANGLE_ERROR of that in `expected`."""
    cosines = np.sum(measured * expected, axis=1)
    return max(degrees(acos(np.clip(cosine, -1, 1))) for cosine in cosines) <= MAX_ANGLE_ERROR


def diagnose_mounting(wrenches: Array, expected: Array, rotation: p.Vec, payload_name: str) -> str | None:
    """Return a description of the sensor's error and its fix, or None if there is none.

    Args:
        wrenches: The contact wrench of each push, N and N m.
        expected: The unit direction of each push, in the tool's frame.
        rotation: The configured mounting of the sensor, as a rotation vector, rad.
        payload_name: The name of the `payload` component, for the message.
    """
    measured = wrenches[:, :3] / np.linalg.norm(wrenches[:, :3], axis=1, keepdims=True)
    if _match_directions(measured, expected):
        # A push at (0, 0, lever) from the tip has `lever` times this torque.
        unit_torques = np.cross(p.Z, wrenches[1:, :3])
        lever = np.sum(unit_torques * wrenches[1:, 3:]) / np.sum(unit_torques**2)
        if abs(lever) <= MAX_LEVER_ERROR:
            return None
        side = "beyond" if lever > 0 else "short of"
        return f"The pushes were measured {abs(lever):.2f} m {side} the tip. Measure {payload_name}.tip again."
    if _match_directions(-measured, expected):
        return "The sign is flipped: the sensor reports what the probe exerts. Its driver must negate it."
    left, _, right = np.linalg.svd(measured.T @ expected)
    correction = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    if not _match_directions(measured, expected @ correction.T):
        return "No mounting explains the pushes. Try again; if this persists, the driver swaps or negates an axis."
    mounting = cv2.Rodrigues(cv2.Rodrigues(np.array(rotation, float))[0] @ correction)[0].ravel()
    rounded_mounting = (np.round(np.asarray(mounting, float), 2) + 0.0).tolist()
    angle_error = degrees(np.linalg.norm(cv2.Rodrigues(correction)[0]))
    return (
        f"The sensor is rotated {angle_error:.0f} degrees from its configured mounting. "
        f"{payload_name}.rotation should be about {rounded_mounting}."
    )


def _wait_until(monitor: rigkit.Monitor, signal: str, predicate: Callable[[Array], bool], description: str) -> Array:
    """Return the mean of the first window of `signal` that meets `predicate`. Raises Fault on a timeout."""
    deadline = monitor.now + _OPERATOR_TIMEOUT
    while monitor.now < deadline:
        readings = by_hand.listen(monitor, signal, _AVERAGING_TIME)
        if predicate(readings):
            return np.asarray(readings.mean(axis=0))
    raise Fault(f"{signal} did not show {description} in {_OPERATOR_TIMEOUT:g} s")


def check_force(
    scenario: str | os.PathLike[str] | Mapping[str, object],
    *,
    profiles: Iterable[str] = (),
    settings: Mapping[str, object] | Iterable[str] = (),
    emulate: bool = False,
    tell: Callable[[str], None] = print,
) -> None:
    """Prompt the operator for three pushes, and verify what the force sensor measures. The arm is only read.

    `scenario`, `profiles`, `settings` and `emulate` are passed to `rigkit.load`. `tell` displays each instruction.

    Raises:
        InputError: The scenario lacks a real device or a single `payload`, or the probe does not point down.
        Fault: A device failed, a push timed out, or a push was measured wrongly. The message has the likely fix.
    """
    plan = rigkit.load(scenario, profiles=profiles, settings=settings, emulate=emulate)
    by_hand.require_real_device(plan)
    payload_name = by_hand.find_component_name(plan, Payload, "`payload`")
    configured_payload = plan.parts[payload_name].component
    wires = plan.parts[payload_name].wires
    wrench_signal = wires["wrench"].signal
    pose_signal = wires["pose"].signal
    payload = Payload(configured_payload.settings.model_copy(update={"bias": (0.0,) * 6}))
    payload.input_sources = configured_payload.input_sources
    payload.reset(0)

    def is_at_rest(readings: Array) -> bool:
        return len(readings) > 7 and is_steady(readings[:, :3])

    def is_pushed(readings: Array) -> bool:
        return bool(np.linalg.norm((readings - rest_reading)[:, :3], axis=1).min() > _MIN_PUSH_FORCE)

    def is_released(readings: Array) -> bool:
        return bool(np.linalg.norm((readings.mean(axis=0) - rest_reading)[:3]) < _MAX_RELEASED_FORCE)

    def compute_contact_wrench(reading: Array) -> Array:
        return np.array(payload.analyze(0.0, make_readonly_array(*reading), make_readonly_array(*pose)))

    wrenches = []
    with rigkit.Monitor(plan, [plan.signals[name].owner for name in (wrench_signal, pose_signal)]) as monitor:
        pose = by_hand.listen(monitor, pose_signal, 0.0)[-1]
        expected = compute_push_directions(pose, get_gravity(configured_payload))
        tell("Nothing will move. Let the probe hang free.")
        rest_reading = _wait_until(monitor, wrench_signal, is_at_rest, "a steady force")
        for instruction in PUSH_INSTRUCTIONS:
            tell(f"Push {instruction}, with about 10 N, and hold.")
            push_reading = _wait_until(monitor, wrench_signal, is_pushed, "a push")
            wrenches.append(compute_contact_wrench(push_reading) - compute_contact_wrench(rest_reading))
            tell(f"  Measured {np.round(wrenches[-1][:3], 1).tolist()} N. Let go.")
            _wait_until(monitor, wrench_signal, is_released, "the release")
    diagnosis = diagnose_mounting(np.array(wrenches), expected, payload.settings.rotation, payload_name)
    if diagnosis:
        raise Fault(diagnosis)


def run_command(
    scenario: options.Scenario,
    profiles: options.Profiles = None,
    settings: options.Settings = None,
    emulate: options.Emulate = False,
    plugin: options.Plugins = None,
) -> None:
    """Check the force sensor's sign and mounting by pushing on the probe. Nothing moves."""
    print_now = partial(print, flush=True)
    check_force(scenario, profiles=profiles or (), settings=settings or (), emulate=emulate, tell=print_now)
    print("The force sensor's sign and mounting are right.")
