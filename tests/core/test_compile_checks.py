"""The compiler refuses scenarios that cannot work, and accepts similar ones that can."""

import math
from pathlib import Path

import numpy as np
import pytest

import fake_components
import rigkit
from rigkit import Input, Measure, Output, Scalar
from runners import get_compile_errors


def create_scan(*limits, **components):
    return {"extends": "ultrasound-scan", "components": {"camera": None, "probe": None, **components}, "limits": limits}


def create_limited_source(base_type, measures, bounds, fields=(), read=None):
    """Return a scenario with one sensor, whose output has a new subclass of `base_type`, and one limit on it."""
    signal_type = type("Custom", (base_type,), {"measures": measures} | ({"fields": fields} if fields else {}))
    return {
        "duration": 0.1,
        "components": {"source": {"use": fake_components.Script, "kind": signal_type, "says": read}},
        "limits": [{"signal": "source.out", **bounds}],
    }


def test_contradictory_limits_and_a_second_arm_are_reported_with_their_lines():
    Path("base.yaml").write_text("extends: ultrasound-scan\nlimits:\n  - {signal: arm.pose, max_z: 0.1}\n")
    Path("scan.yaml").write_text("""\
extends: base.yaml
components:
  arm: {workspace: [[0.2, -0.1, 0.0], [0.4, 0.1, 0.3]]}
  other: {use: sim.arm, inputs: {twist: control.twist}}
limits:
  - {signal: arm.pose, min_z: 0.2}
  - {signal: arm.pose, min_x: 0.5}
  - {signal: wrist.wrench, torque: -1}
""")
    errors = get_compile_errors("scan.yaml")
    assert "scan.yaml:4: other is a second Arm in the world patient, which takes one and already has arm." in errors
    assert "scan.yaml:6: limit: min_z=0.2 m on arm.pose contradicts max_z=0.1 m at base.yaml:3" in errors
    assert "scan.yaml:7: limit: min_x=0.5 m on arm.pose can never hold: the settings of arm" in errors
    assert "keep it within max_x=0.4 m" in errors
    assert "scan.yaml:8: limit: torque=-1 N m on wrist.wrench can never hold" in errors


def test_second_arm_is_refused_beside_an_emulated_one_and_accepted_in_its_own_world():
    other = {"use": "sim.arm", "inputs": {"twist": "control.twist"}}
    scenario = {"extends": "ultrasound-scan", "components": {"other": other}}
    assert "other is a second Arm" in get_compile_errors(scenario, profiles=["hardware"], emulate=True)
    plan = rigkit.load(create_scan(phantom={"use": "sim.patient"}, other=other | {"world": "phantom"}))
    assert plan.parts["other"].component.world.name == "phantom"


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"signal": "arm.pose", "min_y": 0.1, "max_y": -0.1}, "max_y=-0.1 m on arm.pose contradicts min_y=0.1 m"),
        ({"signal": "arm.applied_twist", "speed": -0.1}, "speed is a magnitude"),
        ({"signal": "wrist.wrench", "force": 0}, "force is a magnitude"),
        ({"signal": "contact.wrench", "sideways": 0}, "sideways is a magnitude"),
    ],
)
def test_unsatisfiable_limit_is_refused(limit, expected):
    assert expected in get_compile_errors(create_scan(limit))


def test_satisfiable_limits_compile():
    scenario = create_scan(
        {"signal": "arm.pose", "min_x": 0.3, "max_y": -0.05, "max_z": 0.5},
        {"signal": "sweep.twist", "spin": 0},
        arm={"workspace": [[0.2, -0.1, 0.0], [0.4, 0.1, 0.3]]},
    )
    assert [limit.name for limit in rigkit.load(scenario).limits][-4:] == ["min_x", "max_y", "max_z", "spin"]


def test_scalar_bounds_are_compared_with_the_tightest_earlier_limit():
    bounds = [{"max": 1}, {"max": 9}, {"min": 2}]
    scenario = fake_components.make_chain_scenario(limits=[{"signal": "sensor.out", **bound} for bound in bounds])
    assert "min=2 on sensor.out contradicts max=1" in get_compile_errors(scenario)


@pytest.mark.parametrize(
    ("measures", "is_refused"),
    [
        ({"floor": Measure(sum, lower=True), "ceiling": Measure(sum)}, True),
        ({"min_cell": Measure(min, lower=True), "max_cell": Measure(max)}, True),
        ({"min_cell": Measure(max, lower=True), "max_cell": Measure(min)}, False),
        ({"left": Measure(lambda v: v[0], lower=True), "right": Measure(lambda v: v[1])}, False),
        ({"left": Measure(lambda v: 9 * (v[0] > 1e6), lower=True), "right": Measure(lambda v: v[1] > 1e6)}, False),
    ],
)
def test_plugin_measures_conflict_only_if_they_bound_one_quantity(measures, is_refused):
    scenario = create_limited_source(rigkit.Vector, measures, dict(zip(measures, (2, 1), strict=True)), ("a", "b"))
    if is_refused:
        assert "no value satisfies both" in get_compile_errors(scenario)
    else:
        assert len(rigkit.load(scenario).limits) == 2


