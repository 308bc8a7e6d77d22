"""A Robotiq 2F-85 over Modbus RTU."""

import logging
from collections.abc import Callable
from time import perf_counter, sleep
from typing import TYPE_CHECKING

from pydantic import Field

from rigkit import Fault
from rigkit.kit.driver import Driver
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.serial_port import open_serial_port
from rigkit.kit.stream import Acquired
from rigkit_devices.grippers import robotiq_protocol as protocol
from rigkit_devices.grippers.base import Gripper
from rigkit_devices.grippers.robotiq_protocol import Activation, Command, Status

if TYPE_CHECKING:
    from pymodbus.client import ModbusSerialClient
    from pymodbus.pdu import ModbusPdu

_REPLY_TIMEOUT = 0.1
_REQUEST_GAP = 0.005
"""Seconds between requests. The gripper updates its registers at 200 Hz."""
_STANDSTILL_INTERVAL = 0.04
"""Seconds in which the fingers move by two counts at their lowest speed."""
_EMPTY_MARGIN = 0.03
"""An opening this close to 0 or 1 leaves no room for a held object."""
_RELEASE_HINT = "Activation opens the fingers, so secure what they hold, and run once with `allow_release: true`"

# Without a handler, the library would print each missed reply to the terminal.
logging.getLogger("pymodbus").addHandler(logging.NullHandler())


