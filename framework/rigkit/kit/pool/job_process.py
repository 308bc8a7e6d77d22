"""The child process in which a Dask worker runs one command's jobs.

Plugins, models, caches and passwords exist only in this process, so they leave the worker's memory when it exits.
"""

import contextlib
import os
import pickle
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import cloudpickle

import rigkit
from rigkit.kit.pool.plugins import activate_plugins
from rigkit.kit.pool.snapshots import Contents, Snapshot, SnapshotStore, read_contents

_IDLE_EXIT_TIMEOUT = 0.2
"""Seconds after the end of its input at which the process is considered busy, and exits without finishing its job."""


class CommandContext(NamedTuple):
    """What all the jobs of one command share. Paths are those of the user's machine."""

    version: str
    working_directory: Path
    output_directory: Path | None
    plugin_files: list[Path]


class JobRequest(NamedTuple):
    pickled_call: bytes
    """It is unpickled after the plugins have been loaded, since it may refer to them."""
    shared_paths: list[Path]
    """The inputs whose snapshots are sent once for all jobs."""
    snapshots: list[Snapshot]
    """The inputs of this job alone, which are deleted when it ends."""


class JobResponse(NamedTuple):
    result: object
    output_files: Contents
    error: Exception | None = None


def _call_job(request: JobRequest, context: CommandContext, locations: dict[Path, Path]) -> JobResponse:
    with tempfile.TemporaryDirectory(prefix="output-") as output_directory:
        copies = {path: location for path, location in locations.items() if location != path}
        if context.output_directory is not None:
            copies[context.output_directory] = Path(output_directory)
        try:
            activate_plugins({path: locations[path] for path in context.plugin_files})
            with rigkit.lowlevel.PathMapping(context.working_directory, copies):
                result = pickle.loads(request.pickled_call)()
            return JobResponse(result, read_contents(Path(output_directory)))
        except Exception as error:
            return JobResponse(None, {}, error)


def _run_job(request: JobRequest, context: CommandContext, shared_store: SnapshotStore) -> JobResponse:
    """Run the job, and repeat it if an input on a shared disk was edited meanwhile."""
    with contextlib.closing(SnapshotStore()) as job_store:
        for snapshot in request.snapshots:
            job_store.add_snapshot(snapshot)
        while True:
            shared_locations = shared_store.locate_inputs(request.shared_paths)
            job_locations = job_store.locate_inputs(job_store.snapshots)
            response = _call_job(request, context, shared_locations | job_locations)
            if shared_store.is_current(shared_locations) and job_store.is_current(job_locations):
                return response


def _handle_message(message: list[bytes], context: CommandContext, shared_store: SnapshotStore) -> bytes:
    """Return the pickled JobResponse to `message`: a pickled JobRequest, then the shared snapshots that are new."""
    try:
        if context.version != version("rigkit"):
            raise rigkit.InputError(
                f"A worker has rigkit {version('rigkit')}, and this is {context.version}. Install the same on each."
            )
        request, *snapshots = map(pickle.loads, message)
        for snapshot in snapshots:
            shared_store.add_snapshot(snapshot)
        response = _run_job(request, context, shared_store)
        if response.error is not None:
            raise response.error
        return bytes(cloudpickle.dumps(response))
    except (rigkit.InputError, rigkit.Fault) as error:
        return bytes(cloudpickle.dumps(JobResponse(None, {}, error)))
    except Exception as error:
        fault = rigkit.Fault(f"The cluster could not run a job. {rigkit.lowlevel.format_error(error)}")
        return pickle.dumps(JobResponse(None, {}, fault))


def serve_jobs(
    directory: str, pickled_context: bytes, messages: Iterator[list[bytes]], reply: Callable[[bytes], None]
) -> None:
    """Answer `messages` until they end, as they also do if the worker is killed, and then delete `directory`."""
    os.umask(0o077)
    tempfile.tempdir = os.environ["TMPDIR"] = directory
    # What a plugin prints would stay in the worker's log.
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)
    inbox = queue.SimpleQueue[list[bytes] | None]()
    stopped = threading.Event()

    def receive_messages() -> None:
        for message in messages:
            inbox.put(message)
        inbox.put(None)
        is_idle = stopped.wait(_IDLE_EXIT_TIMEOUT)
        shutil.rmtree(directory, ignore_errors=True)
        if not is_idle:
            os._exit(1)

    receiver = threading.Thread(target=receive_messages, daemon=True)
    receiver.start()
    context = pickle.loads(pickled_context)
    shared_store = SnapshotStore()
    for message in iter(inbox.get, None):
        response = _handle_message(message, context, shared_store)
        with contextlib.suppress(OSError):  # The worker has died, and the receiver is about to delete the directory.
            reply(response)
    stopped.set()
    receiver.join()
