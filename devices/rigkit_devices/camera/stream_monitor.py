"""Statistics of a camera's connection, which tell why it delivers no current frames."""

from collections import deque
from itertools import pairwise
from statistics import median
from typing import NamedTuple

_WINDOW_LENGTH = 25
_MIN_FRAME_COUNT = 3
_MAX_DELAY = 0.1
"""Seconds. A frame that is older when it has been decoded counts as late."""


class FrameTiming(NamedTuple):
    """All in seconds."""

    timestamp: float
    decode_time: float
    delay: float
    """From the frame's acquisition to the end of its decoding."""


class StreamMonitor:
    """The reading thread updates it, and any thread may query it."""

    def __init__(self) -> None:
        self.has_packets = False
        self.has_key_frame = False
        self._timings: deque[FrameTiming] = deque(maxlen=_WINDOW_LENGTH)

    def add_frame(self, timing: FrameTiming) -> None:
        """Record a decoded frame."""
        self._timings.append(timing)

    def find_overload(self) -> str | None:
        """Return a diagnosis if frames are late because decoding takes longer than the frame interval."""
        timings = self._timings.copy()
        if len(timings) < _MIN_FRAME_COUNT or timings[-1].delay < _MAX_DELAY:
            return None
        decode_time = median(timing.decode_time for timing in timings)
        interval = median(second.timestamp - first.timestamp for first, second in pairwise(timings))
        if decode_time <= interval:
            return None
        return (
            f"The decoder cannot keep up: a frame takes {1000 * decode_time:.0f} ms, and one arrives every "
            f"{1000 * interval:.0f} ms. Lower the camera's resolution or frame rate, or use its sub stream"
        )

    def diagnose_timeout(self) -> str:
        """Return the most likely reason why no current frame was delivered."""
        if not self.has_packets:
            return "The camera sends no video data"
        if not self.has_key_frame:
            return "Decoding needs a key frame: set the camera's I-frame interval to 2 s or less, and H.264+ off"
        overload = self.find_overload()
        if overload is not None:
            return overload
        timings = self._timings.copy()
        if timings and timings[-1].delay >= _MAX_DELAY:
            return f"Frames arrive {timings[-1].delay:.1f} s late. Check the network, or lower the camera's bit rate"
        return "The camera's video data stopped, or are corrupt"
