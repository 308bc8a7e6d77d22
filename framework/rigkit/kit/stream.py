"""A base class for sensors whose device sends samples asynchronously, to a reader thread."""

import contextlib
import threading
from abc import abstractmethod
from collections.abc import Generator
from math import inf
from time import perf_counter
from typing import NamedTuple

from pydantic import Field

import rigkit
from rigkit import Fault, InputError, Sample, Sensor

_INITIAL_RETRY_DELAY = 0.25
_MAX_RETRY_DELAY = 5.0
_CLOSE_TIMEOUT = 0.5
_MIN_REPORTED_GAP = 0.5


class Acquired(NamedTuple):
    """A value with the `time.perf_counter` reading at which it was acquired. See `rigkit.DeviceClock`."""

    value: object
    time: float


class Refused(Fault):
    """A failure that must not be retried, because a retry is useless or harmful, as with a wrong password."""


class Stream(Sensor):
    """Subclasses implement `samples`. A failure stops the run, but a sensor that is only recorded reconnects."""

    class Settings(rigkit.Settings):
        timeout: float = Field(2.0, ge=0.1, le=600)
        """Seconds without a sample after which the connection counts as lost. A signal in use goes stale sooner."""
        connect_timeout: float = Field(8.0, ge=0.1, le=600)
        """Seconds to wait for the first sample."""

    settings: Settings
    burst_size = 1
    """How many samples that arrive together are delivered, one per tick. Older ones are dropped."""
    needs_realtime_priority = False
    """Request real-time priority for the reader thread. Set it only if that thread does little work."""
    _reader_thread: threading.Thread | None = None

    @abstractmethod
    def samples(self) -> Generator[object]:
        """Connect, and yield each value or `Acquired`. It may block, but should yield None a few times a second."""

    def diagnose_timeout(self) -> str:
        """Return the likely cause of a timeout on an open connection, which is appended to the error message."""
        return ""

    def open(self) -> None:
        self._latest_samples = rigkit.Latest(self.burst_size)
        self._first_result_event = threading.Event()
        self._close_event = threading.Event()
        self._previous_stamp = inf
        self._previous_gap = 0.0
        self._has_reported_disconnect = False
        self._reader_thread = threading.Thread(target=self._run_reader, args=(self._close_event,), daemon=True)
        self._reader_thread.start()
        if not self._first_result_event.wait(self.settings.connect_timeout):
            raise self._make_timeout_fault(self.settings.connect_timeout)
        if self._latest_samples.failure is not None:
            raise self._latest_samples.failure

    def _make_timeout_fault(self, timeout: float) -> Fault:
        return Fault(f"no sample arrived within {timeout:g} s. {self.diagnose_timeout()}".strip().removesuffix("."))

    def _run_reader(self, close_event: threading.Event) -> None:
        """Read until `close_event` is set, and reconnect with exponential backoff where a failure allows it."""
        if self.needs_realtime_priority:
            rigkit.lowlevel.set_realtime_priority()
        self._retry_delay = _INITIAL_RETRY_DELAY
        while not close_event.is_set():
            try:
                self._read_connection(close_event)
            except Exception as error:
                if self.needed or not self._first_result_event.is_set():
                    self._latest_samples.failure = error
                    self._first_result_event.set()
                    return
                message = rigkit.lowlevel.format_error(error)
                if isinstance(error, Refused | InputError):
                    self.warn(f"{message}. The sensor is omitted from the rest of the recording")
                    return
                if not self._has_reported_disconnect:
                    self.warn(f"{message}. The sensor only feeds the recording, so it is reconnected")
                self._has_reported_disconnect = True
            close_event.wait(self._retry_delay)
            self._retry_delay = min(2 * self._retry_delay, _MAX_RETRY_DELAY)

    def _read_connection(self, close_event: threading.Event) -> None:
        wait_start = perf_counter()
        timeout = self.settings.connect_timeout
        with contextlib.closing(self.samples()) as samples:
            for sample in samples:
                if close_event.is_set():
                    return
                if sample is not None:
                    value, acquisition_time = sample if type(sample) is Acquired else (sample, perf_counter())
                    # Drop the stale frame that a decoder flushes from its buffer when it times out.
                    if perf_counter() - acquisition_time < self.settings.timeout / 2:
                        self._latest_samples.put(value, acquisition_time)
                        self._first_result_event.set()
                        wait_start = perf_counter()
                        timeout = self.settings.timeout
                        self._retry_delay = _INITIAL_RETRY_DELAY
                if perf_counter() - wait_start > timeout:
                    raise self._make_timeout_fault(timeout)
        raise Fault("the device ended its stream")

    def read(self, now: float) -> Sample | None:
        sample = self._latest_samples.take(now)
        if sample is not None:
            gap = sample.stamp - self._previous_stamp
            # Compare with the previous gap, so that a device that is always slow is reported only once.
            if gap > max(_MIN_REPORTED_GAP, 3 * self.period, 2 * self._previous_gap) and not self.needed:
                self.warn(f"there is a gap of {gap:.1f} s in its samples, from {self._previous_stamp:.1f} s")
                self._has_reported_disconnect = False
            self._previous_gap = gap
            self._previous_stamp = sample.stamp
        return sample

    def close(self) -> None:
        thread = self._reader_thread
        self._reader_thread = None
        if thread is not None:
            self._close_event.set()
            if thread.is_alive():
                thread.join(_CLOSE_TIMEOUT)
