"""The controller's side of the RTDE protocol, and the values of its status fields."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping

PORT = 30004
DASHBOARD_PORT = 29999
SCRIPT_PORT = 30003
STOPPED = 1
PLAYING = 2
"""Values of `runtime_state`."""
RUNNING = 7
"""The `robot_mode` with power on and the brakes released."""
NORMAL = 1 << 0
PROTECTIVE_STOP = 1 << 2
"""Masks of `safety_status_bits`."""
PIN_COUNTS = {"standard": 8, "configurable": 8, "tool": 2}
"""The number of digital inputs in each bank, which is also its number of outputs."""
_PINS = [f"{bank}_{index}" for bank, pin_count in PIN_COUNTS.items() for index in range(pin_count)]
PIN_BITS = {pin: bit for bit, pin in enumerate(_PINS)}
"""The bit of each pin, such as "tool_1", in `actual_digital_input_bits` and `actual_digital_output_bits`."""
_SAFETY_STOPS = {
    0b1110_0000: "an emergency stop",
    PROTECTIVE_STOP: "a protective stop",
    0b1_0000: "a safeguard stop",
    0b111_0000_1000: "a safety fault",
}

_FORMATS = {
    "DOUBLE": "d",
    "INT32": "i",
    "UINT8": "B",
    "UINT32": "I",
    "UINT64": "Q",
    "VECTOR3D": "3d",
    "VECTOR6D": "6d",
    "VECTOR6INT32": "6i",
}
_NAME_PATTERNS = {
    "INT32": r"(in|out)put_int_register_\d+|robot_mode|safety_mode",
    "UINT8": r"(standard|configurable|tool)_digital_output(_mask)?|standard_analog_output_(mask|type)",
    "UINT32": r"runtime_state|(robot|safety)_status_bits|speed_slider_mask",
    "UINT64": r"actual_digital_(in|out)put_bits",
    "VECTOR3D": r"actual_tool_accelerometer|payload_cog",
    "VECTOR6INT32": r"joint_mode",
    "VECTOR6D": r"(target|actual)_(qd?d?|current|moment|TCP_(pose|speed|force))|ft_raw_wrench|payload_inertia"
    r"|joint_(control_output|temperatures)|actual_joint_voltage",
    "DOUBLE": r"(in|out)put_double_register_\d+|timestamp|speed_scaling|target_speed_fraction|payload"
    r"|actual_(execution_time|momentum|(main|robot)_voltage|robot_current)|standard_analog_(in|out)put[01]"
    r"|standard_analog_output_[01]|speed_slider_fraction",
}


def describe_safety_stop(bits: int) -> str | None:
    """Return a description of the safety stop that `bits` (`safety_status_bits`) reports, or None."""
    return next((name for mask, name in _SAFETY_STOPS.items() if bits & mask), None)


def encode_packet(packet_type: str, payload: bytes) -> bytes:
    """Return `payload` with the header of `packet_type`, a one-letter packet type."""
    return struct.pack(">Hc", 3 + len(payload), packet_type.encode()) + payload


def take_packets(buffer: bytearray) -> Iterator[tuple[str, bytes]]:
    """Remove each complete packet from `buffer`, and yield its type and payload. Raises ValueError if invalid."""
    while len(buffer) >= 3 and len(buffer) >= (size := int.from_bytes(buffer[:2])):
        if size < 3:
            raise ValueError("a packet is shorter than its header")
        packet_type = chr(buffer[2])
        payload = bytes(buffer[3:size])
        del buffer[:size]
        yield packet_type, payload


class FieldList:
    """An RTDE recipe, as the protocol calls the field list of a data packet. `names` is comma-separated."""

    def __init__(self, names: bytes) -> None:
        self.names = names.decode("latin-1").removesuffix(",").split(",")
        self.types = [
            next(
                (field_type for field_type, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, name)),
                "NOT_FOUND",
            )
            for name in self.names
        ]
        self._fields = [struct.Struct(">" + _FORMATS.get(field_type, "")) for field_type in self.types]
        self._zero_fields = [bytes(field.size) for field in self._fields]
        self._packet_struct = struct.Struct(">" + "".join(field.format[1:] for field in self._fields))

    def pack_outputs(self, values: Mapping[str, Iterable[float]]) -> bytes:
        """Return a data packet's payload from `values` by field name. A missing field is zero."""
        fields = zip(self.names, self._fields, self._zero_fields, strict=True)
        return b"".join([field.pack(*values[name]) if name in values else zeros for name, field, zeros in fields])

    def unpack_inputs(self, data: bytes) -> dict[str, float]:
        """Return the scalar inputs in `data` by field name. Raises ValueError if its size is wrong."""
        if len(data) != self._packet_struct.size:
            raise ValueError("a data packet does not fit its recipe")
        return dict(zip(self.names, self._packet_struct.unpack(data), strict=True))
