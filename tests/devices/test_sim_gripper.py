"""The gripper contract, on `sim.gripper`."""

import pytest

import rigkit
from rigkit.testing import Conformance
from runners import get_compile_errors, step_to


def create_rig(get_target, **settings):
    class Targets(rigkit.Policy):
        outputs = {"opening_target": rigkit.Output(rigkit.Scalar)}

        def act(self, now):
            return get_target(now)

    gripper = {"use": "sim.gripper", **settings, "inputs": {"opening_target": "targets.opening_target"}}
    return rigkit.Rig({"rate": 100, "components": {"targets": {"use": Targets}, "gripper": gripper}})


def get_state(rig):
    return rig["gripper.opening"], rig["gripper.moving"], rig["gripper.holding"]


class TestSimGripper(Conformance):
    use = "sim.gripper"
    inputs = {"opening_target": 0.0}
    seconds = 0.2

    def is_safe(self, component):
        return not component.is_moving


def test_it_closes_at_its_speed_stalls_on_the_object_and_releases_it():
    with create_rig(lambda now: 0.0 if now < 2 else 1.0, stroke=0.1, max_speed=0.05, object_width=0.03) as rig:
        step_to(rig, 1.0)
        assert get_state(rig) == (pytest.approx(0.5, abs=0.011), True, False)
        step_to(rig, 1.9)
        assert get_state(rig) == (pytest.approx(0.3), False, True)
        step_to(rig, 2.1)
        assert get_state(rig)[1:] == (True, False)
        step_to(rig, 3.5)
        assert get_state(rig) == (1.0, False, False)


def test_without_an_object_it_closes_fully_and_holds_nothing():
    with create_rig(lambda now: -0.1) as rig:
        step_to(rig, 2.0)
        assert get_state(rig) == (0.0, False, False)
        assert rig["gripper.applied_opening_target"] == 0


@pytest.mark.parametrize("bad_target", [40.0, 255.0, -1.0])
def test_a_target_in_another_unit_stops_the_run_and_keeps_the_grip(bad_target):
    with create_rig(lambda now: 0.0 if now < 1.5 else bad_target, object_width=0.04) as rig:
        while rig.step():
            pass
        assert rig.plan.parts["gripper"].component.read(10.0)["holding"]
    assert rig.summary.status == "safety_stop"
    assert f"gripper: opening_target is {bad_target:g}, but its range is 0 (closed) to 1" in rig.summary.reason


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"object_width": 0.1}, "exceeds stroke=0.085 m"), ({"stroke": 85}, "stroke"), ({"max_speed": 50}, "max_speed")],
)
def test_bad_settings_are_refused(settings, message):
    assert message in get_compile_errors({"components": {"gripper": {"use": "sim.gripper", **settings}}})
