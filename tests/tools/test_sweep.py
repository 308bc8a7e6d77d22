"""Sweeps, and `analyze` on many files: in local processes, and on a real Dask cluster on loopback."""

import contextlib
import gc
import json
import os
import re
import signal
import time
import types
from pathlib import Path

import distributed
import numpy as np
import PIL.Image
import psutil
import pytest

import fake_components
import rigkit
from emulation_support import wait_until
from runners import run_cli, run_scan_scenario, start_cli
from sweep_support import PLUGIN, SWEEP_COMMAND, DaskCluster, read_lines, read_table, write_lab


@pytest.fixture(autouse=True)
def _write_lab():
    write_lab()


@pytest.mark.slow
def test_each_row_is_the_run_that_it_names(scan_folder):
    grid = "--grid", "control.force=6,14.9", "--grid", "sweep.path=[[0,0.02]],[[0,-0.02]]"
    options = "--profile", "no-images", "--duration", "11", "--seeds", "2", "--seed", "4", "--out", "out", "--json"
    result = run_cli("sweep", "ultrasound-scan", *grid, *options, code=3)
    rows = read_table("out")
    assert [row["status"] for row in rows] == ["completed"] * 4 + ["safety_stop"] * 4
    assert [row["seed"] for row in rows] == ["4", "5"] * 4
    for row, printed in zip(rows, map(json.loads, result.stdout.splitlines()), strict=True):
        single_run = run_scan_scenario(
            {key: json.loads(row[key]) for key in list(row)[:2]}, duration=11, seed=int(row["seed"])
        )
        assert float(row["force_peak_n"]) == printed["force_peak_n"] == single_run.metrics["force_peak_n"]
        assert row["reason"] == single_run.reason
    assert Path("out/report.html").read_text(encoding="utf-8").count("data:image/png") >= 4


@pytest.mark.slow
def test_a_kernel_is_compiled_once_and_not_by_each_worker():
    Path("lab/count.py").write_text(
        "import os, numba.core.event as event\nfrom rigkit.kit.kernels import kernel\n"
        "@kernel\ndef double(x):\n    return 2 * x\n"
        "def log_compilation():\n    with event.install_recorder('numba:compile') as seen:\n        double(1.0)\n"
        "    print(os.getpid(), len(seen.buffer) > 0, file=open('compiles', 'a'))\n"
    )
    with Path("lab/ramp.py").open("a") as file:
        file.write("\nRamp.open = lambda self: __import__('count').log_compilation()\n")
    run_cli(*SWEEP_COMMAND, "--set", "ramp.pause=0.3", "--seeds", "16", "--workers", "2")
    processes, compiled = zip(*map(str.split, read_lines("compiles")), strict=True)
    assert (len(set(processes)), compiled.count("True")) == (2, 1)


@pytest.mark.slow
def test_failed_and_crashed_runs_lose_no_others_and_text_stays_text():
    behaviours = "ramp.behaviour=normal,crash,'=<script>x</script>'"
    result = run_cli(
        *SWEEP_COMMAND, "--grid", behaviours, "--grid", "ramp.slope=-2,1000", "--workers", "2", "--out", "out", code=3
    )
    rows = read_table("out")
    assert [row["status"] for row in rows] == [
        "completed",
        "safety_stop",
        "error",
        "safety_stop",
        "fault",
        "safety_stop",
    ]
    assert "died" in rows[2]["reason"]
    assert (rows[0]["ramp.slope"], rows[0]["top"], rows[0]["seed.deep"]) == ("-2", "3.0", "-1")
    assert (rows[4]["ramp.behaviour"], rows[0]["'=cmd()"]) == ("'=<script>x</script>", "'@SUM(1)")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "=&lt;script&gt;" in page
    assert "1 completed" in result.stdout


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_worker_and_resumes():
    command = *SWEEP_COMMAND, "--set", "ramp.pause=0.1", "--set", f"ramp.log={Path('log').resolve()}", "--out", "out"
    process = start_cli(*command, "--grid", "ramp.slope=1,2", "--seeds", "12", "--workers", "2")
    wait_until(lambda: len(read_lines("out/runs.jsonl")) >= 3, 120)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=60)  # Its pipes close only when the workers have gone too.
    assert workers
    finished_count = len(read_lines("out/runs.jsonl"))
    started_count = len(read_lines("log"))
    with Path("out/runs.jsonl").open("a") as file:
        file.write('{"format": 1, "finger')
    run_cli(*command, "--grid", "ramp.slope=1,2,3", "--seeds", "12")
    assert 3 <= finished_count < 24
    assert len(read_lines("log")) - started_count == 36 - finished_count
    assert [(row["top"], int(row["seed"])) for row in read_table("out")] == [
        (f"{top}.0", seed) for top in "678" for seed in range(12)
    ]

    before = Path("out/results.csv").read_bytes()
    Path("lab/start.txt").write_text("6")
    assert "not in this sweep" in run_cli(*command, "--grid", "ramp.slope=1,2,3", "--seeds", "12", code=2).stderr
    assert Path("out/results.csv").read_bytes() == before


