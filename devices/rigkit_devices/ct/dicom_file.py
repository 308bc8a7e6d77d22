"""Reads one DICOM file: its header attributes and its stored pixel values."""

import functools
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.pixels.utils import pixel_array
from pydicom.uid import UID, ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

type ValueCache = dict[tuple[str, bytes | None, bool], object]
"""Converted attribute values, by keyword, raw bytes and byte order."""

_PREAMBLE_LENGTH = 128
_MAX_CACHED_LENGTH = 256
_MAX_READ_COUNT = 1_000_000
_LARGE_FILE_BYTES = 2**22
# A tag of group 0002 or 0008, then an explicit VR or a short implicit length. The second branch is big endian.
_FIRST_ELEMENT = re.compile(rb"[\x02\x08]\x00.\x00(?:[A-Z]{2}|.\x00\x00\x00)|\x00\x08\x00.[A-Z]{2}", re.DOTALL)


class Header:
    """The attributes of `dataset`, and behind them those of `parent`.

    pydicom converts a value more slowly than it reads one, and the files of a series have mostly equal values, so they
    share `cache`.
    """

    def __init__(self, dataset: pydicom.Dataset, cache: ValueCache, parent: Header | None = None) -> None:
        self.dataset = dataset
        self._cache = cache
        self._parent = parent
        self._elements = {int(tag): element for tag, element in dataset.items()}

    def get(self, keyword: str, default: object = None) -> Any:
        """Return the value of the attribute `keyword`, or `default` if it is absent or empty."""
        element = self._elements.get(keyword_dict[keyword])
        if element is None:
            value = None
        elif isinstance(element, RawDataElement) and element.length <= _MAX_CACHED_LENGTH:
            key = (keyword, element.value, element.is_little_endian)
            if key not in self._cache:
                self._cache[key] = self.dataset.get(keyword)
            value = self._cache[key]
        else:
            value = self.dataset.get(keyword)
        if value is None or (isinstance(value, str) and not value):
            return default if self._parent is None else self._parent.get(keyword, default)
        return value

    def get_numbers(self, keyword: str, default: tuple[float, ...] = ()) -> tuple[float, ...]:
        """Like `get`, for an attribute with the VR DS or IS. It is faster for values that differ in every file."""
        element = self._elements.get(keyword_dict[keyword])
        if isinstance(element, RawDataElement) and (text := (element.value or b"").strip(b" \0")):
            return tuple(map(float, text.split(b"\\")))
        if element is not None and (value := self.dataset.get(keyword)) not in (None, ""):
            return tuple(np.array(value, float, ndmin=1).tolist())
        return default if self._parent is None else self._parent.get_numbers(keyword, default)

    def get_frame_headers(self) -> list[Header]:
        """Return a header for each frame of an enhanced multi-frame file, or else only this header."""
        per_frame_groups = self.get("PerFrameFunctionalGroupsSequence")
        if not per_frame_groups:
            return [self]
        shared_header = self._add_groups(self.get("SharedFunctionalGroupsSequence", ()))
        return [shared_header._add_groups([group]) for group in per_frame_groups]

    def _add_groups(self, groups: Iterable[pydicom.Dataset]) -> Header:
        """Return a header in which the attributes of the functional `groups` take precedence over this one's."""
        header = self
        for group in groups:
            header = Header(group, self._cache, header)
            for element in group:
                if element.VR == "SQ" and element.value and not element.is_private:
                    header = Header(element.value[0], self._cache, header)
        return header


class PixelSource(NamedTuple):
    """The location and encoding of a file's pixel data."""

    path: Path
    offset: int = 0
    """In bytes, if the data is uncompressed 16-bit little endian. Otherwise 0."""
    signed: bool = False
    unused_bits: int = 0


class PixelDecoder:
    """Decodes frames. It keeps the last file that pydicom parsed, so that a multi-frame file is parsed once."""

    def __init__(self) -> None:
        self._read_dataset = functools.lru_cache(maxsize=1)(_read_dataset)

    def decode_frame(self, source: PixelSource, index: int, shape: tuple[int, int]) -> NDArray[np.number]:
        """Return the stored values of frame `index`, whose `shape` is (rows, columns)."""
        if not source.offset:
            return pixel_array(self._read_dataset(source.path), index=index)
        pixel_count = shape[0] * shape[1]
        offset = source.offset + 2 * pixel_count * index
        words = np.fromfile(source.path, "<i2" if source.signed else "<u2", pixel_count, offset=offset)
        if source.unused_bits:
            words = words << source.unused_bits >> source.unused_bits
        return words.reshape(shape)


class _LimitedReader(io.BufferedReader):
    """Limits the number of reads: pydicom would parse the zeros of an interrupted download as elements."""

    read_count = 0

    def read(self, size: int | None = -1) -> bytes:
        self.read_count += 1
        if self.read_count > _MAX_READ_COUNT:
            raise ValueError(f"the header does not end within {_MAX_READ_COUNT} reads")
        return super().read(size)


def _get_transfer_syntax(dataset: pydicom.Dataset) -> UID:
    """Return the transfer syntax in the file meta information, or else the encoding that pydicom detected."""
    if syntax := dataset.file_meta.get("TransferSyntaxUID"):
        return UID(syntax)
    is_implicit, is_little_endian = dataset.original_encoding
    if is_implicit:
        return ImplicitVRLittleEndian
    return ExplicitVRLittleEndian if is_little_endian else ExplicitVRBigEndian


def _read_dataset(path: Path) -> pydicom.Dataset:
    dataset = pydicom.dcmread(path, force=True)
    dataset.file_meta.TransferSyntaxUID = _get_transfer_syntax(dataset)
    return dataset


def is_dicom(path: Path) -> bool:
    """Return whether `path` starts as a DICOM file does, with or without the preamble.

    An unreadable file counts as DICOM, so that it is reported with the damaged files.
    """
    try:
        if not path.is_file():
            return False
        with path.open("rb") as stream:
            prefix = stream.read(_PREAMBLE_LENGTH + 4)
    except OSError:
        return True
    return prefix[_PREAMBLE_LENGTH:] == b"DICM" or _FIRST_ELEMENT.match(prefix) is not None


def read_header(path: Path, cache: ValueCache) -> tuple[Header, PixelSource]:
    """Parse the file at `path` up to its pixel data. A damaged file raises any of pydicom's exceptions."""
    is_large = path.stat().st_size > _LARGE_FILE_BYTES
    with _LimitedReader(io.FileIO(path)) if is_large else path.open("rb") as stream:
        dataset = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        header = Header(dataset, cache)
        is_uncompressed = _get_transfer_syntax(dataset) in (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
        bits_stored = header.get("BitsStored")
        if not is_uncompressed or header.get("BitsAllocated") != 16 or bits_stored not in range(1, 17):
            return header, PixelSource(path)
        is_implicit = bool(dataset.original_encoding[0])
        element = next(data_element_generator(stream, is_implicit, True, defer_size=0), None)
    byte_count = 2 * header.get("Rows", 0) * header.get("Columns", 0) * header.get("NumberOfFrames", 1)
    if (
        isinstance(element, RawDataElement)
        and element.tag == keyword_dict["PixelData"]
        and element.length == byte_count
    ):
        return header, PixelSource(path, element.value_tell, header.get("PixelRepresentation") == 1, 16 - bits_stored)
    return header, PixelSource(path)
