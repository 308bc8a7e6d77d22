from pathlib import Path

import pytest

import rigkit
from rigkit.testing import Conformance

SCENARIO = Path(__file__).parent.parent / "oven.yaml"


class TestOven(Conformance):
    use = "oven"


class TestThermometer(Conformance):
    use = "oven.thermometer"


class TestPid(Conformance):
    use = "oven.pid"


class TestHeater(Conformance):
    use = "oven.heater"

    def is_safe(self, component):
        return component.world.power == 0


def test_oven_settles_on_its_target_with_the_power_that_it_loses(tmp_path):
    assert rigkit.Rig(SCENARIO, out=tmp_path).run().status == "completed"
    run = rigkit.Recording(tmp_path)
    assert run["oven.temperature"].values.max() < 352
    assert run["oven.temperature"].values[-1000:] == pytest.approx(350, abs=0.1)
    assert run["heater.applied_power"].values[-1000:].mean() == pytest.approx(2 * (350 - 293), abs=0.5)
    assert rigkit.replay(tmp_path).identical


def test_overheating_switches_the_heater_off():
    plan = rigkit.load(SCENARIO, settings={"pid.target": 450})
    assert "crossed its max limit" in rigkit.Rig(plan).run().reason
    assert plan.parts["oven"].component.power == 0
