"""How sweeps scale with workers and with runs."""

import tempfile
from collections.abc import Iterator

import distributed

import rigkit
from measuring import RIGKIT, measure_command, record_calls
from rigkit.tools.sweeping.run_log import RunLog


def _time_scan_sweep(*options: object) -> object:
    with tempfile.TemporaryDirectory() as directory:
        grid = "--grid", "control.force=6,8,10,12", "--grid", "patient.stiffness=500,1000,2000,3000"
        return measure_command(RIGKIT, "sweep", "ultrasound-scan", *grid, "--out", directory, *options)


def _measure_overhead(run_count: int, **options: object) -> float:
    """Return the seconds per run, from the first result to the last, of `run_count` trivial runs."""
    scenario = {"duration": 0.01, "components": {"scene": {"use": "sim.obstacles"}}}
    with tempfile.TemporaryDirectory() as directory, record_calls(RunLog, "add_run") as calls:
        rigkit.sweep(scenario, {"scene.speed": range(run_count // 10)}, seeds=10, out=directory, **options)
    return (calls[-1].start_time - calls[0].start_time) / (run_count - 1)


def rows() -> Iterator[tuple[str, str, str]]:
    for seeds in (1, 10):
        serial = _time_scan_sweep("--seeds", seeds, "--workers", 1)
        parallel = _time_scan_sweep("--seeds", seeds, "--workers", 2)
        ratio = f"{serial.seconds / parallel.seconds:.2f} x one worker's speed"
        yield f"`sweep`, {16 * seeds} scans with pictures, 1 and 2 workers", f"{serial}; {parallel}", ratio
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        for name, options in (("2 processes", {"workers": 2}), ("Dask", {"scheduler": cluster.scheduler_address})):
            overheads = [min(_measure_overhead(count, **options) for _ in range(5)) for count in (100, 1000)]
            text = "; ".join(f"{1000 * seconds:.1f} ms" for seconds in overheads)
            yield f"`rigkit.sweep`, overhead of each of 100 and of 1,000 runs, {name}", text, ""
