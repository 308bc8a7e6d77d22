"""Runs an actuator's blocking I/O in a thread, with timeouts on states, commands and the stop."""

import contextlib
import threading
from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from time import perf_counter, sleep
from typing import Protocol

import rigkit
from rigkit import Fault, Sample
from rigkit.kit.stream import Acquired

MIN_TIMEOUT_PERIODS = 3
"""A timeout lasts at least this many periods of the component."""
STOP_MARGIN = 0.5
"""Seconds that a stop may take beyond the timeout that it waits for."""
_RETRY_DELAY = 0.05
_CLOSE_MARGIN = 0.5
"""Seconds that `close` waits for the thread beyond the stop's timeout."""


class DeviceIO[Command, State](Protocol):
    """The blocking calls to one device. All run on one thread, and each needs its own I/O timeout."""

    def connect(self) -> None:
        """Open the connection, without changing the device's state."""

    def take_control(self) -> None:
        """Prepare the device for commands, such as by enabling its motors."""

    def exchange(self, command: Command | None) -> State | Acquired | None:
        """Send `command` unless it is None, and return the device's state, or None if no valid reply arrived."""

    def make_safe(self) -> bool:
        """Command the safe state, and return whether the device has confirmed it. Called until it returns True."""

    def disconnect(self) -> None:
        """Close the connection. Also called after `connect` has raised."""

    def diagnose_timeout(self) -> str:
        """Return the likely cause of a timeout, or "". It may be called from any thread, and must not block."""


@dataclass(frozen=True, kw_only=True)
class Timeouts:
    """The timeouts of a `DeviceThread`, in seconds."""

    state: float = 1.0
    """Between two states."""
    command: float = 1.0
    """Between two commands, counted from the first."""
    connect: float = 8.0
    """Until the first state, and for `take_control`."""
    stop: float = 1.5
    """Until `make_safe` returns True."""


class _Phase(Enum):
    READ_ONLY = auto()
    ENGAGING = auto()
    ENGAGED = auto()
    STOPPING = auto()
    STOP_FAILED = auto()


