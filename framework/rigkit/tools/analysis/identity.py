"""Identifies an input in stored results: by its content, and without the name of a patient's directory."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rigkit.kit.reader import Reader
from rigkit.lowlevel import compute_file_digest
from rigkit.tools.analysis.findings_file import FILE_NAME
from rigkit.tools.analysis.runner import ID_LENGTH, Job, Record

_RECORDING_NAME = "recording.mcap"
_DICOM_MAGIC = b"DICM"
_DICOM_MAGIC_OFFSET = 128
_DICOM_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00")
"""How a DICOM file without a preamble begins."""
_HEADER_SIZE = 2**16
"""Bytes hashed of each file in a directory. They hold a DICOM file's UIDs, and unrelated large files cost no time."""


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of the regular file `path`, or None if there is none that can be read."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return compute_file_digest(path)
    return None


def _read_header(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEADER_SIZE)
    return b""


def _is_dicom_file(path: Path) -> bool:
    header = _read_header(path)
    has_preamble = header.startswith(_DICOM_MAGIC, _DICOM_MAGIC_OFFSET)
    return path.suffix.lower() == ".dcm" or has_preamble or header.startswith(_DICOM_FIRST_GROUPS)


class InputIdentifier:
    """Names and hashes the inputs of `reader`. Paths for which `is_output` is true are not part of any input."""

    def __init__(self, reader: Reader, is_output: Callable[[Path], bool]) -> None:
        self._reader = reader
        self._is_output = is_output
        self._directory_hashes: dict[Path, str] = {}

    def _needs_pseudonym(self, stored_path: Path) -> bool:
        """Return whether `stored_path` is a directory other than a run's, or may be the mistyped name of one."""
        if stored_path.is_dir():
            return not (stored_path / _RECORDING_NAME).is_file()
        return not stored_path.exists() and not stored_path.name.lower().endswith(self._reader.suffixes)

    def _list_files(self, root: Path) -> Iterator[Path]:
        def is_input(path: Path) -> bool:
            return not (path.name.startswith(".") or self._is_output(path))

        for directory, subdirectory_names, file_names in root.walk():
            subdirectory_names[:] = [
                name
                for name in subdirectory_names
                if is_input(directory / name) and not (directory / name / FILE_NAME).exists()
            ]
            yield from filter(is_input, (directory / name for name in file_names))

    def _hash_directory(self, directory: Path) -> str:
        """Hash content only, so that the result cannot confirm a guessed name."""
        if directory not in self._directory_hashes:
            file_hashes = sorted(hashlib.sha256(_read_header(path)).digest() for path in self._list_files(directory))
            self._directory_hashes[directory] = hashlib.sha256(b"".join(file_hashes)).hexdigest()
        return self._directory_hashes[directory]

    def compute_id(self, job: Job) -> str | None:
        """Return a short hash of the input of `job`, or None if it is neither a regular file nor a directory."""
        stored_path = self._reader.stored(job.source)
        if not stored_path.is_dir():
            checksum = hash_file(stored_path)
        elif job.error:
            # A directory that the reader refused can be of any size, so it is not read.
            checksum = hashlib.sha256(str(stored_path.stat().st_ino).encode()).hexdigest()
        else:
            checksum = hash_file(stored_path / _RECORDING_NAME) or self._hash_directory(stored_path)
        return checksum and checksum[:ID_LENGTH]

    def _get_pseudonym(self, job: Job) -> str:
        return f"input-{self.compute_id(job) or 'missing'}"

    def get_stem(self, job: Job) -> str:
        """Return the start of the names of the files that `job` writes."""
        stored_path = self._reader.stored(job.source)
        if not self._needs_pseudonym(stored_path):
            return self._reader.stem(job.source)
        selector = str(job.source).removeprefix(str(stored_path))
        return self._get_pseudonym(job) + re.sub(r"\W", "_", selector.replace("#", "_series"))

    def redact_record(self, job: Job, record: Record) -> Record:
        """Return `record` as it may be stored: without the path of a directory, or of a DICOM file's directory."""
        stored_path = self._reader.stored(job.source)
        if self._needs_pseudonym(stored_path):
            label = self._get_pseudonym(job)
        elif _is_dicom_file(stored_path):
            label = stored_path.name
        else:
            return record
        redacted = record | {"input": label + str(job.source).removeprefix(str(stored_path))}
        if isinstance(record.get("error"), str):
            spellings = (os.path.realpath(stored_path), str(stored_path))
            pattern = "|".join(rf"(?<!\w){re.escape(text)}(?!\w)" for text in spellings if text != ".")
            redacted["error"] = re.sub(pattern, lambda match: label, record["error"])
        return redacted
