"""Damage to a recording never changes a value in silence, and every consumer says what is missing."""

import io
import json
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

import fake_components
import rigkit
from emulation_support import wait_until
from runners import run_cli, start_cli

MUTATION_COUNT = 1000


class Counter(rigkit.Analyzer):
    inputs = {"value": rigkit.Input(rigkit.Scalar)}
    quick = True
    increment = 1

    def reset(self, seed):
        self.total = 0

    def analyze(self, value):
        self.total += self.increment

    def metrics(self):
        return {"total": self.total, "by_index": {1: (float("nan"), 0.1)}}


CLASSES = [fake_components.Sum, Counter]


@pytest.fixture(scope="module")
def intact_run(tmp_path_factory):
    """A run of 100 ticks that is slow enough for the writer to flush about 15 chunks."""
    directory = tmp_path_factory.mktemp("intact")
    scenario = fake_components.make_chain_scenario()
    scenario["components"]["counter"] = {"use": Counter, "inputs": {"value": "sum.out"}}
    scenario["limits"] = [{"signal": "sum.out", "max": 15}]
    with rigkit.Rig(scenario, out=directory) as rig:
        while rig.step():
            time.sleep(0.012)
    assert rig.summary.status == "completed"
    return directory


@pytest.fixture
def intact_bytes(intact_run):
    return (intact_run / "recording.mcap").read_bytes()


def read_reference_messages(data):
    """Return the MCAP library's view of the file, in the form of `Recording.messages`."""
    return [
        (channel.metadata["signal"], message.sequence, message.log_time, message.publish_time, message.data)
        for _, channel, message in make_reader(io.BytesIO(data)).iter_messages(log_time_order=False)
    ]


def list_chunks(data):
    return make_reader(io.BytesIO(data)).get_summary().chunk_indexes


def flip_bit(data, offset, bit=0):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


def mutate_bytes(data, generator):
    mutation = generator.choice(["flip", "flip", "truncate", "flip and truncate", "zero", "delete"])
    offset = generator.randrange(len(data))
    end = min(offset + generator.choice([8, 512, 4096]), len(data))
    if mutation in ("zero", "delete"):
        return data[:offset] + bytes(end - offset if mutation == "zero" else 0) + data[end:]
    if "flip" in mutation:
        data = flip_bit(data, offset, generator.randrange(8))
    return data[: generator.randrange(len(data))] if "truncate" in mutation else data


@pytest.mark.slow
def test_no_mutation_changes_a_value_without_a_report(intact_run, intact_bytes, capsys):
    intact = rigkit.Recording(intact_run)
    expected_messages = read_reference_messages(intact_bytes)
    expected_ticks = [tick for name, tick, *_ in expected_messages if name == "sum.out"]
    generator = random.Random(0)
    opened_count = 0
    for _ in range(MUTATION_COUNT):
        Path("mutated.mcap").write_bytes(mutate_bytes(intact_bytes, generator))
        try:
            recording = rigkit.Recording("mutated.mcap")
        except rigkit.InputError:
            continue
        opened_count += 1
        assert recording.manifest == intact.manifest
        assert recording.figures == intact.figures or (not recording.figures and recording.problems)
        assert recording["sum.out"].ticks.tolist() == expected_ticks or recording.is_damaged
        messages = [message for batch in recording.messages() for message in batch]
        assert set(messages) <= set(expected_messages)
        assert (messages, recording.end_time) == (expected_messages, intact.end_time) or recording.is_damaged
        assert ("Warning:" in capsys.readouterr().err) == (not recording.complete)
    assert opened_count > 0.9 * MUTATION_COUNT


def test_flipped_limit_is_read_from_the_manifest_copy(intact_bytes):
    offset = intact_bytes.index(b'"bound": 15') + len('"bound": ')
    Path("recording.mcap").write_bytes(damaged := flip_bit(intact_bytes, offset, bit=1))
    assert b'"bound": 35' in damaged
    recording = rigkit.Recording(".")
    assert recording.manifest["limits"][0]["bound"] == 15
    assert recording.problems == ["a copy of its manifest fails its checksum, and is not used"]


@pytest.mark.parametrize("has_index", [True, False])
def test_only_the_damaged_chunk_is_lost(intact_bytes, has_index):
    chunk = list_chunks(intact_bytes)[2]
    damaged = flip_bit(intact_bytes, chunk.chunk_start_offset + chunk.chunk_length // 2)
    Path("recording.mcap").write_bytes(damaged if has_index else damaged[:-10])
    messages = [message for batch in rigkit.Recording(".").messages() for message in batch]
    lost_times = range(chunk.message_start_time, chunk.message_end_time + 1)
    assert messages == [message for message in read_reference_messages(intact_bytes) if message[2] not in lost_times]


def test_every_consumer_reports_a_truncated_run(intact_run, intact_bytes):
    shutil.copytree(intact_run, "run")
    chunks = list_chunks(intact_bytes)
    Path("run/recording.mcap").write_bytes(intact_bytes[: chunks[2].chunk_start_offset])
    run_time = json.loads(Path("run/summary.json").read_text())["time_s"]
    expected = f"it ends at {chunks[1].message_end_time / 1e9:.3f} s, and the run lasted {run_time:.3f} s"

    assert expected in run_cli("export", "run", "--to", "csv", code=1).stderr
    assert expected in Path("run/csv/INCOMPLETE.txt").read_text()
    assert Path("run/csv/sum.out.csv").exists()
    assert expected in rigkit.report("run").read_text()
    result = rigkit.replay("run", classes=CLASSES)
    assert not result.identical
    assert expected in result.notes[0]
    Path("run/summary.json").unlink()
    assert not rigkit.replay("run", classes=CLASSES).identical


def test_run_that_another_tool_cut_to_a_valid_file_is_not_identical(intact_bytes):
    reader = make_reader(io.BytesIO(intact_bytes))
    with Path("recording.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start()
        for record in reader.iter_metadata():
            writer.add_metadata(record.name, record.metadata)
        for channel in reader.get_summary().channels.values():
            writer.register_channel(channel.topic, "cdr", 0)
        for _, channel, message in reader.iter_messages(ending_before=180_000_000, log_time_order=False):
            writer.add_message(channel.id, message.log_time, message.data, message.publish_time, message.sequence)
        writer.finish()
    result = rigkit.replay(".", classes=CLASSES)
    assert not result.identical
    assert "truncated" in result.notes[0]


def test_replay_with_other_metrics_is_not_identical(intact_run, monkeypatch):
    assert rigkit.replay(intact_run, classes=CLASSES).identical
    monkeypatch.setattr(Counter, "increment", 2)
    result = rigkit.replay(intact_run, classes=CLASSES)
    total = rigkit.Recording(intact_run).summary["metrics"]["total"]
    assert (result.identical, result.differences) == (False, {})
    assert result.metric_differences == {"total": {"recorded": total, "replayed": 2 * total}}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_killed_export_is_marked_and_a_finished_one_is_not(scan_folder):
    process = start_cli("export", scan_folder, "--to", "animation", "--out", "killed")
    wait_until(Path("killed/INCOMPLETE.txt").exists)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert Path("killed/INCOMPLETE.txt").exists()
    assert not (rigkit.export(scan_folder, "csv", "finished") / "INCOMPLETE.txt").exists()
