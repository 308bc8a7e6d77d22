"""Recordings, read back by us and by an independent ROS 2 reader."""

import hashlib
import io
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import psutil
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import fake_components
import rigkit
from runners import create_scan_rig, run_cli, run_scan_scenario, start_cli, step_to, wait_until_recorded

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
STANDARD = get_typestore(Stores.ROS2_JAZZY)


def read_ros_messages(directory):
    """By topic. Each is decoded by the file's own schema, and must equal ROS 2's standard encoding."""
    decoded = {}
    with AnyReader([Path(directory, "recording.mcap")]) as reader:
        for connection in reader.connections:
            assert reader.typestore.hash_rihs01(connection.msgtype) == STANDARD.hash_rihs01(connection.msgtype)
        for connection, _, raw in reader.messages():
            message = reader.deserialize(raw, connection.msgtype)
            assert bytes(reader.typestore.serialize_cdr(message, connection.msgtype)) == bytes(raw)
            decoded.setdefault(connection.topic, []).append(message)
    return decoded


def get_xyz(vector):
    return [vector.x, vector.y, vector.z]


@pytest.mark.slow
def test_rosbags_reads_what_the_loop_saw():
    with create_scan_rig(profiles=[], out="run") as rig:
        step_to(rig, 6)
        images = {name: rig[name] for name in rig.plan.signals}
    topics = read_ros_messages("run")
    wrench = topics["/wrist/wrench"][600]
    pose = topics["/arm/pose"][750]
    assert (wrench.header.frame_id, wrench.header.stamp.sec, wrench.header.stamp.nanosec) == ("sensor", 6, 0)
    assert get_xyz(wrench.wrench.force) + get_xyz(wrench.wrench.torque) == images["wrist.wrench"].tolist()
    assert [*get_xyz(pose.pose.position), *get_xyz(pose.pose.orientation), pose.pose.orientation.w] == images[
        "arm.pose"
    ].tolist()
    assert topics["/arm/joints"][750].position.tolist() == images["arm.joints"].tolist()
    assert topics["/patient/tilt"][750].data == images["patient.tilt"]
    image = np.asarray(PIL.Image.open(io.BytesIO(topics["/camera/image"][30].data)), float)
    assert np.abs(image - images["camera.image"]).mean() < 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_type", "value", "as_ros"),
    [
        (rigkit.Vector, [1.5, 2, 3], lambda m: m.data.tolist()),
        (rigkit.Joints, [0.1] * 11, lambda m: m.position.tolist()),
        (rigkit.Flag, True, lambda m: m.data),
        (rigkit.Text, "肝 é", lambda m: m.data),
        (rigkit.Data, [{"a": None}], lambda m: json.loads(m.data)),
    ],
)
def test_every_other_type_is_a_standard_message_too(signal_type, value, as_ros):
    fake_components.run_scenario(
        {
            "duration": 0.05,
            "components": {"s": {"use": fake_components.Script, "kind": signal_type, "says": lambda now: value}},
        },
        out="run",
    )
    assert as_ros(read_ros_messages("run")["/s/out"][0]) == value
    assert rigkit.lowlevel.to_json_value(rigkit.Recording("run")["s.out"].values[0]) == value


def test_image_that_something_consumed_is_stored_without_loss():
    with create_scan_rig(
        {"look": {"use": "stats.picture", "inputs": {"image": "camera.image"}}}, profiles=[], out="run"
    ) as rig:
        rig.step()
        first = rig["camera.image"]
    assert (rigkit.Recording("run")["camera.image"].values[0] == first).all()
    assert {topic: m[0].format for topic, m in read_ros_messages("run").items() if "image" in topic} == {
        "/camera/image": "png",
        "/probe/image": "jpeg",
    }


@pytest.mark.slow
def test_images_that_are_compressed_side_by_side_keep_their_order():
    class Growing(rigkit.Sensor):
        outputs = {"image": rigkit.Output(rigkit.Grid), "count": rigkit.Output(rigkit.Scalar)}
        real = False

        def read(self, now):
            side = 4 if (count := round(now * 100)) % 5 else 600  # A small one is done long before a large one.
            return {"image": self.rng.integers(count, count + 99, (side, side), np.int16), "count": count}

    rig = rigkit.Rig({"duration": 1, "components": {"it": {"use": Growing}}}, out="run", realtime=True)
    images = []
    rig.listen("it.image", images.append)
    assert rig.run().dropped_messages == 0
    recording = rigkit.Recording("run")
    assert all(np.array_equal(*pair) for pair in zip(recording["it.image"].values, images, strict=True))
    assert (np.diff([message[1] for batch in recording.messages() for message in batch]) >= 0).all()


