"""Parses one MCAP chunk into arrays. The library's own parser builds several objects for each message."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

type Offsets = NDArray[np.int64]

RECORD_HEADER = struct.Struct("<BQ")
"""What every record begins with: its opcode and length."""
_MESSAGE_HEADER = np.dtype(
    [("opcode", "u1"), ("length", "<i8"), ("channel", "<u2"), ("tick", "<u4"), ("time", "<i8"), ("stamp", "<i8")]
)
_MESSAGE_OPCODE = 5


def _gather_rows(data: bytes, starts: Offsets, size: int) -> NDArray[np.uint8]:
    return sliding_window_view(np.frombuffer(data, np.uint8), size)[starts]


class EncodedMessages(Sequence[bytes]):
    """Messages that stay in their chunk until they are asked for."""

    def __init__(self, data: bytes, starts: Offsets, ends: Offsets) -> None:
        self._data = data
        self._starts = starts
        self._ends = ends

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return EncodedMessages(self._data, self._starts[index], self._ends[index])
        return self._data[self._starts[index] : self._ends[index]]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._data.__getitem__, map(slice, self._starts.tolist(), self._ends.tolist(), strict=True))

    def get_rows(self) -> NDArray[np.uint8] | None:
        """Return a row of bytes for each, or None unless all have one length."""
        sizes = self._ends - self._starts
        return _gather_rows(self._data, self._starts, sizes[0]) if len(self) and (sizes == sizes[0]).all() else None


class ChunkMessages(NamedTuple):
    headers: NDArray[np.void]
    """Each message's `channel`, `tick`, and `time` and `stamp` in nanoseconds."""
    values: EncodedMessages


def parse_chunk(record: bytes) -> ChunkMessages | None:
    """Return the messages in a chunk record's content, or None if it fails its checksum."""
    from mcap.data_stream import ReadDataStream
    from mcap.records import Chunk
    from mcap.stream_reader import get_chunk_data_stream

    try:
        chunk = Chunk.read(ReadDataStream(io.BytesIO(record)))
        stream, size = get_chunk_data_stream(chunk)
        data = stream.read(size)
    except Exception:  # Each compression library has its own exception types.
        return None
    # The library takes a CRC of 0 to mean "do not check", and so would accept a zeroed chunk.
    if not data or zlib.crc32(data) != chunk.uncompressed_crc:
        return None
    offsets = []
    offset = 0
    unpack_header = RECORD_HEADER.unpack_from
    header_size = RECORD_HEADER.size
    while offset < size:
        opcode, length = unpack_header(data, offset)
        if opcode == _MESSAGE_OPCODE:
            offsets.append(offset)
        offset += header_size + length
    starts = np.array(offsets, np.int64)
    headers = _gather_rows(data, starts, _MESSAGE_HEADER.itemsize).view(_MESSAGE_HEADER)[:, 0]
    return ChunkMessages(
        headers, EncodedMessages(data, starts + _MESSAGE_HEADER.itemsize, starts + header_size + headers["length"])
    )
