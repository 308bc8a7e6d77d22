"""Distributes jobs between this process and workers, and yields their outcomes in order."""

import functools
import os
import pickle
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from rigkit.tools.analysis.runner import AnalyzerRunner, Job, Outcome, make_error_record

_PROCESS_START_SECONDS = 0.6
_MAX_BATCH_SIZE = 16
_ASSUMED_CLUSTER_SIZE = 8


@functools.lru_cache(maxsize=1)
def _get_worker_runner(pickled_config: bytes) -> AnalyzerRunner:
    _, config = pickle.loads(pickled_config)
    runner = AnalyzerRunner(config)
    runner.open()
    return runner


def _run_batch(pickled_config: bytes, batch: list[Job]) -> list[Outcome]:
    return [_get_worker_runner(pickled_config).run_job(job, is_grouped=False) for job in batch]


def run_in_process(runner: AnalyzerRunner, jobs: deque[Job], may_use_workers: bool) -> Generator[Outcome, None, int]:
    """Pop and run `jobs`. If `may_use_workers`, stop once workers would finish sooner, and return how many to start."""
    open_time = time.perf_counter()
    runner.open()
    startup_seconds = wall_seconds = cpu_seconds = 0.0
    for index in range(len(jobs)):
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        outcome = runner.run_job(jobs.popleft())
        if index == 0:
            startup_seconds = time.perf_counter() - open_time + _PROCESS_START_SECONDS
        else:
            wall_seconds += time.perf_counter() - wall_start
            cpu_seconds += time.process_time() - cpu_start
        yield outcome
        if not may_use_workers or wall_seconds <= 0.1:
            continue
        remaining_seconds = wall_seconds / index * len(jobs)
        useful_count = min(int(remaining_seconds / startup_seconds / 1.5), len(jobs))
        if useful_count > 1:
            from rigkit.kit.pool import count_cores

            # An analyzer with threads of its own may be using the cores already.
            worker_count = min(useful_count, count_cores())
            if worker_count > 1.5 * max(cpu_seconds / wall_seconds, 1):
                return worker_count
            may_use_workers = False
    return 1


def run_in_pool(
    runner: AnalyzerRunner,
    jobs: list[Job],
    *,
    worker_count: int | None,
    scheduler: str | None,
    setting_files: Iterable[Path],
    staging_root: Path | None,
) -> Iterator[Outcome]:
    """Run `jobs` in `worker_count` local processes, or on the Dask cluster of `scheduler`.

    A cluster receives `setting_files`, and returns what the jobs write below `staging_root`.
    """
    import cloudpickle

    from rigkit.kit.pool import CrashedJob, FileSelection, Pool

    # The nonce keeps a cluster's worker from reusing the runner, and so the model, of an earlier command.
    run_batch = functools.partial(_run_batch, cloudpickle.dumps((os.urandom(8), runner.config)))

    def select_files(source: Path) -> Path | FileSelection:
        stored_path = runner.reader.stored(source)
        for path in dict.fromkeys((source, stored_path)) if scheduler is not None else ():
            if files := runner.reader.list_files(path):
                return FileSelection(path, files)
        return stored_path

    def list_input_paths(batch: list[Job]) -> list[Path | FileSelection]:
        return [select_files(job.source) for job in batch if not job.error]

    def run_batches(batches: list[list[Job]]) -> Iterator[Outcome]:
        for batch, result in zip(batches, pool.in_order(run_batch, batches, list_input_paths), strict=True):
            if not isinstance(result, CrashedJob):
                yield from result
            elif len(batch) > 1:
                yield from run_batches([[job] for job in batch])
            else:
                yield Outcome(make_error_record(batch[0].source, str(result)))

    batch_size = min(len(jobs) // (16 * max(worker_count or _ASSUMED_CLUSTER_SIZE, 1)) + 1, _MAX_BATCH_SIZE)
    with Pool(worker_count, scheduler, setting_files, staging_root) as pool:
        yield from run_batches([jobs[start : start + batch_size] for start in range(0, len(jobs), batch_size)])
