"""The Feetech protocol, against `feetech-servo-sdk`, and the calibration file, against LeRobot's conventions."""

import contextlib
import json
import random
from math import radians

import pytest

from emulation_support import wait_until
from rigkit import Fault, InputError
from rigkit_devices.so101.bus import ServoBus
from rigkit_devices.so101.calibration import SERVO_NAMES, read_servo_calibration, write_servo_calibration
from rigkit_devices.so101.protocol import ErrorBits, Packet, Register, describe_errors, encode_packet, take_packets
from so101_support import START, run_emulator

sdk = pytest.importorskip("scservo_sdk")

CALIBRATION = {
    name: {"id": index + 1, "drive_mode": 0, "homing_offset": -1470, "range_min": 758, "range_max": 3292}
    for index, name in enumerate(SERVO_NAMES)
}


class RecordingPort:
    """Keeps what the SDK, or the bus, writes to it."""

    is_using = False
    in_waiting = 0

    def __init__(self):
        self.written = b""

    def write(self, data):
        self.written += bytes(data)
        return len(data)

    def read(self, size):
        return b""

    def ignore_call(self, *arguments):
        pass

    writePort = write
    clearPort = setPacketTimeout = reset_input_buffer = ignore_call


def test_bus_sends_the_same_bytes_as_the_sdk(monkeypatch):
    bus_port = RecordingPort()
    monkeypatch.setattr("rigkit_devices.so101.bus.open_serial_port", lambda *arguments: bus_port)
    bus = ServoBus("unused")
    goals = [0, 255, None, 2047, 4095, 3071]
    bus.send_values(Register.GOAL, goals)
    assert bus.poll_registers(Register.POSITION, Register.TEMPERATURE) is None

    sdk_port = RecordingPort()
    writer = sdk.GroupSyncWrite(sdk_port, sdk.PacketHandler(0), 42, 2)
    reader = sdk.GroupSyncRead(sdk_port, sdk.PacketHandler(0), 56, 8)
    for servo_id, goal in enumerate(goals, 1):
        reader.addParam(servo_id)
        if goal is not None:
            writer.addParam(servo_id, [sdk.SCS_LOBYTE(goal), sdk.SCS_HIBYTE(goal)])
    assert writer.txPacket() == reader.txPacket() == sdk.COMM_SUCCESS
    sdk_port.is_using = False
    assert reader.txPacket() == sdk.COMM_SUCCESS  # The bus repeats an unanswered request once.
    assert bus_port.written == sdk_port.written


@pytest.mark.slow
def test_sdk_drives_the_emulator():
    with run_emulator() as emulator:
        port = sdk.PortHandler(emulator.driver_settings["port"])
        port.setPacketTimeout = lambda length: port.setPacketTimeoutMillis(5000)  # The machine may be busy.
        assert port.openPort()
        with contextlib.closing(port.ser):
            handler = sdk.PacketHandler(0)
            assert handler.ping(port, 6) == (777, sdk.COMM_SUCCESS, 0)
            assert sdk.SCS_TOHOST(handler.read2ByteTxRx(port, 1, 31)[0], 11) == -1470
            reader = sdk.GroupSyncRead(port, handler, 56, 2)
            for servo_id in range(1, 6):
                reader.addParam(servo_id)
            assert reader.txRxPacket() == sdk.COMM_SUCCESS
            angles = [radians((reader.getData(servo_id, 56, 2) - 2047) * 360 / 4095) for servo_id in range(1, 6)]
            assert angles == pytest.approx(START, abs=1e-3)

            emulator.is_supported = False
            assert handler.write2ByteTxRx(port, 1, 42, 2047 + 256) == (sdk.COMM_SUCCESS, 0)
            assert handler.write1ByteTxRx(port, 1, 40, 1) == (sdk.COMM_SUCCESS, 0)
            wait_until(lambda: emulator.joints[0] == pytest.approx(radians(22.5), abs=2e-3))

            emulator.fault = "overload"
            wait_until(lambda: emulator.servos[2].error_bits)
            assert "Overload" in handler.getRxPacketError(handler.ping(port, 3)[2])


def test_error_bits_are_the_sdks():
    expected_bits = [sdk.ERRBIT_VOLTAGE, sdk.ERRBIT_ANGLE, sdk.ERRBIT_OVERHEAT, sdk.ERRBIT_OVERELE, sdk.ERRBIT_OVERLOAD]
    assert list(ErrorBits) == expected_bits
    assert describe_errors(sdk.ERRBIT_OVERHEAT | sdk.ERRBIT_OVERLOAD) == "overheating and an overload"
    assert describe_errors(0x40) == "the unknown error 0x40"