class Robotiq(Gripper, Driver):
    """It activates the gripper, which runs the fingers through their stroke, only if that is not yet active."""

    class Settings(Gripper.Settings, Driver.Settings):
        port: str
        """The serial port, such as /dev/ttyUSB0 or COM3."""
        device_id: int = Field(protocol.DEVICE_ID, ge=1, le=247)
        """The gripper's Modbus address."""
        max_speed: float = Field(0.05, ge=protocol.SPEED_RANGE[0], le=0.5)
        """The nominal rate at which the distance between the fingers changes, m/s. The gripper reaches 0.15."""
        max_force: float = Field(40.0, ge=protocol.FORCE_RANGE[0], le=1000)
        """The nominal grip force, N. The gripper reaches 235. The real force depends on the speed and the object."""
        allow_release: bool = False
        """Activate it even if it may hold something: after a major fault, or with its fingers partly closed."""

    settings: Settings
    default_rate = 25.0
    _client: ModbusSerialClient | None = None

    def open(self) -> None:
        require_extra("hardware", "pymodbus", "serial")
        self._is_engaged = False
        self._sent_command: Command | None = None
        self._received_byte_count = 0
        super().open()

    def connect(self) -> None:
        from pymodbus.client import ModbusSerialClient

        name = self.settings.port
        self._next_request_time = 0.0
        self._client = ModbusSerialClient(
            name, baudrate=protocol.BAUD_RATE, timeout=_REPLY_TIMEOUT, retries=0, trace_packet=self._count_bytes
        )
        # The client's own connect() only logs why a port cannot be opened.
        self._client.socket = open_serial_port(name, protocol.BAUD_RATE, _REPLY_TIMEOUT)

    def disconnect(self) -> None:
        if self._client is not None:
            self._client.close()

    def _count_bytes(self, is_sent: bool, data: bytes) -> bytes:
        if not is_sent:
            self._received_byte_count += len(data)
        return data

    def diagnose_timeout(self) -> str:
        if self._received_byte_count:
            return f"Bytes arrive, but are no valid reply. Is it a 2F-85 at {protocol.BAUD_RATE} baud?"
        return f"Is the gripper powered, is this its port, and is its `device_id` {self.settings.device_id}?"

    def _send_request(self, execute: Callable[[ModbusSerialClient], ModbusPdu]) -> ModbusPdu | None:
        """Return the response, or None if no valid one arrived. Raises Fault if the port is lost."""
        from pymodbus.exceptions import ConnectionException, ModbusException

        assert self._client is not None
        sleep(max(self._next_request_time - perf_counter(), 0.0))
        try:
            response = execute(self._client)
        except (ConnectionException, OSError) as error:
            raise Fault(f"{self.settings.port} was lost. Was it unplugged?") from error
        except ModbusException:
            return None
        finally:
            self._next_request_time = perf_counter() + _REQUEST_GAP
        if response.isError():
            raise Fault("it answers a request with a Modbus exception. Is it a 2F-85?")
        self._received_byte_count = 0
        return response

    def _read_status(self) -> Status | None:
        response = self._send_request(
            lambda client: client.read_holding_registers(
                protocol.STATUS_ADDRESS, count=protocol.REGISTER_COUNT, device_id=self.settings.device_id
            )
        )
        if response is None or len(response.registers) != protocol.REGISTER_COUNT:
            return None
        self._status = Status.from_registers(response.registers)
        return self._status

    def _write_command(self, command: Command) -> bool:
        """Return whether the gripper has acknowledged `command`."""
        response = self._send_request(
            lambda client: client.write_registers(
                protocol.COMMAND_ADDRESS, command.to_registers(), device_id=self.settings.device_id
            )
        )
        self._sent_command = None if response is None else command
        return response is not None

    def _make_command(self, position: int, *, go_to: bool) -> Command:
        speed = protocol.convert_to_count(self.settings.max_speed, protocol.SPEED_RANGE)
        force = protocol.convert_to_count(self.settings.max_force, protocol.FORCE_RANGE)
        return Command(activate=True, go_to=go_to, position=position, speed=speed, force=force)

    def check(self) -> None:
        status = self._status
        fault = status.describe_fault()
        if fault and not status.has_major_fault:
            raise Fault(fault)
        if self.settings.allow_release:
            return
        if fault:
            raise Fault(f"{fault}. Only a new activation clears it. {_RELEASE_HINT}")
        opening = protocol.convert_to_opening(status.position)
        if status.activation is Activation.RESET and _EMPTY_MARGIN < opening < 1 - _EMPTY_MARGIN:
            raise Fault(f"it is not activated, and its fingers are partly closed. {_RELEASE_HINT}")

    def _wait_for_status(self, condition: Callable[[Status], bool], deadline: float) -> None:
        while (status := self._read_status()) is None or not condition(status):
            if perf_counter() > deadline:
                raise Fault(self._status.describe_fault() or "it did not complete its activation")

    def take_control(self) -> None:
        deadline = perf_counter() + self.settings.connect_timeout
        self.check()  # The state may have changed while the other devices opened.
        if self._status.has_major_fault or self._status.activation is Activation.RESET:
            self._write_command(Command())
            self._wait_for_status(lambda status: not (status.activate or status.has_major_fault), deadline)
            self._write_command(Command(activate=True))
        self._wait_for_status(lambda status: status.is_active or status.has_major_fault, deadline)
        if fault := self._status.describe_fault():
            raise Fault(fault)
        self._is_engaged = True

    def move_fingers(self, opening: float) -> None:
        # The ends of the stroke vary by a few counts between grippers, so 0 and 1 request the extreme counts.
        position = {0.0: protocol.MAX_COUNT, 1.0: 0}.get(opening, protocol.convert_to_position(opening))
        self.send_command(self._make_command(position, go_to=True))

    def exchange(self, command: Command | None) -> Acquired | None:
        # Read first: every command sets rACT, which would activate, and so open, a gripper that has lost its power.
        status = self._read_status()
        acquisition_time = perf_counter()
        if status is None:
            return None
        if self._is_engaged:
            if fault := status.describe_fault():
                raise Fault(fault)
            if not status.is_active:
                raise Fault("it is no longer activated. Did it lose its power?")
        is_moving = status.is_moving
        if command is not None and command != self._sent_command:
            if not self._write_command(command):
                return None
            is_moving = not (status.is_holding and command.position > status.position)
        outputs = {
            "opening": protocol.convert_to_opening(status.position),
            "moving": is_moving,
            "holding": status.is_holding and not is_moving,
        }
        return Acquired(outputs, acquisition_time)

    def make_safe(self) -> bool:
        """Halt moving fingers, and confirm their standstill. Nothing is written to a gripper that holds or rests."""
        first_status = self._read_status()
        if first_status is None:
            return False
        if first_status.is_active and first_status.is_moving:
            self._write_command(self._make_command(first_status.requested_position, go_to=False))
            return False
        sleep(_STANDSTILL_INTERVAL)
        status = self._read_status()
        if status is None or status.activation is Activation.IN_PROGRESS or (status.is_active and status.is_moving):
            return False
        return abs(status.position - first_status.position) <= 1
