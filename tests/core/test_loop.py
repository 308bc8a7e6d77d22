"""Scheduling, ports and workers."""

import os
import platform
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fake_components
import rigkit
from fake_components import make_chain_scenario, run_scenario
from rigkit import Input, Output, Sample, Scalar


@pytest.mark.slow
@given(loop=st.sampled_from([50, 120, 125, 500]), rate=st.one_of(st.sampled_from([3, 16, 29.97]), st.floats(0.5, 50)))
def test_rate_is_exact_on_average_and_never_a_tick_late(loop, rate):
    calls = []
    sensor = {"use": fake_components.Script, "rate": rate, "says": calls.append}
    run_scenario({"rate": loop, "duration": 4, "components": {"sensor": sensor}})
    lateness = np.array(calls) - np.arange(len(calls)) / rate
    assert abs(len(calls) - 4 * rate) <= 1
    assert lateness.min() >= -1e-6
    assert lateness.max() < 1 / loop + 1e-6


@given(st.permutations(range(5)))
def test_signal_passes_a_whole_chain_in_one_tick_whatever_the_order_in_the_file(order):
    entries = [
        ("sensor", {"use": fake_components.Script}),
        ("sink", {"use": fake_components.Sink, "inputs": {"value": "s3.out"}}),
    ]
    for name, source in (("s1", "sensor"), ("s2", "s1"), ("s3", "s2")):
        entries.append((name, {"use": fake_components.Sum, "inputs": {"a": f"{source}.out", "b": "sensor.out"}}))
    _, components = run_scenario({"duration": 0.1, "components": dict(entries[index] for index in order)})
    assert [value for _, value in components["sink"].seen("write")] == pytest.approx(4 * np.arange(1, 10) / 100)


@pytest.mark.parametrize("feedback", [{"signal": "sum.out", "delayed": True}, "sink.applied_value"])
def test_feedback_arrives_one_tick_late(feedback):
    scenario = make_chain_scenario({"says": lambda now: 1.0}, duration=0.06)
    scenario["components"]["sum"]["inputs"] = {"a": feedback, "b": "sensor.out"}
    _, components = run_scenario(scenario)
    assert np.diff([value for _, value in components["sink"].seen("write")]).tolist() == [1, 1, 1, 1]


def test_events_are_delivered_once_in_order_and_never_go_stale():
    words = {0.1: "a", 0.11: "b", 0.12: "c", 2.0: "d"}
    components = {
        "source": {"use": fake_components.Script, "kind": rigkit.Text, "event": True, "says": words.get},
        "sink": {
            "use": fake_components.Sink,
            "kind": rigkit.Text,
            "event": True,
            "rate": 2,
            "inputs": {"value": "source.out"},
        },
    }
    summary, components = run_scenario({"duration": 3, "components": components})
    assert summary.status == "completed"
    assert components["sink"].seen("write") == [(0.5, "a"), (0.5, "b"), (0.5, "c"), (2.0, "d")]


def test_derived_sample_keeps_the_stamp_of_its_oldest_required_input():
    class TwoInputPolicy(rigkit.Policy):
        inputs = {"a": Input(Scalar, stamped=True), "b": Input(Scalar), "c": Input(Scalar, optional=True)}
        outputs = {"out": Output(Scalar)}

        def act(self, now, **inputs):
            return now - inputs["a"].stamp

    def make_aged_sensor(seconds):
        return {"use": fake_components.Script, "says": lambda now: Sample(0.0, now - seconds)}

    both = {"use": TwoInputPolicy, "inputs": {"a": "a.out", "b": "b.out", "c": "c.out"}}
    run_scenario(
        {
            "duration": 1,
            "components": {
                "a": make_aged_sensor(0.01),
                "b": make_aged_sensor(0.02),
                "c": make_aged_sensor(0.04),
                "both": both,
            },
        },
        out="run",
    )
    derived = rigkit.Recording("run")["both.out"]
    assert (derived.times - derived.stamps)[10:] == pytest.approx(0.02)
    assert derived.values[10:] == pytest.approx(0.01)


def test_slow_chain_is_not_mistaken_for_a_stale_one():
    scenario = make_chain_scenario({"rate": 3}, duration=20)
    scenario["components"]["sum"]["rate"] = 0.7
    assert run_scenario(scenario)[0].status == "completed"


def test_producer_may_reuse_its_buffer_and_a_consumer_cannot_change_it():
    buffer = np.zeros(6)

    def read_value(now):
        buffer[0] = now
        return buffer

    components = {
        "sensor": {"use": fake_components.Script, "kind": rigkit.Twist, "says": read_value},
        "sink": {"use": fake_components.Sink, "kind": rigkit.Twist, "inputs": {"value": "sensor.out"}},
    }
    writes = run_scenario({"duration": 0.1, "components": components})[1]["sink"].seen("write")
    assert [value[0] for _, value in writes] == [now for now, _ in writes]
    with pytest.raises(ValueError, match="read-only"):
        writes[0][1][0] = 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_type", "value", "cause"),
    [
        (rigkit.Wrench, np.zeros(5), "shape (5,), not (6,)"),
        (rigkit.Wrench, np.zeros((6, 2)), "not a valid wrench"),
        (rigkit.Image, np.zeros((4, 4)), "an image is uint8"),
        (rigkit.Flag, 1, "True or False"),
        (rigkit.Data, [object()], "cannot be stored as JSON"),
        (Scalar, {"uot": 1}, 'Did you mean "out"'),
    ],
)
def test_output_that_breaks_its_declaration_is_a_fault_that_says_how(signal_type, value, cause):
    sensor = {"use": fake_components.Script, "kind": signal_type, "says": lambda now: value}
    summary, _ = run_scenario({"duration": 1, "components": {"sensor": sensor}}, out="run")
    assert summary.status == "fault"
    assert cause in summary.reason


