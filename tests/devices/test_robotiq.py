"""`robotiq` through pymodbus against its emulator, and the emulator against the frames in Robotiq's manual."""

import random

import pytest
import serial
from pymodbus.client import ModbusSerialClient

import rigkit
from actuator_support import RELAXED, create_rig, hold_object, set_fault, step_until
from emulation_support import start_emulators, wait_until
from rigkit.kit import modbus
from rigkit_devices.grippers import robotiq_protocol as protocol
from rigkit_devices.grippers.robotiq_emulator import RobotiqEmulator
from rigkit_devices.grippers.robotiq_protocol import Command, Status
from runners import get_compile_errors

RESET = "09 10 03 E8 00 03 06 00 00 00 00 00 00 73 30"
ACTIVATE = "09 10 03 E8 00 03 06 01 00 00 00 00 00 72 E1"
CLOSE = "09 10 03 E8 00 03 06 09 00 00 FF FF FF 42 29"
OPEN = "09 10 03 E8 00 03 06 09 00 00 00 FF FF 72 19"
WRITTEN = "09 10 03 E8 00 03 01 30"
READ_FLAGS = "09 03 07 D0 00 01 85 CF"
READ_STATUS = "09 03 07 D0 00 03 04 0E"
HOLDING = "09 03 06 B9 00 00 FF BD 00 1D 7C"


def test_the_emulator_answers_the_pick_example_of_the_manual():
    # The example's object stops the fingers at the count 189.
    gripper = rigkit.lowlevel.create_component("sim.gripper", {"object_width": 0.085 * (230 - 189) / (230 - 3)})
    gripper.reset(0)
    emulator = RobotiqEmulator(rigkit.lowlevel.create_component("robotiq", {"port": "unused"}).settings, gripper)
    emulator.open()
    times = (tick * 0.01 for tick in range(1000))

    def send_frame(frame):
        now = next(times)
        emulator.step(now, gripper.read(now))
        [request] = modbus.take_requests(bytearray.fromhex(frame), 9)
        return emulator.handle_request(now, request).hex(" ").upper()

    def list_replies(frame, count):
        return list(dict.fromkeys(send_frame(frame) for _ in range(count)))

    try:
        assert send_frame(RESET) == send_frame(ACTIVATE) == WRITTEN
        assert list_replies(READ_FLAGS, 150) == ["09 03 02 11 00 55 D5", "09 03 02 31 00 4C 15"]
        assert send_frame(CLOSE) == WRITTEN
        replies = list_replies(READ_STATUS, 60)
        assert "09 03 06 39 00 00 FF 0F 0A" in [reply[:26] for reply in replies]
        assert replies[-1] == HOLDING
        assert send_frame(OPEN) == WRITTEN
        assert list_replies(READ_STATUS, 60)[-1].startswith("09 03 06 F9 00 00 00")
    finally:
        emulator.close()


def test_the_driver_decodes_and_encodes_the_frames_of_the_manual():
    status = Status.from_registers([0xB900, 0x00FF, 0xBD00])
    assert (status.is_active, status.is_holding, status.is_moving, status.position) == (True, True, False, 189)
    assert Status.from_registers([0x3900, 0x00FF, 0x0E0A]).is_moving
    assert not Status.from_registers([0x1100, 0, 0]).is_active
    assert Command(True, True, 255, 255, 255).to_registers() == [0x0900, 0x00FF, 0xFFFF]
    assert Command(activate=True).to_registers() == [0x0100, 0, 0]


def test_every_fault_byte_is_described_unless_it_is_harmless():
    harmless = [byte for byte in range(256) if not Status.from_registers([0x3100, byte << 8, 0]).describe_fault()]
    assert harmless == [0, 1, 2, 3, 4, 5, 6, 7, 9]


def test_requests_are_found_between_random_bytes():
    generator = random.Random(0)
    for _ in range(200):
        stream = generator.randbytes(generator.randrange(30)) + bytes.fromhex(CLOSE) + bytes(300)
        buffer = bytearray()
        requests = []
        for start in range(0, len(stream), 7):
            buffer += stream[start : start + 7]
            requests += modbus.take_requests(buffer, 9)
        assert requests == [(9, 16, 0x03E8, 3, bytes.fromhex("09 00 00 FF FF FF"))]


@pytest.mark.parametrize("setting", [{"max_force": 10}, {"max_speed": 0.01}])
def test_a_restriction_that_the_gripper_cannot_meet_is_refused(setting):
    errors = get_compile_errors({"components": {"it": {"use": "robotiq", "port": "unused", **setting}}})
    assert next(iter(setting)) in errors
    assert rigkit.list_restrictions(rigkit.installed().components.load("robotiq").Settings) == [
        "max_speed",
        "max_force",
    ]


