"""Restrictions survive every overlay that replaces a component."""

from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

import rigkit
from runners import get_compile_errors, run_cli

RESTRICTED_SCAN = """\
extends: ultrasound-scan
components:
  arm:
    workspace: [[0.25, -0.06, 0.12], [0.37, 0.06, 0.25]]
    max_speed: 0.02
    max_travel: 0.05
"""
WORKSPACE = [[0.25, -0.06, 0.12], [0.37, 0.06, 0.25]]


class Ramp(rigkit.Settings):
    max_slope: Annotated[float, rigkit.Restriction] | None = None
    smoothing: float = 0.0


class Pump(rigkit.Sensor):
    class Settings(rigkit.Settings):
        max_flow: Annotated[float, rigkit.Restriction] = Field(10.0, gt=0)
        max_pressure: Annotated[float | None, rigkit.Restriction] = None
        ramp: Ramp = Ramp()
        noise: float = 0.0

    outputs = {"flow": rigkit.Output(rigkit.Scalar)}
    real = False

    def read(self):
        return 0.0


class SmallPump(Pump):
    class Settings(Pump.Settings):
        max_flow: float = Field(5.0, gt=0, le=5)


class RealPump(Pump):
    real = True


class Valve(Pump):
    class Settings(rigkit.Settings):
        max_flow: Annotated[float, rigkit.Restriction] = 10.0
        noise: float = 0.0


def get_saved_settings(plan, name):
    return {key: value for key, value in plan.resolved["components"][name].items() if key not in ("use", "inputs")}


def create_scenario(first_config, *overlays):
    """Return a scenario with one profile for each overlay of `pump`, and the names of those profiles."""
    profiles = {f"overlay{index}": {"pump": overlay} for index, overlay in enumerate(overlays)}
    return {"components": {"pump": first_config}, "profiles": profiles}, list(profiles)


def load_pump_settings(first_config, *overlays, **options):
    scenario, profiles = create_scenario(first_config, *overlays)
    return get_saved_settings(rigkit.load(scenario, profiles=profiles, **options), "pump")


def test_hardware_profile_keeps_the_arm_limits():
    Path("scan.yaml").write_text(RESTRICTED_SCAN)
    plan = rigkit.load("scan.yaml", profiles=["hardware"], settings=["arm.max_travel=0.1"], emulate=True)
    arm = plan.parts["arm"]
    assert arm.use == "ur"
    assert arm.component.settings.workspace == tuple(map(tuple, WORKSPACE))
    assert (arm.component.settings.max_speed, arm.component.settings.max_travel) == (0.02, 0.1)
    assert get_saved_settings(plan, "arm")["workspace"] == WORKSPACE
    assert "max_spin" not in get_saved_settings(plan, "arm")


def test_replacement_without_the_setting_is_refused():
    Path("scan.yaml").write_text(RESTRICTED_SCAN + "profiles:\n  dry:\n    arm: {use: print, max_travel: null}\n")
    errors = get_compile_errors("scan.yaml", profiles=["dry"])
    assert (
        'scan.yaml:9: print has no setting "max_speed", so it cannot keep the restriction arm.max_speed from '
        "scan.yaml:5.\n  Use a component that has this setting, or drop the restriction: set arm.max_speed to null."
    ) in errors
    assert "arm.workspace from scan.yaml:4" in errors
    assert "max_travel" not in errors


def test_carried_value_is_reported_at_its_own_line():
    Path("scan.yaml").write_text(RESTRICTED_SCAN.replace("0.02", "20"))
    assert "scan.yaml:5: arm.max_speed is 20" in get_compile_errors("scan.yaml", profiles=["hardware"], emulate=True)


def test_extends_and_set_carry_restrictions_but_no_other_setting():
    Path("scan.yaml").write_text(RESTRICTED_SCAN + "    lag: 0.05\n")
    child = {"extends": "scan.yaml", "components": {"arm": {"use": "ur", "max_speed": 0.03}}}
    plan = rigkit.load(
        child, profiles=["no-images"], settings=["arm=null", "arm.use=sim.arm", "arm.inputs.twist=control.twist"]
    )
    assert get_saved_settings(plan, "arm") == {"workspace": WORKSPACE, "max_speed": 0.03, "max_travel": 0.05}


def test_restriction_of_a_plugin_that_is_not_installed_is_carried():
    assert load_pump_settings({"use": "not-installed", "max_flow": 2, "noise": 1}, {"use": Pump}) == {"max_flow": 2}


