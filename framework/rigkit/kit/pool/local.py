"""Worker processes on this machine. Unlike multiprocessing's, loky's do not import the user's script again."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import loky

import rigkit
from rigkit.kit.pool.backend import Inputs, StaleResultError, WorkerCrashError
from rigkit.kit.pool.plugins import activate_plugins
from rigkit.kit.pool.snapshots import SnapshotStore

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
_NO_RESTARTS = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}
"""loky would restart a worker that loads a large model, as if it leaked memory."""


def count_cores(requested_count: int | None = None) -> int:
    """Return the worker count `requested_count`, or by default the number of cores that this process may use.

    Raises InputError if it is not from 1 to 1024.
    """
    if requested_count is not None and not 1 <= requested_count <= 1024:
        raise rigkit.InputError(f"--workers is {requested_count}, and must be from 1 to 1024.")
    return requested_count or int(loky.cpu_count())


def _exit_with_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # Standard output is reserved for the command's results.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _run_job(call: Callable[[], object], plugins: dict[Path, Path], inputs: dict[Path, Path]) -> object:
    activate_plugins(plugins)
    copies = {path: location for path, location in inputs.items() if location != path}
    with rigkit.lowlevel.PathMapping(copies=copies) if copies else contextlib.nullcontext():
        return call()


class LocalBackend:
    """Runs jobs in `worker_count` processes. Plugin files, and inputs that `store` holds, are read as it has them."""

    def __init__(self, worker_count: int, store: SnapshotStore) -> None:
        self._worker_count = worker_count
        self._store = store
        self._plugin_files = list(rigkit.installed().files)
        self._executor: loky.ProcessPoolExecutor | None = None
        self._locations: dict[Future[object], dict[Path, Path]] = {}

    def get_capacity(self) -> int:
        return 2 * self._worker_count

    def _submit_to_executor(self, *arguments: object) -> Future[object]:
        if self._executor is not None:
            try:
                future: Future[object] = self._executor.submit(_run_job, *arguments)
                return future
            except loky.BrokenProcessPool:
                self.close(kill_workers=True)
        self._executor = loky.ProcessPoolExecutor(
            self._worker_count,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env={name: os.environ.get(name, "1") for name in _THREAD_COUNT_VARIABLES} | _NO_RESTARTS,
        )
        return self._submit_to_executor(*arguments)

    def submit(self, call: Callable[[], object], inputs: Inputs) -> Future[object]:
        plugin_locations = self._store.locate_inputs(self._plugin_files)
        input_locations = self._store.locate_inputs(source for source in inputs if isinstance(source, Path))
        future = self._submit_to_executor(call, plugin_locations, input_locations)
        self._locations[future] = plugin_locations | input_locations
        return future

    def submit_per_machine(self, call: Callable[[], object], inputs: Inputs) -> list[Future[object]]:
        return [self.submit(call, inputs)]

    def get_result(self, future: Future[object]) -> Any:
        error = future.exception()
        if not self._store.is_current(self._locations.pop(future)):
            raise StaleResultError(None if error else future.result())
        if isinstance(error, loky.BrokenProcessPool):
            raise WorkerCrashError from error
        return future.result()

    def close(self, kill_workers: bool) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=kill_workers)