@pytest.fixture(scope="module")
def emulated():
    with start_emulators("robotiq", **RELAXED) as emulators:
        yield emulators


@pytest.fixture
def gripper(emulated):
    emulated.call(hold_object)
    return emulated


def is_holding(gripper):
    return gripper.call(lambda emulator: emulator.device.is_holding)


@pytest.mark.slow
def test_the_emulator_answers_pymodbus_only_at_its_baud_rate(gripper):
    with ModbusSerialClient(gripper.settings["port"], baudrate=115200, timeout=5) as client:
        assert client.read_input_registers(0x07D0, count=3, device_id=9).registers[0] == 0xB900
        assert client.read_holding_registers(0x07D0, count=9, device_id=9).exception_code == 2
    with serial.Serial(gripper.settings["port"], 19200, timeout=0.1) as port:
        port.write(bytes.fromhex(READ_STATUS))
        assert not port.read(1)


@pytest.mark.slow
def test_a_stop_and_a_restart_keep_the_grip(gripper):
    for _ in range(2):
        with create_rig(gripper, opening_target=0.0) as rig:
            step_until(rig, lambda: rig["it.holding"] and rig.now > 0.15)
            assert rig["it.opening"] == pytest.approx(0.5, abs=0.005)
        assert rig.summary.status == "completed", rig.summary.reason
        assert is_holding(gripper)
    # The nominal 0.05 m/s and 40 N are 23% and 9% of their ranges.
    assert gripper.call(lambda emulator: emulator.command) == (True, True, 255, 58, 23)
    assert gripper.call(lambda emulator: (emulator.activation_count, emulator.write_count)) == (0, 2)


@pytest.mark.slow
def test_a_stop_halts_moving_fingers(gripper):
    with create_rig(gripper, {"max_speed": 0.02}, opening_target=1.0) as rig:
        step_until(rig, lambda: rig["it.moving"] and rig["it.opening"] > 0.52)
        assert not rig["it.holding"]
    assert rig.summary.status == "completed", rig.summary.reason
    opening, target = gripper.call(lambda emulator: (emulator.device.opening, emulator.device.target))
    assert 0.52 < opening == target < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("disturb", "cause"),
    [
        (lambda emulator: emulator.apply_command(Command()), "not activated, and its fingers are partly closed"),
        (lambda emulator: setattr(emulator, "major_fault_code", protocol.OVERCURRENT), "fault 0x0E: overcurrent"),
    ],
)
def test_an_activation_that_could_drop_an_object_is_refused(gripper, disturb, cause):
    gripper.call(disturb)
    summary = create_rig(gripper, opening_target=0.0).run()
    assert summary.status == "fault"
    assert cause in summary.reason
    assert "allow_release" in summary.reason
    assert gripper.call(lambda emulator: emulator.write_count) == 0


@pytest.mark.slow
def test_allow_release_clears_a_major_fault_in_a_run_but_not_in_a_check(gripper):
    gripper.call(lambda emulator: setattr(emulator, "major_fault_code", protocol.OVERCURRENT))
    settings = {"allow_release": True, "max_speed": 0.15}
    with rigkit.Monitor(create_rig(gripper, settings, opening_target=0.0).plan) as monitor:
        assert not monitor.failures
        wait_until(lambda: monitor.step().get("it.opening"))
    assert gripper.call(lambda emulator: emulator.write_count) == 0
    with create_rig(gripper, settings, opening_target=0.8) as rig:
        step_until(rig, lambda: rig["it.opening"] == pytest.approx(0.8, abs=0.005) and not rig["it.moving"])
    assert gripper.call(lambda emulator: emulator.activation_count) == 1


@pytest.mark.slow
def test_a_brief_power_loss_does_not_activate_it_again(gripper):
    with create_rig(gripper, opening_target=lambda now: 0.2 * (int(now * 25) % 2)) as rig:
        step_until(rig, lambda: rig["it.holding"])
        set_fault(gripper, "power_loss")
        step_until(rig, lambda start=rig.now: rig.now > start + 0.2)
        set_fault(gripper, None)
        rig.run()
    assert rig.summary.reason == "it: it is no longer activated. Did it lose its power?"
    assert is_holding(gripper)


@pytest.mark.slow
def test_a_failure_to_connect_names_its_cause(gripper):
    for settings, cause in (({"port": "nowhere"}, "no such port"), ({"device_id": 3}, "is its `device_id` 3?")):
        assert cause in create_rig(gripper, settings | {"connect_timeout": 0.2}, opening_target=0.0).run().reason