def test_subclass_that_redeclares_a_setting_inherits_the_mark():
    assert rigkit.list_restrictions(SmallPump.Settings) == ["max_flow", "max_pressure", "ramp.max_slope"]
    assert load_pump_settings({"use": SmallPump, "max_flow": 2}, {"use": Valve}) == {"max_flow": 2}


def test_nested_restriction_is_carried_without_its_siblings():
    first_config = {"use": Pump, "ramp": {"max_slope": 2, "smoothing": 1}}
    assert load_pump_settings(first_config, {"use": SmallPump}) == {"ramp": {"max_slope": 2}}
    assert load_pump_settings(first_config, {"use": SmallPump}, settings=["pump.ramp.smoothing=3"]) == {
        "ramp": {"max_slope": 2, "smoothing": 3}
    }
    assert load_pump_settings(first_config, {"use": Valve}, settings=["pump.ramp.max_slope=null"]) == {}
    with pytest.raises(rigkit.InputError, match=r'Valve has no setting "ramp\.max_slope"'):
        load_pump_settings(first_config, {"use": Valve})


def test_random_restriction_is_carried_with_the_same_draw():
    first_config = {"use": Pump, "max_flow": {"uniform": [1, 2]}}
    assert load_pump_settings(first_config, {"use": Valve}, seed=3) == load_pump_settings(first_config, seed=3)


def test_simulated_substitute_gets_the_restrictions_of_the_driver():
    first_config = {"use": Pump, "max_flow": 4, "max_pressure": 9, "noise": 1}
    driver = {"use": RealPump, "max_flow": 2, "max_pressure": None}
    assert load_pump_settings(first_config, driver, emulate=True) == {"max_flow": 2, "noise": 1}
    overlays = ({"use": Valve}, {"use": RealPump, "max_pressure": 3})
    with pytest.raises(rigkit.InputError, match=r"stands in for pump under --emulate.*\n.*pump\.max_pressure=null"):
        load_pump_settings(*overlays, emulate=True)
    assert load_pump_settings(*overlays, emulate=True, settings=["pump.max_pressure=null"]) == {}


@pytest.mark.slow
def test_plugins_command_shows_the_restrictions():
    rows = [line.split() for line in run_cli("plugins", "sim.arm").stdout.splitlines()]
    marked_settings = {row[0] for row in rows if row[-1:] == ["Restriction."]}
    limits = {"max_speed", "max_spin", "max_travel", "max_turn", "max_lead", "workspace", "back_off", "back_off_speed"}
    assert limits <= marked_settings
    assert "lag" not in marked_settings


VALUES = st.sampled_from([1.0, 2.0, 3.0])
STEPS = st.tuples(
    st.sampled_from(["change", "replace", "remove_and_add"]),
    st.sampled_from([Pump, SmallPump, Valve, RealPump]),
    st.fixed_dictionaries({}, optional={"max_flow": VALUES, "max_pressure": st.none() | VALUES, "noise": VALUES}),
)


@settings(max_examples=200)
@given(st.lists(STEPS, max_size=6), st.integers(0, 6), st.booleans())
def test_last_value_of_each_restriction_holds_after_any_overlay_sequence(steps, profile_count, emulate):
    expected = {"max_flow": 4.0, "max_pressure": 4.0}
    first_config = {"use": Pump, **expected}
    use = Pump
    simulated_use = Pump
    profiles = []
    overrides = []
    for index, (action, new_use, values) in enumerate(steps):
        use = use if action == "change" else new_use
        simulated_use = simulated_use if use.real else use
        if use is Valve and values.get("max_pressure") is not None:
            values = values | {"max_pressure": None}
        overlay = values if action == "change" else {"use": use, **values}
        if index < profile_count:
            profiles += [None, overlay] if action == "remove_and_add" else [overlay]
        else:
            overrides += [{"pump": None}] if action == "remove_and_add" else []
            overrides += [{f"pump.{key}": value} for key, value in overlay.items()]
        expected |= {key: value for key, value in values.items() if key != "noise"}
    scenario, profile_names = create_scenario(first_config, *profiles)
    options = {"profiles": profile_names, "settings": overrides, "emulate": emulate}
    expected_use = simulated_use if emulate else use

    if expected_use is Valve and expected["max_pressure"] is not None:
        assert "cannot keep the restriction pump.max_pressure" in get_compile_errors(scenario, **options)
    else:
        component = rigkit.load(scenario, **options).parts["pump"].component
        assert type(component) is expected_use
        assert {key: getattr(component.settings, key, None) for key in expected} == expected
