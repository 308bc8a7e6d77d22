"""The device-by-fault matrix of the actuators that hold something."""

import pytest

from actuator_support import RELAXED, create_rig, hold_object, set_fault, step_until
from emulation_support import needs_ur, start_emulators
from rigkit_devices.grippers.robotiq import Robotiq
from rigkit_devices.ur.io_driver import DigitalIO

pytestmark = pytest.mark.slow

SHORT_TIMEOUT = {"timeout": 0.4}
MAX_STOP_DURATION = 3.0
VACUUM = 1 << 16


@pytest.fixture(scope="module")
def gripper():
    with start_emulators("robotiq", **RELAXED) as emulators:
        yield emulators


@pytest.fixture(scope="module")
def robot():
    with start_emulators("ur.io", digital_outputs={"vacuum": "tool_0", "feeder": "standard_0"}, **RELAXED) as emulators:
        yield emulators


def run_with_fault(rig, emulated, ready_signal, fault_type):
    """Inject the fault once `ready_signal` is true, and return the reason of the stop that must follow."""
    with rig:
        step_until(rig, lambda: rig[ready_signal] and rig.now > 0.1)
        set_fault(emulated, fault_type)
        fault_time = rig.now
        summary = rig.run()
    assert summary.status in ("fault", "safety_stop")
    assert summary.reason.startswith("it: ")
    assert fault_time <= summary.stop_s <= summary.time_s < fault_time + MAX_STOP_DURATION
    return summary.reason


@pytest.mark.parametrize(
    ("fault_type", "cause", "is_reachable"),
    [
        ("freeze", "no valid reply arrived", False),
        ("disconnect", "Was it unplugged?", False),
        ("garbage", "Bytes arrive, but are no valid reply", False),
        ("power_loss", "Is the gripper powered", False),
        ("overheat", "fault 0x08: it is overheated", True),
        ("overcurrent", "fault 0x0E: overcurrent", True),
    ],
)
def test_robotiq_fault_stops_the_run_and_keeps_the_grip(gripper, monkeypatch, fault_type, cause, is_reachable):
    if not is_reachable:
        monkeypatch.setattr(Robotiq, "stop_timeout", 0.1)
    gripper.call(hold_object)
    reason = run_with_fault(create_rig(gripper, SHORT_TIMEOUT, opening_target=0.0), gripper, "it.holding", fault_type)
    assert cause in reason
    assert ("did not confirm its safe state" in reason) != is_reachable
    assert gripper.call(lambda emulator: (emulator.device.is_holding, emulator.activation_count)) == (True, 0)


@needs_ur
@pytest.mark.parametrize(
    ("fault_type", "cause", "is_reachable"),
    [
        ("freeze", "no valid reply arrived", False),
        ("disconnect", "did not confirm its safe state", False),
        ("garbage", "did not confirm its safe state", False),
        ("protective_stop", "the robot is in a protective stop", True),
        ("output_locked", "the output standard_0 is commanded high, and is not", True),
    ],
)
def test_ur_io_fault_stops_the_run_and_keeps_the_vacuum(robot, monkeypatch, fault_type, cause, is_reachable):
    if not is_reachable:
        monkeypatch.setattr(DigitalIO, "stop_timeout", 0.1)
    robot.call(lambda emulator: vars(emulator).update(fault=None, protective_stop=False, digital_output_bits=0))
    settings = SHORT_TIMEOUT | {"safe_values": {"feeder": False}}
    rig = create_rig(robot, settings, vacuum=True, feeder=lambda now: robot.call(lambda emulator: bool(emulator.fault)))
    reason = run_with_fault(rig, robot, "it.measured_vacuum", fault_type)
    assert cause in reason
    assert ("did not confirm its safe state" in reason) != is_reachable
    output_bits = robot.call(lambda emulator: emulator.digital_output_bits)
    assert output_bits == VACUUM if is_reachable else output_bits & VACUUM
