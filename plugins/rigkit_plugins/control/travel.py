"""Moves a tool to its start pose without contact: up if necessary, then horizontally, then down."""

from math import exp, hypot

import numpy as np

from rigkit import Array, SafetyStop
from rigkit.kit import pose as p
from rigkit_devices.arm.gravity import STANDARD_GRAVITY, compute_up_direction
from rigkit_plugins.motion.line import Line
from rigkit_plugins.motion.sequence import WaypointSequence

_TRAVEL_SPEED = 0.02
_TRAVEL_ANGULAR_SPEED = 0.15
_MAX_FORCE = 3.0
"""The filtered force above which the run stops, N."""
_FORCE_FILTER_TIME = 0.03


class Travel:
    """The motion to the pose `goal`. `goal` and `gravity` are in the base frame, and `period` is in seconds."""

    def __init__(self, goal: tuple[float, ...], period: float, gravity: p.Vec = STANDARD_GRAVITY) -> None:
        self._up = compute_up_direction(gravity)
        self._goal_position = p.head(goal)
        self._goal_orientation = p.normalize(p.orientation(goal))
        self._smoothing = 1 - exp(-period / _FORCE_FILTER_TIME)
        self._filtered_force = np.zeros(3)
        self._period = period
        self._sequence: WaypointSequence[p.Vec] | None = None

    def _project_to_height(self, position: p.Vec, height: float) -> p.Vec:
        """Return the point on the vertical through `position` that is `height` metres above the base."""
        horizontal = p.sub(position, p.scale(self._up, p.dot(position, self._up)))
        return p.add(horizontal, p.scale(self._up, height))

    def twist(self, wrench: Array, pose: Array) -> Array | None:
        """Return this period's twist in the tool's frame, or None on arrival. Raises SafetyStop on contact."""
        self._filtered_force += (wrench[:3] - self._filtered_force) * self._smoothing
        force = hypot(*self._filtered_force)
        if force > _MAX_FORCE:
            raise SafetyStop(
                f"the tool touched something on its way to `start`: {force:.1f} N is above {_MAX_FORCE:g} N"
            )
        if self._sequence is None:
            ends = (p.head(pose), self._goal_position)
            height = max(p.dot(end, self._up) for end in ends)
            positions = [*(self._project_to_height(end, height) for end in ends), self._goal_position]
            self._sequence = WaypointSequence(positions, self._period)
        is_rising = self._sequence.index == 0
        orientation = p.orientation(pose) if is_rising else self._goal_orientation
        line = Line(pose, (*self._sequence.current, *orientation))
        self._sequence.update_progress(line.is_at_goal)
        return None if self._sequence.is_finished else line.compute_twist(_TRAVEL_SPEED, _TRAVEL_ANGULAR_SPEED)
