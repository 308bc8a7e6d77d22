"""Time and memory, of a call and of a whole command."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import psutil

RIGKIT = str(Path(sys.executable).with_name("rigkit"))


def measure_minimum_time(function: Callable[[], object], calls: int = 1, rounds: int = 5) -> float:
    """Return the minimum over `rounds` of the seconds per call."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        for _ in range(calls):
            function()
        times.append((time.perf_counter() - began) / calls)
    return min(times)


def measure_interleaved(*functions: Callable[[], object], calls: int = 1, rounds: int = 7) -> list[float]:
    """Return each function's minimum seconds per call. They alternate, so that machine load affects all equally."""
    times = [[measure_minimum_time(function, calls, 1) for function in functions] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


class Call(NamedTuple):
    start_time: float
    seconds: float


@contextlib.contextmanager
def record_calls(owner: object, name: str) -> Iterator[list[Call]]:
    """Record each call of one of a class's or module's functions."""
    function = getattr(owner, name)
    calls = []

    def call_timed(*arguments: object, **options: object) -> object:
        began = time.perf_counter()
        result = function(*arguments, **options)
        calls.append(Call(began, time.perf_counter() - began))
        return result

    with patch.object(owner, name, call_timed):
        yield calls


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.{2 if self.seconds < 3 else 1}f} s, {self.megabytes:.0f} MB"


def measure_command(*command: object) -> Cost:
    """Return the wall time, and the peak of the resident memory of the process and its children together."""
    began = time.perf_counter()
    peak = 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    processes = [process]
    poll_count = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            if (poll_count := poll_count + 1) % 10 == 1:
                processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in processes if member.is_running()))
        time.sleep(0.02)
    assert process.returncode == 0, command
    return Cost(time.perf_counter() - began, peak / 2**20)
