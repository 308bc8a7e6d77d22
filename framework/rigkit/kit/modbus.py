"""The device's side of Modbus RTU, for emulators, and its CRC. It needs fastcrc."""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

READ_HOLDING_REGISTERS = 3
READ_INPUT_REGISTERS = 4
WRITE_REGISTERS = 16
ILLEGAL_DATA_ADDRESS = 2
_HEADER = struct.Struct(">BBHH")
_CRC_SIZE = 2


def append_crc(body: bytes) -> bytes:
    """Return `body` followed by its Modbus CRC."""
    from fastcrc import crc16

    return body + crc16.modbus(body).to_bytes(_CRC_SIZE, "little")


def has_valid_crc(message: bytes | bytearray) -> bool:
    """Return whether the last two bytes of `message` are the Modbus CRC of the others."""
    return append_crc(bytes(message[:-_CRC_SIZE])) == message


class Request(NamedTuple):
    """A request to read or write consecutive registers."""

    device_id: int
    function_code: int
    first_address: int
    register_count: int
    data: bytes = b""
    """The big-endian values to write."""

    def encode_read_response(self, registers: Mapping[int, int]) -> bytes:
        """Return the response with the requested `registers`, by address, or an exception if one is missing."""
        addresses = range(self.first_address, self.first_address + self.register_count)
        if not all(address in registers for address in addresses):
            return self.encode_exception()
        data = b"".join((registers[address] & 0xFFFF).to_bytes(2) for address in addresses)
        return append_crc(bytes([self.device_id, self.function_code, len(data)]) + data)

    def encode_write_response(self) -> bytes:
        """Return the acknowledgement of a write."""
        return append_crc(_HEADER.pack(self.device_id, self.function_code, self.first_address, self.register_count))

    def encode_exception(self, exception_code: int = ILLEGAL_DATA_ADDRESS) -> bytes:
        """Return the response that refuses the request."""
        return append_crc(bytes([self.device_id, self.function_code | 0x80, exception_code]))


def take_requests(buffer: bytearray, device_id: int) -> Iterator[Request]:
    """Remove and yield each complete request to `device_id` in `buffer`, and remove bytes that cannot start one."""
    while len(buffer) >= (size := _HEADER.size + _CRC_SIZE):
        if buffer[:2] == bytes([device_id, WRITE_REGISTERS]):
            size += 1 + buffer[_HEADER.size]
        if len(buffer) < size:
            return
        frame = bytes(buffer[:size])
        is_valid = frame[0] == device_id and has_valid_crc(frame)
        del buffer[: size if is_valid else 1]
        if is_valid:
            _, function_code, first_address, register_count = _HEADER.unpack_from(frame)
            yield Request(device_id, function_code, first_address, register_count, frame[_HEADER.size + 1 : -_CRC_SIZE])
