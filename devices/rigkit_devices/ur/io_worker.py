"""The worker process that isolates ur-rtde for `ur.io`. It sets the safe values if the run dies or is suspended."""

import contextlib
import os
from collections.abc import Mapping
from math import inf
from time import perf_counter
from typing import Any, NamedTuple

import rigkit
from rigkit.lowlevel import ScheduledService
from rigkit_devices.ur import rtde
from rigkit_devices.ur.exit_timer import ExitTimer
from rigkit_devices.ur.messages import RtdeError

CALL_TIMEOUT = 4.0
"""Seconds that a call into the library may block before the process exits."""
_STREAM_RATE = 125.0
_POLL_PERIOD = 0.05
_DATA_TIMEOUT = 2.0
"""Seconds without data before the worker exits. The library would begin to reconnect at 2.5 s."""
_FIELD_NAMES = ["timestamp", "actual_digital_input_bits", "actual_digital_output_bits", "safety_status_bits"]


class PinState(NamedTuple):
    """One data packet. The bits are laid out as `rtde.PIN_BITS` says."""

    input_bits: int
    output_bits: int
    safety_status_bits: int
    acquisition_time: float
    """A `time.perf_counter` reading."""


class DigitalIOWorker(ScheduledService):
    """Holds the RTDE connections to `host`. They use none of the registers of the arm's driver, and run no program.

    Args:
        host: The robot's address.
        safe_levels: By pin, the levels to set when requests cease after `engage`.
        request_timeout: Seconds without a request that count as ceased.
    """

    def __init__(self, host: str, safe_levels: Mapping[str, bool], request_timeout: float) -> None:
        self._safe_levels = safe_levels
        self._request_timeout = request_timeout
        self._host = host
        self._clock = rigkit.DeviceClock()
        self._exit_timer = ExitTimer()
        self._io: Any = None
        self._is_engaged = False
        self._has_timed_out = False
        self._request_time = inf
        self._exit_timer.start(CALL_TIMEOUT)
        import rtde_receive

        self._receive: Any = rtde_receive.RTDEReceiveInterface(host, _STREAM_RATE, _FIELD_NAMES, rt_priority=-1)
        self._stamp: float = self._receive.getTimestamp()
        self._packet_time = perf_counter()
        self._unsent_state: PinState | None = None

    def reserve_outputs(self) -> None:
        """Reserve the RTDE fields that set the outputs, which changes none of them. Raises RtdeError."""
        import rtde_io

        if self._io is None:
            try:
                self._io = rtde_io.RTDEIOInterface(self._host)
            except RuntimeError as error:
                raise RtdeError(
                    "its outputs cannot be reserved. Use one `ur.io` with outputs for each robot, close other RTDE "
                    f"clients, and disable EtherNet/IP and PROFINET under Installation > Fieldbus (ur-rtde: {error})"
                ) from None

    def engage(self) -> None:
        """Set the safe values from now on if requests cease."""
        self._is_engaged = True
        self._request_time = perf_counter()

    def set_safe_levels(self) -> None:
        """Set each output that has a safe value."""
        self._is_engaged = False
        self._set_levels(self._safe_levels)

    def _set_levels(self, levels: Mapping[str, bool]) -> None:
        for pin, level in levels.items():
            self.reserve_outputs()
            bank, _, index = pin.partition("_")
            setters = {
                "standard": self._io.setStandardDigitalOut,
                "configurable": self._io.setConfigurableDigitalOut,
                "tool": self._io.setToolDigitalOut,
            }
            setters[bank](int(index), level)

    def exchange(self, levels: Mapping[str, bool]) -> PinState | None:
        """Set the outputs in `levels`, by pin, and return the newest packet unless it was returned before."""
        if self._has_timed_out:
            raise RtdeError(f"it received no command for {self._request_timeout:g} s, and was therefore stopped")
        self._request_time = perf_counter()
        self._read_packet()
        self._set_levels(levels)
        state = self._unsent_state
        self._unsent_state = None
        return state

    def _read_packet(self) -> None:
        receive = self._receive
        now = perf_counter()
        if not receive.isConnected():
            raise RtdeError("the link to the robot was lost")
        stamp = receive.getTimestamp()
        input_bits = receive.getActualDigitalInputBits()
        output_bits = receive.getActualDigitalOutputBits()
        # RTDE has no checksum, so a corrupt packet shows only in its values.
        is_stamp_plausible = 0 < stamp - self._stamp < now - self._packet_time + _DATA_TIMEOUT
        if is_stamp_plausible and not (input_bits | output_bits) >> len(rtde.PIN_BITS):
            self._stamp = stamp
            self._packet_time = now
            self._unsent_state = PinState(input_bits, output_bits, receive.getSafetyStatusBits(), self._clock(stamp))
        elif now - self._packet_time > _DATA_TIMEOUT:
            raise RtdeError("the robot has stopped sending data")

    def run(self) -> None:
        """Run until the driver is gone, or the link is lost."""
        try:
            while not self.is_parent_closed:
                self.answer_requests(_POLL_PERIOD)
                self._exit_timer.refresh(CALL_TIMEOUT)
                if self._is_engaged and perf_counter() - self._request_time > self._request_timeout:
                    self._has_timed_out = True
                    self.set_safe_levels()
                self._read_packet()
        except RtdeError as error:
            # A notification, because `close` ends the process before an exception from `run` would be sent.
            self.notify(error)

    def close(self) -> None:
        """Set the safe values if still engaged, and exit without the library's destructors, which block or crash."""
        if self._is_engaged:
            with contextlib.suppress(Exception):
                self.set_safe_levels()
        os._exit(0)
