"""What the compiler tells a component about the signals that feed it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from rigkit_devices.arm.gravity import compute_level_rotation
from runners import get_compile_errors


def test_input_source_has_the_sensor_the_tightest_limit_and_upstream_notes():
    scenario = {"extends": "ultrasound-scan", "limits": [{"signal": "wrist.wrench", "force": 60, "torque": 3}]}
    source = rigkit.load(scenario).parts["control"].component.input_sources["wrench"]
    assert (source.signal, source.origin) == ("contact.wrench", "wrist.wrench")
    assert source.limits == {"force": 15, "torque": 3}
    assert source.notes["tip"] == (0, 0, 0.15)
    assert source.notes["tool"] == (0, 0, 0.1875)


class WiringChecker(rigkit.Analyzer):
    inputs = {"wrench": rigkit.Input(rigkit.Wrench)}

    def check_wiring(self):
        raise rigkit.InputError(f"force={self.input_sources['wrench'].limits['force']:g} is too high.")

    def analyze(self, wrench):
        return None


def test_check_wiring_error_is_a_compile_error():
    config = {"use": WiringChecker, "inputs": {"wrench": "contact.wrench"}}
    assert "analyzer: force=15 is too high." in get_compile_errors("ultrasound-scan", settings={"analyzer": config})


@pytest.mark.parametrize("gravity", [(0, 0, -9.81), (0, 0, 9.81), (9.81, 0, 0), (0, -4.905, -8.496), (3, -5, 7.9)])
def test_level_rotation_takes_gravity_to_negative_z(gravity):
    rotated = Rotation.from_quat(compute_level_rotation(gravity)).apply(np.array(gravity, float))
    assert rotated == pytest.approx([0, 0, -np.linalg.norm(gravity)], abs=1e-9)