@pytest.mark.slow
def test_every_run_uses_the_files_as_they_were_when_the_sweep_began():
    log = Path("log").resolve()
    options = "--grid", "ramp.slope=1,2,3", "--set", "ramp.pause=0.5", "--set", f"ramp.log={log}"
    process = start_cli(*SWEEP_COMMAND, *options, "--workers", "1", "--record", "--out", "out")
    wait_until(lambda: read_lines(log), 120)
    Path("lab/start.txt").write_text("7")
    Path("lab/base.yaml").write_text("components: [")
    Path("lab/ramp.yaml").unlink()
    Path("lab/ramp.py").write_text(PLUGIN.replace("OFFSET = 0", "OFFSET = 20"))
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0, errors
    rows = read_table("out")
    assert [row["top"] for row in rows] == ["6.0", "7.0", "8.0"]
    assert "start.txt changed during the sweep" in errors
    assert sorted(Path("out/runs").iterdir()) == sorted(Path("out", row["folder"]) for row in rows)


@pytest.mark.parametrize(
    ("grid", "options", "cause"),
    [
        (["control.force=8,-1,10"], {}, "With control.force=-1"),
        (["control.forse=8,9"], {}, 'Did you mean "force"'),
        (["control.force=8,5,9,5"], {}, "Decimals take a point"),
        (["control.force=8;9"], {}, "valid number"),
        (["control.force"], {}, "expected NAME=A,B"),
        (["control.force=[8,9"], {}, "not valid YAML"),
        (["seed=1,2"], {}, "--seeds"),
        (["control.force=8,9"], {"settings": {"control.force": 7}}, "given twice"),
        ({"control.force": range(200), "sweep.speed": range(200)}, {}, "past the limit"),
        ([], {"seeds": 0}, "at least 1"),
        ([], {"settings": ["duration=null"]}, "Nothing ends"),
        ([], {"workers": 2, "scheduler": "127.0.0.1:1"}, "--workers is for local"),
    ],
)
def test_every_combination_is_checked_before_any_runs(grid, options, cause):
    with pytest.raises(rigkit.InputError, match=cause):
        rigkit.sweep("ultrasound-scan", grid, profiles=["no-images"], out="out", **options)
    assert not list(Path().glob("out/*"))


@pytest.mark.slow
def test_hardware_runs_one_at_a_time_confirmed_recorded_and_only_until_a_failure():
    heater = {"use": fake_components.Heater, "inputs": {"power": "clock.out"}}
    scenario = {
        "rate": 20,
        "duration": 0.2,
        "components": {"clock": {"use": fake_components.Clock, "max_age": 5}, "heater": heater},
    }
    grid = {"heater.refuse": [False, True], "heater.host": ["a", "b"]}
    for options in ({"workers": 2, "yes": True}, {"scheduler": "127.0.0.1:1", "yes": True}):
        with pytest.raises(rigkit.InputError, match="one at a time"):
            rigkit.sweep(scenario, grid, out="out", **options)
    with pytest.raises(rigkit.InputError, match="--yes"):
        rigkit.sweep(scenario, grid, out="out")
    assert not Path("opened").exists()
    result = rigkit.sweep(scenario, grid, out="out", yes=True)
    assert ([row["status"] for row in result.rows], result.exit_code) == (["completed", "completed", "fault"], 3)
    assert len(rigkit.Recording(Path("out", result.rows[0]["folder"]))["heater.applied_power"].values)


