"""Locates the chunks and metadata of an MCAP file, using only bytes that a checksum covers."""

import contextlib
import io
import mmap
import os
import re
import struct
import zlib
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from rigkit._core.recording.chunk_parser import RECORD_HEADER, parse_chunk

_MAGIC = b"\x89MCAP0\r\n"
_CHUNK_INDEX = 0x08
_METADATA_INDEX = 0x0D
_DATA_END = RECORD_HEADER.pack(0x0F, 4)
_FOOTER_TAIL = struct.Struct("<QQI8s")
"""The summary's offset, the offset of its table of contents, its CRC, and the magic."""
_CHUNK_INDEX_HEAD = struct.Struct("<QQQQI")
_CHANNEL_ENTRY_SIZE = 10
_MESSAGE_INDEX_SIZE = 15
_MESSAGE_ENTRY_SIZE = 16
_RECORD_SIGNATURE = re.compile(rb"(?P<chunk>\x04\0\0\0zstd)|(?P<metadata>[\x06-\x20]\0\0\0rigkit)")
"""A chunk's compression name, or the name of a metadata record."""
_SIGNATURE_OFFSETS = {"chunk": RECORD_HEADER.size + 28, "metadata": RECORD_HEADER.size}


class ChunkLocation(NamedTuple):
    """The byte range of a chunk record's content, the times it spans in seconds, and its channel identifiers."""

    offset: int
    length: int
    start_time: float
    end_time: float
    channels: frozenset[int]


@dataclass
class RecordingIndex:
    chunks: list[ChunkLocation] = field(default_factory=list)
    metadata: list[dict[str, str]] = field(default_factory=list)
    """The entries of each metadata record, not yet verified. Empty for one that cannot be parsed."""
    has_summary: bool = False
    """The file's own index is intact. Otherwise the file was scanned."""
    has_data_end: bool = False
    """The file reaches the end of its data section."""
    holes: list[tuple[float, float]] = field(default_factory=list)
    """The times in seconds between which a scan skipped bytes that it could not verify."""


def read_index(file: BinaryIO) -> RecordingIndex:
    """Return the index of `file`, which is empty if it is not an MCAP file."""
    if os.fstat(file.fileno()).st_size < len(_MAGIC) + _FOOTER_TAIL.size:
        return RecordingIndex()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (summary := _read_summary(data)) is not None:
            return _parse_summary(data, summary)
        return _scan_records(data) if data[: len(_MAGIC)] == _MAGIC else RecordingIndex()


def _read_summary(data: mmap.mmap) -> bytes | None:
    """Return the summary section, or None if it is absent or fails its checksum."""
    offset, _, expected_crc, magic = _FOOTER_TAIL.unpack(data[-_FOOTER_TAIL.size :])
    if magic != _MAGIC or not offset or not expected_crc:
        return None
    # The CRC covers the footer too, up to the CRC's own four bytes.
    with memoryview(data)[offset : -len(_MAGIC) - 4] as summary:
        return bytes(summary) if zlib.crc32(summary) == expected_crc else None


def _parse_summary(data: mmap.mmap, summary: bytes) -> RecordingIndex:
    index = RecordingIndex(has_summary=True, has_data_end=True)
    offset = 0
    while offset < len(summary):
        opcode, length = RECORD_HEADER.unpack_from(summary, offset)
        offset += RECORD_HEADER.size
        if opcode == _CHUNK_INDEX:
            start_ns, end_ns, chunk_offset, chunk_length, map_size = _CHUNK_INDEX_HEAD.unpack_from(summary, offset)
            entry_format = "<" + "H8x" * (map_size // _CHANNEL_ENTRY_SIZE)
            channels = frozenset(struct.unpack_from(entry_format, summary, offset + _CHUNK_INDEX_HEAD.size))
            content_range = chunk_offset + RECORD_HEADER.size, chunk_length - RECORD_HEADER.size
            index.chunks.append(ChunkLocation(*content_range, start_ns / 1e9, end_ns / 1e9, channels))
        elif opcode == _METADATA_INDEX:
            record_offset, record_length = struct.unpack_from("<QQ", summary, offset)
            index.metadata.append(
                _parse_metadata(data[record_offset + RECORD_HEADER.size : record_offset + record_length])
            )
        offset += length
    return index


def _parse_metadata(content: bytes) -> dict[str, str]:
    from mcap.data_stream import ReadDataStream
    from mcap.exceptions import McapError
    from mcap.records import Metadata

    with contextlib.suppress(McapError, struct.error, ValueError):
        return dict(Metadata.read(ReadDataStream(io.BytesIO(content))).metadata)
    return {}


def _scan_records(data: mmap.mmap) -> RecordingIndex:
    """Find records by their signatures and verify each, since no checksum covers the opcodes and lengths."""
    index = RecordingIndex()
    _, header_length = RECORD_HEADER.unpack_from(data, len(_MAGIC))
    expected_offset = len(_MAGIC) + RECORD_HEADER.size + header_length
    search_offset = len(_MAGIC) + RECORD_HEADER.size
    end_time = 0.0
    has_skipped_bytes = False
    while match := _RECORD_SIGNATURE.search(data, search_offset):
        search_offset = match.end()
        record_offset = match.start() - _SIGNATURE_OFFSETS[str(match.lastgroup)]
        _, length = RECORD_HEADER.unpack_from(data, record_offset)
        content_offset = record_offset + RECORD_HEADER.size
        if record_offset < 0 or content_offset + length > len(data):
            continue
        content = data[content_offset : content_offset + length]
        if match["metadata"] and (entries := _parse_metadata(content)):
            index.metadata.append(entries)
            has_skipped_bytes |= record_offset != expected_offset
            expected_offset = content_offset + length
        elif match["chunk"] and (messages := parse_chunk(content)) is not None:
            channels = frozenset(np.unique(messages.headers["channel"]).tolist())
            times = messages.headers["time"] / 1e9
            chunk = ChunkLocation(content_offset, length, float(times.min()), float(times.max()), channels)
            if has_skipped_bytes or record_offset != expected_offset:
                index.holes.append((end_time, chunk.start_time))
            index.chunks.append(chunk)
            end_time = chunk.end_time
            has_skipped_bytes = False
            search_offset = content_offset + length
            expected_offset = search_offset + _MESSAGE_INDEX_SIZE * len(channels) + _MESSAGE_ENTRY_SIZE * len(times)
    index.has_data_end = (
        not has_skipped_bytes and data[expected_offset : expected_offset + RECORD_HEADER.size] == _DATA_END
    )
    return index