class DeviceThread[Command, State]:
    """Calls `device` from a thread of its own. Only `open`, `engage` and `close` block the caller.

    After `engage`, the thread calls `make_safe` on `stop`, on `close`, after any failure and when commands cease. If
    `make_safe` raises, the thread reconnects and retries until `timeouts.stop` expires.

    Args:
        device: The blocking calls.
        period: Seconds between exchanges. A new command starts one at once.
        timeouts: See `Timeouts`.
        needs_realtime_priority: Request real-time priority for the thread. Set it only if `exchange` does little work.
    """

    def __init__(
        self,
        device: DeviceIO[Command, State],
        period: float,
        timeouts: Timeouts = Timeouts(),
        *,
        needs_realtime_priority: bool = False,
    ) -> None:
        self.latest_state: State | None = None
        """The newest state, which `take_state` does not remove."""
        self._device = device
        self._period = period
        self._timeouts = timeouts
        self._needs_realtime_priority = needs_realtime_priority
        self._states = rigkit.Latest()
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run, name=f"{type(device).__name__} I/O", daemon=True)
        self._phase = _Phase.READ_ONLY
        self._command: Command | None = None
        self._command_deadline = inf
        self._state_deadline = inf
        self._stop_deadline = inf
        self._stop_error = ""
        self._has_reported_stop_failure = False
        self._is_closing = False

    @property
    def failure(self) -> Exception | None:
        """The first failure, after which no command is sent."""
        return self._states.failure

    def open(self) -> None:
        """Connect, and wait for the first state. Raises the device's exception, or Fault after `timeouts.connect`."""
        self._thread.start()
        with self._condition:
            if not self._condition.wait_for(
                lambda: self.latest_state is not None or self.failure is not None, self._timeouts.connect
            ):
                self._record_failure(self._make_timeout_fault(self._timeouts.connect))
        self._raise_if_failed()

    def engage(self) -> None:
        """Run `take_control`, wait for it, and allow commands. Raises as `open` does."""
        with self._condition:
            if self.failure is not None:
                raise self.failure
            self._command = None
            self._command_deadline = inf
            self._state_deadline = inf
            self._set_phase(_Phase.ENGAGING)
            if not self._condition.wait_for(lambda: self._phase is not _Phase.ENGAGING, self._timeouts.connect):
                self._record_failure(Fault(f"it was not ready for commands within {self._timeouts.connect:g} s"))
        self._raise_if_failed()

    def send_command(self, command: Command) -> None:
        """Replace the unsent command. It is discarded before `engage` and after `stop`. Raises `failure`, if any."""
        self._raise_if_failed()
        with self._condition:
            if self._phase is _Phase.ENGAGED:
                self._command = command
                self.restart_command_timeout()
                self._condition.notify_all()

    def restart_command_timeout(self) -> None:
        """Count `timeouts.command` from now, for a device whose commands are irregular."""
        self._command_deadline = perf_counter() + self._timeouts.command

    def take_state(self, now: float) -> Sample | None:
        """Return a new state with its stamp in the run's time `now`, or None. Raises `failure`, if any."""
        self._raise_if_failed()
        return self._states.take(now)

    def stop(self) -> bool:
        """Request the safe state, and return whether it is confirmed. Raises Fault after `timeouts.stop`."""
        with self._condition:
            self._begin_stop()
            if self._phase is _Phase.READ_ONLY:
                return True
            if self._phase is _Phase.STOPPING and perf_counter() < self._stop_deadline:
                return False
            self._has_reported_stop_failure = True
            raise self._make_stop_fault()

    def close(self) -> None:
        """Make the device safe, and disconnect. Raises Fault if that is not confirmed, unless `stop` already has."""
        with self._condition:
            if self._is_closing:
                return
            self._begin_stop()
            self._is_closing = True
            self._condition.notify_all()
            remaining_time = max(self._stop_deadline - perf_counter(), 0.0) if self._phase is _Phase.STOPPING else 0.0
        if self._thread.is_alive():
            self._thread.join(remaining_time + _CLOSE_MARGIN)
        if self._phase is not _Phase.READ_ONLY and not self._has_reported_stop_failure:
            raise self._make_stop_fault()

    def _set_phase(self, phase: _Phase) -> None:
        with self._condition:
            self._phase = phase
            self._condition.notify_all()

    def _begin_stop(self) -> None:
        with self._condition:
            if self._phase in (_Phase.ENGAGING, _Phase.ENGAGED):
                self._command = None
                self._stop_deadline = perf_counter() + self._timeouts.stop
                self._set_phase(_Phase.STOPPING)

    def _record_failure(self, error: Exception) -> None:
        with self._condition:
            if self.failure is None:
                self._states.failure = error
            self._begin_stop()
            self._condition.notify_all()

    def _raise_if_failed(self) -> None:
        # The caller checks the deadlines too, because the thread may be blocked in `exchange`.
        self._check_deadlines()
        if self.failure is not None:
            raise self.failure

    def _check_deadlines(self) -> None:
        # Commands first: after the whole process was suspended, both have expired, and the device is not the cause.
        self._check_command_deadline()
        if self.failure is None and perf_counter() > self._state_deadline:
            self._record_failure(self._make_timeout_fault(self._timeouts.state))

    def _check_command_deadline(self) -> None:
        if self._phase is _Phase.ENGAGED and perf_counter() > self._command_deadline:
            timeout = self._timeouts.command
            self._record_failure(Fault(f"it received no command for {timeout:g} s, and was therefore stopped"))

    def _make_timeout_fault(self, timeout: float) -> Fault:
        message = f"no valid reply arrived within {timeout:g} s. {self._device.diagnose_timeout()}"
        return Fault(message.strip().removesuffix("."))

    def _make_stop_fault(self) -> Fault:
        cause = f" ({self._stop_error})" if self._stop_error else ""
        return Fault(f"it did not confirm its safe state within {self._timeouts.stop:g} s{cause}")

    def _run(self) -> None:
        if self._needs_realtime_priority:
            rigkit.lowlevel.set_realtime_priority()
        try:
            self._device.connect()
        except Exception as error:
            self._record_failure(error)
        try:
            while not self._is_closing or self._phase is _Phase.STOPPING:
                try:
                    self._run_cycle()
                except Exception as error:
                    self._record_failure(error)
        finally:
            with contextlib.suppress(Exception):
                self._device.disconnect()

    def _run_cycle(self) -> None:
        start_time = perf_counter()
        self._check_command_deadline()
        was_stopping = self._phase is _Phase.STOPPING
        if self._phase is _Phase.ENGAGING:
            self._take_control()
        elif was_stopping:
            self._attempt_stop()
        has_sent_command = self.failure is None and not self._is_closing and self._exchange()
        # While commands arrive they set the pace. The longer wait avoids an extra exchange just before each.
        next_time = start_time + self._period * (1.5 if has_sent_command else 1.0)
        if self._phase is _Phase.STOPPING and was_stopping:
            sleep(max(min(next_time, start_time + _RETRY_DELAY) - perf_counter(), 0.0))
            return
        with self._condition:
            is_idle = self._command is None and self._phase not in (_Phase.ENGAGING, _Phase.STOPPING)
            if is_idle and not self._is_closing:
                self._condition.wait(next_time - perf_counter())

    def _take_control(self) -> None:
        self._state_deadline = inf
        self._device.take_control()
        self._state_deadline = perf_counter() + self._timeouts.state
        with self._condition:
            if self._phase is _Phase.ENGAGING:
                self._set_phase(_Phase.ENGAGED)

    def _exchange(self) -> bool:
        """Exchange the unsent command, if any, for a state. Returns whether there was a command."""
        with self._condition:
            command = self._command
            self._command = None
        result = self._device.exchange(command)
        with self._condition:
            if result is None:
                if self._command is None and self._phase is _Phase.ENGAGED:
                    self._command = command  # Unacknowledged, so it is sent again.
                self._check_deadlines()
                self._condition.wait(min(self._period, _RETRY_DELAY))
            else:
                state, acquisition_time = result if isinstance(result, Acquired) else (result, perf_counter())
                self._states.put(state, acquisition_time)
                self._state_deadline = perf_counter() + self._timeouts.state
                self.latest_state = state  # type: ignore[assignment]
                self._condition.notify_all()
        return command is not None

    def _attempt_stop(self) -> None:
        """Call `make_safe` once, even after the deadline, and reconnect first if the previous call raised."""
        self._state_deadline = inf
        try:
            if self._stop_error:
                with contextlib.suppress(Exception):
                    self._device.disconnect()
                self._device.connect()
                self._stop_error = ""
            if self._device.make_safe():
                self._state_deadline = perf_counter() + self._timeouts.state
                self._set_phase(_Phase.READ_ONLY)
                return
        except Exception as error:
            self._stop_error = rigkit.lowlevel.format_error(error)
            sleep(_RETRY_DELAY)
        if perf_counter() > self._stop_deadline:
            self._set_phase(_Phase.STOP_FAILED)
            self._record_failure(self._make_stop_fault())
