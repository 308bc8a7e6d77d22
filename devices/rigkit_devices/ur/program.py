"""Imitates the script that ur-rtde uploads, as seen through its registers. It runs no URScript."""

from collections.abc import Callable
from math import inf, isfinite

from rigkit_devices.ur import rtde
from rigkit_devices.ur.motion import ServoMotion

_NO_COMMAND = 0
_SERVO_J = 11
_SET_WATCHDOG = 35
_STOP_SCRIPT = 255
_STOP_COMMANDS = (15, 16, 33, 34)
_READY = 1
_DONE = 2


class Program:
    """Polls the registers once per cycle, so the last write wins. The registers persist when the program ends."""

    def __init__(self, motion: ServoMotion, on_watchdog_timeout: Callable[[], None]) -> None:
        self.registers: dict[str, float] = {}
        self.state = rtde.STOPPED
        self.status_register = 0
        self.upload_count = 0
        self.stop_cause = ""
        """The cause of the last stop."""
        self.stop_time = self.last_write_time = 0.0
        self._motion = motion
        self._on_watchdog_timeout = on_watchdog_timeout
        self._watchdog_timeout = inf

    def start_script(self) -> None:
        """Start the program, as after an upload, with no watchdog."""
        self.state = rtde.PLAYING
        self.status_register = _READY
        self._watchdog_timeout = inf
        self.upload_count += 1

    def stop(self, now: float, cause: str) -> None:
        """End a running program at the time `now`, s, and begin to stop the arm."""
        if self.state == rtde.PLAYING:
            self.state = rtde.STOPPED
            self.stop_cause = cause
            self.stop_time = now
            self._motion.begin_stop(now)

    def write_registers(self, now: float, registers: dict[str, float]) -> None:
        self.registers |= registers
        self.last_write_time = now

    def run_cycle(self, now: float) -> None:
        """Check the watchdog, and execute the command in the input registers."""
        if self.state == rtde.PLAYING and now - self.last_write_time > self._watchdog_timeout:
            self.stop(now, "watchdog")
            self._on_watchdog_timeout()
        if self.state != rtde.PLAYING:
            return
        command = self.registers.get("input_int_register_0", _NO_COMMAND)
        arguments = [self.registers.get(f"input_double_register_{index}", 0.0) for index in range(6)]
        if command == _NO_COMMAND:
            self.status_register = _READY
        elif self.status_register == _DONE:
            return
        elif command == _SERVO_J and isfinite(sum(arguments)):
            self._motion.set_target(arguments)
        elif command == _SET_WATCHDOG and arguments[0] > 0:
            self.status_register = _DONE
            self._watchdog_timeout = 1 / arguments[0]
        elif command in _STOP_COMMANDS:
            # The script stays in `stopl` until the arm stands still, and the client writes no register meanwhile.
            if self._motion.is_active:
                self._motion.begin_stop(now)
            else:
                self.status_register = _DONE
        else:
            self.stop(now, "asked" if command == _STOP_SCRIPT else f"command {command} is not emulated")
