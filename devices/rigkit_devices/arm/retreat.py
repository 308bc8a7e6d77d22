"""The path of a back-off: a line along the tool's axis, from the arm's own pose alone."""

from math import inf

import numpy as np
from numpy.typing import ArrayLike

from rigkit import Array
from rigkit.kit import pose as p

_ARRIVAL_TOLERANCE = 0.001
"""m."""
_BOUNDARY_MARGIN = 0.0005
"""The clearance from the bounds, for the servo's path error, m."""
_BLIND_TIMEOUT = 0.5
"""The time that an arm which reports no pose is given to finish, s."""


class Retreat:
    """Moves `target` up to `distance` metres from the pose `origin`, against the tool's z axis.

    `commanded` is the last pose that was sent, `speed` is in m/s and `period` in seconds. `bounds` are the lowest
    and highest corner of a box. The path slides along its faces, and ends where that would take it more than
    45 degrees off the axis.
    """

    def __init__(
        self,
        origin: Array,
        commanded: Array,
        distance: float,
        speed: float,
        period: float,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> None:
        self.target = origin.copy()
        self.speed = speed
        self.direction = -np.array(p.rotate(p.orientation(origin), p.Z))
        """A unit vector in the base frame."""
        self._origin = origin[:3].copy()
        self._period = period
        lowest, highest = bounds or (-inf, inf)
        self._lowest = np.minimum(np.add(lowest, _BOUNDARY_MARGIN), self._origin)
        self._highest = np.maximum(np.subtract(highest, _BOUNDARY_MARGIN), self._origin)
        self._goal = min(distance, self._find_path_end())
        self._path = self._compute_position(np.linspace(0, self._goal, 2 + int(self._goal / 0.002))[:, None])
        # A command that was already retreating is not reversed.
        self.sent_distance = min(max(self.measure_progress(commanded), 0.0), self._goal)
        self.pending_distance = float(np.linalg.norm(commanded[:3] - self._origin))
        """How far the last command was ahead of the origin. The arm may still follow it for a moment."""
        self.path_end_time = inf
        """When `target` reached the end of the path."""
        self._last_time = -inf

    def _find_path_end(self) -> float:
        clearances = np.where(self.direction > 0, self._highest, self._lowest) - self._origin
        distances = np.abs(clearances) / np.maximum(np.abs(self.direction), 1e-9)
        unblocked_fraction = 1.0
        for axis in np.argsort(distances):
            unblocked_fraction -= self.direction[axis] ** 2
            if unblocked_fraction < 0.5:
                break
        return float(distances[axis])

    def _compute_position(self, distance: float | Array) -> Array:
        return np.asarray(np.clip(self._origin + distance * self.direction, self._lowest, self._highest))

    def measure_progress(self, pose: Array) -> float:
        """Return how far `pose` is from the origin along `direction`, m."""
        return float((pose[:3] - self._origin) @ self.direction)

    def measure_deviation(self, pose: Array) -> float:
        """Return how far `pose` is from the path, m."""
        return float(np.linalg.norm(self._path - pose[:3], axis=1).min())

    def end_at(self, distance: float, progress: float) -> None:
        """End the path `distance` metres from the origin, reversing from the measured `progress` if that is further."""
        self._goal = min(max(distance, 0.0), self._goal)
        self.sent_distance = min(self.sent_distance, max(progress, self._goal))
        self.path_end_time = inf

    def advance(self, now: float) -> float:
        """Move `target` on, and return its speed along `direction`, m/s."""
        elapsed = self._period if self._last_time == -inf else now - self._last_time
        self._last_time = now
        max_step = self.speed * min(elapsed, 2 * self._period)
        step = min(max(self._goal - self.sent_distance, -max_step), max_step)
        self.sent_distance += step
        self.target[:3] = self._compute_position(self.sent_distance)
        if abs(self._goal - self.sent_distance) < 1e-12:
            self.path_end_time = min(self.path_end_time, now)
        return step / max(elapsed, 1e-9)

    def is_over(self, now: float, measured: Array, pose_time: float) -> bool:
        """Return whether the arm has arrived or stopped reporting. `measured` is its last pose, from `pose_time`."""
        remaining = (self._compute_position(self._goal) - measured[:3]) @ self.direction
        return bool(abs(remaining) <= _ARRIVAL_TOLERANCE or now - max(self.path_end_time, pose_time) > _BLIND_TIMEOUT)
