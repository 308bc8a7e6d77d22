"""`runs.jsonl`: one line for each run, appended when it ends, from which an interrupted sweep resumes."""

import json
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

from rigkit import InputError
from rigkit.kit.outputs import ProtectedFile
from rigkit.lowlevel import convert_write_errors
from rigkit.tools.sweeping.grid import GridPoint

FORMAT = 2
"""Format 1 has the same keys, but its fingerprints cover neither variables nor the contents of directories."""
_LINE_PREFIX = b'{"format"'
_REQUIRED_SUMMARY_KEYS = {"seed", "status", "reason", "time_s", "metrics", "folder"}

type RunRecord = dict[str, Any]


class RunKey(NamedTuple):
    fingerprint: str
    seed: int


def _parse_record(line: bytes, path: Path) -> RunRecord | None:
    """Return None if `line` is truncated or not a run's record."""
    try:
        record: RunRecord = json.loads(line)
        if record["format"] > FORMAT:
            raise InputError(f"{path}: its format needs a newer rigkit.")
        summary_keys = record["summary"].keys()
        is_complete = {"fingerprint", "settings"} <= record.keys() and summary_keys >= _REQUIRED_SUMMARY_KEYS
    except ValueError, KeyError, TypeError, AttributeError:
        return None
    return record if is_complete else None


def _encode_record(record: RunRecord) -> bytes:
    return json.dumps(record).encode() + b"\n"


class RunLog:
    """Reads the run log at `path`, and opens it for appending. The caller holds the directory's lock.

    Args:
        path: An existing file.
        planned_keys: The sweep's runs.
        map_format_1_fingerprints: Returns the sweep's fingerprints by those of format 1.

    Raises:
        InputError: The file is not a run log, or holds a run that is not in `planned_keys`.
    """

    def __init__(
        self, path: Path, planned_keys: Set[RunKey], map_format_1_fingerprints: Callable[[], Mapping[str, str]]
    ) -> None:
        self.records: dict[RunKey, RunRecord] = {}
        self._path = path
        self._unreadable_lines: list[bytes] = []
        self._has_superseded_lines = False
        records = []
        line = b"\n"
        with convert_write_errors(path), path.open("rb") as file:
            for line in file:
                record = _parse_record(line, path)
                if record is not None:
                    records.append(record)
                elif line.strip(b"\0\r\n "):
                    self._unreadable_lines.append(line.removesuffix(b"\n"))
        if not records and any(
            not _LINE_PREFIX.startswith(text[: len(_LINE_PREFIX)]) for text in self._unreadable_lines
        ):
            raise InputError(f"{path} is not a sweep's run log, and rigkit never overwrites. Choose a new directory.")

        self.has_format_1_records = any(record["format"] == 1 for record in records)
        fingerprints = map_format_1_fingerprints() if self.has_format_1_records else {}
        for record in records:
            fingerprint = fingerprints.get(record["fingerprint"], record["fingerprint"])
            self._store_record(RunKey(fingerprint, record["summary"]["seed"]), record)
        if foreign_count := len(self.records.keys() - planned_keys):
            raise InputError(
                f"{path.parent} holds {foreign_count:,} runs that are not in this sweep: its scenario, files, "
                "variables, settings or rigkit differ, or it has fewer values or seeds. Choose a new directory."
            )
        with convert_write_errors(path):
            self._file = path.open("ab")
            if not line.endswith(b"\n"):
                self._file.write(b"\n")

    def _store_record(self, key: RunKey, record: RunRecord) -> None:
        previous = self.records.get(key)
        if previous is not None:
            self._has_superseded_lines = True
            record.setdefault("earlier_attempts", [*previous.get("earlier_attempts", []), previous["summary"]])
        self.records[key] = record

    def add_run(self, fingerprint: str, point: GridPoint, summary: Mapping[str, Any]) -> None:
        """Append a run. The summary of an earlier attempt at the same run moves to its `earlier_attempts`."""
        record = {"format": FORMAT, "fingerprint": fingerprint, "settings": point, "summary": summary}
        self._store_record(RunKey(fingerprint, summary["seed"]), record)
        with convert_write_errors(self._path):
            self._file.write(_encode_record(record))
            self._file.flush()

    def close(self) -> None:
        """Close the file, and drop the lines of runs that were repeated."""
        with convert_write_errors(self._path):
            self._file.close()
        if self._has_superseded_lines:
            lines = [*map(_encode_record, self.records.values()), *(line + b"\n" for line in self._unreadable_lines)]
            ProtectedFile(self._path, "this sweep's run log", lambda path: True).write(b"".join(lines))
