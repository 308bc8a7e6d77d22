"""Verifies the force sensor by two small motions, before an arm obeys its first command.

A steady contact is indistinguishable from bias, and a wrong gain from a softer surface. So the tool is lifted,
which must not change the force, and tilted, which must change the payload's weight by the expected amount.
"""

from collections.abc import Generator
from math import ceil, sqrt

import numpy as np

from rigkit import Array, SafetyStop
from rigkit.kit import pose as p
from rigkit_devices.arm.contact_force import CAUTIOUS_SPEED, ContactForce, InitialContactError, is_upward

_LIFT_DISTANCE = 0.0035
_MIN_LIFT_DISTANCE = 0.0015
_LIFT_SPEED = 0.04
_TILT_ANGLE = 0.1
_TILT_SPEED = 0.6
_ARRIVAL_TIMEOUT = 1.0
_MIN_GAIN = 0.65
"""The lowest accepted ratio of the measured to the configured weight. Below it, 10 N would be more than 15 N."""
_ZERO_TWIST = np.zeros(6)

type Steps[Result] = Generator[Array, None, Result]


class StartCheck:
    """`get_twist` gives the motion for each period, until the check is over.

    `measured` and `target` are the arm's live pose arrays. `limits` are its maximum speeds, m/s and rad/s. `gravity` is
    in the base frame, m/s^2. With `should_check_weight` false, the tool is only lifted.
    """

    def __init__(
        self,
        force: ContactForce,
        measured: Array,
        target: Array,
        limits: tuple[float, float],
        gravity: p.Vec,
        period: float,
        should_check_weight: bool,
    ) -> None:
        self.is_zero_verified = False
        self.weight_error: SafetyStop | None = None
        """Set once the tool is known to be free and the sensor to be wrong. It is raised after the tool's return."""
        self.is_refused = False
        """Set by the arm when the last twist would cross one of its limits. The motion then ends early."""
        self._force = force
        self._measured = measured
        self._target = target
        self._max_speed, self._max_angular_speed = limits
        self._gravity = gravity
        self._period = period
        self._mass = force.source.notes.get("mass", 0.0) if should_check_weight else 0.0
        self._start = measured.copy()
        self._is_upward = is_upward(measured, gravity)
        self._samples: list[Array] = []
        self._steps = self._generate_twists()

    def get_twist(self, now: float) -> Array | None:
        """Return the twist in the tool's frame, or None once the check has passed. Raises SafetyStop if it fails."""
        if (force := self._force.read_new(now)) is not None:
            self._samples.append(force)
        return next(self._steps, None)

    def _generate_twists(self) -> Steps[None]:
        force, error = yield from self._check_zero()
        self.is_zero_verified = True
        if -force[2] > 0.3 + 5 * error:
            return  # The zero was known, or the surface has come closer. The policy takes over from here.
        if self._mass and self._measure_lift(self._target) >= _MIN_LIFT_DISTANCE:
            yield from self._check_weight(force, error)
        yield from self._move_to(self._start, _LIFT_SPEED / 2)
        if self.weight_error is not None:
            raise self.weight_error

    def _measure_lift(self, pose: Array) -> float:
        return p.dot(p.sub(p.head(self._start), p.head(pose)), p.rotate(p.orientation(self._start), p.Z))

    def _measure_noise(self) -> float:
        """Return the standard deviation of the noisiest component. A median ignores the release of a contact."""
        if len(self._samples) >= 4:
            steps = np.abs(np.diff(self._samples, axis=0))
            self._force.noise = float(1.05 * max(np.median(steps), 0.7 * np.median(steps, axis=0).max()))
        return self._force.noise

    def _move_to(self, goal: Array, speed: float) -> Steps[None]:
        """Move the target to the pose `goal` in a straight line, unless the arm refuses a step."""
        self.is_refused = False
        translation = p.sub(p.head(goal), p.head(self._target))
        rotation = p.turn_between(p.orientation(self._target), p.orientation(goal))
        duration = max(
            p.norm(translation) / min(speed, self._max_speed),
            p.norm(rotation) / min(_TILT_SPEED, self._max_angular_speed),
        )
        # Without feedback from the target, which would oscillate on an arm that limits its acceleration.
        step_count = ceil(duration / self._period - 1e-6)
        for _ in range(step_count):
            if self.is_refused:
                return
            to_tool = p.inverse(p.orientation(self._target))
            yield np.array([*p.rotate(to_tool, translation), *p.rotate(to_tool, rotation)]) / (
                step_count * self._period
            )

    def _lift_tool(self, distance: float, speed: float) -> Steps[None]:
        """Move `distance` metres from the start against the tool's axis, and wait for the arm to get there."""
        goal = self._start.copy()
        goal[:3] -= np.multiply(p.rotate(p.orientation(goal), p.Z), distance)
        for motion in (self._move_to(goal, speed), self._wait_for_arm()):
            for twist in motion:
                if distance < 0 or not self._is_upward:
                    self._check_compression(distance)
                yield twist

    def _check_compression(self, distance: float) -> None:
        if len(self._samples) < 4:
            return
        increase = self._samples[0][2] - max(self._samples[-1][2], self._samples[-2][2])
        if increase > 1 + 6 * self._measure_noise():
            cause = (
                "it started in contact or within a few millimetres of it, and had no room to lift"
                if distance < 0
                else "it was retreating, so its axis points the wrong way. Check `tool_rotation`"
            )
            raise SafetyStop(f"{self._force.source.origin} shows the tool pressing with {increase:.1f} N: {cause}")

    def _wait_for_arm(self) -> Steps[None]:
        for _ in range(round(_ARRIVAL_TIMEOUT / self._period)):
            distance = p.norm(p.sub(p.head(self._target), p.head(self._measured)))
            angle = p.norm(p.turn_between(p.orientation(self._measured), p.orientation(self._target)))
            if distance < 0.0005 and angle < 0.005:
                return
            yield _ZERO_TWIST

    def _average_force(self) -> Steps[tuple[Array, float]]:
        """Hold still, and return the mean force and its standard error, N."""
        first_index = len(self._samples)
        sample_count = min(12 + round(30 * self._measure_noise()), 60)
        for _ in range(round(_ARRIVAL_TIMEOUT / self._period)):
            if len(self._samples) - first_index >= sample_count:
                break
            yield _ZERO_TWIST
        samples = self._samples[min(first_index, len(self._samples) - 1) :]
        return np.mean(samples, axis=0), self._measure_noise() / sqrt(len(samples))

    def _check_zero(self) -> Steps[tuple[Array, float]]:
        """Lift the tool, and return the force there and its standard error, N."""
        while not self._samples:
            yield _ZERO_TWIST
        speed = _LIFT_SPEED if self._is_upward else CAUTIOUS_SPEED
        yield from self._lift_tool(_LIFT_DISTANCE, speed)
        if self._measure_lift(self._target) < _MIN_LIFT_DISTANCE:
            yield from self._lift_tool(-_LIFT_DISTANCE, CAUTIOUS_SPEED / 2)
            yield from self._lift_tool(0.0, CAUTIOUS_SPEED)
        elif self._measure_lift(self._measured) < _MIN_LIFT_DISTANCE / 2:
            raise SafetyStop(f"it does not follow its commands: a lift of {_LIFT_DISTANCE} m did not show in its pose")
        elif self._measure_noise() > 0.25:
            # A soft surface needs a longer lift to show through more noise.
            yield from self._lift_tool(_LIFT_DISTANCE + 0.008 * min(self._force.noise, 1.5), speed)
        force, error = yield from self._average_force()
        # The zero is a mean too, and has an error of its own.
        threshold = 0.3 + 5 * sqrt(error**2 + self._force.noise**2 / 50)
        tension = force[2] - max(self._samples[0][2] - 2 * self._force.noise, 0.0)
        if tension > threshold:
            raise InitialContactError(
                f"the tool started in contact, which the zero of {self._force.source.origin} took for bias: the force "
                f"changed by {tension:.1f} N as it was lifted. Run again now that it has backed off"
            )
        return force, error

    def _compute_weight(self) -> Array:
        """Return the configured payload's weight in the tool's frame, N."""
        return np.multiply(p.rotate(p.inverse(p.orientation(self._measured)), self._gravity), self._mass)

    def _check_weight(self, level_force: Array, level_error: float) -> Steps[None]:
        level_weight = self._compute_weight()
        # Without the weight to stand out from the noise, the tilt could not show even a dead sensor.
        if 5 * sqrt(2) * level_error > 1.5 * _TILT_ANGLE * np.linalg.norm(level_weight):
            return
        axis = p.X if abs(level_weight[0]) < 0.7 * np.linalg.norm(level_weight) else p.Y
        goal = self._target.copy()
        goal[3:] = p.compose(p.orientation(goal), p.from_rotation_vector(p.scale(axis, _TILT_ANGLE)))
        yield from self._move_to(goal, _LIFT_SPEED)
        yield from self._wait_for_arm()
        force, error = yield from self._average_force()
        weight_change = self._compute_weight() - level_weight
        expected = float(np.linalg.norm(weight_change))
        # The configured weight has been subtracted already, so what remains is the sensor's error.
        residual = force - level_force
        error = sqrt(error**2 + level_error**2)
        is_disturbed = np.linalg.norm(residual) > 2.5 * expected + 4 * error
        if expected > 0.01 and not is_disturbed:
            gain = 1 + residual @ weight_change / expected**2
            if gain < min(_MIN_GAIN, 1 - 5 * error / expected):
                self.weight_error = SafetyStop(
                    f"{self._force.source.origin} showed {gain:.0%} of the change in weight that a tilt of "
                    f"{self._mass:g} kg causes. It is stuck, has the wrong scale or sign, or removes the weight "
                    "itself; or the payload's `mass` or `rotation`, or the arm's `tool_rotation` or `gravity`, is wrong"
                )
