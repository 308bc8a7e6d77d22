"""Named joints: their type, wiring, limits and recordings."""

import csv
import pickle
import subprocess
import sys
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
from rosbags.highlevel import AnyReader

import rigkit
from rigkit import Input, Joints, Output, Sample
from rigkit.tools.curves import find_limit_curves
from rigkit.tools.reporting.digest import compute_digest
from rigkit.tools.viewer.history import History
from rigkit.tools.viewer.plots import Plot

NAMES = ("shoulder", "elbow", "slide")
NAMED = Joints.with_names(NAMES, ("rad", "rad", "m"))
ENCODER_COUNT = 2 * np.pi / 4096


def create_encoder(signal_type, get_sample):
    class Encoder(rigkit.Sensor):
        outputs = {"joints": Output(signal_type)}
        real = False

        def read(self, now):
            return get_sample(now)

    return Encoder


def create_relay(input_type, output_type=Joints):
    class Relay(rigkit.Policy):
        inputs = {"joints": Input(input_type, unit="rad")}
        outputs = {"target": Output(output_type)}

        def act(self, joints):
            return joints

    return Relay


def create_scenario(signal_type=NAMED, get_sample=lambda now: [0.1, 0.2, 0.3], *, relays=(), duration=1, **limits):
    components = {"encoder": {"use": create_encoder(signal_type, get_sample)}}
    for index, relay in enumerate(relays):
        components[f"relay{index}"] = {"use": relay, "inputs": {"joints": "encoder.joints"}}
    entries = [{"signal": "encoder.joints", **limits}] if limits else []
    return {"rate": 100, "duration": duration, "components": components, "limits": entries}


def run_scenario(*arguments, **options):
    return rigkit.Rig(create_scenario(*arguments, **options)).run()


def test_equal_names_give_one_type_and_leave_the_registry_alone():
    assert Joints.with_names(iter(NAMES), ["rad", "rad", "m"]) is NAMED
    assert Joints.with_names(NAMES) is not NAMED
    assert NAMED.fields == NAMES
    assert rigkit.lowlevel.SIGNAL_TYPES["joints"] is Joints


def test_another_process_unpickles_the_type_that_it_would_create():
    assert pickle.loads(pickle.dumps(NAMED)) is NAMED
    names = ["left.hip", "é/2"]
    code = f"import pickle, sys, rigkit; assert pickle.load(sys.stdin.buffer) is rigkit.Joints.with_names({names!a})"
    subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(Joints.with_names(names)), check=True)


@pytest.mark.parametrize(
    ("names", "units"),
    [([], None), ("elbow", None), (["a", "a"], None), (["a", ""], None), ([1], None), (["a"], ["deg"]), (["a"], [])],
)
def test_invalid_names_and_units_are_refused(names, units):
    with pytest.raises(rigkit.InputError, match="joint"):
        Joints.with_names(names, units)


@pytest.mark.parametrize(("output_type", "input_type"), [(NAMED, NAMED), (NAMED, Joints), (Joints, NAMED)])
def test_named_and_unnamed_ports_connect(output_type, input_type):
    rig = rigkit.Rig(create_scenario(output_type, relays=[create_relay(input_type)]))
    assert rig.run().status == "completed"
    assert rig["relay0.target"].tolist() == [0.1, 0.2, 0.3]


def test_joints_in_another_order_are_a_compile_error_that_shows_both():
    with pytest.raises(rigkit.InputError) as raised:
        rigkit.load(create_scenario(relays=[create_relay(Joints.with_names(NAMES[::-1]))]))
    assert "['slide', 'elbow', 'shoulder'], but encoder.joints has the joints ['shoulder', 'elbow'" in str(raised.value)


def test_a_plain_vector_does_not_feed_named_joints():
    with pytest.raises(rigkit.InputError, match="expects the type joints"):
        rigkit.load(create_scenario(rigkit.Vector, relays=[create_relay(NAMED)]))


