"""Resuming a sweep: which changes make another experiment, and which files in its directory survive."""

import json
import shutil
from concurrent.futures import Future
from pathlib import Path

import pytest
from pydantic import SecretStr

import rigkit
from rigkit.kit.pool.snapshots import SnapshotStore
from sweep_support import read_lines, read_table


class Level(rigkit.Sensor):
    class Settings(rigkit.Settings):
        gain: float = 1.0
        directory: Path
        password: SecretStr = SecretStr("")

    outputs = {"level": rigkit.Output(rigkit.Scalar)}
    real = False
    on_open = staticmethod(lambda: None)

    def open(self):
        self.on_open()

    def read(self, now):
        return self.settings.gain * float((self.settings.directory / "level.txt").read_text())


class InlineExecutor:
    """Replaces the worker processes, which take most of a small sweep's time."""

    def __init__(self, *arguments, **options):
        pass

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future

    def shutdown(self, kill_workers):
        pass


@pytest.fixture(autouse=True)
def _set_up_sweep(monkeypatch):
    monkeypatch.setattr("loky.ProcessPoolExecutor", InlineExecutor)
    monkeypatch.setattr(rigkit.installed(), "files", [])
    monkeypatch.setenv("GAIN", "2")
    monkeypatch.setenv("PASSWORD", "first-password")
    Path("data").mkdir()
    Path("data/level.txt").write_text("3")


def run_sweep(seeds=1, gain="${GAIN}", out="out", **options):
    level = {"use": Level, "gain": gain, "directory": "data", "password": "${PASSWORD}"}
    return rigkit.sweep({"duration": 0.01, "components": {"level": level}}, seeds=seeds, out=out, **options)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("gain", ["${GAIN}", {"choice": ["${GAIN}", 1]}, {"choice": [1, "${GAIN}"]}])
def test_another_variable_is_another_experiment_but_another_password_is_not(monkeypatch, gain):
    run_sweep(gain=gain)
    monkeypatch.setenv("PASSWORD", "second-password")
    assert len(run_sweep(2, gain).rows) == 2
    files = read_files("out")
    monkeypatch.setenv("GAIN", "4")
    with pytest.raises(rigkit.InputError, match="2 runs that are not in this sweep"):
        run_sweep(3, gain)
    assert read_files("out") == files


def test_an_edit_in_a_data_directory_is_another_experiment_even_at_the_same_size():
    run_sweep(out="data/out")
    assert len(run_sweep(2, out="data/out").rows) == 2
    Path("data/level.txt").write_text("4")
    with pytest.raises(rigkit.InputError, match="not in this sweep"):
        run_sweep(3, out="data/out")


@pytest.mark.slow
def test_each_seed_draws_the_settings_of_a_single_run():
    gain = {"uniform": [1, 2]}
    for row in run_sweep(2, gain, record=True).rows:
        level = {"use": Level, "gain": gain, "directory": "data"}
        plan = rigkit.load({"components": {"level": level}}, seed=row["seed"])
        expected = 3 * plan.parts["level"].component.settings.gain
        assert rigkit.Recording(Path("out", row["folder"]))["level.level"].values[0] == expected


def test_a_table_or_report_that_the_user_changed_is_kept():
    run_sweep()
    assert run_sweep(2).table_path == Path("out/results.csv")
    shutil.copy("out/results.csv", "out/results-2.csv")
    with Path("out/results.csv").open("a") as file:
        file.write("my notes")
    Path("out/report.html").write_text("<p>mine")
    user_files = {name: Path("out", name).read_bytes() for name in ("results.csv", "results-2.csv", "report.html")}
    for seeds in (3, 4):
        result = run_sweep(seeds)
        assert (result.table_path.name, result.report_path.name) == ("results-3.csv", "report-2.html")
        assert len(read_table("out", "results-3.csv")) == seeds
    assert {name: Path("out", name).read_bytes() for name in user_files} == user_files


@pytest.mark.parametrize("content", ['{"id": 1}\n', "my runs"])
def test_another_programs_runs_file_is_refused_and_unchanged(content):
    Path("out").mkdir()
    Path("out/runs.jsonl").write_text(content)
    with pytest.raises(rigkit.InputError, match="not a sweep's run log"):
        run_sweep()
    assert read_files("out") == {Path("out/runs.jsonl"): content.encode()}


def test_a_repeated_run_has_one_line_and_keeps_its_earlier_attempts(monkeypatch):
    def fail():
        raise rigkit.InputError("not ready")

    with monkeypatch.context() as patch:
        patch.setattr(Level, "on_open", staticmethod(fail))
        assert [run_sweep(2).exit_code for _ in range(2)] == [3, 3]
    assert run_sweep(2).exit_code == 0
    records = [json.loads(line) for line in read_lines("out/runs.jsonl")]
    assert [record["summary"]["seed"] for record in records] == [0, 1]
    assert [summary["status"] for summary in records[0]["earlier_attempts"]] == ["error", "error"]


@pytest.mark.slow
def test_a_recording_that_is_not_in_the_run_log_is_kept():
    run_sweep(2, record=True)
    Path("out/runs.jsonl").write_text(read_lines("out/runs.jsonl")[0])
    files = read_files("out/runs")
    assert run_sweep(2, record=True).rows[1]["folder"].endswith("-1-2")
    assert files.items() <= read_files("out/runs").items()


def test_a_second_sweep_in_the_same_directory_is_refused(monkeypatch):
    errors = []

    def start_second_sweep():
        monkeypatch.setattr(Level, "on_open", staticmethod(lambda: None))
        with pytest.raises(rigkit.InputError) as error:
            run_sweep(2)
        errors.append(str(error.value))

    monkeypatch.setattr(Level, "on_open", staticmethod(start_second_sweep))
    run_sweep(2)
    assert errors == ["Another sweep is running in out. Wait until it ends, or choose another --out."]
    assert len(read_lines("out/runs.jsonl")) == 2


def test_an_edited_file_that_is_too_large_to_restore_is_an_error(monkeypatch):
    monkeypatch.setattr("rigkit.kit.pool.snapshots.MAX_BYTES", 0)
    path = Path("data/level.txt").absolute()
    store = SnapshotStore()
    store.capture_input(path)
    locations = store.locate_inputs([path])
    assert store.is_current(locations)
    path.write_text("30")
    assert not store.is_current(locations)
    with pytest.raises(rigkit.InputError, match=r"level\.txt has changed"):
        store.locate_inputs([path])
