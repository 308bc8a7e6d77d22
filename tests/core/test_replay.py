"""Replay, and the other ways of reading a run."""

import csv
import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

import fake_components
import onnx_models
import rigkit
from runners import run_cli, run_scan_scenario, start_cli, step_to, wait_until_recorded

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
LAB = """
import time
import rigkit
from rigkit import Input, Output, Scalar

class Noise(rigkit.Sensor):
    outputs = {"out": Output(Scalar)}
    def open(self):
        open("opened", "x").close()
    def read(self, now):
        return rigkit.Sample(time.perf_counter() % 1, now - 0.003)

class SlowMean(rigkit.Analyzer):
    inputs, outputs = {"x": Input(Scalar, stamped=True)}, {"mean": Output(Scalar)}
    def reset(self, seed):
        self.mean = 0.0
    def analyze(self, now, x):
        time.sleep(0.05 * x.value)
        self.mean += 0.3 * (x.value + x.stamp + now + self.rng.normal() - self.mean)
        return self.mean if self.rng.random() < 0.8 else None

class Pusher(rigkit.Policy):
    inputs, outputs = {"mean": Input(Scalar), "last": Input(Scalar)}, {"out": Output(Scalar)}
    def act(self, now, mean, last):
        return mean * now + last / 2

class Valve(rigkit.Actuator):
    inputs, real = {"x": Input(Scalar)}, False
    def write(self, x):
        return x / 3
    def stop(self, now):
        return True
"""
WALL = """
rate: 200
components:
  noise: {use: noise, max_age: 5}
  slow: {use: slow_mean, max_age: 5, inputs: {x: noise.out}}
  pusher: {use: pusher, rate: 70, inputs: {mean: slow.mean, last: valve.applied_x}}
  valve: {use: valve, inputs: {x: pusher.out}}
"""


def run_cli_replay(*arguments, code=0):
    return json.loads(run_cli("replay", *arguments, "--json", code=code).stdout)


@pytest.fixture
def lab():
    Path("my lab.py").write_text(LAB)
    Path("wall.yaml").write_text(WALL)
    return ["--plugin", "my lab.py"]


@pytest.mark.slow
def test_scan_replays_bit_for_bit_from_a_moved_directory_without_its_devices_files():
    Path("trace.csv").write_text("time,z\n0,0\n2,0.01\n4,0\n")
    summary = run_scan_scenario({"patient.breathing": {"file": "trace.csv"}}, duration=8, out="run")
    Path("trace.csv").unlink()
    shutil.move("run", "elsewhere")
    result = run_cli_replay("elsewhere")
    computed = rigkit.Recording("elsewhere").read("contact.wrench", "align.wrench", "sweep.twist", "control.twist")
    assert (result["identical"], result["tick"], result["notes"]) == (True, None, [])
    assert (result["ticks"], result["samples"]) == (summary.ticks, sum(len(s.ticks) for s in computed.values()))
    assert result["metrics"] == summary.metrics


@pytest.mark.slow
def test_wall_time_run_with_a_worker_in_the_control_path_replays_and_opens_nothing(lab):
    run_cli("run", "wall.yaml", *lab, "--duration", 1.5, "--no-report", "--out", "run")
    Path("opened").unlink()
    result = run_cli_replay("run", *lab)
    assert result["identical"]
    assert result["samples"] > 20
    assert not Path("opened").exists()
    assert "--plugin" in run_cli("replay", "run", code=2).stderr

    Path("my lab.py").write_text(LAB.replace("last / 2", "last / 2 + 1e-15 * (now > 1)"))
    result = run_cli_replay("run", *lab, code=1)
    commands = rigkit.Recording("run")["pusher.out"]
    assert (result["signal"], result["tick"]) == ("pusher.out", commands.ticks[commands.times > 1][0])
    assert "the code of pusher (pusher) has changed" in result["notes"]


