"""Turns terminal and termination signals into a safe stop, and interrupts a call that blocks the loop."""

import _thread
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from math import inf
from time import monotonic
from types import FrameType

from rigkit._core.contract.errors import TickTimeoutError

TICK_TIMEOUT = 0.5
"""The maximum duration of one tick on wall time, in seconds."""
_POLL_COUNT = 5
_REPEAT_INTERVAL = 1.0
"""Seconds after a KeyboardInterrupt in which no other is raised, so that the first reaches `Rig.__exit__`."""


def _get_available_signals(**labels: str) -> dict[int, str]:
    return {getattr(signal, name): label for name, label in labels.items() if hasattr(signal, name)}


_TERMINATING = _get_available_signals(
    SIGINT="Ctrl-C", SIGTERM="SIGTERM", SIGHUP="SIGHUP", SIGQUIT="Ctrl-\\ (SIGQUIT)", SIGBREAK="Ctrl-Break"
)
_BACKGROUND_IO = _get_available_signals(SIGTTIN="SIGTTIN", SIGTTOU="SIGTTOU")
_SUSPENDING = _get_available_signals(SIGTSTP="Ctrl-Z (SIGTSTP)") | _BACKGROUND_IO
_LEFT_IGNORED = _get_available_signals(SIGHUP="SIGHUP") | _BACKGROUND_IO
"""A program that was started with these ignored, as by nohup, is meant to run without its terminal."""

# Signal handlers belong to the process, and several rigs may be open at once and close in any order.
_active_handlers: list[SignalHandler] = []
_previous_handlers: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _restore_previous_handlers() -> None:
    while _previous_handlers:
        number, previous = _previous_handlers.popitem()
        # A handler that the program has installed since then stays.
        if signal.getsignal(number) in (_dispatch_signal, signal.SIG_IGN):
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


def _dispatch_signal(number: int, frame: FrameType | None) -> None:
    handlers = _active_handlers.copy()
    if not handlers:  # The last rig was closed on another thread, which cannot restore handlers.
        _restore_previous_handlers()
        signal.raise_signal(number)
        return
    for handler in handlers:
        if number == signal.SIGINT and handler.check_tick_timeout():
            return
    if number in _BACKGROUND_IO:
        # Python retries the interrupted read or write, which would raise the signal again without end.
        signal.signal(number, signal.SIG_IGN)
    for handler in handlers:
        handler.record_signal(number)
    handlers[-1].raise_pending()


class SignalHandler:
    """Requests one rig's stop on each signal, from `install` until `uninstall`.

    Outside `defer_interrupt`, a signal also raises KeyboardInterrupt, so that the program leaves its `with` block.

    Args:
        request_stop: Called with a reason that names the signal.
        get_current_tick: Identifies the tick under way. Returns None when the loop is idle or has no time limit.
        realtime: Also handle the signals that suspend a process, which are harmless on virtual time.
    """

    def __init__(
        self, request_stop: Callable[[str], None], get_current_tick: Callable[[], int | None], realtime: bool
    ) -> None:
        self._request_stop = request_stop
        self._get_current_tick = get_current_tick
        self._labels = _TERMINATING | _SUSPENDING if realtime else _TERMINATING
        self._defer_depth = 0
        self._pending_signal: int | None = None
        self._raised_at = -inf
        self._timed_out_ticks: list[int] = []
        self._uninstalled = threading.Event()
        self._watchdog: threading.Thread | None = None

    def install(self) -> None:
        """Install the handlers, again if the program has replaced a handler. Only the main thread can do so."""
        if not _is_main_thread():
            return
        if self._watchdog is None:
            self._watchdog = threading.Thread(target=self._watch_ticks, args=(threading.get_ident(),), daemon=True)
            self._watchdog.start()
            _active_handlers.append(self)
        for number in self._labels:
            current = signal.getsignal(number)
            if current is not _dispatch_signal and not (current == signal.SIG_IGN and number in _LEFT_IGNORED):
                _previous_handlers[number] = current
                signal.signal(number, _dispatch_signal)

    def uninstall(self) -> None:
        """Restore the previous handlers, unless another rig is open."""
        if self._watchdog is None:
            return
        self._uninstalled.set()
        self._watchdog.join()
        self._watchdog = None
        if _active_handlers == [self] and _is_main_thread():
            _restore_previous_handlers()
        _active_handlers.remove(self)

    def disable_interrupt(self) -> None:
        """From now on a signal only requests the stop."""
        self._defer_depth += 1

    @contextlib.contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Raise a signal's KeyboardInterrupt after the block instead of inside it."""
        self._defer_depth += 1
        try:
            yield
        finally:
            self._defer_depth -= 1
        if self._pending_signal is not None and _is_main_thread():
            self.raise_pending()

    def record_signal(self, number: int) -> None:
        if number in self._labels:
            self._request_stop(f"interrupted by {self._labels[number]}")
            if monotonic() - self._raised_at > _REPEAT_INTERVAL:
                self._pending_signal = number

    def raise_pending(self) -> None:
        """Raise KeyboardInterrupt for a recorded signal, or call the program's own handler if it has one."""
        number = self._pending_signal
        if number is None or any(handler._defer_depth for handler in (self, *_active_handlers)):
            return
        for handler in _active_handlers:
            handler._pending_signal = None
            handler._raised_at = monotonic()
        previous = _previous_handlers.get(number)
        if not callable(previous) or previous is signal.default_int_handler:
            raise KeyboardInterrupt(f"interrupted by {self._labels[number]}")
        previous(number, None)

    def check_tick_timeout(self) -> bool:
        """Return whether the watchdog thread sent this SIGINT. Raises TickTimeoutError if the tick still blocks."""
        if not self._timed_out_ticks:
            return False
        if self._timed_out_ticks.pop() == self._get_current_tick():
            raise TickTimeoutError(f"it held up the loop for more than {TICK_TIMEOUT:g} s")
        return True

    def _watch_ticks(self, main_thread_id: int) -> None:
        # Count polls instead of elapsed time, so that a suspended process or machine does not raise TickTimeoutError.
        previous_tick = None
        poll_count = 0
        while not self._uninstalled.wait(TICK_TIMEOUT / _POLL_COUNT):
            tick = self._get_current_tick()
            poll_count = poll_count + 1 if tick == previous_tick else 0
            previous_tick = tick
            if tick is not None and poll_count >= _POLL_COUNT:
                poll_count = 0
                self._timed_out_ticks.append(tick)
                if hasattr(signal, "pthread_kill"):
                    signal.pthread_kill(main_thread_id, signal.SIGINT)
                else:
                    _thread.interrupt_main()
