"""The Modbus registers of a Robotiq 2F-85. Names such as rACT and gOBJ are those of its manual."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

BAUD_RATE = 115200
DEVICE_ID = 9
COMMAND_ADDRESS = 0x03E8
STATUS_ADDRESS = 0x07D0
REGISTER_COUNT = 3
"""Of the command, and of the status."""
MAX_COUNT = 255
OPEN_POSITION = 3
CLOSED_POSITION = 230
"""The positions that a gripper with standard pads reports at the ends of its stroke."""
STROKE = 0.085
SPEED_RANGE = (0.02, 0.15)
FORCE_RANGE = (20.0, 235.0)
"""In m, m/s and N. Each range spans the counts 0 to 255."""

OVERHEATED = 0x08
NO_COMMUNICATION = 0x09
FIRST_MAJOR_FAULT = 0x0A
"""This code and the higher ones are cleared only by a new activation."""
OVERCURRENT = 0x0E
_FAULT_MEANINGS = {
    OVERHEATED: "it is overheated. Let it cool down",
    0x0A: "its supply voltage was too low",
    0x0B: "an automatic release is in progress",
    0x0C: "an internal fault. Contact Robotiq",
    0x0D: "its activation failed. Remove anything that obstructs the fingers",
    OVERCURRENT: "overcurrent",
    0x0F: "an automatic release has completed",
}
"""By gFLT. The codes 5, 7 and 9 only say that it awaits activation or has been idle for a second."""
_CONTROLLER_FAULT_MEANINGS = {
    0x04: "no 24 V supply",
    0x05: "no gripper detected",
    0x09: "communication is not ready",
    0x0C: "an emergency stop",
}
"""By kFLT, which the optional Robotiq controller sets."""
_REGISTERS = struct.Struct(">3H")


class Activation(IntEnum):
    """The values of gSTA."""

    RESET = 0
    IN_PROGRESS = 1
    UNUSED = 2
    COMPLETE = 3


class Motion(IntEnum):
    """The values of gOBJ, which has a meaning only while gGTO is set."""

    MOVING = 0
    STALLED_OPENING = 1
    STALLED_CLOSING = 2
    ARRIVED = 3


class Command(NamedTuple):
    """The output registers. The counts run from 0 to 255."""

    activate: bool = False
    """rACT. A rising edge runs the fingers through their stroke, and clearing it resets the gripper."""
    go_to: bool = False
    """rGTO. Clearing it halts the fingers."""
    position: int = 0
    speed: int = 0
    force: int = 0

    def to_registers(self) -> list[int]:
        return [(self.activate | self.go_to << 3) << 8, self.position, self.speed << 8 | self.force]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        action, _, _, position, speed, force = data
        return cls(bool(action & 1), bool(action & 1 << 3), position, speed, force)


class Status(NamedTuple):
    """The input registers."""

    activate: bool
    go_to: bool
    """These echo the command."""
    activation: Activation
    motion: Motion
    fault_byte: int
    """kFLT in the upper four bits, and gFLT in the lower."""
    requested_position: int
    position: int
    current: int
    """In units of 10 mA."""

    @classmethod
    def from_registers(cls, registers: Sequence[int]) -> Self:
        flags, _, fault_byte, requested_position, position, current = _REGISTERS.pack(*registers)
        activation = Activation(flags >> 4 & 3)
        motion = Motion(flags >> 6)
        go_to = bool(flags & 1 << 3)
        return cls(bool(flags & 1), go_to, activation, motion, fault_byte, requested_position, position, current)

    def to_registers(self) -> list[int]:
        flags = self.activate | self.go_to << 3 | self.activation << 4 | self.motion << 6
        return [flags << 8, self.fault_byte << 8 | self.requested_position, self.position << 8 | self.current]

    @property
    def is_active(self) -> bool:
        return self.activate and self.activation is Activation.COMPLETE

    @property
    def is_moving(self) -> bool:
        return self.go_to and self.motion is Motion.MOVING

    @property
    def is_holding(self) -> bool:
        return self.go_to and self.motion is Motion.STALLED_CLOSING

    @property
    def has_major_fault(self) -> bool:
        return self.fault_byte & 0x0F >= FIRST_MAJOR_FAULT

    def describe_fault(self) -> str | None:
        """Return the code and meaning of the fault that prevents motion, or None."""
        controller_code, code = divmod(self.fault_byte, 16)
        if controller_code:
            meaning = _CONTROLLER_FAULT_MEANINGS.get(controller_code, "see the controller's manual")
            return f"its controller reports fault 0x{controller_code:02X}: {meaning}"
        return f"it reports fault 0x{code:02X}: {_FAULT_MEANINGS[code]}" if code in _FAULT_MEANINGS else None


def convert_to_opening(position: int) -> float:
    """Convert a `position` count to an opening from 0 (closed) to 1 (open)."""
    return min(max((CLOSED_POSITION - position) / (CLOSED_POSITION - OPEN_POSITION), 0.0), 1.0)


def convert_to_position(opening: float) -> int:
    """Convert an `opening` from 0 (closed) to 1 (open) to a position count."""
    return round(CLOSED_POSITION - opening * (CLOSED_POSITION - OPEN_POSITION))


def convert_to_count(value: float, value_range: tuple[float, float]) -> int:
    """Return the highest count whose nominal speed or force in `value_range` does not exceed `value`."""
    minimum, maximum = value_range
    return min(int((value - minimum) / (maximum - minimum) * MAX_COUNT), MAX_COUNT)
