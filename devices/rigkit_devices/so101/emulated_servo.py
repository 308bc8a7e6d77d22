"""An STS3215's control table and protections, and the replies of several on one bus."""

from collections.abc import Sequence
from math import inf

from rigkit_devices.so101 import protocol
from rigkit_devices.so101.calibration import ServoCalibration
from rigkit_devices.so101.protocol import ErrorBits, Instruction, Packet, Register

_TABLE_SIZE = 87
_FIRMWARE_VERSION = b"\x03\x0a"
_COUNTS_PER_TURN = protocol.MAX_COUNT + 1
_LOAD_PER_COUNT = 12
"""The proportional gain: thousandths of the stall torque for each count of error."""
_DEFAULT_VALUES = {
    Register.MODEL: protocol.MODEL_NUMBER,
    Register.MAX_TEMPERATURE: 70,
    Register.PHASE: 0x0C,
    Register.PROTECTIVE_TORQUE: 20,
    Register.PROTECTION_TIME: 200,
    Register.OVERLOAD_TORQUE: 80,
    Register.TORQUE_LIMIT: protocol.FULL_TORQUE,
    Register.LOCK: 1,
    Register.TEMPERATURE: 30,
}


class EmulatedServo:
    """A servo as it is after power-up, with `calibration` in its EEPROM: its torque is off, and its goal is 0.

    Angles are in rad from the middle of the range of `calibration`, whatever is later written to the registers.
    """

    def __init__(self, calibration: ServoCalibration) -> None:
        self.calibration = calibration
        self.is_connected = True
        self.error_bits = ErrorBits(0)
        self.table = bytearray(_FIRMWARE_VERSION.ljust(_TABLE_SIZE, b"\0"))
        calibrated_values = {
            Register.ID: calibration.id,
            Register.HOMING_OFFSET: calibration.homing_offset,
            Register.MIN_POSITION: calibration.range_min,
            Register.MAX_POSITION: calibration.range_max,
        }
        for register, value in (_DEFAULT_VALUES | calibrated_values).items():
            self.set_value(register, value)
        self.eeprom = self.table[: Register.TORQUE_ENABLE.address]
        """The part of `table` that would survive a power cycle."""
        self.write_count = 0
        self._overload_start_time = inf

    def get_value(self, register: Register) -> int:
        return register.decode_value(self.table)

    def set_value(self, register: Register, value: int) -> None:
        self.table[register.address : register.end] = register.encode_value(value)

    def write_bytes(self, address: int, data: bytes) -> None:
        """Store `data` from the host at `address`, unless that is read-only."""
        end = address + len(data)
        self.write_count += 1
        if address >= Register.ID.address and end <= Register.POSITION.address:
            self.table[address:end] = data
            if end <= len(self.eeprom) and not self.get_value(Register.LOCK):
                self.eeprom[address:end] = data

    @property
    def is_powered(self) -> bool:
        """Whether its torque is on."""
        return bool(self.get_value(Register.TORQUE_ENABLE))

    def _get_offset_change(self) -> int:
        return self.get_value(Register.HOMING_OFFSET) - self.calibration.homing_offset

    def _get_goal(self) -> int:
        goal = max(self.get_value(Register.GOAL), self.get_value(Register.MIN_POSITION))
        return min(goal, self.get_value(Register.MAX_POSITION))

    def get_goal_angle(self) -> float:
        """Return the angle that it drives to while its torque is on."""
        count = (self._get_goal() + self._get_offset_change()) % _COUNTS_PER_TURN
        return self.calibration.convert_count_to_angle(count)

    def update_feedback(self, now: float, angle: float) -> None:
        """Store the shaft's `angle` at `now` seconds, with the load and the protections that follow from it."""
        count = round(self.calibration.convert_angle_to_count(angle))
        position = (count - self._get_offset_change()) % _COUNTS_PER_TURN
        self.set_value(Register.POSITION, position)
        if self.get_value(Register.TEMPERATURE) > self.get_value(Register.MAX_TEMPERATURE):
            self.error_bits |= ErrorBits.OVERHEAT
            self.set_value(Register.TORQUE_ENABLE, 0)
        max_load = min(self.get_value(Register.TORQUE_LIMIT), protocol.FULL_TORQUE) if self.is_powered else 0
        if self.error_bits & ErrorBits.OVERLOAD:
            max_load = min(max_load, 10 * self.get_value(Register.PROTECTIVE_TORQUE))
        load = min(max(_LOAD_PER_COUNT * (self._get_goal() - position), -max_load), max_load)
        self.set_value(Register.LOAD, load)
        is_overloaded = abs(load) > 10 * self.get_value(Register.OVERLOAD_TORQUE)
        self._overload_start_time = min(self._overload_start_time, now) if is_overloaded else inf
        if now - self._overload_start_time > self.get_value(Register.PROTECTION_TIME) / 100:
            self.error_bits |= ErrorBits.OVERLOAD

    def encode_reply(self, address: int = 0, size: int = 0) -> bytes:
        """Return a reply with `size` bytes of its table from `address`."""
        data = bytes(self.table[address : address + size])
        return protocol.encode_packet(Packet(self.get_value(Register.ID), self.error_bits, data))


def handle_request(servos: Sequence[EmulatedServo], request: Packet) -> bytes:
    """Apply `request` to those of `servos` that it addresses, and return their replies. A malformed one gets none."""
    servos_by_id = {servo.get_value(Register.ID): servo for servo in servos if servo.is_connected}
    servo = servos_by_id.get(request.servo_id)
    is_broadcast = request.servo_id == protocol.BROADCAST_ID
    match request.code, list(request.parameters):
        case Instruction.PING, [] if servo is not None:
            return servo.encode_reply()
        case Instruction.READ, [address, size] if servo is not None:
            return servo.encode_reply(address, size)
        case Instruction.WRITE, [address, *data] if servo is not None:
            servo.write_bytes(address, bytes(data))
            return servo.encode_reply()
        case Instruction.WRITE, [address, *data] if is_broadcast:
            for addressed_servo in servos_by_id.values():
                addressed_servo.write_bytes(address, bytes(data))
        case Instruction.SYNC_READ, [address, size, *servo_ids] if is_broadcast:
            return b"".join(servos_by_id[key].encode_reply(address, size) for key in servo_ids if key in servos_by_id)
        case Instruction.SYNC_WRITE, [address, size, *data] if is_broadcast and len(data) % (size + 1) == 0:
            for start in range(0, len(data), size + 1):
                if data[start] in servos_by_id:
                    servos_by_id[data[start]].write_bytes(address, bytes(data[start + 1 : start + 1 + size]))
    return b""
