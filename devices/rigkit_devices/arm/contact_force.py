"""The contact force as an arm sees it through the guard, for its start check and its back-off."""

from collections.abc import Sequence
from math import cos, hypot, inf, radians

import numpy as np

from rigkit import Array, GuardedSignal, SafetyStop, Wrench
from rigkit.kit import pose as p

CAUTIOUS_SPEED = 0.01
"""For motion that may end on a hard surface, m/s."""
_UPWARD_COSINE = cos(radians(30))


class InitialContactError(SafetyStop):
    """The tool was in contact before the arm moved, so the force sensor's zero includes that contact."""


def is_upward(pose: Array, gravity: p.Vec) -> bool:
    """Return whether a retreat from `pose` leads within 30 degrees of straight up, away from anything on a table."""
    return p.dot(p.rotate(p.orientation(pose), p.Z), gravity) > _UPWARD_COSINE * p.norm(gravity)


class ContactForce:
    """Reads `signal`, a wrench in the tool's frame under a force limit."""

    def __init__(self, signal: GuardedSignal) -> None:
        self.source = signal.source
        self.noise = 0.3
        """The standard deviation of each component, N. The start check measures it."""
        self._signal = signal
        self._last_stamp = -1.0
        self._contact_time = -inf

    def poll_contact(self, now: float) -> None:
        """Record whether the tool is in contact, for a back-off during which the sensor may be unavailable."""
        force = self.read_latest(now)
        # Tension is no contact of the tip, and may be an error of the zero.
        if force is not None and force[2] < 4 * self.noise and hypot(*force.tolist()) > 1.5 + 5 * self.noise:
            self._contact_time = now

    def has_recent_contact(self, now: float) -> bool:
        """Return whether `poll_contact` has detected contact within the last second."""
        return now - self._contact_time < 1.0

    def read_latest(self, now: float) -> Array | None:
        """Return the force, N, unless it is stale or the guard has found a fault in its sensor."""
        sample = self._signal.read(now)
        return None if sample is None else np.asarray(sample.value[:3])

    def read_new(self, now: float) -> Array | None:
        """Return the force, N, if it is healthy and has not been returned before."""
        sample = self._signal.read(now)
        if sample is None or sample.stamp == self._last_stamp:
            return None
        self._last_stamp = sample.stamp
        return np.asarray(sample.value[:3])


def find_contact_force(signals: Sequence[GuardedSignal]) -> ContactForce | None:
    """Return the first of `signals` that is a wrench in the tool's frame under a force limit."""
    for signal in signals:
        if issubclass(signal.port.type, Wrench) and signal.port.frame == "tool" and "force" in signal.source.limits:
            return ContactForce(signal)
    return None
