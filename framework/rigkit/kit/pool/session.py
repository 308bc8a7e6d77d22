"""A command's presence on a Dask worker: one child process and one private directory, which end with the command."""

import asyncio
import contextlib
import functools
import shutil
import tempfile
import threading

import distributed

import rigkit
from rigkit.kit.pool.job_process import serve_jobs
from rigkit.kit.pool.payloads import Payload

_POLL_INTERVAL = 1.0
"""Seconds between a worker's queries of whether the command is still connected."""
_SCHEDULER_TIMEOUT = 60.0
_EXIT_TIMEOUT = 2.0


class _Session:
    def __init__(self, context: Payload, parent_directory: str) -> None:
        self._context = context
        self._parent_directory = parent_directory
        self._job_lock = threading.Lock()
        self._process_lock = threading.Lock()
        self._process: rigkit.Child | None = None
        self._directory = ""
        self._sent_keys: set[str] = set()
        self._closed = False

    def _start_process(self) -> rigkit.Child | None:
        """Return the child process, which is started if there is none. None after `close`."""
        with self._process_lock:
            if self._process is None and not self._closed:
                self._directory = tempfile.mkdtemp(prefix="rigkit-", dir=self._parent_directory)
                self._sent_keys.clear()
                self._process = rigkit.Child(functools.partial(serve_jobs, self._directory, self._context.data))
            return self._process

    def _stop_process(self) -> None:
        with self._process_lock:
            if self._process is not None:
                self._process.close(_EXIT_TIMEOUT)
                self._process = None
                shutil.rmtree(self._directory, ignore_errors=True)

    def run_job(self, request: Payload, snapshots: tuple[Payload, ...]) -> Payload | None:
        with self._job_lock:
            process = self._start_process()
            if process is None:
                return None
            new_snapshots = [snapshot for snapshot in snapshots if snapshot.key not in self._sent_keys]
            self._sent_keys.update(snapshot.key for snapshot in new_snapshots)
            process.post([payload.data for payload in (request, *new_snapshots)])
            try:
                return Payload(process.receive(threading.TIMEOUT_MAX), request.client_id)
            except rigkit.Fault:
                self._stop_process()
                return None

    def close(self) -> None:
        self._closed = True
        self._stop_process()


_sessions: dict[tuple[str, str], _Session] = {}
"""By worker address and by the task key of the command's context. Several workers may share a process."""


async def close_session(context_key: str, dask_worker: distributed.Worker) -> None:
    """End the process and delete the directory that `dask_worker` has for the command with `context_key`."""
    session = _sessions.get((dask_worker.address, context_key))
    if session is not None:
        await asyncio.to_thread(session.close)
        _sessions.pop((dask_worker.address, context_key), None)


async def _watch_command(context_key: str, worker: distributed.Worker) -> None:
    """Close the session once the scheduler has forgotten `context_key`, as it does when the client disconnects."""
    with contextlib.suppress(OSError, RuntimeError):  # The scheduler is unreachable.
        while (worker.address, context_key) in _sessions:
            states = await asyncio.wait_for(worker.scheduler.get_task_status(keys=[context_key]), _SCHEDULER_TIMEOUT)
            if states[context_key] is None:
                break
            await asyncio.sleep(_POLL_INTERVAL)
    await close_session(context_key, worker)


def run_job(context: Payload, request: Payload, *snapshots: Payload) -> Payload | None:
    """The task that runs one job.

    Args:
        context: The pickled CommandContext.
        request: The pickled JobRequest.
        snapshots: The pickled snapshots of the request's `shared_paths`.

    Returns:
        The pickled JobResponse, or None if the child process died.
    """
    worker = distributed.get_worker()
    new_session = _Session(context, worker.local_directory)
    session = _sessions.setdefault((worker.address, context.key), new_session)
    if session is new_session:
        worker.loop.add_callback(_watch_command, context.key, worker)
    return session.run_job(request, snapshots)
