"""Parses the MetaImage or NRRD header of a PLUS sequence file."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO, NamedTuple

MAX_HEADER_BYTES = 256 * 2**20
MAX_FRAMES = 500_000
MAX_IMAGE_SIDE = 8192
_MAX_LINE_BYTES = 2**16
_FRAME_FIELD = re.compile(r"Seq_Frame(\d+)_(.+)")
_SEPARATOR = re.compile(r":=|=|: ")
_UINT8_TYPES = ("met_uchar", "uint8", "uint8_t", "uchar", "unsigned char")


class Header(NamedTuple):
    attributes: dict[str, str]
    """Keys are lower case, without spaces."""
    frame_fields: dict[str, dict[int, str]]
    """By field name and frame index."""
    byte_count: int


class Dimensions(NamedTuple):
    """A pose-only sequence has a `width` and `height` of 0."""

    width: int
    height: int
    frame_count: int
    channel_count: int


@dataclass(frozen=True)
class PixelStorage:
    path: Path
    offset: int
    is_compressed: bool
    orientation: str
    """MF, MN, UF or UN: columns run to the probe's marked or unmarked side, and rows to the far or near field."""


def read_header(file: BinaryIO) -> Header:
    """Read up to the pixel data. Raises ValueError if the header is malformed, truncated or too long."""
    attributes: dict[str, str] = {}
    frame_fields: dict[str, dict[int, str]] = {}
    line = file.readline(_MAX_LINE_BYTES).removeprefix(codecs.BOM_UTF8)
    is_nrrd = line.startswith(b"NRRD")
    byte_count = 0
    while line:
        byte_count += len(line)
        if byte_count > MAX_HEADER_BYTES:
            raise ValueError(f"its header exceeds the limit of {MAX_HEADER_BYTES // 2**20} MB")
        name, *values = _SEPARATOR.split(line.decode(errors="replace"), maxsplit=1)
        name = name.strip()
        value = values[0].strip() if values else ""
        if match := _FRAME_FIELD.fullmatch(name):
            frame_fields.setdefault(match[2], {})[int(match[1])] = value
        elif values:
            attributes[name.lower().replace(" ", "")] = value
        elif name and not is_nrrd and not attributes:
            raise ValueError("it does not start with a MetaImage or NRRD header")
        is_last_line = not name if is_nrrd else "elementdatafile" in attributes
        if is_last_line:
            break
        line = file.readline(_MAX_LINE_BYTES)
    else:
        # Only a detached NRRD header has no terminator.
        if "datafile" not in attributes:
            raise ValueError(f"it is truncated inside its header, after {file.tell():,} bytes")
    return Header(attributes, frame_fields, file.tell())


def parse_dimensions(header: Header) -> Dimensions:
    """Return the sizes in `header`. Raises ValueError unless they describe a list of 2-D frames within the limits."""
    attributes = header.attributes
    text = attributes.get("dimsize") or attributes.get("sizes", "")
    if not header.frame_fields or not re.fullmatch(r"\d+(\s+\d+){1,3}", text):
        raise ValueError("it is not a list of 2-D frames with a DimSize or sizes, and Seq_Frame fields")
    sizes = [int(size) for size in text.split()]
    channel_count = int(attributes.get("elementnumberofchannels", 1))
    if len(sizes) == 2:
        sizes.append(1)
    elif len(sizes) == 4 and "sizes" in attributes and not attributes.get("kinds", "").startswith(("domain", "space")):
        channel_count = sizes.pop(0)
    elif len(sizes) == 4 and sizes.pop(2) > 1:
        raise ValueError(f"its size, {text}, describes 3-D frames, and only 2-D frames are supported")
    width, height, frame_count = sizes
    if max(width, height) > MAX_IMAGE_SIDE or frame_count > MAX_FRAMES:
        raise ValueError(f"its size, {sizes}, exceeds the limit of {MAX_IMAGE_SIDE} a side and {MAX_FRAMES:,} frames")
    last_index = max(max(values) for values in header.frame_fields.values())
    if last_index >= frame_count:
        raise ValueError(f"its size states {frame_count} frame(s), but it has fields for frame {last_index}")
    if not width * height:
        return Dimensions(0, 0, frame_count, 1)
    if channel_count not in (1, 3):
        raise ValueError(f"its pixels have {channel_count} channels, not 1 or 3")
    return Dimensions(width, height, frame_count, channel_count)


def parse_pixel_storage(header: Header, path: Path) -> PixelStorage:
    """Return how the sequence at `path` stores its pixels. Raises ValueError unless they are 8-bit B-mode."""
    attributes = header.attributes
    pixel_type = attributes.get("elementtype") or attributes.get("type", "of no stated type")
    if pixel_type.lower() not in _UINT8_TYPES:
        raise ValueError(f"its pixels are {pixel_type}, not 8-bit B-mode")
    image_type = attributes.get("ultrasoundimagetype", "").upper()
    if image_type.startswith("RF"):
        raise ValueError(f"its UltrasoundImageType is {image_type}, not B-mode")
    orientation = attributes.get("ultrasoundimageorientation", "MF").upper()
    if not re.fullmatch("[MU][FN][AD]?", orientation):
        raise ValueError(f"its UltrasoundImageOrientation is {orientation}, and B-mode frames need MF, MN, UF or UN")
    encoding = attributes.get("encoding", "raw").lower()
    if encoding not in ("raw", "gz", "gzip") or attributes.get("binarydata", "true").lower() != "true":
        raise ValueError("its pixel encoding is not raw binary, zlib or gzip")
    for name in ("headersize", "byteskip", "lineskip"):
        if attributes.get(name, "0") != "0":
            raise ValueError(f"{name} = {attributes[name]} is not supported")
    is_compressed = encoding != "raw" or attributes.get("compresseddata", "").lower() == "true"
    data_file = attributes.get("elementdatafile") or attributes.get("datafile", "LOCAL")
    if data_file.upper() == "LOCAL":
        return PixelStorage(path, header.byte_count, is_compressed, orientation[:2])
    # Directories are dropped: they belong to the recording machine, and a header must not select arbitrary files.
    return PixelStorage(path.parent / PureWindowsPath(data_file).name, 0, is_compressed, orientation[:2])
