"""Submits jobs to workers, a few at a time, and isolates the job that makes a worker crash."""

import contextlib
import functools
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Self

import rigkit
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.pool.backend import Backend, Inputs, StaleResultError, WorkerCrashError
from rigkit.kit.pool.local import LocalBackend, count_cores
from rigkit.kit.pool.snapshots import SnapshotStore


class CrashedJob(rigkit.Fault):
    """Replaces the result of a job whose process crashed twice, the second time with no other job running."""

    def __init__(self, text: str = "Its process died. It crashed, or ran out of memory.") -> None:
        super().__init__(text)


class Pool:
    """Local processes, or with `scheduler` a Dask cluster. Use it in a `with` block.

    A job finds its inputs and the output directory through `rigkit.find_file`. A cluster receives the inputs, returns
    the files that a job wrote, and deletes both when the block ends or this process dies.

    Args:
        workers: The number of local processes. Defaults to one for each core.
        scheduler: The address of a Dask scheduler.
        files: The files and directories that every job reads.
        out: The output directory.
        store: Snapshots that jobs read instead of the current contents of their inputs, on local workers too.

    Raises:
        InputError: `workers` and `scheduler` are both given, or the scheduler does not answer.
    """

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        files: Iterable[Path] = (),
        out: Path | None = None,
        *,
        store: SnapshotStore | None = None,
    ) -> None:
        if workers is not None and scheduler is not None:
            raise rigkit.InputError("--workers is for local processes. With --scheduler, all its workers are used.")
        self._shared_files = [path.absolute() for path in files]
        self._has_running_jobs = False
        self._cleanup = contextlib.ExitStack()
        store = store or self._cleanup.enter_context(contextlib.closing(SnapshotStore(out)))
        for path in rigkit.installed().files:
            store.capture_input(path)
        self._backend: Backend
        if scheduler is None:
            self._backend = LocalBackend(count_cores(workers), store)
        else:
            require_extra("cluster", "distributed")
            from rigkit.kit.pool.cluster import ClusterBackend

            for path in self._shared_files:
                store.capture_input(path, skip_large=True)
            self._backend = ClusterBackend(scheduler, store, out)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        with self._cleanup:
            # Idle workers exit normally, so that they close what they have opened.
            self._backend.close(kill_workers=self._has_running_jobs or error_type is not None)

    def warm(self, call: Callable[[], object], inputs: Inputs = ()) -> None:
        """Run `call`, which reads `inputs`, in one worker of each machine, so that the others load its kernels."""
        for future in self._backend.submit_per_machine(call, [*self._shared_files, *inputs]):
            with contextlib.suppress(WorkerCrashError, StaleResultError):
                self._backend.get_result(future)

    def finished[Job, Result](
        self,
        function: Callable[[Job], Result],
        jobs: Iterable[Job],
        needs: Callable[[Job], Inputs] | None = None,
        *,
        on_discard: Callable[[Result], None] | None = None,
    ) -> Iterator[tuple[Job, Result | CrashedJob]]:
        """Yield each job with `function(job)`, in the order in which they finish.

        Args:
            function: Runs in a worker. Its exception is raised here.
            jobs: Is consumed only as fast as workers become free.
            needs: Returns the inputs of one job, apart from the pool's `files`.
            on_discard: Receives a local result that is discarded because an input changed. The job is repeated.
        """
        pending_jobs = iter(jobs)
        finished_futures = queue.SimpleQueue[Future[object]]()
        running_jobs: dict[Future[object], Job] = {}
        crashed_jobs: list[Job] = []
        is_isolating = False

        def submit_job(job: Job) -> None:
            inputs = [*self._shared_files, *(needs(job) if needs else ())]
            future = self._backend.submit(functools.partial(function, job), inputs)
            running_jobs[future] = job
            future.add_done_callback(finished_futures.put)

        had_running_jobs = self._has_running_jobs
        self._has_running_jobs = True
        while True:
            if not running_jobs:
                is_isolating = bool(crashed_jobs)
                if is_isolating:
                    submit_job(crashed_jobs.pop(0))
            if not (crashed_jobs or is_isolating):
                for job in itertools.islice(pending_jobs, max(self._backend.get_capacity() - len(running_jobs), 0)):
                    submit_job(job)
            if not running_jobs:
                break
            future = finished_futures.get()
            job = running_jobs.pop(future)
            try:
                result = self._backend.get_result(future)
            except StaleResultError as error:
                if on_discard is not None and error.result is not None:
                    on_discard(error.result)
                submit_job(job)
                continue
            except WorkerCrashError:
                if not is_isolating:
                    crashed_jobs.append(job)
                    continue
                result = CrashedJob()
            yield job, result
        self._has_running_jobs = had_running_jobs

    def in_order[Job, Result](
        self, function: Callable[[Job], Result], jobs: Iterable[Job], needs: Callable[[Job], Inputs] | None = None
    ) -> Iterator[Result | CrashedJob]:
        """Yield the results that `finished` does, in the order of `jobs`."""
        buffered_results = {}
        next_index = 0
        outcomes = self.finished(
            lambda indexed_job: function(indexed_job[1]),
            enumerate(jobs),
            needs and (lambda indexed_job: needs(indexed_job[1])),
        )
        for (index, _), result in outcomes:
            buffered_results[index] = result
            while next_index in buffered_results:
                yield buffered_results.pop(next_index)
                next_index += 1


def map_jobs[Job, Result](
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    workers: int | None = None,
    scheduler: str | None = None,
    *,
    files: Iterable[Path] = (),
    out: Path | None = None,
    warm: Callable[[], object] = int,
) -> Iterator[Result]:
    """Yield `function(job)` for each of `jobs`, in order. With one worker, the jobs run in this process.

    `warm` is passed to `Pool.warm`, and the other options to `Pool`. Raises Fault if a job crashes its worker.
    """
    if scheduler is None:
        workers = min(count_cores(workers), len(jobs))
        if workers <= 1:
            yield from map(function, jobs)
            return
    with Pool(workers, scheduler, files, out) as pool:
        pool.warm(warm)
        for result in pool.in_order(function, jobs):
            if isinstance(result, CrashedJob):
                raise rigkit.Fault("A worker process died. Is there enough memory for this many --workers?")
            yield result