@pytest.mark.parametrize(
    ("register", "sign_bit"), [(Register.HOMING_OFFSET, 11), (Register.LOAD, 10), (Register.GOAL, 15)]
)
def test_signed_registers_match_the_sdk(register, sign_bit):
    for value in (0, 1, -1, 2**sign_bit - 1, 1 - 2**sign_bit):
        data = register.encode_value(value)
        assert int.from_bytes(data, "little") == sdk.SCS_TOSCS(value, sign_bit)
        assert register.decode_value(data, register.address) == value
    with pytest.raises(ValueError, match=register.name):
        register.encode_value(2**sign_bit)


def test_parser_recovers_every_packet_after_garbage_in_any_chunks():
    generator = random.Random(0)
    for _ in range(300):
        packets = [Packet(servo_id, 0, generator.randbytes(22) + b"\xff\xff") for servo_id in range(1, 7)]
        garbage_choices = [b"", b"\xff", b"\xff\xff\x01\xf0", generator.randbytes(30), encode_packet(packets[0])[:3]]
        stream = b"".join(generator.choice(garbage_choices) + encode_packet(packet) for packet in packets)
        buffer = bytearray()
        parsed_packets = []
        chunk_size = generator.randint(1, 64)
        for start in range(0, len(stream), chunk_size):
            buffer += stream[start : start + chunk_size]
            parsed_packets += take_packets(buffer, 24)
        assert parsed_packets == packets
        assert len(buffer) <= 1


def test_parser_rejects_every_single_bit_error():
    data = encode_packet(Packet(3, 0, b"\x00\x08"))
    for bit_index in range(8 * len(data)):
        corrupted = bytearray(data)
        corrupted[bit_index // 8] ^= 1 << bit_index % 8
        assert take_packets(corrupted, 2) == []


def test_bus_names_a_missing_port_and_a_port_in_use(tmp_path):
    with pytest.raises(Fault, match="there is no such port"):
        ServoBus(str(tmp_path / "tty"))
    with run_emulator() as emulator:
        port = emulator.driver_settings["port"]
        with contextlib.closing(ServoBus(port)), pytest.raises(Fault, match="another program is using it"):
            ServoBus(port)


def test_calibration_gives_lerobots_degrees_and_percent(tmp_path):
    path = tmp_path / "arm.json"
    content = CALIBRATION | {"gripper": CALIBRATION["gripper"] | {"drive_mode": 1}}
    path.write_text(json.dumps(dict(reversed(content.items()))))
    calibration = read_servo_calibration(path)
    assert [servo.id for servo in calibration] == [1, 2, 3, 4, 5, 6]
    assert calibration[0].convert_count_to_angle(3000) == pytest.approx(radians((3000 - 2025) * 360 / 4095))
    assert calibration[0].convert_count_to_opening(3000) == pytest.approx(2242 / 2534)
    assert calibration[5].convert_count_to_opening(3000) == pytest.approx(292 / 2534)
    assert calibration[5].convert_opening_to_count(0.0) == 3292
    assert calibration[0].clamp_count(calibration[0].convert_angle_to_count(radians(400))) == 3292
    write_servo_calibration(path, calibration)
    assert json.loads(path.read_text()) == content


def change_elbow(**values):
    return json.dumps(CALIBRATION | {"elbow_flex": CALIBRATION["elbow_flex"] | values})


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (None, "cannot be read"),
        ("", "Invalid JSON"),
        ("[" * 10_000, "Invalid JSON"),
        ("[]", "should be an object"),
        ('{"homing_offset": [1, 2]}', "homing_offset: Input should be an object"),
        (json.dumps({"gripper": CALIBRATION["gripper"]}), "it has gripper, and needs shoulder_pan"),
        (change_elbow(range_min=3292), "elbow_flex: range_min=3292 must be below range_max=3292"),
        (change_elbow(range_max=5000), "elbow_flex.range_max: .* 4095"),
        (change_elbow(homing_offset=1.5), "elbow_flex.homing_offset"),
        (change_elbow(id=1), "two servos have the same id"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_calibration_file_is_named_with_its_cause(tmp_path, text, expected_message):
    path = tmp_path / "arm.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(InputError, match=f"arm.json.*{expected_message}"):
        read_servo_calibration(path)