@pytest.fixture
def cluster(tmp_path_factory):
    with contextlib.closing(DaskCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.mark.slow
@pytest.mark.extended
def test_dask_gives_the_local_results_with_no_shared_files_and_a_worker_killed(cluster):
    log = Path("log").resolve()
    grid = "--grid", "ramp.slope=1,2,1000", "--seeds", "8", "--set", "ramp.pause=0.2", "--set", f"ramp.log={log}"
    run_cli(*SWEEP_COMMAND, *grid, "--out", "local", code=3)
    log.unlink()
    process = start_cli(*SWEEP_COMMAND, *grid, "--out", "dask", "--scheduler", cluster.address)
    assert "Waiting for a worker" in process.stderr.readline()
    Path("lab").rename("gone")  # The workers can have only what they are sent.
    workers = {worker.pid: worker for worker in (cluster.add_worker(), cluster.add_worker())}
    job_process = psutil.Process(int(wait_until(lambda: read_lines(log)[2:], 120)[0]))
    workers[job_process.ppid()].kill()
    assert len(read_lines(log)) < 16
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 3, errors
    assert len(set(read_lines(log))) == 2
    assert not list(cluster.directory.rglob("rigkit-*"))
    assert Path("dask/results.csv").read_bytes() == Path("local/results.csv").read_bytes()

    # The same worker then takes another command's plugin of the same name, and sends recordings back.
    Path("gone/start.txt").write_text("7")
    options = "--scheduler", cluster.address, "--record", "--out", "kept"
    run_cli("sweep", "gone/ramp.yaml", "--plugin", "gone/ramp.py", *options)
    assert rigkit.Recording(Path("kept", read_table("kept")[0]["folder"]))["ramp.height"].values[0] == 7

    images = _write_images()
    assert _run_analysis(images, "remote", scheduler=cluster.address) == _run_analysis(images, "here", workers=1)


def _match_live_objects(patterns):
    """Return whether each of `patterns` matches a live bytes or string object of this process."""
    gc.collect()
    values = gc.get_referents(*gc.get_objects())
    values += gc.get_referents(*(value for value in values if type(value) in (tuple, dict)))
    buffers = [value.encode(errors="replace") for value in values if type(value) is str and len(value) > 12]
    buffers += [value for value in values if type(value) in (bytes, bytearray)]
    content = b"".join(buffers)
    return [bool(re.search(pattern, content)) for pattern in patterns]


@pytest.mark.slow
@pytest.mark.extended
def test_a_cluster_gets_only_what_runs_need_and_keeps_none_of_it(cluster):
    # The markers are computed, since the cluster's processes read this file's source.
    needed = {"password": "needed" * 3, "data": "5." + "0" * 24 + "7"}
    unneeded = {"password": "hardware" * 3, "data": "another patient" * 2}
    Path("lab/data").mkdir()
    Path("lab/data/start.txt").write_text(needed["data"])
    Path("lab/data/notes.txt").write_text(unneeded["data"])
    Path("lab/ramp.yaml").write_text(
        "extends: base.yaml\n"
        f"components: {{ramp: {{start: data, password: {needed['password']}, slope: '${{SLOPE}}'}}}}\n"
        f"profiles: {{hardware: {{ramp: {{password: {unneeded['password']}}}}}}}\n"
    )
    worker = psutil.Process(cluster.add_worker().pid)
    log = Path("log").resolve()
    client = distributed.Client(cluster.address, set_as_default=False)
    scan_memory = types.FunctionType(_match_live_objects.__code__, {"gc": gc, "re": re, "__name__": "__main__"})

    def find_markers(markers):
        """Return those that are in the memory of the scheduler or worker, and those on their disk."""
        patterns = [f"{marker[:-1]}[{marker[-1]}]".encode() for marker in markers]  # They do not match themselves.
        (in_worker,) = client.run(scan_memory, patterns).values()
        in_scheduler = client.run_on_scheduler(scan_memory, patterns)
        in_memory = {marker for marker, *matches in zip(markers, in_worker, in_scheduler, strict=True) if any(matches)}
        content = b"".join(file.read_bytes() for file in cluster.directory.rglob("*") if file.is_file())
        return in_memory, {marker for marker in markers if marker.encode() in content}

    def start_sweep(name):
        """Return once a run has ended, and the worker has had to copy the data."""
        log.unlink(missing_ok=True)
        Path("lab/data/start.txt").write_text(needed["data"])
        options = "--seeds", "500", "--set", "ramp.pause=0.1", "--set", f"ramp.log={log}", "--out", name
        process = start_cli(*SWEEP_COMMAND, *options, "--scheduler", cluster.address, env={"SLOPE": "2"})
        wait_until(lambda: read_lines(log), 120)
        Path("lab/data/start.txt").write_text("50")
        wait_until(lambda: len(read_lines(f"{name}/runs.jsonl")) >= 2, 120)
        return process

    def is_clean():
        return not worker.children() and not list(cluster.directory.rglob("rigkit-*"))

    with client:
        process = start_sweep("interrupted")
        in_memory, on_disk = find_markers([*needed.values(), *unneeded.values()])
        assert (in_memory, on_disk) == (set(needed.values()), {needed["data"]})
        (copy,) = cluster.directory.rglob("start.txt")
        assert (copy.stat().st_mode & 0o777, copy.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
        assert process.returncode == 130
        assert is_clean()
        assert {row["top"] for row in read_table("interrupted")} == {str(5.0 + 2 + len(needed["password"]))}

        process = start_sweep("killed")
        process.kill()
        process.communicate()
        wait_until(is_clean, 30)
        wait_until(lambda: find_markers(needed.values()) == (set(), set()), 30)

    process = start_sweep("out")
    cluster.scheduler.kill()
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, "has gone" in errors, "Traceback" in errors) == (3, True, False)
    assert len(read_table("out")) == len(read_lines("out/runs.jsonl"))
    wait_until(lambda: not list(cluster.directory.rglob("rigkit-*")), 30)


def _write_images():
    Path("images").mkdir()
    for number in range(40):
        PIL.Image.fromarray(np.full((4, 4), number, np.uint8)).save(f"images/{number}.png")
    Path("images/7.png").write_text("not an image")
    Path("negative.py").write_text(
        "import os, rigkit\nclass Negative(rigkit.Analyzer):\n    inputs = {'image': rigkit.Input(rigkit.Image)}\n"
        "    def analyze(self, image):\n        if image[0, 0] == int(os.environ.get('CRASH_VALUE', 99)):\n"
        "            os._exit(1)\n        return {'random_value': self.rng.random(), 'inverse': 255 - image}\n"
    )
    return "images"


def _run_analysis(images, out, env=None, **options):
    flags = [word for name, value in options.items() for word in (f"--{name}", value)]
    result = run_cli(
        "analyze", "negative", images, "--plugin", "negative.py", "--json", "--out", out, *flags, code=2, env=env
    )
    results = [json.loads(line.replace(f'"{out}/', '"')) for line in result.stdout.splitlines()]
    return results, {file.name: file.read_bytes() for file in Path(out).glob("*.png")}


@pytest.mark.slow
def test_analyze_in_workers_keeps_order_and_survives_an_input_that_kills_one():
    serial, files = _run_analysis(_write_images(), "serial", workers=1)
    parallel, parallel_files = _run_analysis("images", "parallel", {"CRASH_VALUE": "20"}, workers=2)
    assert [record["input"] for record in parallel] == [f"images/{number}.png" for number in range(40)]
    assert "died" in parallel[20]["error"]
    assert parallel[:20] + parallel[21:] == serial[:20] + serial[21:]
    assert parallel_files | {"20_inverse.png": files["20_inverse.png"]} == files
    assert np.asarray(PIL.Image.open("parallel/3_inverse.png"))[0, 0] == 252


@pytest.mark.slow
def test_analyze_starts_workers_only_when_they_save_time(monkeypatch):
    class Sleeper(rigkit.Analyzer):
        class Settings(rigkit.Settings):
            seconds: float

        inputs = {"image": rigkit.Input(rigkit.Image)}

        def analyze(self, image):
            time.sleep(self.settings.seconds)
            return {"process": os.getpid()}

    monkeypatch.setattr("rigkit.kit.pool.count_cores", lambda: 2)
    images = _write_images()
    quick = rigkit.analyze(Sleeper, [images], settings={"seconds": 0})
    slow = rigkit.analyze(Sleeper, [images] * 2, settings={"seconds": 0.1})
    assert {record["process"] for record in quick if "process" in record} == {os.getpid()}
    assert len({record["process"] for record in slow if "process" in record}) > 1
