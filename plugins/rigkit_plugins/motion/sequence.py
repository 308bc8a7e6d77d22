"""The progress through a list of waypoints."""

from collections.abc import Sequence


class WaypointSequence[Waypoint]:
    """Visits `waypoints` in order. `update_progress` is called once in each `period`, in seconds."""

    def __init__(self, waypoints: Sequence[Waypoint], period: float) -> None:
        self.index = 0
        self._waypoints = waypoints
        self._period = period
        self._dwell_time = 0.0

    @property
    def current(self) -> Waypoint:
        return self._waypoints[self.index]

    @property
    def is_finished(self) -> bool:
        return self.index == len(self._waypoints)

    @property
    def is_dwelling(self) -> bool:
        """Whether the current waypoint has been reached."""
        return self._dwell_time > 0

    def update_progress(self, has_arrived: bool, dwell: float = 0.0) -> bool:
        """Advance `index` once `dwell` seconds have passed since `has_arrived`. Returns False while still moving."""
        if not (has_arrived or self.is_dwelling):
            return False
        self._dwell_time += self._period
        if self._dwell_time > dwell:
            self.index += 1
            self._dwell_time = 0.0
        return True
