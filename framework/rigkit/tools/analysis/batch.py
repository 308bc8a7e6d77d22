"""`rigkit.analyze`: expands paths into jobs, runs them and stores their outcomes."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path

import rigkit
from rigkit.kit.reader import Reader
from rigkit.tools.analysis.runner import AnalyzerRunner, Job, Outcome, Record, RunnerConfig
from rigkit.tools.analysis.scheduling import run_in_pool, run_in_process
from rigkit.tools.analysis.store import ResultStore


def _list_jobs(reader: Reader, paths: list[Path], store: ResultStore | None) -> Iterator[Job]:
    for path in paths:
        try:
            sources = reader.group(path)
        except rigkit.InputError as error:
            yield Job(path, str(error))
            continue
        for note in reader.notes():
            print(f"Warning: {note}", file=sys.stderr)
        for source in sources:
            # If `path` is also the output directory, earlier results are among its files.
            if store is None or source == path or not store.is_output(source):
                yield Job(source)


def analyze(
    analyzer: str | type[rigkit.Analyzer],
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    settings: Mapping[str, object] | Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Iterator[Record]:
    """Yield the findings of `analyzer` for each of `inputs`, in order and with the input's path as `input`.

    An input that cannot be read gives an `error`, and the others are still analyzed. With `out`, findings are added to
    `findings.jsonl` in that directory unless it has them already, and images and attachments are saved beside it under
    names that replace no file. `workers` is the number of processes, by default as many as save time. `scheduler` is
    the address of a Dask cluster to use instead.

    Raises InputError if `analyzer` or `settings` is invalid or `out` cannot be written, and Fault if the analyzer fails
    to open.
    """
    config = RunnerConfig(
        analyzer, settings if isinstance(settings, Mapping | str) else list(settings), out is not None
    )
    with rigkit.lowlevel.PathMapping() as path_mapping:
        runner = AnalyzerRunner(config)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]

    def run_jobs(pending_jobs: deque[Job], staging_root: Path | None) -> Generator[Outcome]:
        worker_count = workers
        if scheduler is None and workers in (None, 1):
            worker_count = yield from run_in_process(runner, pending_jobs, may_use_workers=workers is None)
            runner.close()
        if pending_jobs:
            yield from run_in_pool(
                runner,
                list(pending_jobs),
                worker_count=worker_count,
                scheduler=scheduler,
                setting_files=path_mapping.input_paths,
                staging_root=staging_root,
            )

    with contextlib.ExitStack() as stack:
        stack.callback(runner.close)
        store = None
        if out is not None:
            store = stack.enter_context(ResultStore(Path(out), runner.reader, runner.compute_analysis_id()))
        jobs = [store.prepare_job(job) if store else job for job in _list_jobs(runner.reader, paths, store)]
        outcomes = run_jobs(deque(jobs), store.staging_root if store else None)
        stack.callback(outcomes.close)
        printed_warnings: set[str] = set()
        for job, outcome in zip(jobs, outcomes, strict=True):
            for warning in outcome.warnings:
                if warning not in printed_warnings:
                    printed_warnings.add(warning)
                    print(f"Warning: {warning}", file=sys.stderr)
            yield store.add_outcome(job, outcome) if store else outcome.record
