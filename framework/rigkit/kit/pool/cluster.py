"""Sends jobs to a Dask scheduler with the files that they read, and saves the files that they write."""

import contextlib
import itertools
import logging
import pickle
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import distributed
from distributed.comm.addressing import get_address_host

import rigkit
from rigkit.kit.pool import payloads, session
from rigkit.kit.pool.backend import Inputs, WorkerCrashError
from rigkit.kit.pool.job_process import CommandContext, JobRequest, JobResponse
from rigkit.kit.pool.payloads import Payload
from rigkit.kit.pool.snapshots import SnapshotStore, capture_snapshot, create_private_file

_TIMEOUT = 10
"""Seconds to wait for the scheduler to accept the connection, and for the workers to delete the command's files."""
_WORKER_POLL_INTERVAL = 1.0


def _save_output(path: Path, content: bytes) -> None:
    """Write a file that a job returned. If another file is at `path`, use the first free numbered name."""
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        with rigkit.lowlevel.convert_write_errors(candidate):
            if not candidate.exists():
                create_private_file(candidate, content)
            elif not (candidate.is_file() and candidate.read_bytes() == content):
                continue
        if candidate != path:
            print(f"Warning: {path} exists, so the worker's version is saved as {candidate.name}.", file=sys.stderr)
        return


class ClusterBackend:
    """Runs jobs on the workers of the scheduler at `address`.

    A snapshot in `store` is sent once, when the first job needs it. Any other input is sent with its job. Files that
    a job writes to `output_directory` are saved there on this machine.
    """

    def __init__(self, address: str, store: SnapshotStore, output_directory: Path | None) -> None:
        self._address = address
        self._store = store
        self._output_directory = output_directory
        self._plugin_files = [path for path in rigkit.installed().files if path in store.snapshots]
        self._snapshot_futures: dict[Path, distributed.Future[Payload]] = {}
        self._job_capacity = 0
        self._next_worker_poll = 0.0
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # Each failure is raised as well.
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            self._client = distributed.Client(address, timeout=_TIMEOUT, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise rigkit.InputError(f"--scheduler {address}: no Dask scheduler answers there. {error}") from error
        try:
            self._client.run_on_scheduler(payloads.erase_after_disconnect, self._client.id, wait=False)
        except Exception as error:
            self._client.close()
            raise rigkit.InputError(
                f"--scheduler {address}: it needs rigkit {version('rigkit')}. {rigkit.lowlevel.format_error(error)}"
            ) from error
        absolute_output = output_directory and output_directory.absolute()
        self._context_future = self._upload_payload(
            CommandContext(version("rigkit"), Path.cwd(), absolute_output, self._plugin_files)
        )
        self._executor = self._client.get_executor(pure=False)

    def _upload_payload(self, value: object) -> distributed.Future[Payload]:
        payload = Payload(pickle.dumps(value), self._client.id)
        future: distributed.Future[Payload] = self._client.submit(payloads.hold_payload, payload, key=payload.key)
        return future

    def _list_workers(self) -> list[str]:
        try:
            return list(self._client.nthreads())
        except (OSError, RuntimeError) as error:
            raise self._create_disconnect_error() from error

    def _create_disconnect_error(self) -> rigkit.Fault:
        return rigkit.Fault(f"The Dask scheduler at {self._address} has gone.")

    def get_capacity(self) -> int:
        """Return more jobs than the workers can run at once, so that an adaptive cluster scales up."""
        if time.monotonic() > self._next_worker_poll:
            self._job_capacity = 8 + 4 * len(self._list_workers())
            self._next_worker_poll = time.monotonic() + _WORKER_POLL_INTERVAL
        return self._job_capacity

    def _build_arguments(self, call: Callable[[], object], inputs: Inputs) -> list[object]:
        """Return the arguments of `session.run_job`."""
        if self._client.status != "running":
            raise self._create_disconnect_error()
        request = JobRequest(cloudpickle.dumps(call), list(self._plugin_files), [])
        for source in inputs:
            if isinstance(source, Path) and source.absolute() in self._store.snapshots:
                request.shared_paths.append(source.absolute())
            elif snapshot := capture_snapshot(source, self._store.output_directory, skip_large=True):
                request.snapshots.append(snapshot)
        for path in set(request.shared_paths) - self._snapshot_futures.keys():
            self._snapshot_futures[path] = self._upload_payload(self._store.snapshots[path])
        snapshot_futures = [self._snapshot_futures[path] for path in dict.fromkeys(request.shared_paths)]
        return [self._context_future, Payload(pickle.dumps(request), self._client.id), *snapshot_futures]

    def submit(self, call: Callable[[], object], inputs: Inputs) -> Future[object]:
        future: Future[object] = self._executor.submit(session.run_job, *self._build_arguments(call, inputs))
        return future

    def submit_per_machine(self, call: Callable[[], object], inputs: Inputs) -> list[Future[object]]:
        worker_by_host = {get_address_host(worker): worker for worker in self._list_workers()}
        if not worker_by_host:
            future = self.submit(call, inputs)
            print(f"Waiting for a worker to join {self._address}.", file=sys.stderr, flush=True)
            return [future]
        arguments = self._build_arguments(call, inputs)
        executors = [
            self._client.get_executor(workers=[worker], allow_other_workers=True, pure=False)
            for worker in worker_by_host.values()
        ]
        return [executor.submit(session.run_job, *arguments) for executor in executors]

    def get_result(self, future: Future[object]) -> Any:
        try:
            payload = future.result()
        except CancelledError as error:
            raise self._create_disconnect_error() from error
        except distributed.KilledWorker as error:
            raise WorkerCrashError from error
        except Exception as error:
            raise rigkit.Fault(f"The cluster could not run a job. {rigkit.lowlevel.format_error(error)}") from error
        if not isinstance(payload, Payload):
            raise WorkerCrashError
        response: JobResponse = pickle.loads(payload.data)
        if response.error is not None:
            raise response.error
        if self._output_directory is not None:
            for name, content in response.output_files.items():
                _save_output(self._output_directory / name, content)
        return response.result

    def close(self, kill_workers: bool) -> None:
        """Wait until the workers have deleted the command's files. A worker that is not reached does so by itself."""
        client = self._client
        try:
            if client.status == "running":
                with contextlib.suppress(OSError, RuntimeError, CancelledError):
                    client.sync(self._remove_command_data, callback_timeout=_TIMEOUT)
        finally:
            client.close()

    async def _remove_command_data(self) -> None:
        # This also cancels every job, since each depends on the context, so that none starts a new session.
        await self._client.cancel([self._context_future, *self._snapshot_futures.values()])
        await self._client.run(session.close_session, self._context_future.key, on_error="ignore")
        await self._client.run_on_scheduler(payloads.erase_payloads, self._client.id)
