"""The interface between a pool and the workers that run its jobs."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

from rigkit.kit.pool.snapshots import FileSelection

type Inputs = Sequence[Path | FileSelection]


class WorkerCrashError(Exception):
    """The process that ran a job ended before it returned a result."""


class StaleResultError(Exception):
    """An input changed while a job read it, so the job must be repeated. `result` is None if the job raised."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


class Backend(Protocol):
    def get_capacity(self) -> int:
        """Return the number of jobs to keep submitted."""

    def submit(self, call: Callable[[], object], inputs: Inputs) -> Future[object]:
        """Start `call`, which reads `inputs` in addition to the pool's files."""

    def submit_per_machine(self, call: Callable[[], object], inputs: Inputs) -> list[Future[object]]:
        """Start `call` on one worker of each machine."""

    def get_result(self, future: Future[object]) -> Any:
        """Wait for a job. Raises its error, WorkerCrashError or StaleResultError."""

    def close(self, kill_workers: bool) -> None:
        """End the workers: at once with `kill_workers`, or else after they have released their resources."""
