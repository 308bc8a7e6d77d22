"""A base class for real actuators, and for devices that also sense, whose I/O blocks."""

from abc import abstractmethod
from copy import copy
from typing import Any

from pydantic import Field

import rigkit
from rigkit import Actuator, Fault, Sample, Sensor
from rigkit.kit.device_thread import MIN_TIMEOUT_PERIODS, STOP_MARGIN, DeviceThread, Timeouts


class Driver(Sensor, Actuator):
    """Subclasses implement `connect`, `exchange`, `make_safe` and `disconnect`. These run in one thread, and may block.

    Each needs an I/O timeout of its own. An exception from one stops the run.
    """

    class Settings(rigkit.Settings):
        timeout: float = Field(1.0, ge=0.1, le=600)
        """Seconds without a valid reply until the connection counts as lost. A signal in use goes stale sooner."""
        connect_timeout: float = Field(8.0, ge=0.1, le=600)
        """Seconds to wait for the first reply, and for the device to become ready for commands."""
        command_timeout: float = Field(1.0, ge=0.1, le=600)
        """Seconds without a command after which the device is made safe, and the run stops."""

    settings: Settings
    stop_timeout = 1.5
    """Seconds within which `make_safe` must return True."""
    needs_realtime_priority = False
    """Request real-time priority for the thread. Set it only if `exchange` does little work."""
    _device_thread: DeviceThread[Any, Any] | None = None

    @abstractmethod
    def connect(self) -> None:
        """Open the connection, without changing the device's state. Called again if `make_safe` raises."""

    def take_control(self) -> None:
        """Prepare the device for commands, such as by enabling its motors. A read-only rig never calls it."""

    @abstractmethod
    def exchange(self, command: Any) -> Any:
        """Send `command` unless it is None, and return the outputs as `read` would, or True if there are none.

        `command` is the newest dict of inputs by name, or whatever an overriding `write` passed to `send_command`.
        Return None if no valid reply arrived: the command is then sent again, until `timeout` expires. Return an
        `Acquired` if the device stamps its state.
        """

    @abstractmethod
    def make_safe(self) -> bool:
        """Command the safe state, and return whether the device has confirmed it. Called until it returns True."""

    @abstractmethod
    def disconnect(self) -> None:
        """Close the connection. Also called after `connect` has raised."""

    def diagnose_timeout(self) -> str:
        """Return the likely cause of a timeout on an open connection, which is appended to the error message."""
        return ""

    def _get_device_thread(self) -> DeviceThread[Any, Any]:
        if self._device_thread is None:
            raise Fault("it is not open. An overriding open() must call super().open()")
        return self._device_thread

    def open(self) -> None:
        min_timeout = MIN_TIMEOUT_PERIODS * self.period
        timeouts = Timeouts(
            state=max(self.settings.timeout, min_timeout),
            command=max(self.settings.command_timeout, min_timeout),
            connect=self.settings.connect_timeout,
            stop=self.stop_timeout,
        )
        self._has_event_input = any(port.event for port in self.inputs.values())
        self._device_thread = DeviceThread(
            self, self.period, timeouts, needs_realtime_priority=self.needs_realtime_priority
        )
        self._device_thread.open()

    def engage(self) -> None:
        self.stop_deadline = self.stop_timeout + STOP_MARGIN
        self._get_device_thread().engage()

    def read(self, now: float) -> Sample | None:
        thread = self._get_device_thread()
        sample = thread.take_state(now)
        if self._has_event_input:
            thread.restart_command_timeout()  # `write` is called only for an event, so only a stalled loop times out.
        return sample if self.outputs else None

    def send_command(self, command: object) -> None:
        """Pass `command`, which must not change afterwards, to the next `exchange`. Never blocks."""
        self._get_device_thread().send_command(command)

    def write(self, *args: Any, **inputs: Any) -> Any:
        """Send the inputs unchanged. Override it to limit them, call `send_command`, and return what was sent."""
        self.send_command({name: copy(value) for name, value in inputs.items()})
        return {name: value.value if type(value) is Sample else value for name, value in inputs.items()}

    def stop(self, now: float) -> bool:
        try:
            return self._get_device_thread().stop()
        except Fault:
            self.stop_deadline = 0.0
            raise

    def close(self) -> None:
        if self._device_thread is not None:
            self._device_thread.close()
