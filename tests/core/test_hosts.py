"""A component behaves the same in the loop, in a worker process and in the emulation server."""

import dataclasses
from functools import partial

import numpy as np
import pytest

import fake_components
import rigkit
from fake_components import HostWorld, LateDevice, WorkerCounter
from rigkit import Output, Scalar
from runners import step_to


def make_worker_scenario(**settings):
    analyzer = {"use": WorkerCounter, "max_age": 30, "inputs": {"value": "sensor.out"}, **settings}
    return {"components": {"sensor": {"use": fake_components.Script, "max_age": 30}, "counter": analyzer}}


def test_summary_in_the_middle_of_a_run_does_not_silence_a_worker():
    with rigkit.Rig(make_worker_scenario(), realtime=True, priority=False) as rig:
        for _ in range(5):
            rig.step()
            count = rig.so_far().metrics["count"]
        while (rig["counter.count"] or 0) < count + 3:
            assert rig.now < 20
            rig.step()


@pytest.mark.parametrize("realtime", [False, True])
@pytest.mark.parametrize("method", ["open", "check"])
def test_input_error_keeps_its_type_under_each_host(realtime, method):
    rig = rigkit.Rig(make_worker_scenario(failing_method=method), realtime=realtime)
    with pytest.raises(rigkit.InputError, match=f"counter: {method} refused"):
        rig.open()


@pytest.mark.slow
def test_simulated_device_under_emulation_is_engaged_and_keeps_its_warnings_notes_and_stamps():
    components = {
        "patient": {"use": "sim.patient"},
        "world": {"use": HostWorld},
        "device": {"use": LateDevice, "max_age": 30, "inputs": {"command": "source.out"}},
        "source": {"use": fake_components.Script, "max_age": 30},
        "driver": {"use": "ft300", "max_age": 30},
    }
    plan = rigkit.load({"components": components}, emulate=True)
    with rigkit.Rig(plan, out="run", priority=False) as rig:
        while rig["device.engaged"] != 1:
            assert rig.now < 20
            rig.step()
        step_to(rig, rig.now + 0.2)
    assert "device: engaged late" in rig.summary.warnings
    assert (rig.summary.status, rig.summary.reason[-21:]) == ("safety_stop", "device: still pressed")
    recording = rigkit.Recording("run")
    assert recording.manifest["components"]["device"]["notes"] == {"tool": [0, 0, 0.1]}
    series = recording["device.engaged"]
    assert (series.times - series.stamps).min() > 0.29


class RandomLevel(rigkit.Sensor):
    class Settings(rigkit.Settings):
        level: float

    outputs = {"level": Output(Scalar)}
    real = False

    def read(self):
        return self.settings.level


def test_plan_runs_the_settings_that_it_records_after_another_rig_was_reset():
    plan = rigkit.load({"components": {"sensor": {"use": RandomLevel, "level": {"uniform": [0, 1]}}}}, duration=0.01)
    recorded_level = plan.resolved["components"]["sensor"]["level"]
    with rigkit.Rig(plan) as first_rig:
        first_rig.reset(seed=5)
        first_rig.step()
        assert first_rig["sensor.level"] != recorded_level
    second_rig = rigkit.Rig(plan, out="run")
    second_rig.run()
    assert set(rigkit.Recording("run")["sensor.level"].values) == {recorded_level}


def test_rigs_of_one_plan_share_no_component_and_cannot_change_it():
    plan = rigkit.load(fake_components.make_chain_scenario())
    first, second = (rigkit.Rig(plan).components for _ in range(2))
    assert all(first[name] is not second[name] for name in plan.parts)
    for target, attribute in [(plan, "rate"), (plan.parts["sum"], "rate"), (plan.signals["sum.out"], "max_age")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(target, attribute, 1.0)
    with pytest.raises(TypeError):
        plan.parts["sum"] = None


def test_replaced_policy_runs_in_the_new_plan_only():
    class Negation(fake_components.Sum):
        def act(self, a):
            return -a

    plan = rigkit.load(fake_components.make_chain_scenario())
    substitute = Negation(plan.parts["sum"].component.settings)
    for candidate, expected in [(plan.replace_component("sum", substitute), -0.5), (plan, 0.5)]:
        with rigkit.Rig(candidate) as rig:
            step_to(rig, 0.5)
            assert rig["sum.out"] == expected
    with pytest.raises(rigkit.InputError, match="same role and ports"):
        plan.replace_component("sensor", substitute)


def test_listener_receives_an_array_for_a_vector_that_nothing_consumes():
    sensor = {"use": fake_components.Script, "kind": rigkit.Vector, "says": lambda now: [1.0, now]}
    rig = rigkit.Rig({"duration": 0.02, "components": {"sensor": sensor}})
    values = []
    rig.listen("sensor.out", values.append)
    rig.run()
    assert np.array(values)[:2].tolist() == [[1, 0], [1, 0.01]]


class Probabilities(rigkit.Vector):
    @classmethod
    def clean(cls, value):
        if min(value) < 0:
            raise ValueError("a probability is negative")
        return super().clean(value) / sum(value)


class Fraction(Scalar):
    @classmethod
    def clean(cls, value):
        return min(value, 1)


@pytest.mark.parametrize(
    ("signal_type", "value", "expected"), [(Probabilities, np.array([1.0, 3.0]), [0.25, 0.75]), (Fraction, 7.0, 1.0)]
)
def test_subclass_cleans_every_sample(signal_type, value, expected):
    with rigkit.Rig(
        {"components": {"sensor": {"use": fake_components.Script, "kind": signal_type, "says": lambda now: value}}}
    ) as rig:
        rig.step()
        assert np.array(rig["sensor.out"]).tolist() == expected


def test_subclass_rejects_an_invalid_sample():
    sensor = {"use": fake_components.Script, "kind": Probabilities, "says": lambda now: np.array([-1.0, 3.0])}
    summary = rigkit.Rig({"duration": 1, "components": {"sensor": sensor}}).run()
    assert (summary.status, "a probability is negative" in summary.reason) == ("fault", True)


def test_request_that_cannot_be_pickled_fails_without_a_timeout():
    client = rigkit.lowlevel.ServiceClient(partial(fake_components.Accumulator, 10))
    with pytest.raises(rigkit.Fault, match="cannot be pickled"):
        client.call(60, fake_components.Accumulator.add, lambda: 1)
    client.close(5)


def test_each_reply_reaches_its_own_request_with_its_error_type():
    client = rigkit.lowlevel.ServiceClient(partial(fake_components.Accumulator, 10))
    try:
        futures = [client.submit(fake_components.Accumulator.add, amount) for amount in (1, "text", 2)]
        assert client.call(60, fake_components.Accumulator.add, 3) == 16
        assert (futures[0].result(), futures[2].result()) == (11, 13)
        assert isinstance(futures[1].exception(), TypeError)
        with pytest.raises(rigkit.SafetyStop, match="too far"):
            client.call(60, fake_components.Accumulator.raise_private_error)
        pending = client.submit(fake_components.Accumulator.exit_process)
        for request in (pending, client.submit(fake_components.Accumulator.add, 1)):
            with pytest.raises(rigkit.Fault, match="code 7"):
                client.get_result(request, 60)
    finally:
        client.close(5)