@pytest.mark.slow
@posix
def test_killed_run_replays_as_far_as_it_goes(lab):
    process = start_cli("run", "wall.yaml", *lab, "--out", "run")
    wait_until_recorded("run", 1)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    result = run_cli_replay("run", *lab)
    assert result["identical"]
    assert result["samples"] > 10
    assert "cut short" in result["notes"][0]


FAULTS = [
    f"{name}:{fault_kind}"
    for name in ("wrist", "arm", "contact", "sweep", "control")
    for fault_kind in ("freeze", "nan", "crash")
]


@pytest.mark.slow
@settings(max_examples=14)
@given(st.sampled_from([*FAULTS, "metrics:crash", "arm:disconnect"]), st.integers(0, 400))
def test_run_that_ended_in_any_fault_at_any_time_replays(tmp_path_factory, fault, hundredths):
    directory = tmp_path_factory.mktemp("run")
    plan = rigkit.load("ultrasound-scan", profiles=["no-images"], settings={"settle": 1}, duration=5)
    summary = rigkit.Rig(plan, faults=[f"{fault}@{hundredths / 100}"], out=directory).run()
    result = rigkit.replay(directory)
    assert summary.exit_code == 3 or "sweep.twist gave no sample" in summary.warnings[0]
    assert (result.identical, result.notes, result.metrics) == (True, [], summary.metrics)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"control.force": 14.9}, {"sweep.repeat": False, "sweep.path": [[0, 0.01]]}])
def test_run_that_a_limit_or_a_policy_ended_replays(settings):
    assert run_scan_scenario(settings, out="run").stop_s < 10
    assert rigkit.replay("run").identical


@pytest.mark.slow
def test_another_tuning_shows_what_it_would_have_commanded():
    run_scan_scenario({"control.law": "fixed", "control.mass": 0, "patient.breathing": None}, duration=6, out="run")
    result = run_cli_replay("run", "--set", "control.damping=666", "--out", "other", code=1)
    before, after = (rigkit.Recording(directory)["control.twist"] for directory in ("run", "other"))
    assert (result["signal"], result["tick"]) == ("control.twist", before.ticks[0])
    assert list(result["differences"]) == ["control.twist"]
    assert after.values[:, 2] == pytest.approx(before.values[:, 2] / 2)
    assert result["differences"]["control.twist"]["largest"] == pytest.approx(np.abs(before.values[:, 2]).max() / 2)
    removed = rigkit.replay("run", settings={"control": None})
    assert (removed.identical, removed.signal) == (False, "control.twist")
    assert "itself a replay" in run_cli("replay", "other", code=2).stderr
    assert "only policies and analyzers" in run_cli("replay", "run", "--set", "arm.lag=0", code=2).stderr


def test_changed_model_is_named_and_one_that_moved_with_the_run_is_found():
    Path("project").mkdir()
    policy = {
        "use": "onnx",
        "model": onnx_models.save_linear_model("project/m.onnx", [[2]]),
        "inputs": {"obs": "s.out"},
    }
    fake_components.run_scenario(
        {"duration": 0.1, "components": {"s": {"use": fake_components.Script}, "policy": policy}}, out="project/runs/1"
    )
    shutil.move("project", "archive")
    assert rigkit.replay("archive/runs/1").identical
    onnx_models.save_linear_model("archive/m.onnx", [[3]])
    result = rigkit.replay("archive/runs/1")
    assert (result.tick, result.recorded, result.replayed) == (1, pytest.approx(0.02), pytest.approx(0.03))
    assert result.notes[0].startswith("policy.model has changed")


def test_images_and_events_replay():
    Path("pictures").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (5, 20, 30, 3), np.uint8)):
        PIL.Image.fromarray(pixels).save(f"pictures/{index}.png")
    look = {"use": "stats.picture", "rate": 7, "inputs": {"image": "photos.image"}}
    fake_components.run_scenario(
        {"components": {"photos": {"use": "files.pictures", "folder": "pictures"}, "look": look}}, out="run"
    )
    result = rigkit.replay("run")
    assert (result.identical, result.samples) == (True, 15)