def test_third_party_signal_type_brings_its_own_limit():
    class Currents(rigkit.Vector):
        unit = "A"
        fields = ("left", "right")
        measures = {"total": rigkit.Measure(sum)}

    sensor = {"use": fake_components.Script, "kind": Currents, "says": lambda now: [now, now]}
    summary, _ = run_scenario(
        {"components": {"motor": sensor}, "limits": [{"signal": "motor.out", "total": 1}]}, out="run"
    )
    assert summary.reason == "motor.out crossed its total limit: 1.02 A is above 1 A"
    assert rigkit.Recording("run")["motor.out"].values[-1].tolist() == [0.51, 0.51]


def test_seed_of_a_component_depends_on_its_name_alone():
    class RandomSensor(rigkit.Sensor):
        outputs = {"out": Output(Scalar)}
        real = False

        def read(self):
            return self.rng.random()

    def get_first_samples(names, seed):
        with rigkit.Rig(rigkit.load({"components": {name: {"use": RandomSensor} for name in names}}, seed=seed)) as rig:
            rig.step()
            return [rig[f"{name}.out"] for name in names]

    b, a = get_first_samples("ba", 1)
    assert [a] == get_first_samples("a", 1) != get_first_samples("a", 2)
    assert a != b


@pytest.mark.slow
def test_wall_clock_keeps_absolute_deadlines_and_counts_what_it_missed():
    delays = [0.1]
    read_value = lambda now: time.sleep(delays.pop()) if now > 0.2 and delays else now  # noqa: E731
    summary, components = run_scenario(
        make_chain_scenario({"says": read_value, "max_age": 5}), realtime=True, out="run"
    )
    recorded = rigkit.Recording("run")["sensor.out"]
    assert summary.status == "completed"
    assert summary.missed_ticks >= 9
    assert summary.ticks + summary.missed_ticks == recorded.ticks[-1] + 1
    assert (recorded.ticks == np.floor(recorded.times * 100 + 1e-9)).all()
    assert np.diff(recorded.times).max() >= 0.1
    assert (recorded.values == recorded.times).all()
    assert len(components["sink"].seen("write")) < 92


IMAGE_BATCH_PROGRAM = """
import resource, numpy, rigkit
image = numpy.ones((720, 1280, 3), numpy.uint8)
held = []
faults = []

class Camera(rigkit.Sensor):
    outputs, real = {"image": rigkit.Output(rigkit.Image)}, False
    def read(self):
        return image

def hold(frame):
    held.append(frame)
    if len(held) == 5:
        held.clear()
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    if len(faults) == 8:
        rig.stop("enough", "interrupted")

rig = rigkit.Rig({"rate": 100, "duration": 60, "components": {"camera": {"use": Camera, "max_age": 9}}}, realtime=True)
rig.listen("camera.image", hold)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
@pytest.mark.parametrize("driver", ["rig.run()", "with rig:\n    while rig.step(): pass"], ids=["run", "step"])
def test_images_released_in_batches_reuse_their_memory_on_wall_time(driver):
    program = f"{IMAGE_BATCH_PROGRAM}{driver}\nprint(faults[7] - faults[2])"
    faults = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    assert int(faults) < 2 * 720 * 1280 * 3 / 4096


def make_worker_scenario(**settings):
    scenario = make_chain_scenario({"max_age": 5})
    scenario["components"]["slow"] = {
        "use": fake_components.Slow,
        "max_age": 5,
        "inputs": {"value": "sensor.out"},
        **settings,
    }
    scenario["components"]["sum"]["inputs"]["a"] = "slow.double"
    return scenario


@pytest.mark.slow
def test_worker_runs_in_another_process_while_the_loop_goes_on():
    summary, _ = run_scenario(make_worker_scenario(seconds=0.2), realtime=True, out="run")
    results, ticks = (rigkit.Recording("run")[name] for name in ("slow.double", "sensor.out"))
    assert summary.metrics["process"] != os.getpid()
    assert (results.values == 2 * results.stamps).all()
    assert (results.times - results.stamps).min() >= 0.2
    assert len(ticks.times) > 5 * len(results.times) > 0


def test_worker_runs_inline_on_virtual_time():
    summary, components = run_scenario(make_worker_scenario(rate=20))
    assert summary.metrics["process"] == os.getpid()
    assert components["sink"].seen("write")[4] == (0.05, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("fails", "cause"), [("no lens", "slow: ValueError: no lens"), ("exit", "with code 7")])
def test_failure_in_a_worker_stops_the_run(fails, cause):
    summary, components = run_scenario(make_worker_scenario(fails=fails) | {"duration": 30}, realtime=True)
    assert summary.status == "fault"
    assert summary.reason.count(cause) == 1
    assert components["sink"].seen("stop")
