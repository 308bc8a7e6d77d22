"""Signal types decide their plots: panels from plot groups, and a curve for every limit."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

import fake_components
import rigkit
from paths import FIXTURE_ROOT
from rigkit.tools.curves import find_limit_curves
from rigkit.tools.reporting.digest import compute_digest


class Drive(rigkit.Vector):
    unit = "A, rad/s"
    fields = ("left", "speed", "right")
    plot_groups = (("left", "right"), ("speed",))
    measures = {"left": rigkit.Measure(lambda values: values[0] + 100, "A")}


class RenamedWrench(rigkit.Wrench):
    fields = tuple("abcdef")
    measures = rigkit.Wrench.measures | {"torque": rigkit.Measure(lambda values: values[5], "N m")}


def record_signal(signal_type, get_sample, **bounds):
    """Return a recording of ten samples of `signal_type` under the limits `bounds`."""
    sensor = {"use": fake_components.Script, "kind": signal_type, "says": get_sample}
    limits = [{"signal": "sensor.out", **bounds}]
    rigkit.Rig({"rate": 10, "duration": 1, "components": {"sensor": sensor}, "limits": limits}, out="run").run()
    return rigkit.Recording("run")


def get_limit_values(recording):
    """Return the distinct values of each limit's curve in the report, by the curve's name."""
    return {
        curve.name: sorted(set(envelopes[curve.signal].compute_line(curve.name)[1]))
        for curve, envelopes in compute_digest(recording).limits
    }


def test_recording_stores_plot_groups_and_a_measure_may_share_a_fields_name():
    recording = record_signal(Drive, lambda now: [1, 2, 3], left=200)
    assert recording.signals["sensor.out"]["plot_groups"] == [
        {"fields": ["left", "right"], "unit": "A"},
        {"fields": ["speed"], "unit": "rad/s"},
    ]
    assert get_limit_values(recording) == {"left": [101]}


@pytest.mark.parametrize("groups", [(("left", "rihgt"),), ("left",), ((),)])
def test_plot_group_of_unknown_fields_is_refused(groups):
    with pytest.raises(TypeError, match=r"Broken\.plot_groups has .* not a tuple of fields"):
        type("Broken", (Drive,), {"plot_groups": groups})


def test_type_that_is_not_loaded_keeps_inherited_measures_and_loses_overridden_ones(monkeypatch):
    recording = record_signal(RenamedWrench, lambda now: [3, 4, 0, 9, 9, 2], force=50, torque=50)
    assert [group["fields"] for group in recording.signals["sensor.out"]["plot_groups"]] == [[*"abc"], [*"def"]]
    assert get_limit_values(recording) == {"force": [5], "torque": [2]}
    monkeypatch.delitem(rigkit.lowlevel.SIGNAL_TYPES, RenamedWrench.registered_name)
    force, torque = find_limit_curves(recording.manifest)
    assert force.measure is rigkit.Wrench.measures["force"]
    assert torque.measure is None
    assert '"test_curves.renamedwrench", which is not loaded' in torque.format_absence()


def test_type_whose_fields_changed_since_the_run_is_not_used(monkeypatch):
    recording = record_signal(Drive, lambda now: [1, 2, 3], left=200)
    monkeypatch.setattr(Drive, "fields", ("speed", "left", "right"))
    assert "has changed since the run" in find_limit_curves(recording.manifest)[0].format_absence()


def test_type_is_imported_through_the_installed_component_that_produces_it(monkeypatch):
    Path("lab_motors.py").write_text(
        "import rigkit\n"
        "class Currents(rigkit.Vector):\n"
        "    measures = {'total': rigkit.Measure(sum)}\n"
        "class Motors(rigkit.Sensor):\n"
        "    outputs = {'current': rigkit.Output(Currents)}\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())

    class Plugin:
        @rigkit.hookimpl
        def rigkit_components(self):
            return [rigkit.ComponentInfo("lab.motors", "sensor", "Motors", "lab_motors:Motors")]

    registry = rigkit.Registry()
    registry.register_plugin("lab", Plugin())
    monkeypatch.setattr(rigkit, "installed", lambda: registry)
    limit = {"signal": "m.current", "measure": "total", "bound": 1, "unit": "A", "defined_by": "lab_motors.currents"}
    manifest = {
        "scenario": {"components": {"m": {"use": "lab.motors"}}},
        "signals": {"m.current": {"types": ["lab_motors.currents", "vector"], "fields": []}},
        "limits": [limit],
    }
    assert "lab_motors" not in sys.modules
    assert find_limit_curves(manifest)[0].measure.of is sum


def test_limit_on_a_vector_of_varying_length_has_a_curve():
    recording = record_signal(rigkit.Vector, lambda now: [1.0] * (4 if now < 0.5 else 25), norm=9)
    assert get_limit_values(recording) == {"norm": [2, 5]}


def test_floor_and_ceiling_on_one_quantity_share_a_curve():
    recording = record_signal(rigkit.Pose, lambda now: [1, 2, 3, 0, 0, 0, 1], min_z=0, max_z=4, max_y=5)
    assert [curve.bounds for curve in find_limit_curves(recording.manifest)] == [[0, 4], [5]]
    assert get_limit_values(recording) == {"z": [3], "y": [2]}


@pytest.mark.parametrize("signal_type", [rigkit.Vector, rigkit.Wrench, rigkit.Twist, rigkit.Pose, rigkit.Scalar])
def test_built_in_measure_of_many_rows_equals_the_guards_measure_of_each(signal_type):
    rows = np.random.default_rng(0).normal(size=(5, 7))
    for measure in signal_type.measures.values():
        assert measure.evaluate_rows(rows) == pytest.approx([measure.of(row) for row in rows.tolist()])


def test_measure_that_raises_leaves_a_gap():
    values = rigkit.Measure(lambda values: math.log(values[0])).evaluate_rows(np.array([[1.0], [-1.0]]))
    assert np.array_equal(values, [0, np.nan], equal_nan=True)


def test_format_1_recording_gets_plot_groups_and_its_limit_curve():
    recording = rigkit.Recording(FIXTURE_ROOT / "format_1/recording")
    current_manifest = rigkit.Rig(rigkit.load("ultrasound-scan")).describe()
    for name, signal in recording.signals.items():
        if signal["message"] != "joints":  # Format 1 has no joint names.
            assert signal.get("plot_groups") == current_manifest["signals"][name].get("plot_groups")
    assert recording.signals["wrist.wrench"]["plot_groups"][1] == {"fields": ["tx", "ty", "tz"], "unit": "N m"}
    assert recording.manifest["limits"] == current_manifest["limits"]
    forces = np.linalg.norm(recording["contact.wrench"].values[:, :3], axis=1)
    assert get_limit_values(recording) == {"force": sorted(forces)}
