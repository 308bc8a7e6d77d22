"""A run's directory: created new, never overwritten, and written off the loop's thread."""

import contextlib
import json
import queue
import sys
import threading
from pathlib import Path

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.recording import reader
from rigkit._core.recording.summary import Summary
from rigkit._core.scenario import yaml_loader
from rigkit._core.system.output_directory import convert_write_errors, create_private_directory

RESERVED_SUMMARY_SIZE = 16 * 1024


class RunDirectory:
    def __init__(self, path: Path, plan: ExecutionPlan, summary: Summary) -> None:
        import structlog

        self.path = create_private_directory(path)
        self._summary_path = path / "summary.json"
        with convert_write_errors(path):
            for name in ("summary.json", "scenario.yaml", "log.jsonl"):
                (path / name).touch(0o600, exist_ok=False)
            # This remains if the run is killed, and reserves the space that the final summary needs on a full disk.
            self._summary_path.write_text(summary.to_json().ljust(RESERVED_SUMMARY_SIZE), encoding="utf-8")
            (path / "scenario.yaml").write_text(yaml_loader.dump_yaml(plan.resolved), encoding="utf-8")
            self._log_file = (path / "log.jsonl").open("w", encoding="utf-8")
        self._log = structlog.wrap_logger(
            structlog.WriteLogger(self._log_file),
            wrapper_class=structlog.make_filtering_bound_logger(0),
            processors=[
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.processors.JSONRenderer(json.dumps),
            ],
        )

    def write_log(self, level: str, event: str, fields: dict[str, object]) -> None:
        getattr(self._log, level)(event, **fields)

    def discard(self) -> None:
        """For a run that never began: leave the directory empty, so that it can be named again."""
        for name in ("summary.json", "scenario.yaml", "log.jsonl", reader.RECORDING_FILE_NAME):
            (self.path / name).unlink(missing_ok=True)

    def close(self, summary: Summary) -> None:
        with contextlib.suppress(OSError):
            self._log_file.close()
        with self._summary_path.open("r+", encoding="utf-8") as file:
            file.write(summary.to_json() + "\n")
            file.truncate()


class RunLogger:
    """Sends lines to the directory, and warnings to standard error, from a thread: either may block or fail."""

    def __init__(self, directory: RunDirectory | None) -> None:
        self._directory = directory
        self._lines: queue.SimpleQueue[tuple[str, str, dict[str, object]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def __call__(self, level: str, event: str, fields: dict[str, object]) -> None:
        self._lines.put((level, event, fields))

    def _write_lines(self) -> None:
        for level, event, fields in iter(self._lines.get, None):
            with contextlib.suppress(OSError, ValueError):
                if level == "warning":
                    print(f"Warning: {event}", file=sys.stderr)
            with contextlib.suppress(OSError, ValueError):
                if self._directory is not None:
                    self._directory.write_log(level, event, fields)

    def close(self) -> None:
        self._lines.put(None)
        self._thread.join(5.0)