def test_unnamed_joints_of_the_wrong_length_never_reach_a_named_input():
    rig = rigkit.Rig(create_scenario(Joints, lambda now: [0.0] * (3 if now < 0.5 else 2), relays=[create_relay(NAMED)]))
    summary = rig.run()
    assert summary.status == "fault"
    assert "it has 2 elements, and relay0.inputs.joints expects 3" in summary.reason
    assert len(rig["relay0.target"]) == 3


def test_unnamed_joints_feed_several_named_inputs_of_one_length_only():
    relays = [create_relay(NAMED), create_relay(Joints.with_names(["a", "b", "c"]))]
    assert run_scenario(Joints, relays=relays).status == "completed"
    with pytest.raises(rigkit.InputError, match=r"also feeds relay1\.inputs\.joints, which expects 3"):
        rigkit.load(create_scenario(Joints, relays=[*relays, create_relay(Joints.with_names(["a"]))]))


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"max_shoulder": 0.1, "min_shoulder": -0.1, "speed_shoulder": 0.01, "speed": 0.51}, None),
        ({"min_elbow": -0.252}, "min_elbow limit: -0.255 rad is below -0.252 rad"),
        ({"max_slide": 0.101}, "max_slide limit: 0.102 m is above 0.101 m"),
        ({"speed_elbow": 0.49}, "speed_elbow limit: 0.5 rad/s is above 0.49 rad/s"),
        ({"speed_slide": 0.19}, "speed_slide limit: 0.2 m/s is above 0.19 m/s"),
        ({"speed": 0.49}, "speed limit: 0.5 rad/s or m/s is above"),
    ],
)
def test_limits_bound_the_position_and_speed_of_the_joint_that_they_name(limits, reason):
    summary = run_scenario(NAMED, lambda now: [0.0, -0.5 * now, 0.2 * now], **limits)
    assert summary.status == ("safety_stop" if reason else "completed")
    assert (reason or "") in summary.reason


@pytest.mark.parametrize(("speed", "status"), [(0.45, "completed"), (0.55, "safety_stop")])
def test_a_speed_limit_tolerates_quantization_and_stamp_jitter(speed, status):
    generator = np.random.default_rng(0)

    def get_sample(now):
        position = round(speed * now / ENCODER_COUNT) * ENCODER_COUNT
        return Sample([1.0, position], max(now - generator.uniform(0, 0.005), 0.0))

    assert run_scenario(Joints, get_sample, duration=5, speed=0.5).status == status


def test_a_speed_follows_the_stamps_and_not_the_ticks():
    def get_sample(now):
        stamp = now // 0.04 * 0.04
        return Sample([0.4 * stamp], stamp)

    assert run_scenario(Joints, get_sample, speed=0.41).status == "completed"
    assert "0.4 rad/s is above" in run_scenario(Joints, get_sample, speed=0.39).reason


def test_a_jump_trips_a_speed_limit_before_the_window_has_filled():
    summary = run_scenario(Joints, lambda now: [float(now > 0.025)], duration=0.05, speed=0.5)
    assert summary.status == "safety_stop"


@pytest.mark.parametrize(
    ("signal_type", "limits", "message"),
    [
        (NAMED, {"max_elbo": 1.0}, 'Did you mean "max_elbow"'),
        (NAMED, {"max_elbow": 90}, "Is it in another unit"),
        (NAMED, {"min_elbow": 1.0, "max_elbow": 0.5}, "no value satisfies both"),
        (NAMED, {"speed_elbow": -1}, "can never hold"),
        (Joints, {"max_elbow": 1.0}, 'no measure "max_elbow"'),
    ],
)
def test_invalid_joint_limits_are_compile_errors(signal_type, limits, message):
    with pytest.raises(rigkit.InputError, match=message):
        rigkit.load(create_scenario(signal_type, **limits))


@pytest.mark.parametrize(("other_type", "fields"), [(Joints, NAMES), (Joints.with_names(["a", "b", "c"]), ())])
def test_unnamed_joints_are_recorded_with_the_names_of_their_consumers_if_those_agree(other_type, fields):
    rig = rigkit.Rig(create_scenario(Joints, relays=[create_relay(NAMED), create_relay(other_type)]))
    assert tuple(rig.describe()["signals"]["encoder.joints"]["fields"]) == fields


