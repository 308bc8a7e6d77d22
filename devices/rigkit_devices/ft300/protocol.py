"""The FT 300's wire formats: Modbus RTU, its binary stream, and a UR controller's text stream."""

import re
import struct
from collections.abc import Sequence

import numpy as np

from rigkit import Array
from rigkit.kit import modbus

BAUD_RATE = 19200
DEVICE_ID = 9
SAMPLE_RATE = 100.0
TEXT_PORT = 63351
COUNTS_PER_UNIT = np.array([100.0] * 3 + [1000.0] * 3)
"""Counts per N for the forces, and per N m for the torques."""
STOP_REQUEST = b"\xff" * 50
STREAM_REGISTER = 410
STREAM_ON = 0x0200
_HEADER = b"\x20\x4e"
_FRAME = struct.Struct("<2x6h2x")
_NUMBER = rb"\s*(-?\d{1,6}(?:\.\d{1,12})?)\s*"
_RECORD = re.compile(rb"\(" + b",".join([_NUMBER] * 6) + rb"\)")
_MAX_RECORD_BYTES = 200


def encode_start_request() -> bytes:
    """Return the Modbus request that starts the binary stream."""
    body = struct.pack(">BBHHBH", DEVICE_ID, modbus.WRITE_REGISTERS, STREAM_REGISTER, 1, 2, STREAM_ON)
    return modbus.append_crc(body)


def convert_to_counts(wrench: Sequence[float]) -> list[int]:
    """Convert `wrench`, in N and N m, to saturated 16-bit counts."""
    return [int(count) for count in np.clip(np.rint(np.multiply(wrench, COUNTS_PER_UNIT)), -32768, 32767)]


def encode_frame(wrench: Sequence[float]) -> bytes:
    """Return `wrench`, in N and N m, as one frame of the binary stream."""
    return modbus.append_crc(_HEADER + struct.pack("<6h", *convert_to_counts(wrench)))


def encode_record(wrench: Sequence[float]) -> bytes:
    """Return `wrench`, in N and N m, as one record of the text stream."""
    return f"( {' , '.join(f'{value:.6f}' for value in convert_to_counts(wrench) / COUNTS_PER_UNIT)} )".encode()


def take_frames(buffer: bytearray) -> list[Array]:
    """Remove the complete frames from `buffer`, with all bytes that cannot be part of one, and return the wrenches."""
    wrenches = []
    offset = 0
    # 200.00 N encodes as the header bytes, so only the CRC locates a frame.
    while 0 <= (start := buffer.find(_HEADER, offset)) <= len(buffer) - _FRAME.size:
        offset = start + 1
        if modbus.has_valid_crc(buffer[start : start + _FRAME.size]):
            wrenches.append(_FRAME.unpack_from(buffer, start) / COUNTS_PER_UNIT)
            offset = start + _FRAME.size
    del buffer[: start if start >= 0 else max(offset, len(buffer) - 1)]
    return wrenches


def take_records(buffer: bytearray) -> list[Array]:
    """Remove the complete text records from `buffer`, and return the wrenches. They have no newline or checksum."""
    wrenches = [np.array([float(number) for number in numbers]) for numbers in _RECORD.findall(buffer)]
    del buffer[: max(buffer.rfind(b")") + 1, len(buffer) - _MAX_RECORD_BYTES)]
    return wrenches
