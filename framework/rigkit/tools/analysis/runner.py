"""Runs an analyzer on one input after another, in the command's process or in a worker."""

import hashlib
import shutil
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rigkit
from rigkit.kit.reader import Reader
from rigkit.lowlevel import ComponentContext, ComponentHost, convert_write_errors

ID_LENGTH = 12
"""Hexadecimal digits of `input_id` and `analysis_id`."""
Record = dict[str, Any]
"""One input's findings or `error` in JSON's types, with its path as `input`."""


class Attachment(NamedTuple):
    """A finding that is a file or a directory. `rigkit analyze --out` calls `write`; otherwise it is omitted."""

    suffix: str
    write: Callable[[Path], object]


class RunnerConfig(NamedTuple):
    """What a process needs to construct its `AnalyzerRunner`."""

    analyzer: str | type[rigkit.Analyzer]
    settings: Mapping[str, object] | list[str] | str
    saves_files: bool


class Job(NamedTuple):
    """One input to analyze."""

    source: Path
    error: str = ""
    """Why the reader refused `source`, if it did."""
    stem: str = ""
    """The start of the name of each output file."""
    staging_directory: Path | None = None
    """The directory that receives the output files. It belongs to this job alone."""


class Outcome(NamedTuple):
    """The result of a `Job`."""

    record: Record
    file_keys: tuple[str, ...] = ()
    """The keys of `record` whose values name files in the job's `staging_directory`."""
    warnings: tuple[str, ...] = ()


def make_error_record(source: Path, cause: str) -> Record:
    """Return the record of an input that failed. Its `error` names `source` and `cause`."""
    return {"input": str(source), "error": cause if str(source) in cause else f"{source}: {cause}"}


def _to_attachment(value: object) -> Attachment | None:
    """Return `value` as an attachment if it is one or is an image, and otherwise None."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        import PIL.Image

        return Attachment(".png", lambda path: PIL.Image.fromarray(value).save(path))
    return value if isinstance(value, Attachment) else None


def _create_reader(analyzer: rigkit.Analyzer) -> Reader:
    readers = rigkit.installed().readers
    ports = list(analyzer.inputs.values())
    type_names = [cls.name for cls in ports[0].type.__mro__ if hasattr(cls, "name")] if ports else []
    readable_types = [name for name in type_names if name in readers.claims]
    if not readable_types or not all(port.optional for port in ports[1:]):
        required_types = " and ".join(port.type.name for port in ports if not port.optional) or "nothing"
        raise rigkit.InputError(
            f"{analyzer.name} takes {required_types}, which no reader gets from a file. "
            "Wire it to a file sensor in a scenario."
        )
    reader: Reader = readers.load(readable_types[0])()
    return reader


def _write_files(findings: dict[str, object], job: Job) -> Outcome:
    """Replace each image and attachment by the name of its file. Without a staging directory, omit them."""
    attachments = {key: attachment for key, value in findings.items() if (attachment := _to_attachment(value))}
    file_names = {}
    if attachments and job.staging_directory is not None:
        directory = rigkit.find_file(job.staging_directory.parent) / job.staging_directory.name
        shutil.rmtree(directory, ignore_errors=True)  # A worker that crashed may have begun this job.
        directory.mkdir()
        for key, attachment in attachments.items():
            file_names[key] = f"{job.stem}_{key}{attachment.suffix}"
            with convert_write_errors(Path(file_names[key])):
                attachment.write(directory / file_names[key])
    values = {
        key: file_names.get(key, findings[key]) for key in findings if key in file_names or key not in attachments
    }
    return Outcome({"input": str(job.source), **rigkit.lowlevel.to_json_value(values)}, tuple(file_names))


class AnalyzerRunner:
    """An analyzer with the reader for its first input. Raises InputError if `config` gives no such pair."""

    def __init__(self, config: RunnerConfig) -> None:
        analyzer = rigkit.lowlevel.create_component(config.analyzer, config.settings)
        if not isinstance(analyzer, rigkit.Analyzer):
            raise rigkit.InputError(f"{analyzer.name} is not an analyzer. `rigkit plugins` lists each one's role.")
        self.config = config
        self.reader = _create_reader(analyzer)
        self._analyzer = analyzer
        self._host = ComponentHost(analyzer, ComponentContext(analyzer.name, period=1.0, real=analyzer.real))
        self._finalizer: Callable[[], object] | None = None

    def compute_analysis_id(self) -> str:
        """Return a short hash of the analyzer's name and settings. Passwords do not enter it."""
        settings = self._analyzer.settings.model_dump_json(fallback=lambda value: type(value).__name__)
        return hashlib.sha256(f"{self._analyzer.name} {settings}".encode()).hexdigest()[:ID_LENGTH]

    def open(self) -> None:
        """Open the analyzer and call its `check`. Raises InputError or Fault if it fails."""
        analyzer = self._analyzer
        analyzer.illustrates = self.config.saves_files
        self._finalizer = weakref.finalize(self, self._host.close)  # A worker cannot know which input is its last.
        try:
            self._host.open()
        except rigkit.InputError:
            raise
        except Exception as error:
            raise rigkit.Fault(f"{analyzer.name} failed to open: {rigkit.lowlevel.format_error(error)}") from error

    def close(self) -> None:
        """Close the analyzer if it is open."""
        if self._finalizer is not None:
            self._finalizer()

    def _compute_findings(self, data: object) -> dict[str, object]:
        # Reset for each input, so that its findings do not depend on the inputs that this process analyzed before.
        analyzer = self._analyzer
        self._host.reset(0)
        first_port, *other_ports = analyzer.inputs
        inputs: dict[str, object] = dict.fromkeys(other_ports)
        inputs[first_port] = rigkit.Sample(data, 0.0) if analyzer.inputs[first_port].stamped else data
        result = self._host.call_role(rigkit.Analyzer, 0.0, "run", inputs)
        if result is None or isinstance(result, dict):
            return result or {}
        return {next(iter(analyzer.outputs), "result"): result}

    def run_job(self, job: Job, is_grouped: bool = True) -> Outcome:
        """Analyze one input. A failure becomes the record's `error`.

        `is_grouped` says that `group` of this runner's reader returned `job.source`, which is false in a worker.
        """
        if job.error:
            return Outcome(make_error_record(job.source, job.error))
        stored_path = self.reader.stored(job.source)
        if not is_grouped and rigkit.find_file(job.source).exists():
            stored_path = job.source  # A worker's copy of `DIRECTORY#2` is a directory with only that input.
        local_path = stored_path if is_grouped else rigkit.find_file(stored_path)

        def restore_path(text: str) -> str:
            return text.replace(str(local_path), str(stored_path))

        try:
            local_source = Path(str(local_path) + str(job.source).removeprefix(str(stored_path)))
            if not is_grouped:
                self.reader.group(local_source)
                self.reader.notes()
            outcome = _write_files(self._compute_findings(self.reader.load(local_source)), job)
        except Exception as error:
            outcome = Outcome(make_error_record(job.source, restore_path(rigkit.lowlevel.format_error(error))))
        return outcome._replace(warnings=tuple(map(restore_path, self._host.take_warnings())))
