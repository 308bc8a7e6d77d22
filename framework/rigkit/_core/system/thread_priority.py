"""Sets the scheduling policy of threads and processes."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

LOOP_PRIORITY = 50
IO_THREAD_PRIORITY = 45
"""An I/O thread needs real-time priority too, so that ordinary work cannot preempt it while it holds the GIL."""
PRIORITY_DENIED_WARNING = (
    "real-time priority is not allowed here, so ticks may be late while the machine is busy. "
    "On Linux, give this user an `rtprio` of 50 in /etc/security/limits.conf"
)


def set_realtime_priority(priority: int = IO_THREAD_PRIORITY) -> Callable[[], None] | None:
    """Schedule the calling thread with SCHED_FIFO at `priority`. Its child threads and processes do not inherit it.

    Returns a function that restores the previous policy, or None if the operating system denies the request.
    """
    thread_id = threading.get_native_id()
    try:
        policy = os.sched_getscheduler(thread_id)
        parameter = os.sched_getparam(thread_id)
        os.sched_setscheduler(thread_id, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except AttributeError, OSError:
        return None

    def restore_priority() -> None:
        with contextlib.suppress(OSError):  # The thread has ended.
            # Only root may clear the flag.
            os.sched_setscheduler(thread_id, policy | os.SCHED_RESET_ON_FORK, parameter)

    return restore_priority


def lower_priority() -> None:
    """Schedule this process with nice 10 and SCHED_BATCH, so that it never preempts an ordinary thread on waking."""
    with contextlib.suppress(AttributeError, OSError):
        os.nice(10)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        if os.getsid(0) == os.getpid():
            # With autogroup scheduling, Linux compares nice values only within a session. This sets the session's own.
            Path("/proc/self/autogroup").write_text("10")
