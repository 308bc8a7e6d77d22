"""The clocks. All return times in whole nanoseconds, so that they can be stored exactly."""

import time

_MAX_SPIN_NS = 200_000
_MAX_CATCH_UP = 0.1
"""Seconds of lateness that a paced clock recovers by running faster."""


class VirtualClock:
    """Never waits, and repeats bit for bit. `rate` is in Hz."""

    def __init__(self, rate: float) -> None:
        self._period_ns = 1e9 / rate
        self._tick = -1
        self.missed_ticks = 0

    def wait_for_tick(self) -> tuple[int, float]:
        """Return the next tick's number and time in seconds."""
        self._tick = tick = self._tick + 1
        return tick, int(tick * self._period_ns + 0.5) / 1e9


class PacedClock(VirtualClock):
    """Returns the same ticks and times, no faster than wall time."""

    _deadline = 0.0

    def wait_for_tick(self) -> tuple[int, float]:
        now = time.perf_counter()
        self._deadline = max(self._deadline + self._period_ns / 1e9, now - _MAX_CATCH_UP)
        time.sleep(max(self._deadline - now, 0))
        return super().wait_for_tick()


class WallClock:
    """Sleeps to absolute deadlines, so that lateness does not accumulate, and skips the ticks that it missed.

    With `spin` it wakes early and busy-waits, which costs up to a tenth of a core and reduces jitter.
    """

    def __init__(self, rate: float, spin: bool = False) -> None:
        self._spin_ns = min(_MAX_SPIN_NS, 1e8 / rate) if spin else 0
        self._period_ns = 1e9 / rate
        self._tick = -1
        self._start_ns = 0
        self.missed_ticks = 0

    def wait_for_tick(self) -> tuple[int, float]:
        """Wait for the next deadline, and return the tick's number and the elapsed seconds."""
        if self._tick < 0:
            self._start_ns = time.perf_counter_ns()
        tick = self._tick + 1
        while (remaining_ns := tick * self._period_ns - (elapsed_ns := time.perf_counter_ns() - self._start_ns)) > 0:
            if remaining_ns > self._spin_ns:
                time.sleep((remaining_ns - self._spin_ns) / 1e9)
        self._tick = max(tick, int(elapsed_ns // self._period_ns))
        self.missed_ticks += self._tick - tick
        return self._tick, elapsed_ns / 1e9
