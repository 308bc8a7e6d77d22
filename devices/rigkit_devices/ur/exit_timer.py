"""Ends a worker process in which ur-rtde blocks."""

import faulthandler
import math
import os
import time


class ExitTimer:
    """A native timer, since the library blocks with the GIL held. It also silences what the library prints."""

    def __init__(self) -> None:
        self._null_descriptor = os.open(os.devnull, os.O_WRONLY)
        os.dup2(self._null_descriptor, 1)
        os.dup2(self._null_descriptor, 2)
        self._restart_time = math.inf

    def start(self, seconds: float) -> None:
        """Exit after `seconds`, unless the timer is started again or cancelled."""
        faulthandler.dump_traceback_later(seconds, exit=True, file=self._null_descriptor)
        self._restart_time = time.perf_counter() + seconds / 8

    def refresh(self, seconds: float) -> None:
        """Start a timer again that has run for a while. It is cheap enough for every cycle."""
        if time.perf_counter() > self._restart_time:
            self.start(seconds)

    def cancel(self) -> None:
        faulthandler.cancel_dump_traceback_later()