def test_the_viewer_labels_curves_by_joint_and_plots_a_speed_limit():
    manifest = rigkit.Rig(create_scenario(speed_elbow=1.0)).describe()
    history = History(manifest)
    history.time = 1.0
    history.add_samples(("encoder.joints", t, t, np.array([0.0, 0.5 * t, 0.0])) for t in np.linspace(0, 1, 101))
    handles = []
    gui = SimpleNamespace(add_uplot=lambda *args, **options: handles.append(SimpleNamespace()) or handles[-1])
    for curve in (None, *find_limit_curves(manifest)):
        Plot(gui, "encoder.joints", curve).update_curves(history)
    assert [series["label"] for series in handles[0].series[1:]] == ["shoulder", "elbow"]
    assert [series["label"] for series in handles[1].series[1:]] == ["speed_elbow", "limit 1"]
    assert handles[1].data[1][-1] == pytest.approx(0.5)


class TestRecording:
    NAMES = ("=1+1", "<b>elbow</b>", "_slide")
    TYPE = Joints.with_names(NAMES, ("rad", "rad", "m"))
    RELAY = create_relay(TYPE, TYPE)

    @pytest.fixture(scope="class")
    @classmethod
    def run_directory(cls, tmp_path_factory):
        limits = {"speed": 2.0, "speed__slide": 1.0, "min_<b>elbow</b>": -1.0, "max_<b>elbow</b>": 1.5}
        scenario = create_scenario(
            cls.TYPE, lambda now: [0.0, 0.25 * now, -0.5 * now], relays=[cls.RELAY], duration=2, **limits
        )
        directory = tmp_path_factory.mktemp("named") / "run"
        assert rigkit.Rig(scenario, out=directory).run().status == "completed"
        return directory

    def test_a_ros_decoder_reads_the_names(self, run_directory):
        with AnyReader([run_directory / "recording.mcap"]) as reader:
            connections = [connection for connection in reader.connections if connection.topic == "/relay0/target"]
            messages = [reader.deserialize(raw, source.msgtype) for source, _, raw in reader.messages(connections)]
        assert messages[100].name == list(self.NAMES)
        assert list(messages[100].position) == [0.0, 0.25, -0.5]

    def test_the_manifest_plots_metres_apart_from_radians(self, run_directory):
        assert rigkit.Recording(run_directory).signals["encoder.joints"]["plot_groups"] == [
            {"fields": list(self.NAMES[:2]), "unit": "rad"},
            {"fields": ["_slide"], "unit": "m"},
        ]

    def test_it_replays_without_the_device_class(self, run_directory):
        replay = rigkit.replay(run_directory, classes=[self.RELAY])
        assert replay.identical
        assert replay.samples >= 200

    def test_csv_columns_have_the_names_as_text(self, run_directory):
        with (rigkit.export(run_directory, "csv") / "encoder.joints.csv").open(encoding="utf-8") as file:
            assert next(csv.reader(file))[3:] == ["'=1+1", "<b>elbow</b>", "_slide"]

    def test_speed_curves_continue_across_chunks(self, run_directory, monkeypatch):
        recording = rigkit.Recording(run_directory)
        series = [chunk["encoder.joints"] for chunk in recording.chunks() if "encoder.joints" in chunk]
        chunks = [
            {"encoder.joints": type(whole)(*(column[start : start + 7] for column in whole))}
            for whole in series
            for start in range(0, len(whole.times), 7)
        ]
        monkeypatch.setattr(recording, "chunks", lambda: chunks)
        curves = {curve.name: (curve, envelopes) for curve, envelopes in compute_digest(recording).limits}
        assert curves["<b>elbow</b>"][0].bounds == [-1.0, 1.5]
        for name in ("speed", "speed__slide"):
            times, speeds = curves[name][1]["encoder.joints"].compute_line(name)
            assert speeds[times > 0.11] == pytest.approx(0.5)

    @pytest.mark.slow
    def test_the_report_plots_each_limit_and_escapes_the_names(self, run_directory):
        page = rigkit.report(run_directory).read_text("utf-8")
        assert "has no plot" not in page
        assert "&lt;b&gt;elbow" in page
        assert "<b>elbow" not in page
