"""`findings.jsonl`: an append-only file of records, which several commands may add to at once."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from rigkit import InputError
from rigkit.kit.file_lock import hold_lock
from rigkit.kit.outputs import open_private, restrict_to_owner
from rigkit.tools.analysis.runner import Record

FILE_NAME = "findings.jsonl"
_RECORD_PREFIX = b'{"input": '


class FindingsFile:
    """Opens or creates the file in `directory`. All methods raise OSError if it cannot be accessed."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._file = open_private(self._path, "a+b")
        self._read_offset = 0
        self._needs_newline = False

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[list[Record]]:
        """Exclude other commands, and yield the records that were added since the last call.

        Raises InputError if the file has a line that `rigkit analyze` did not write.
        """
        with hold_lock(self._file.fileno()):
            is_first_read = self._read_offset == 0
            records = list(self._read_new_records())
            if is_first_read:
                restrict_to_owner(self._path)
            yield records

    def _read_new_records(self) -> Iterator[Record]:
        self._file.seek(self._read_offset)
        for line in self._file:
            record = self._parse_line(line)
            if record is None and not line.endswith(b"\n"):
                self._file.truncate(self._read_offset)  # The incomplete record of a killed command.
                return
            self._read_offset += len(line)
            self._needs_newline = not line.endswith(b"\n")
            if record is not None:
                yield record

    def _parse_line(self, line: bytes) -> Record | None:
        """Return the record in `line`, or None if it is blank or an incomplete record."""
        with contextlib.suppress(ValueError):
            record = json.loads(line)
            if isinstance(record, dict) and "input" in record:
                return record
        if _RECORD_PREFIX.startswith(line.strip()[: len(_RECORD_PREFIX)]):
            return None
        raise InputError(
            f"{self._path} has a line that is not a record of `rigkit analyze`, so nothing was added to it. "
            "Move the file, or name another directory with --out."
        )

    def append_record(self, record: Record) -> None:
        """Add `record` as one line. Call it inside `acquire_lock`, whose next call yields `record`."""
        self._file.write(b"\n" * self._needs_newline + json.dumps(record).encode() + b"\n")
        self._file.flush()
