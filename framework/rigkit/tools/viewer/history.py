"""Buffers the last seconds of every signal. The page is drawn from this buffer alone."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from rigkit import Array
from rigkit.tools.curves import SignalEntry

WINDOW_SECONDS = 10.0
WORK_SIGNAL = "rigkit.work"
"""The duration of the longest tick in each glimpse. Only a live run has it."""
NON_NUMERIC_MESSAGES = ("image", "text", "json")


class History:
    """The state of the run that `manifest` describes, and the last WINDOW_SECONDS of its samples."""

    def __init__(self, manifest: dict[str, Any]) -> None:
        self.manifest = manifest
        self.signals: dict[str, SignalEntry] = manifest["signals"] | {WORK_SIGNAL: {"message": "scalar", "unit": None}}
        self.component_signals = [name for name in self.signals if not name.startswith("rigkit.")]
        self.reset_state()

    def reset_state(self) -> None:
        """Discard every sample, and return to the state before the run."""
        self.time = 0.0
        self.phase = "opening"
        self.status = ""
        self.reason = ""
        self.failed_component = ""
        self.timing_text = ""
        self.latest_values: dict[str, Any] = {}
        self.latest_stamps: dict[str, float] = {}
        self._samples: dict[str, deque[tuple[float, object]]] = {name: deque() for name in self.signals}

    def add_samples(self, samples: Iterable[tuple[str, float, float, object]]) -> None:
        """Append `samples`, each a signal's name, a time and a stamp in seconds, and a value.

        An image that is None was dropped in favour of a newer one, and counts only towards its signal's rate.
        """
        for name, time, stamp, value in samples:
            value = np.frombuffer(value) if isinstance(value, bytes) else value
            self.latest_stamps[name] = stamp
            buffer = self._samples[name]
            buffer.append((time, None if self.signals[name]["message"] == "image" else value))
            if value is not None:
                self.latest_values[name] = value
            while buffer[0][0] < time - WINDOW_SECONDS:
                buffer.popleft()

    def get_recent_samples(self, name: str) -> list[tuple[float, Any]]:
        """Return the time and value of each sample of the signal `name` in the window."""
        return [sample for sample in self._samples[name] if sample[0] >= self.time - WINDOW_SECONDS]

    def get_recent_rows(self, name: str) -> tuple[Array, Array]:
        """Return the same as arrays. If a vector's length varies, only samples as long as the last are included."""
        samples = self.get_recent_samples(name)
        if samples and self.signals[name]["message"] in ("vector", "joints"):
            samples = [sample for sample in samples if len(sample[1]) == len(samples[-1][1])]
        return np.array([time for time, _ in samples]), np.array([value for _, value in samples], float)

    def measure_rate(self, name: str) -> float:
        """Return the sample rate of the signal `name` in Hz, over the last two seconds."""
        duration = min(self.time, 2.0)
        return sum(time > self.time - duration for time, _ in self._samples[name]) / duration if duration else 0.0
