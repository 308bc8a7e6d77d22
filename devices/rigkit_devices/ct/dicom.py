"""Groups DICOM files into series, and reads a series as a scan.

No patient identifier leaves this module: no header text except a redacted description, no UID, and no name of a file or
directory below the input path. Only exceptions repeat the input path.
"""

import contextlib
import functools
import itertools
import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pydicom

from rigkit import InputError
from rigkit_devices.ct.dicom_content import classify_image
from rigkit_devices.ct.dicom_file import PixelDecoder, ValueCache, is_dicom, read_header
from rigkit_devices.ct.dicom_frame import Frame, convert_to_hounsfield, parse_frame
from rigkit_devices.ct.nifti import write_stack_mask
from rigkit_devices.ct.scan import Scan, allocate_volume, count_gaps, has_hounsfield_range
from rigkit_devices.ct.stacking import Stack, build_stacks, compute_geometry

MAX_FILES = 200_000
_IDENTIFIERS = ("PatientName", "PatientID", "PatientBirthDate", "AccessionNumber", "ReferringPhysicianName")


@dataclass
class Series(Stack):
    """A stack, with the attributes of the DICOM series that it belongs to."""

    series_number: int | None = None
    description: str = ""


class _SeriesKey(NamedTuple):
    study_uid: str
    series_number: int
    series_uid: str
    problem: str
    is_perfusion: bool


@dataclass
class _SeriesImages:
    series_number: int | None
    description: str
    frames: dict[object, Frame] = field(default_factory=dict)
    """By an identity that the copies of a file share, because exports often hold a file twice."""


@contextlib.contextmanager
def _suppress_pydicom_warnings() -> Iterator[None]:
    """pydicom's warnings quote attribute values, which may identify the patient."""
    logger = logging.getLogger("pydicom")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


def _redact_description(dataset: pydicom.Dataset) -> str:
    text = "".join(filter(str.isprintable, str(dataset.get("SeriesDescription") or "")))
    words = {word for keyword in _IDENTIFIERS for word in re.findall(r"[^\W_]{2,}", str(dataset.get(keyword) or ""))}
    for word in sorted(words, key=len, reverse=True):
        text = re.sub(re.escape(word), "*", text, flags=re.IGNORECASE)
    return text


def find_files(path: Path) -> list[Path]:
    """Return the DICOM files at or below `path`, whatever their names. Raises InputError above `MAX_FILES` files."""
    descendants = (
        Path(directory, name) for directory, _, names in os.walk(path) for name in names if not name.startswith(".")
    )
    paths = list(itertools.islice(descendants, MAX_FILES + 1)) if path.is_dir() else [path]
    if len(paths) > MAX_FILES:
        raise InputError(f"{path}: it holds more than the limit of {MAX_FILES:,} files. Name a subdirectory.")
    return sorted(filter(is_dicom, paths))


def _add_file(path: Path, images_by_series: dict[_SeriesKey, _SeriesImages], cache: ValueCache) -> None:
    header, source = read_header(path, cache)
    if header.dataset.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.MediaStorageDirectoryStorage:
        return
    series_number = header.get("SeriesNumber")
    series_number = None if series_number is None else int(series_number)
    series_uid = header.get("SeriesInstanceUID").strip()
    for index, frame_header in enumerate(header.get_frame_headers()):
        content = classify_image(frame_header)
        frame = None if content.problem else parse_frame(frame_header, source, index, content)
        study_uid = str(header.get("StudyInstanceUID"))
        key = _SeriesKey(study_uid, series_number or 0, series_uid, content.problem, content.is_perfusion)
        if key not in images_by_series:
            images_by_series[key] = _SeriesImages(series_number, _redact_description(header.dataset))
        if frame is not None:
            identity = (header.get("SOPInstanceUID", path), index, frame.acquisition, frame.geometry.tobytes())
            images_by_series[key].frames.setdefault(identity, frame)


def group_series(paths: Sequence[Path]) -> tuple[list[Series], int]:
    """Return the series in the files `paths`, by study and series number, and the number of unreadable files."""
    images_by_series: dict[_SeriesKey, _SeriesImages] = {}
    cache: ValueCache = {}
    damaged_count = 0
    with _suppress_pydicom_warnings():
        for path in paths:
            try:
                _add_file(path, images_by_series, cache)
            except Exception:  # A damaged file raises many types of exception, whose messages may quote its contents.
                damaged_count += 1
    file_warnings = [f"{damaged_count} DICOM file(s) cannot be read and are excluded"] if damaged_count else []
    series = []
    for key, images in sorted(images_by_series.items()):
        stacks = [Stack([], key.problem)] if key.problem else build_stacks(list(images.frames.values()))
        for stack in stacks:
            messages = file_warnings + stack.warnings
            series.append(Series(stack.frames, stack.problem, messages, images.series_number, images.description))
    return series, damaged_count


def list_warnings(series: Series) -> list[str]:
    """Return the warnings that the headers of `series`, which has no problem, give rise to."""
    messages = list(series.warnings)
    if series.frames[0].content.is_perfusion:
        messages.append("it is a perfusion map, whose values are not Hounsfield units")
    if gap_count := count_gaps(compute_geometry(series.frames)):
        messages.append(f"slices are missing in {gap_count} place(s), and nothing is measured across them")
    return messages


def read_series(series: Series, path: Path) -> Scan:
    """Decode `series`. Raises InputError, which names `path`, if it is not axial CT or a slice cannot be decoded."""
    if series.problem:
        raise InputError(f"{path}: it is {series.problem}.")
    values = allocate_volume((len(series.frames), *series.frames[0].shape), path)
    decoder = PixelDecoder()
    with _suppress_pydicom_warnings():
        for index, frame in enumerate(series.frames):
            try:
                stored = decoder.decode_frame(frame.source, frame.frame_index, frame.shape)
                convert_to_hounsfield(frame, stored, values[index])
            except Exception:
                raise InputError(
                    f"{path}: the pixels of slice {index + 1} of {len(values)} from the feet cannot be read. "
                    "Its file is damaged or truncated, or has a compression that GDCM does not support."
                ) from None
    messages = list_warnings(series)
    content = series.frames[0].content
    is_anatomy = not content.is_perfusion
    if is_anatomy and not content.is_hounsfield and not has_hounsfield_range(values):
        is_anatomy = False
        messages.append(
            f"its header states no unit, and its values, from {values.min()} to {values.max()}, "
            "are not Hounsfield units"
        )
    geometry = compute_geometry(series.frames)
    write_mask = functools.partial(write_stack_mask, geometry) if len(values) > 1 else None
    if series.series_number is not None:
        messages = [f"Series Number {series.series_number}: {message}" for message in messages]
    return Scan(values, True, geometry, write_mask, [f"{message}." for message in messages], is_anatomy)