@pytest.mark.slow
def test_policy_that_now_fails_is_a_difference():
    class Broken(fake_components.Sum):
        def act(self, now, a):
            return a / (now < 0.5)

    fake_components.run_scenario(fake_components.make_chain_scenario(), out="run")
    Path("mine.py").write_text("import fake_components\nclass Sum(fake_components.Sum):\n    pass")
    assert rigkit.replay("run", classes=[fake_components.Sum]).identical
    assert "Identical" in run_cli("replay", "run", "--plugin", "mine.py").stdout
    result = rigkit.replay("run", settings={"sum.use": Broken})
    assert (result.identical, result.tick) == (False, 50)
    assert "ZeroDivisionError" in result.notes[-1]


@pytest.mark.slow
@posix
def test_gap_is_named(monkeypatch, children):
    monkeypatch.setattr("rigkit._core.recording.recorder.BACKLOG", 2)
    scenario = fake_components.make_chain_scenario({"max_age": 5}, duration=2)
    scenario["components"]["bulk"] = {
        "use": fake_components.Script,
        "kind": rigkit.Vector,
        "says": lambda now: np.zeros(5000),
    }
    with rigkit.Rig(scenario, out="run", realtime=True) as rig:
        (writer,) = [child for child in children() if child.status() != "zombie"]
        step_to(rig, 0.3)
        writer.suspend()
        step_to(rig, 1.2)
        writer.resume()
        step_to(rig, 1.6)
    result = rigkit.replay("run", classes=[fake_components.Sum])
    assert (result.identical, result.tick) == (False, None)
    assert result.samples > 0
    assert "has a gap from tick" in result.notes[0]


@pytest.mark.parametrize("region", ["data", "framing"])
def test_damage_is_named(scan_folder, region):
    data = bytearray((scan_folder / "recording.mcap").read_bytes())
    chunks = make_reader(io.BytesIO(data)).get_summary().chunk_indexes
    chunk = max(chunks[1:], key=lambda index: index.chunk_length)
    offset = chunk.chunk_start_offset + (chunk.chunk_length // 2 if region == "data" else 0)
    data[offset : offset + 100] = bytes(100)
    Path("recording.mcap").write_bytes(data)
    result = rigkit.replay(".")
    assert (result.identical, result.tick) == (False, None)
    assert "damaged" in result.notes[0]
    assert f"from {chunk.message_start_time / 1e9:.3f} to {chunk.message_end_time / 1e9:.3f} s" in result.notes[1]


@pytest.mark.slow
def test_export_gives_the_recorded_numbers_exactly_and_never_overwrites(scan_folder):
    shutil.copytree(scan_folder, "run")
    run_cli("export", "run", "--to", "csv")
    recorded = rigkit.Recording("run").read()
    for name in ("arm.pose", "arm.joints", "patient.tilt", "wrist.wrench"):
        assert (np.loadtxt(f"run/csv/{name}.csv", delimiter=",", skiprows=1) == np.column_stack(recorded[name])).all()
    assert Path("run/csv/wrist.wrench.csv").read_text().startswith("tick,time_s,stamp_s,fx,fy,fz,tx,ty,tz\n")
    *_, last = csv.DictReader(Path("run/csv/camera.image.csv").read_text().splitlines())
    assert PIL.Image.open(Path("run/csv", last["file"])).size == (320, 240)
    assert rigkit.export("run", "csv").name == "csv-2"
    assert "never overwrites" in run_cli("export", "run", "--to", "csv", "--out", "run", code=2).stderr
    assert "Choose from: csv" in run_cli("export", "run", "--to", "parquet", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("words", "cell"), [("=1+1", "'=1+1"), (" @x", "' @x"), ('a,"b"\n肝', 'a,"b"\n肝')])
def test_exported_text_stays_text(words, cell):
    fake_components.run_scenario(
        {"duration": 0.01, "components": {"t": {"use": fake_components.Talker, "words": words}}}, out="run"
    )
    with (rigkit.export("run", "csv") / "t.words.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["value"] == cell
