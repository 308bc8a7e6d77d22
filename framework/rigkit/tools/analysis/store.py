"""Adds outcomes to the output directory, without replacing a file or repeating a record.

A job's files are moved out of its staging directory before its record is appended, so no record names an incomplete
file. If a command is killed between the two steps, the next one finds identical files and adopts them.
"""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from rigkit import InputError
from rigkit.kit.outputs import ensure_output_directory, restrict_to_owner
from rigkit.kit.reader import Reader
from rigkit.lowlevel import convert_write_errors
from rigkit.tools.analysis.findings_file import FindingsFile
from rigkit.tools.analysis.identity import InputIdentifier, hash_file
from rigkit.tools.analysis.record_index import ID_KEYS, RecordIndex, normalize_name
from rigkit.tools.analysis.runner import Job, Outcome, Record, make_error_record
from rigkit.tools.analysis.staging import create_staging_root


def _have_same_content(staged_path: Path, stored_path: Path) -> bool:
    if staged_path.is_dir() and stored_path.is_dir():
        # A file manager adds hidden files to a directory that it shows.
        names = {path.name for path in (*staged_path.iterdir(), *stored_path.glob("[!.]*"))}
        return all(_have_same_content(staged_path / name, stored_path / name) for name in names)
    return staged_path.is_file() and hash_file(staged_path) == hash_file(stored_path)


class _StagedResult:
    """The files that `job` wrote, and their destinations in `directory` under any stem."""

    def __init__(self, job: Job, outcome: Outcome, directory: Path) -> None:
        self.stem = job.stem
        self.name_endings = {key: outcome.record[key].removeprefix(job.stem) for key in outcome.file_keys}
        self._directory = directory
        self._paths: list[Path] = []
        if outcome.file_keys and job.staging_directory is not None:
            for key, ending in self.name_endings.items():
                # A cluster returns files only, and so omits an attachment that is an empty directory.
                path = job.staging_directory / outcome.record[key]
                if ending == f"_{key}" and not path.exists():
                    path.mkdir(parents=True)
            self._paths = list(job.staging_directory.glob("*"))

    def list_moves(self, stem: str) -> list[tuple[Path, Path]]:
        """Return each staged path with its destination under `stem`."""
        return [(path, self._directory / path.name.replace(self.stem, stem, 1)) for path in self._paths]

    def list_undeclared_names(self) -> list[str]:
        """Return the names of the files that an attachment wrote beside the path that it was given."""
        return [
            path.name for path in self._paths if path.name.removeprefix(self.stem) not in self.name_endings.values()
        ]

    def parse_stem(self, stored_record: Record) -> str | None:
        """Return the stem of the files of `stored_record`, or None if it names other types of file."""
        stems = set()
        for key, ending in self.name_endings.items():
            name = Path(str(stored_record.get(key))).name
            stems.add(name.removesuffix(ending) if name.endswith(ending) else None)
        return None if len(stems) > 1 else next(iter(stems), self.stem)


