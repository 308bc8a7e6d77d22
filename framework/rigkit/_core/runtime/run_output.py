"""Everything that a run writes: its directory, log, warnings and recording."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.contract.errors import Fault, format_error
from rigkit._core.engine.signal_store import Entry
from rigkit._core.recording.reader import RECORDING_FILE_NAME
from rigkit._core.recording.recorder import Recorder
from rigkit._core.recording.run_directory import RunDirectory, RunLogger
from rigkit._core.recording.summary import Summary

MAX_WARNINGS = 50


@contextlib.contextmanager
def _convert_recording_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Fault(f"the recording failed: {format_error(error).removeprefix('OSError: ')}") from error


class RunOutput:
    """Creates `directory`, if there is one, and logs to it. Raises InputError if it cannot be used."""

    def __init__(self, directory: Path | None, plan: ExecutionPlan, summary: Summary) -> None:
        self._secrets = plan.secrets
        self._summary = summary
        self._directory: RunDirectory | None = None
        self._recorder: Recorder | None = None
        if directory is not None:
            summary.folder = str(directory)
            self._directory = RunDirectory(directory, plan, summary)
        self.log = RunLogger(self._directory)

    def start_recording(self, describe: Callable[[], dict[str, Any]], slots: dict[str, int], realtime: bool) -> None:
        """Start the writer process, with the manifest that `describe` returns. Raises Fault."""
        assert self._directory is not None
        with _convert_recording_errors():
            self._recorder = Recorder(self._directory.path / RECORDING_FILE_NAME, slots, describe(), realtime)

    def wait_until_ready(self) -> None:
        """Wait until the writer has created its file. Raises Fault."""
        if self._recorder is not None:
            with _convert_recording_errors():
                self._recorder.wait_until_ready()

    def write_batch(self, batch: list[Entry]) -> None:
        """Record `batch`, if the run is recorded. Raises Fault if the writer has failed."""
        if self._recorder is not None:
            with _convert_recording_errors():
                self._recorder.write_batch(batch)

    def warn(self, text: str, now: float) -> None:
        """Add `text` once to the summary's warnings, the log and standard error."""
        text = self._secrets.redact(text)
        warnings = self._summary.warnings
        if text not in warnings and len(warnings) < MAX_WARNINGS:
            warnings.append(text)
            self.log("warning", text, {"time_s": now})

    def close(self, batch: list[Entry], timing: Mapping[str, object], now: float) -> None:
        """Record the last `batch` and the `timing` histograms, and write the summary with any failure added."""
        summary = self._summary
        if (recorder := self._recorder) is not None:
            if recorder.dropped_count:
                summary.dropped_messages = recorder.dropped_count
                self.warn(f"the disk fell behind, and {recorder.dropped_count:,} messages were not recorded", now)
            try:
                with _convert_recording_errors():
                    recorder.finish(batch, {"summary": asdict(summary), "timing": timing})
            except Fault as error:
                summary.add_failure(str(error))
        self.log("info", "end", {"status": summary.status, "reason": summary.reason})
        self.log.close()
        if self._directory is not None:
            try:
                self._directory.close(summary)
            except OSError as error:
                summary.add_failure(f"summary.json could not be written: {error.strerror}")

    def discard(self) -> None:
        """Empty the directory of a run that never began, so that it can be named again."""
        if self._directory is not None:
            self._directory.discard()
