"""Read-only checks of the servos' identity, configuration and health."""

from collections.abc import Sequence

from rigkit import Fault
from rigkit_devices.so101 import protocol
from rigkit_devices.so101.bus import ServoBus, ServoRegisters
from rigkit_devices.so101.calibration import Calibration
from rigkit_devices.so101.protocol import Register

_TEMPERATURE_MARGIN = 5
"""Degrees Celsius below the temperature at which a servo switches its own torque off."""
_CALIBRATE_HINT = "`rigkit calibrate-so101 PORT FILE --restore`"


def read_control_tables(bus: ServoBus) -> list[ServoRegisters]:
    """Return every known register of each servo. Raises Fault if one is missing or is not an STS3215."""
    servos = bus.read_registers(Register.MODEL, Register.TEMPERATURE)
    for index, servo in enumerate(servos):
        model_number = servo.get_value(Register.MODEL)
        if model_number != protocol.MODEL_NUMBER:
            raise Fault(
                f"{bus.describe_servo(index)} has the model number {model_number}, and an STS3215 has "
                f"{protocol.MODEL_NUMBER}"
            )
    return servos


def check_configuration(bus: ServoBus, servos: Sequence[ServoRegisters], calibration: Calibration) -> None:
    """Raise Fault unless the control tables `servos` are in single-turn position mode and match `calibration`."""
    for index, (servo, expected) in enumerate(zip(servos, calibration, strict=True)):
        name = bus.describe_servo(index)
        mode = servo.get_value(Register.MODE)
        if mode != protocol.POSITION_MODE:
            raise Fault(f"{name} is in operating mode {mode}, not in position mode. {_CALIBRATE_HINT} sets it")
        if servo.get_value(Register.PHASE) & protocol.MULTI_TURN_PHASE_BIT:
            raise Fault(f"{name} reports multi-turn positions. {_CALIBRATE_HINT} sets it to a single turn")
        for key, register, expected_value in (
            ("homing_offset", Register.HOMING_OFFSET, expected.homing_offset),
            ("range_min", Register.MIN_POSITION, expected.range_min),
            ("range_max", Register.MAX_POSITION, expected.range_max),
        ):
            if servo.get_value(register) != expected_value:
                raise Fault(
                    f"{name} has {key}={servo.get_value(register)}, and `servo_calibration` has {expected_value}. Is "
                    f"another arm on {bus.port_name}? If not, write the file to the servos with {_CALIBRATE_HINT}"
                )


def list_powered_servos(bus: ServoBus, servos: Sequence[ServoRegisters]) -> list[str]:
    """Return the descriptions of those of `servos` whose torque is on."""
    return [bus.describe_servo(index) for index, servo in enumerate(servos) if servo.get_value(Register.TORQUE_ENABLE)]


def find_health_problem(bus: ServoBus, servos: Sequence[ServoRegisters], max_temperatures: Sequence[int]) -> str:
    """Return the first error that one of `servos` reports, or a temperature near its maximum in Celsius, or ""."""
    for index, (servo, max_temperature) in enumerate(zip(servos, max_temperatures, strict=True)):
        if servo.error_bits:
            return f"{bus.describe_servo(index)} reports {protocol.describe_errors(servo.error_bits)}"
        temperature = servo.get_value(Register.TEMPERATURE)
        if temperature >= max_temperature - _TEMPERATURE_MARGIN:
            return (
                f"{bus.describe_servo(index)} is at {temperature} C, and switches its torque off above "
                f"{max_temperature} C. Support the arm and let it cool"
            )
    return ""
