"""The packets and registers of Feetech's STS3215 servo."""

from enum import Enum, IntEnum, IntFlag
from typing import NamedTuple

BAUD_RATE = 1_000_000
BROADCAST_ID = 0xFE
MODEL_NUMBER = 777
MAX_COUNT = 4095
"""The highest position of the 12-bit encoder."""
POSITION_MODE = 0
MULTI_TURN_PHASE_BIT = 0x10
FULL_TORQUE = 1000
"""The scale of TORQUE_LIMIT and LOAD."""
_HEADER = b"\xff\xff"
_PREFIX_SIZE = 4
"""The header, the id and the length byte."""
_MIN_LENGTH = 2
_MAX_LENGTH = 250


class Instruction(IntEnum):
    PING = 0x01
    READ = 0x02
    WRITE = 0x03
    SYNC_READ = 0x82
    SYNC_WRITE = 0x83


class ErrorBits(IntFlag):
    """The error byte of a reply."""

    VOLTAGE = 0x01
    ENCODER = 0x02
    OVERHEAT = 0x04
    OVERCURRENT = 0x08
    OVERLOAD = 0x20


_ERROR_DESCRIPTIONS = {
    ErrorBits.VOLTAGE: "a supply voltage out of range",
    ErrorBits.ENCODER: "an encoder error",
    ErrorBits.OVERHEAT: "overheating",
    ErrorBits.OVERCURRENT: "overcurrent",
    ErrorBits.OVERLOAD: "an overload",
}


def describe_errors(error_bits: int) -> str:
    """Return the meaning of the non-zero error byte `error_bits`."""
    descriptions = [text for bit, text in _ERROR_DESCRIPTIONS.items() if error_bits & bit]
    return " and ".join(descriptions) or f"the unknown error 0x{error_bits:02x}"


class Register(Enum):
    """A little-endian field of the control table. One with a `sign_bit` is sign-magnitude, not two's complement."""

    MODEL = (3, 2)
    ID = (5, 1)
    MIN_POSITION = (9, 2)
    MAX_POSITION = (11, 2)
    MAX_TEMPERATURE = (13, 1)
    PHASE = (18, 1)
    HOMING_OFFSET = (31, 2, 11)
    MODE = (33, 1)
    PROTECTIVE_TORQUE = (34, 1)
    """The torque that remains after an overload, percent."""
    PROTECTION_TIME = (35, 1)
    """How long OVERLOAD_TORQUE may be exceeded, in units of 10 ms."""
    OVERLOAD_TORQUE = (36, 1)
    """Percent."""
    TORQUE_ENABLE = (40, 1)
    GOAL = (42, 2, 15)
    TORQUE_LIMIT = (48, 2)
    LOCK = (55, 1)
    """While it is 1, a write below TORQUE_ENABLE is not saved to the EEPROM."""
    POSITION = (56, 2, 15)
    """The encoder's count minus HOMING_OFFSET."""
    LOAD = (60, 2, 10)
    TEMPERATURE = (63, 1)

    def __init__(self, address: int, size: int, sign_bit: int | None = None) -> None:
        self.address = address
        self.size = size
        self.end = address + size
        self._sign_mask = 0 if sign_bit is None else 1 << sign_bit

    def encode_value(self, value: int) -> bytes:
        """Return the bytes of `value`. Raises ValueError if it does not fit."""
        lowest = 1 - self._sign_mask if self._sign_mask else 0
        highest = (self._sign_mask or 1 << 8 * self.size) - 1
        if not lowest <= value <= highest:
            raise ValueError(f"{self.name} takes {lowest} to {highest}, not {value}")
        return (value if value >= 0 else -value | self._sign_mask).to_bytes(self.size, "little")

    def decode_value(self, data: bytes | bytearray, first_address: int = 0) -> int:
        """Return its value in `data`, the part of the control table that starts at `first_address`."""
        raw_value = int.from_bytes(data[self.address - first_address : self.end - first_address], "little")
        return -(raw_value ^ self._sign_mask) if raw_value & self._sign_mask else raw_value


class Packet(NamedTuple):
    servo_id: int
    code: int
    """The instruction of a request, or the error byte of a reply."""
    parameters: bytes = b""


def _compute_checksum(body: bytes | bytearray) -> int:
    return ~sum(body) & 0xFF


def encode_packet(packet: Packet) -> bytes:
    """Return `packet` with its header, length and checksum."""
    body = bytes([packet.servo_id, len(packet.parameters) + _MIN_LENGTH, packet.code]) + packet.parameters
    return _HEADER + body + bytes([_compute_checksum(body)])


def take_packets(buffer: bytearray, parameter_count: int | None = None) -> list[Packet]:
    """Remove the complete packets from `buffer`, with all bytes that cannot be part of one, and return them.

    With `parameter_count`, packets of any other length count as garbage. A corrupted length byte then cannot make the
    parser wait for bytes that belong to the following packets.
    """
    packets = []
    offset = 0
    while 0 <= (start := buffer.find(_HEADER, offset)) <= len(buffer) - _PREFIX_SIZE:
        offset = start + 1
        servo_id, length = buffer[start + 2 : start + _PREFIX_SIZE]
        if servo_id > BROADCAST_ID or not _MIN_LENGTH <= length <= _MAX_LENGTH:
            continue
        if parameter_count not in (None, length - _MIN_LENGTH):
            continue
        end = start + _PREFIX_SIZE + length
        if end > len(buffer):
            break
        if _compute_checksum(buffer[start + 2 : end - 1]) == buffer[end - 1]:
            packets.append(Packet(servo_id, buffer[start + 4], bytes(buffer[start + 5 : end - 1])))
            offset = end
    del buffer[: start if start >= 0 else max(offset, len(buffer) - 1)]
    return packets