@pytest.mark.slow
def test_same_seed_gives_the_same_bytes_in_another_process(scan_folder):
    def read_messages(directory):
        with AnyReader([Path(directory, "recording.mcap")]) as reader:
            return sorted((offset, connection.topic, bytes(raw)) for connection, offset, raw in reader.messages())

    run_cli("run", "ultrasound-scan", "--duration", 10, "--no-report", "--out", "same")
    assert not Path("same/report.html").exists()
    assert read_messages("same") == read_messages(scan_folder)
    assert run_scan_scenario(seed=1).metrics != run_scan_scenario(seed=0).metrics


@pytest.mark.slow
def test_recording_holds_the_hash_of_each_file_that_a_setting_names():
    Path("trace.csv").write_bytes(text := b"time,z\n0,0\n1,0.01\n2,0\n")
    run_scan_scenario({"patient.breathing": {"file": "trace.csv"}}, duration=1, out="run")
    hashes = rigkit.Recording("run").manifest["components"]["patient"]["sha256"]
    assert hashes == {"breathing.file": hashlib.sha256(text).hexdigest()}


@pytest.mark.slow
@posix
def test_kill_of_the_process_group_loses_at_most_a_fifth_of_a_second():
    env = fake_components.install_plugin("site")
    Path("s.yaml").write_text("components: {witness: {use: toy.witness}}")
    process = start_cli("run", "s.yaml", "--realtime", "--out", "run", env=env)
    wait_until_recorded("run", 1)
    time.sleep(0.137)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    recording = rigkit.Recording("run")
    assert not recording.complete
    assert float(Path("witnessed").read_text().split()[-1]) - recording["witness.out"].values[-1] <= 0.2
    run_cli("report", "run")
    assert "its process was killed" in Path("run/report.html").read_text()


@pytest.mark.slow
@posix
def test_kill_of_the_loop_alone_leaves_a_whole_file_and_no_process(scan_folder):
    process = start_cli("run", "ultrasound-scan", "--realtime", "--out", "run")
    wait_until_recorded("run", 0.5)
    children = psutil.Process(process.pid).children()
    process.kill()
    process.communicate(timeout=30)  # Ends only once the writer has let go of standard error.
    assert children
    assert read_ros_messages("run")["/arm/pose"]


@pytest.mark.slow
@posix
def test_stalled_disk_costs_wall_time_no_ticks_and_the_gap_is_reported(monkeypatch, children):
    monkeypatch.setattr("rigkit._core.recording.recorder.BACKLOG", 3)
    sensor = {"use": fake_components.Script, "kind": rigkit.Vector, "says": lambda now: np.zeros(5000)}
    with rigkit.Rig(rigkit.load({"components": {"s": sensor}}), out="run", realtime=True) as rig:
        (writer,) = [child for child in children() if child.status() != "zombie"]
        writer.suspend()
        step_to(rig, 1)
        writer.resume()
        step_to(rig, 1.5)
    recording = rigkit.Recording("run")
    gaps = [event for event in recording["rigkit.events"].values if event["event"] == "gap"]
    assert sum(gap["messages"] for gap in gaps) == rig.summary.dropped_messages > 0
    recorded = len(recording["s.out"].ticks) + len(recording["rigkit.ticks"].ticks)
    assert recorded + rig.summary.dropped_messages == 2 * rig.summary.ticks
    assert "were not recorded" in rig.summary.warnings[-1]


@pytest.mark.slow
def test_run_never_overwrites():
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    assert "never overwrites" in run_cli("run", "ultrasound-scan", "--out", "run", code=2).stderr
    assert [file.name for file in Path("run").iterdir()] == ["notes.txt"]
    directories = {rigkit.run(fake_components.make_chain_scenario(duration=0.01)).folder for _ in range(3)}
    assert len(directories) == 3


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length_of_a_run():
    import gc

    plan = rigkit.load("ultrasound-scan", profiles=["no-images"], duration=1000)
    with rigkit.Rig(plan, out="run") as rig:
        blocks = []
        for seconds in (20, 220):
            step_to(rig, seconds)
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 200 * 125 / 2
