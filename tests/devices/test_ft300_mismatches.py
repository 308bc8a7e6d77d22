"""An FT 300 that removes the payload itself, or measures in a rotated frame, and the settings that cancel it."""

from math import pi

import numpy as np
import pytest

import rigkit
from emulation_support import AGE, Still

pytestmark = pytest.mark.slow

TILT = 0.5
WEIGHT = 2 * 9.81


@pytest.mark.parametrize(
    ("driver", "fault", "payload_settings", "expected_force"),
    [
        ("ft300", "payload_removed", {"mass": 0}, [0, 0, 0]),
        (
            "ft300.tcp",
            "rotated_frame",
            {"rotation": [0, 0, pi / 2]},
            [-WEIGHT * np.sin(TILT), 0, WEIGHT * np.cos(TILT)],
        ),
    ],
)
def test_mismatch_is_on_the_wire_and_payload_settings_cancel_it(driver, fault, payload_settings, expected_force):
    low_noise = {"bias": [0] * 6, "noise": 0.02, "drift": 0}
    payload = {"use": "payload", "mass": 2, "bias": [0] * 6, "inputs": {"wrench": "wrist.wrench", "pose": "arm.pose"}}
    components = {
        "patient": {"use": "sim.patient", "position": [-1, -1]},
        "arm": {
            "use": "sim.arm",
            "world": "patient",
            "start_rotation": [TILT, 0, 0],
            "inputs": {"twist": "still.twist"},
        },
        "wrist": {"use": "sim.force_torque", "world": "patient", "mass": 2, **low_noise},
        "still": {"use": Still},
        "default": payload,
        "configured": payload | payload_settings,
    }
    profile = {"wrist": {"use": driver, "max_age": AGE}, "arm": {"max_age": AGE}}
    scenario = {"rate": 100, "components": components, "profiles": {"hardware": profile}}
    plan = rigkit.load(scenario, profiles=["hardware"], emulate=True)
    with rigkit.Rig(plan, faults=[f"wrist:{fault}@0"]) as rig:
        while rig.now < 0.5 or rig["configured.wrench"] is None:
            assert rig.step()
        assert rig["wrist.wrench"][:3] == pytest.approx(expected_force, abs=0.2)
        assert np.linalg.norm(rig["default.wrench"][:3]) > 10
        assert rig["configured.wrench"] == pytest.approx(np.zeros(6), abs=0.2)
