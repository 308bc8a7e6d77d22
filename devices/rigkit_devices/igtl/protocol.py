"""Encodes and decodes OpenIGTLink messages, and the body of an IMAGE message."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rigkit import Fault, Pixels
from rigkit.kit.stream import Refused

DEFAULT_PORT = 18944
MAX_BODY_BYTES = 64 << 20
_HEADER = struct.Struct(">H12s20sIIQQ")
_EXTENDED_HEADER = struct.Struct(">HHII")
_IMAGE_HEADER = struct.Struct(">HBBBB3H12f3H3H")
_UINT8 = 3
_UINT16 = 5
_BIG_ENDIAN = 1


class Message(NamedTuple):
    """A message whose checksum is valid. `content` is its body, without the extended header and the metadata."""

    type: str
    device: str
    time: float
    """Seconds on the sender's clock, or 0 if the message has no timestamp."""
    content: memoryview


def _compute_crc(body: bytes) -> int:
    from fastcrc import crc64

    return crc64.ecma_182(body)


def _decode_string(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "replace")


def take_messages(buffer: bytearray) -> Iterator[Message]:
    """Remove the complete messages from `buffer`, and yield them.

    Raises Fault for corrupt data, because the format has no marker to resynchronize on.
    """
    while len(buffer) >= _HEADER.size:
        version, type_field, device_field, seconds, fraction, body_size, crc = _HEADER.unpack_from(buffer)
        message_type = _decode_string(type_field)
        if version not in (1, 2, 3) or not (message_type.isascii() and message_type.isprintable()):
            raise Fault("the received data is not OpenIGTLink")
        if body_size > MAX_BODY_BYTES:
            raise Fault(f"a message has {body_size:,} bytes, above the limit of {MAX_BODY_BYTES >> 20} MiB")
        message_size = _HEADER.size + body_size
        if len(buffer) < message_size:
            return
        body = bytes(memoryview(buffer)[_HEADER.size : message_size])
        del buffer[:message_size]
        if _compute_crc(body) != crc:
            raise Fault("a message failed its checksum")
        content = memoryview(body)
        if version > 1 and body_size >= _EXTENDED_HEADER.size:
            extended_header_size, metadata_header_size, metadata_size, _ = _EXTENDED_HEADER.unpack_from(body)
            content = content[extended_header_size : max(body_size - metadata_header_size - metadata_size, 0)]
        yield Message(message_type, _decode_string(device_field), seconds + fraction / 2**32, content)


def decode_image(content: memoryview) -> Pixels:
    """Return the grey or RGB image in an IMAGE message's `content`. 16-bit pixels are reduced to their upper 8 bits.

    Raises Refused for a volume or an unsupported pixel type, and Fault if the size is inconsistent.
    """
    if len(content) < _IMAGE_HEADER.size:
        raise Fault("an IMAGE message is truncated")
    _, channel_count, scalar_type, byte_order, _, *geometry = _IMAGE_HEADER.unpack_from(content)
    width, height, depth = geometry[:3]
    subvolume_size = geometry[-3:]
    if depth != 1 or subvolume_size != [width, height, depth]:
        raise Refused(f"the server sends a volume, or part of one ({width} x {height} x {depth}), not a 2-D image")
    if scalar_type not in (_UINT8, _UINT16) or channel_count not in (1, 3, 4):
        raise Refused("the pixels are not 8 or 16 bits of grey or colour. Send B-mode, not RF data")
    scalar_size = 1 if scalar_type == _UINT8 else 2
    data = np.frombuffer(content, np.uint8, offset=_IMAGE_HEADER.size)
    if not data.size or data.size != width * height * channel_count * scalar_size:
        raise Fault(f"an IMAGE message of {width} x {height} pixels contains {data.size} bytes")
    high_byte_offset = 0 if byte_order == _BIG_ENDIAN else scalar_size - 1
    image = data[high_byte_offset::scalar_size].reshape(height, width, channel_count)
    return image[..., 0] if channel_count == 1 else image[..., :3]


def encode_message(message_type: str, device: str, time: float, body: bytes) -> bytes:
    """Return a version 1 message with `body`, from the device named `device` at `time` in seconds."""
    timestamp = int(time), int(time % 1 * 2**32)
    return _HEADER.pack(1, message_type.encode(), device.encode(), *timestamp, len(body), _compute_crc(body)) + body


def encode_image(image: Pixels) -> bytes:
    """Return the body of an IMAGE message for the grey or RGB `image`."""
    size = image.shape[1], image.shape[0], 1
    matrix = (*np.eye(3).flat, *((length - 1) / 2 for length in size))
    header = _IMAGE_HEADER.pack(1, image[0, 0].size, _UINT8, _BIG_ENDIAN, 2, *size, *matrix, 0, 0, 0, *size)
    return header + image.tobytes()
