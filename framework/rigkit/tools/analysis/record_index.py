"""Looks up the records of findings.jsonl by input, and the file names that they use."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rigkit.tools.analysis.findings_file import FILE_NAME
from rigkit.tools.analysis.runner import Record

ID_KEYS = ("input_id", "analysis_id")


def normalize_name(name: str) -> str:
    """Return one key for all names that a case-insensitive file system treats as `name`."""
    return unicodedata.normalize("NFC", name).casefold()


def _make_absolute(record: Record) -> Path:
    return Path(os.path.normpath(Path(str(record["input"])).absolute()))


def _get_ids(record: Record) -> tuple[str, ...]:
    return tuple(str(record.get(key)) for key in ID_KEYS)


class RecordIndex:
    """An index of stored records. Their paths may be relative to another working directory."""

    def __init__(self) -> None:
        self._records: dict[tuple[Path, tuple[str, ...]], list[Record]] = defaultdict(list)
        self.file_names = {FILE_NAME}
        """The names that records point at, whether or not the files still exist."""
        self.normalized_file_names = {FILE_NAME}

    def add_record(self, record: Record) -> None:
        """Index `record` by its input, and reserve the names of its files."""
        input_path = Path(str(record["input"]))
        if input_path.is_absolute() or input_path.exists():
            input_path = _make_absolute(record)
        else:
            input_path = Path(*(name for name in input_path.parts if name != ".."))
        self._records[input_path, _get_ids(record)].append(record)
        for key, value in record.items():
            # The name of an output file always contains its key.
            if key not in ("input", "error") and isinstance(value, str) and f"_{key}" in Path(value).name:
                self.file_names.add(Path(value).name)
                self.normalized_file_names.add(normalize_name(Path(value).name))

    def find_records(self, record: Record) -> Iterator[Record]:
        """Yield the stored records with the input and the identifiers of `record`.

        A stored path that does not exist from this working directory matches if the input's path ends with it.
        """
        parts = _make_absolute(record).parts
        for start in range(len(parts)):
            yield from self._records.get((Path(*parts[start:]), _get_ids(record)), ())
