"""Requests and replies between the host and the six servos on one serial port."""

import contextlib
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

from rigkit import Fault
from rigkit.kit.serial_port import open_serial_port
from rigkit_devices.so101.calibration import DEFAULT_IDS, SERVO_NAMES
from rigkit_devices.so101.protocol import (
    BAUD_RATE,
    BROADCAST_ID,
    Instruction,
    Packet,
    Register,
    encode_packet,
    take_packets,
)

_READ_TIMEOUT = 0.003
"""Seconds that one read of the port may wait."""
_REPLY_TIMEOUT = 0.012
"""Seconds after which a request is repeated. Six replies take 2 ms on the wire."""
_ATTEMPT_COUNT = 2
"""Requests for each poll. One lost packet then does not make the joints stale."""
DEFAULT_TIMEOUT = 0.5


class ServoRegisters(NamedTuple):
    """One servo's reply: its error byte, and the part `data` of its control table that starts at `first_address`."""

    error_bits: int
    first_address: int
    data: bytes

    def get_value(self, register: Register) -> int:
        return register.decode_value(self.data, self.first_address)


class ServoBus:
    """Opens the serial port `port_name`, for servos with `servo_ids`. For one thread at a time.

    Every method raises Fault if the port is lost, or if a servo gives no valid reply within `timeout` seconds.
    """

    def __init__(
        self, port_name: str, servo_ids: Sequence[int] = DEFAULT_IDS, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.port_name = port_name
        self.timeout = timeout
        self._servo_ids = servo_ids
        self._missing_indices: list[int] = []
        self._has_received_bytes = False
        self._port = open_serial_port(port_name, BAUD_RATE, _READ_TIMEOUT)

    def close(self) -> None:
        """Close the port. The servos keep their torque and their goals."""
        self._port.close()

    def describe_servo(self, index: int) -> str:
        return f"{SERVO_NAMES[index]} (id {self._servo_ids[index]})"

    @contextlib.contextmanager
    def _convert_port_errors(self) -> Iterator[None]:
        try:
            yield
        # An unplugged port raises three unrelated exception types.
        except Exception as error:
            raise Fault(f"{self.port_name} was lost. Was it unplugged?") from error

    def _read_chunks(self, request: Packet) -> Iterator[bytes]:
        """Send `request` up to _ATTEMPT_COUNT times, and yield the bytes that arrive."""
        for _ in range(_ATTEMPT_COUNT):
            self._port.write(encode_packet(request))
            deadline = perf_counter() + _REPLY_TIMEOUT
            while perf_counter() < deadline:
                yield self._port.read(1) + self._port.read(self._port.in_waiting)

    def poll_registers(self, first: Register, last: Register) -> list[ServoRegisters] | None:
        """Return the registers from `first` to `last` of each servo, or None if one does not reply in time."""
        size = last.end - first.address
        request = Packet(BROADCAST_ID, Instruction.SYNC_READ, bytes([first.address, size, *self._servo_ids]))
        replies: dict[int, ServoRegisters] = {}
        buffer = bytearray()
        has_received_bytes = False
        with self._convert_port_errors():
            self._port.reset_input_buffer()  # Replies have no sequence number, so a late one must not be read.
            for data in self._read_chunks(request):
                buffer += data
                has_received_bytes |= bool(data)
                for packet in take_packets(buffer, size):
                    if packet.servo_id in self._servo_ids:
                        replies[packet.servo_id] = ServoRegisters(packet.code, first.address, packet.parameters)
                if len(replies) == len(self._servo_ids):
                    break
        self._missing_indices = [index for index, servo_id in enumerate(self._servo_ids) if servo_id not in replies]
        self._has_received_bytes = has_received_bytes
        return None if self._missing_indices else [replies[servo_id] for servo_id in self._servo_ids]

    def read_registers(self, first: Register, last: Register) -> list[ServoRegisters]:
        """Like `poll_registers`, but repeats the request until `timeout`."""
        deadline = perf_counter() + self.timeout
        while (servos := self.poll_registers(first, last)) is None:
            if perf_counter() > deadline:
                raise Fault(f"no valid reply arrived within {self.timeout:g} s. {self.diagnose_timeout()}")
        return servos

    def read_values(self, register: Register) -> list[int]:
        """Return `register` of each servo. A late reply to a previous request of the same size can pass for it."""
        return [servo.get_value(register) for servo in self.read_registers(register, register)]

    def diagnose_timeout(self) -> str:
        """Return why the latest request failed, or "" if it did not. It does no I/O, so any thread may call it."""
        missing_servos = [self.describe_servo(index) for index in self._missing_indices]
        if not missing_servos:
            return ""
        if len(missing_servos) < len(self._servo_ids):
            return f"There is no reply from {', '.join(missing_servos)}. Check the servo cables and ids"
        if self._has_received_bytes:
            return f"The bytes from {self.port_name} are not valid replies. Is it an SO-101, with one servo per id?"
        return f"No servo replies on {self.port_name}. Is the arm's power supply connected, and is this its port?"

    def send_values(self, register: Register, values: Sequence[int | None]) -> None:
        """Write `values` to `register` in one packet, which has no reply. A servo whose value is None is left out."""
        parameters = bytes([register.address, register.size]) + b"".join(
            bytes([servo_id]) + register.encode_value(value)
            for servo_id, value in zip(self._servo_ids, values, strict=True)
            if value is not None
        )
        with self._convert_port_errors():
            self._port.write(encode_packet(Packet(BROADCAST_ID, Instruction.SYNC_WRITE, parameters)))

    def write_values(self, register: Register, values: Sequence[int | None]) -> None:
        """Like `send_values`, but repeats the packet until the values read back the same."""
        deadline = perf_counter() + self.timeout
        while True:
            self.send_values(register, values)
            actual_values = self.read_values(register)
            index = next((i for i, value in enumerate(values) if value not in (None, actual_values[i])), None)
            if index is None:
                return
            if perf_counter() > deadline:
                servo = self.describe_servo(index)
                raise Fault(f"{servo} keeps {register.name}={actual_values[index]} after a write of {values[index]}")
