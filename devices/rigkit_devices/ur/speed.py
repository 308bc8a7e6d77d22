"""Detects that a UR executes motion more slowly than commanded, which makes force control lag."""

from math import inf

from rigkit_devices.ur.messages import Slowdown

MIN_FRACTION = 0.02
"""The lowest position of the pendant's slider. A back-off gets no more time than it needs at this fraction."""
_FULL_SLIDER = 0.995
_FULL_SCALING = 0.95
_DEBOUNCE_TIME = 0.05
"""Seconds for which a slowdown must last. A safety limit may scale single cycles."""


def describe_slowdown(slider: float, scaling: float = 1.0) -> str | None:
    """Return the cause and remedy if `target_speed_fraction` or `speed_scaling` is reduced, otherwise None."""
    if slider < _FULL_SLIDER:
        return f"the speed slider is at {slider:.0%}, so the arm lags its commands. Set it to 100% on the pendant"
    if scaling < _FULL_SCALING:
        return (
            f"the robot scales its speed to {scaling:.0%}, so the arm lags its commands. Check for reduced mode and "
            "the limits under Installation > Safety, or lower `max_speed` and `back_off_speed`"
        )
    return None


def compute_extra_time(duration: float, fraction: float) -> float:
    """Return how many seconds longer a motion of `duration` seconds takes at `fraction` of its speed."""
    return duration / max(fraction, MIN_FRACTION) - duration


class SpeedMonitor:
    """Tracks the lowest speed fraction of a running program."""

    def __init__(self) -> None:
        self.lowest_fraction = 1.0
        self._slow_since = inf

    def process_packet(self, stamp: float, slider: float, scaling: float) -> Slowdown | None:
        """Take the data packet of robot time `stamp`. Returns a Slowdown if `lowest_fraction` has fallen."""
        cause = describe_slowdown(slider, scaling)
        if cause is None:
            self._slow_since = inf
            return None
        self._slow_since = min(self._slow_since, stamp)
        if stamp - self._slow_since < _DEBOUNCE_TIME or slider * scaling >= self.lowest_fraction:
            return None
        self.lowest_fraction = slider * scaling
        return Slowdown(self.lowest_fraction, cause)
