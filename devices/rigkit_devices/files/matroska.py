"""Checks the element structure of a Matroska or WebM file, whose demuxer skips damaged data without an error."""

from io import BufferedReader
from pathlib import Path

_SEGMENT = 0x18538067
_CLUSTER = 0x1F43B675
_MAX_ID_LENGTH = 4
_MAX_SIZE_LENGTH = 8


def _read_element_header(file: BufferedReader) -> tuple[int, int | None]:
    """Return the next element's ID and its size in bytes, None if unknown. Raises ValueError if it is malformed."""
    fields = []
    for max_length in (_MAX_ID_LENGTH, _MAX_SIZE_LENGTH):
        first_byte = file.read(1)
        length = 9 - int.from_bytes(first_byte).bit_length()
        field = first_byte + file.read(length - 1)
        if length > max_length or len(field) < length:
            raise ValueError("malformed variable-length integer")
        fields.append(int.from_bytes(field))
    size_mask = (1 << 7 * length) - 1
    size = fields[1] & size_mask
    return fields[0], None if size == size_mask else size


def is_intact(path: Path) -> bool:
    """Return whether every element down to the blocks has a valid header and ends inside the file."""
    file_size = path.stat().st_size
    end = file_size
    with path.open("rb") as file:
        while file.tell() < end:
            try:
                element_id, size = _read_element_header(file)
            except ValueError:
                return False
            element_end = file.tell() + (size or 0)
            if element_end > file_size:
                return False
            if element_id == _SEGMENT and size is not None:
                end = element_end
            elif element_id not in (_SEGMENT, _CLUSTER):
                file.seek(element_end)
    return True
