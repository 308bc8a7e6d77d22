"""The straight path between two poses, as poses to solve for or as a twist to follow."""

from collections.abc import Sequence

import numpy as np

from rigkit import Array
from rigkit.kit import pose as p

_FEEDBACK_GAIN = 3.0
_POSITION_TOLERANCE = 0.001
_ANGLE_TOLERANCE = 0.01


class Line:
    """A translation and a rotation about a fixed axis, from the pose `start` to the pose `goal` in the same frame."""

    def __init__(self, start: Sequence[float] | Array, goal: Sequence[float] | Array) -> None:
        self._position = p.head(start)
        self._orientation = p.orientation(start)
        self._translation = p.sub(p.head(goal), self._position)
        self._rotation_vector = p.turn_between(self._orientation, p.orientation(goal))

    @property
    def length(self) -> float:
        """In metres."""
        return p.norm(self._translation)

    @property
    def angle(self) -> float:
        """In radians."""
        return p.norm(self._rotation_vector)

    @property
    def is_at_goal(self) -> bool:
        """Whether `start` is within 1 mm and 0.01 rad of `goal`."""
        return self.length < _POSITION_TOLERANCE and self.angle < _ANGLE_TOLERANCE

    def interpolate_pose(self, fraction: float) -> tuple[float, ...]:
        """Return the pose at `fraction` of the path, which is 0 at `start` and 1 at `goal`."""
        rotation = p.from_rotation_vector(p.scale(self._rotation_vector, fraction))
        return (*p.add(self._position, p.scale(self._translation, fraction)), *p.compose(rotation, self._orientation))

    def compute_twist(self, max_speed: float, max_angular_speed: float) -> Array:
        """Return the twist towards `goal` in the frame `start`, within `max_speed` and `max_angular_speed`, in SI."""
        velocity = p.clamp_length(p.scale(self._translation, _FEEDBACK_GAIN), max_speed)
        angular_velocity = p.clamp_length(p.scale(self._rotation_vector, _FEEDBACK_GAIN), max_angular_speed)
        to_tool = p.inverse(self._orientation)
        return np.array([*p.rotate(to_tool, velocity), *p.rotate(to_tool, angular_velocity)])