@pytest.mark.parametrize("base_type", [rigkit.Grid, rigkit.Image, rigkit.Data, rigkit.Flag, rigkit.Text])
def test_limit_on_a_type_without_numbers_is_refused(base_type):
    errors = get_compile_errors(create_limited_source(base_type, {"total": Measure(sum)}, {"total": 1}))
    assert 'the measure "total" of Custom cannot be evaluated' in errors
    assert "an analyzer with a Scalar output" in errors


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (Measure(lambda v: v[2]), "raises IndexError"),
        (Measure(lambda v: v.max()), "raises AttributeError"),
        (Measure(np.abs), "returns ndarray, not a number"),
        (Measure(lambda v: v[0] if v[0] > 0 else None), "returns NoneType, not a number"),
        (Measure(lambda v: math.nan), "returns NaN"),
        (sum, "Declare it as rigkit.Measure(FUNCTION)"),
    ],
)
def test_measure_that_returns_no_number_is_refused(measure, expected):
    assert expected in get_compile_errors(
        create_limited_source(rigkit.Vector, {"peak": measure}, {"peak": 1}, ("a", "b"))
    )


@pytest.mark.parametrize("lower", [False, True])
def test_partly_defined_measure_compiles_and_trips_where_it_is_nan(lower):
    measure = Measure(lambda v: math.sqrt(v[9]) if v[9] >= 0 else math.nan, lower=lower)
    scenario = create_limited_source(
        rigkit.Vector, {"root": measure}, {"root": -1 if lower else 1}, read=lambda now: [0.055 - now] * 10
    )
    summary = rigkit.Rig(rigkit.load(scenario)).run()
    assert (summary.status, summary.stop_s) == ("safety_stop", 0.06)
    assert "source.out crossed its root limit" in summary.reason


class Motor(rigkit.Actuator):
    inputs = {"speed": Input(Scalar), "brake": Input(Scalar, optional=True)}
    real = False

    def write(self, speed):
        return {"speed": speed}

    def stop(self, now):
        return True


def create_device(base_class, **members):
    device = type("Device", (base_class,), members)
    inputs = {name: "source.out" for name, port in device.inputs.items() if not port.optional}
    return {"components": {"source": {"use": fake_components.Clock}, "device": {"use": device, "inputs": inputs}}}


@pytest.mark.parametrize(
    ("base_class", "members", "expected"),
    [
        (Motor, {"outputs": {"angle": Output(Scalar)}}, "has the outputs angle, which would never be produced"),
        (Motor, {"read": lambda self, now: 0.0}, "defines read(), which would never be called"),
        (
            fake_components.Clock,
            {"inputs": {"gain": Input(Scalar)}},
            "has the inputs gain, which would never be delivered",
        ),
        (fake_components.Sum, {"write": lambda self, a: a}, "defines write(), which would never be called"),
        (fake_components.Sum, {"stop": lambda self, now: True}, "does not derive from rigkit.Actuator"),
        (fake_components.Sum, {"analyze": lambda self, a: a}, "does not derive from rigkit.Analyzer"),
        (fake_components.Clock, {"advance": lambda self, now: None}, "does not derive from rigkit.World"),
    ],
)
def test_component_without_the_role_for_its_ports_or_methods_is_refused(base_class, members, expected):
    assert expected in get_compile_errors(create_device(base_class, **members))


@pytest.mark.parametrize(
    ("base_class", "members"),
    [
        (Motor, {"read": lambda self: b"", "check": lambda self: self.read()}),
        (fake_components.Clock, {"write": lambda self, register, value: None}),
        (fake_components.Clock, {"stop": lambda self: None}),
    ],
)
def test_helper_method_may_have_the_name_of_a_role_method(base_class, members):
    assert rigkit.load(create_device(base_class, **members)).parts["device"].use == "Device"


def test_applied_signal_of_an_unwired_input_is_refused():
    scenario = create_device(Motor) | {"limits": [{"signal": "device.applied_brake", "max": 1}]}
    scenario["components"]["sum"] = {"use": fake_components.Sum, "inputs": {"a": "device.applied_brake"}}
    errors = get_compile_errors(scenario)
    assert "limit: device.applied_brake is never produced: device.inputs.brake is not wired." in errors
    assert "sum.inputs.a: device.applied_brake is never produced" in errors
    assert len(rigkit.load(scenario, settings={"device.inputs.brake": "source.out"}).limits) == 1


def test_cycle_without_an_initial_value_is_refused():
    components = {
        "first": {"use": fake_components.Slow, "inputs": {"value": {"signal": "second.out", "delayed": True}}},
        "second": {"use": fake_components.Sum, "inputs": {"a": "first.double"}},
    }
    assert "second.inputs.a: first.double is never produced: first waits for second.out" in get_compile_errors(
        {"components": components}
    )


@pytest.mark.slow
def test_recording_replays_although_its_limits_no_longer_compile(monkeypatch):
    limits = [{"signal": "sum.out", "min": 2, "max": 1}]
    with monkeypatch.context() as patch:
        patch.setattr("rigkit._core.checks.all_checks.check_satisfiable", lambda *arguments: None)
        assert rigkit.run(fake_components.make_chain_scenario(limits=limits), out="run").status == "safety_stop"
    assert rigkit.replay("run", classes=[fake_components.Sum]).identical
