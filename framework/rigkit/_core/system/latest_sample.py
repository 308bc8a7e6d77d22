"""Passes a device's newest samples from a thread to the loop, with their acquisition times."""

from collections import deque
from math import inf
from time import perf_counter

from rigkit._core.contract.ports import Sample

_MAX_DRIFT = 0.01
"""The fraction by which a device's clock may run slower than the host's."""


class DeviceClock:
    """Converts a device's timestamps to `time.perf_counter` values, assuming that the minimum latency is zero.

    A sample that was delayed in transit then has its true age, which its arrival time would hide.
    """

    def __init__(self) -> None:
        self._offset = inf
        self._previous_stamp = -inf

    def __call__(self, stamp: float) -> float:
        """Return the `perf_counter` value for `stamp`, in seconds of the device's clock. Call it on arrival."""
        # A clock that went backwards has been reset, so the previous offset no longer applies.
        elapsed = stamp - self._previous_stamp
        max_offset = self._offset + _MAX_DRIFT * elapsed if stamp > self._previous_stamp else inf
        self._offset = min(max_offset, perf_counter() - stamp)
        self._previous_stamp = stamp
        return stamp + self._offset


class Latest:
    """A buffer of the newest samples, which one thread fills with `put` and a sensor's `read` drains with `take`.

    Args:
        keep: The capacity. Above 1, samples that arrive in a burst are delivered one per tick.
    """

    def __init__(self, keep: int = 1) -> None:
        self.failure: Exception | None = None
        """The exception that `take` raises, once the producing thread has set it."""
        self._samples: deque[tuple[object, float]] = deque(maxlen=keep)
        self._previous_stamp = -1.0

    def put(self, value: object, acquired: float | None = None) -> None:
        """Add `value`, acquired at the `time.perf_counter` value `acquired` in seconds, by default the current one."""
        self._samples.append((value, perf_counter() if acquired is None else acquired))

    def take(self, now: float) -> Sample | None:
        """Remove and return the oldest sample, or None, without blocking. Raises `failure` if it is set.

        `now` and the sample's stamp are in seconds since the start of the run.
        """
        if self.failure is not None:
            raise self.failure
        if not self._samples:
            return None
        value, acquired = self._samples.popleft()
        stamp = now - (perf_counter() - acquired)
        if stamp < 0:
            return None  # It was acquired before the run, possibly long before the loop started.
        self._previous_stamp = min(max(stamp, self._previous_stamp + 1e-6), now)
        return Sample(value, self._previous_stamp)
