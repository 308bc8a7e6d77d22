"""Reports progress on standard error: a bar on a terminal, and otherwise a log line at intervals."""

import multiprocessing
import sys
from time import perf_counter
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_LOG_INTERVAL = 15.0


class Bar:
    """A context manager that reports progress towards `total`, counted in `unit` and starting at `done`.

    It prints nothing unless `shown`. If it is not `animated` it prints only log lines, which leaves the terminal
    free for prompts.
    """

    def __init__(
        self, title: str, total: int, unit: str, done: int = 0, shown: bool = True, animated: bool = True
    ) -> None:
        # A worker's output would corrupt its parent's bar.
        is_enabled = shown and multiprocessing.parent_process() is None
        self._title = title
        self._total = total
        self._unit = unit
        self._next_log_time = perf_counter() + 1 if is_enabled else float("inf")
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            disable=not (is_enabled and animated and sys.stderr.isatty()),
            refresh_per_second=2,
        )
        self._task_id = self._display.add_task(title, total=total, completed=done, note="")

    def update(self, done: int, note: str = "") -> None:
        """Set the completed count to `done`, and show `note` beside it."""
        done = min(done, self._total)
        self._display.update(self._task_id, completed=done, note=note)
        if self._display.disable and perf_counter() > self._next_log_time:
            self._next_log_time = perf_counter() + _LOG_INTERVAL
            line = f"{self._title}: {done:,} of {self._total:,} {self._unit}, {note}"
            print(line.removesuffix(", "), file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if not self._display.disable:
            self._display.stop()