class ResultStore:
    """The output directory of one command, for the inputs of `reader`. Use it in a `with` block.

    `analysis_id` identifies the analyzer and its settings. Raises InputError if `directory` cannot be written.
    """

    def __init__(self, directory: Path, reader: Reader, analysis_id: str) -> None:
        self._displayed_directory = directory
        self._directory = directory.resolve()
        self._analysis_id = analysis_id
        self._identifier = InputIdentifier(reader, self.is_output)
        self._index = RecordIndex()
        self._last_stem_numbers: dict[str, int] = {}
        self._job_numbers = itertools.count()
        with convert_write_errors(directory), contextlib.ExitStack() as stack:
            ensure_output_directory(directory)
            self._findings_file = stack.enter_context(contextlib.closing(FindingsFile(directory)))
            with self._lock_findings():
                self.staging_root = stack.enter_context(create_staging_root(self._directory))
            self._initial_names = {normalize_name(path.name) for path in directory.iterdir()}
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with convert_write_errors(self._displayed_directory):
            self._exit_stack.close()

    @contextlib.contextmanager
    def _lock_findings(self) -> Iterator[None]:
        with self._findings_file.acquire_lock() as new_records:
            for record in new_records:
                self._index.add_record(record)
            yield

    def is_output(self, path: Path) -> bool:
        """Return whether `path` is findings.jsonl, or a file or directory that one of its records points at."""
        return path.name in self._index.file_names and path.parent.resolve() == self._directory

    def prepare_job(self, job: Job) -> Job:
        """Return `job` with its `stem` and `staging_directory`."""
        staging_directory = self.staging_root / str(next(self._job_numbers))
        return job._replace(stem=self._identifier.get_stem(job), staging_directory=staging_directory)

    def add_outcome(self, job: Job, outcome: Outcome) -> Record:
        """Store `outcome` unless it is stored already, and return its record with the paths of its files.

        If those files cannot be stored, the record has an `error` instead.
        """
        ids = dict(zip(ID_KEYS, (self._identifier.compute_id(job), self._analysis_id), strict=True))
        with convert_write_errors(self._displayed_directory), self._lock_findings():
            try:
                record = self._commit_outcome(job, outcome._replace(record=outcome.record | ids))
            except InputError as error:
                record = self._commit_outcome(job, Outcome(make_error_record(job.source, str(error)) | ids))
        if job.staging_directory is not None:
            shutil.rmtree(job.staging_directory, ignore_errors=True)
        return record

    def _commit_outcome(self, job: Job, outcome: Outcome) -> Record:
        result = _StagedResult(job, outcome, self._directory)
        redacted_record = self._identifier.redact_record(job, outcome.record)
        stored_stem = self._find_stored_stem(result, redacted_record)
        stem = self._allocate_stem(result) if stored_stem is None else stored_stem
        for staged_path, destination in result.list_moves(stem):
            if os.path.lexists(destination):
                restrict_to_owner(destination)
                continue
            restrict_to_owner(staged_path)
            with convert_write_errors(self._displayed_directory / destination.name):
                staged_path.rename(destination)
        paths = {key: str(self._displayed_directory / (stem + ending)) for key, ending in result.name_endings.items()}
        if stored_stem is None:
            self._findings_file.append_record(redacted_record | paths)
        return outcome.record | paths

    def _find_stored_stem(self, result: _StagedResult, record: Record) -> str | None:
        """Return the stem of a stored result with the same input, findings and files, or None if there is none."""
        ignored_keys = {"input", *ID_KEYS, *result.name_endings}

        def select_findings(any_record: Record) -> Record:
            return {key: value for key, value in any_record.items() if key not in ignored_keys}

        # Version 0.1.0 stored no identifiers.
        for stored_record in (*self._index.find_records(record), *self._index.find_records({"input": record["input"]})):
            stem = result.parse_stem(stored_record)
            if stem is None or select_findings(stored_record) != select_findings(record):
                continue
            # A deleted file is restored only if the identifiers show that it was made from the same content.
            may_restore = stored_record.keys() >= set(ID_KEYS)
            if all(
                _have_same_content(staged_path, destination) if os.path.lexists(destination) else may_restore
                for staged_path, destination in result.list_moves(stem)
            ):
                return stem
        return None

    def _is_available(self, staged_path: Path, destination: Path) -> bool:
        normalized_name = normalize_name(destination.name)
        if normalized_name in self._index.normalized_file_names:
            return False
        if os.path.lexists(destination):
            return _have_same_content(staged_path, destination)
        return normalized_name not in self._initial_names

    def _allocate_stem(self, result: _StagedResult) -> str:
        """Return the first of STEM, STEM-2, STEM-3 and so on under which all files of `result` can be stored."""
        number = self._last_stem_numbers.get(result.stem, 1)
        while True:
            stem = result.stem if number == 1 else f"{result.stem}-{number}"
            if all(itertools.starmap(self._is_available, result.list_moves(stem))):
                self._last_stem_numbers[result.stem] = number
                return stem
            # A header such as MetaImage's names its data file, and would then point at the data of another input.
            for name in result.list_undeclared_names():
                raise InputError(
                    f"its file names are in use, and {name} cannot be renamed because the analyzer wrote it beside "
                    "an attachment. Name another directory with --out."
                )
            number += 1
