"""`rigkit calibrate-so101` and `rigkit release-so101`, the only code that switches the servos' torque off."""

import contextlib
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import degrees
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from rigkit import InputError
from rigkit_devices.so101 import inspection, protocol
from rigkit_devices.so101.bus import ServoBus
from rigkit_devices.so101.calibration import (
    DEFAULT_IDS,
    MAX_HOMING_OFFSET,
    RADIANS_PER_COUNT,
    SERVO_NAMES,
    Calibration,
    ServoCalibration,
    read_servo_calibration,
    write_servo_calibration,
)
from rigkit_devices.so101.protocol import MAX_COUNT, Register

_COUNTS_PER_TURN = MAX_COUNT + 1
_CENTER_COUNT = MAX_COUNT // 2
_FULL_TURN_SERVO = "wrist_roll"
_MIN_RANGES = {"shoulder_pan": 170, "shoulder_lift": 170, "elbow_flex": 170, "wrist_flex": 170, "gripper": 45}
"""Degrees. A joint's zero is the middle of its range, so an incomplete sweep would shift it."""
_MAX_RANGE = 330
"""Degrees. No joint with stops moves further, so a larger range means that the count wrapped around."""
_POLL_PERIOD = 0.01

Port = Annotated[str, Argument(metavar="PORT", help="The serial port, such as /dev/ttyACM0 or COM3.")]


def _read_answer(prompt: str) -> str:
    """Show `prompt`, and return the next line of the standard input. Raises InputError at its end."""
    print(prompt, end=" ", file=sys.stderr, flush=True)
    line = "" if sys.stdin is None else sys.stdin.readline()
    if not line:
        raise InputError("The standard input ended without an answer.")
    return line.strip().lower()


def _release_torque(bus: ServoBus, *, is_confirmed: bool) -> None:
    """Switch the torque off. If it is on, ask first unless `is_confirmed`, and raise InputError on a refusal."""
    if not any(bus.read_values(Register.TORQUE_ENABLE)):
        return
    question = f"Without torque the arm on {bus.port_name} falls, and drops what it holds. Is it supported? [y/N]"
    if not is_confirmed and _read_answer(question) not in ("y", "yes"):
        raise InputError("Not confirmed. The torque stays on.")
    bus.write_values(Register.TORQUE_ENABLE, [0] * len(SERVO_NAMES))


def release_arm(
    port: Port,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    servo_calibration: Annotated[
        Path | None, Option(metavar="FILE", help="The file that gives the servos' ids, if they are not 1 to 6.")
    ] = None,
) -> None:
    """Switch off the torque of an SO-101's servos, which a run leaves on. The arm falls, so it asks first."""
    calibration = read_servo_calibration(servo_calibration) if servo_calibration else ()
    with contextlib.closing(ServoBus(port, [servo.id for servo in calibration] or DEFAULT_IDS)) as bus:
        _release_torque(bus, is_confirmed=yes)
    print("The torque is off.")


def calibrate_arm(
    port: Port,
    file: Annotated[Path, Argument(metavar="FILE", help="The new JSON file, for the setting `servo_calibration`.")],
    restore: Annotated[bool, Option("--restore", help="Write the existing FILE to the servos instead.")] = False,
) -> None:
    """Record an SO-101's middle pose and joint ranges by hand, and store them in its servos and in LeRobot's format."""
    if not restore and file.exists():
        raise InputError(f"{file} exists, and is not overwritten. Choose a new file, or pass --restore.")
    if not file.parent.is_dir():
        raise InputError(f"{file} cannot be written: its directory does not exist.")
    calibration = read_servo_calibration(file) if restore else ()
    with contextlib.closing(ServoBus(port, [servo.id for servo in calibration] or DEFAULT_IDS)) as bus:
        inspection.read_control_tables(bus)
        _release_torque(bus, is_confirmed=False)
        if not restore:
            calibration = _measure_calibration(bus)
            write_servo_calibration(file, calibration)
        _store_calibration(bus, calibration)
    print(f"The servos on {port} now match {file}.")


def _measure_calibration(bus: ServoBus) -> Calibration:
    """Guide the operator, and return the calibration. Nothing is written, so an interruption changes nothing."""
    _read_answer(
        "Put each joint in the middle of its range: the upper arm vertical, and the forearm and gripper level and "
        "pointing forwards. Then press Enter."
    )
    servos = inspection.read_control_tables(bus)
    old_offsets = np.array([servo.get_value(Register.HOMING_OFFSET) for servo in servos])
    encoder_counts = ([servo.get_value(Register.POSITION) for servo in servos] + old_offsets) % _COUNTS_PER_TURN
    offsets = np.minimum(encoder_counts - _CENTER_COUNT, MAX_HOMING_OFFSET)
    ranges = _record_ranges(bus, (old_offsets - offsets).tolist())
    ranges[SERVO_NAMES.index(_FULL_TURN_SERVO)] = 0, MAX_COUNT
    return [
        ServoCalibration(id=servo_id, drive_mode=0, homing_offset=offset, range_min=lowest, range_max=highest)
        for servo_id, offset, (lowest, highest) in zip(DEFAULT_IDS, offsets.tolist(), ranges, strict=True)
    ]


def _record_ranges(bus: ServoBus, count_shifts: Sequence[int]) -> list[tuple[int, int]]:
    """Return each servo's lowest and highest position plus its `count_shifts` value, once all ranges are complete."""
    lowest = np.full(len(SERVO_NAMES), _CENTER_COUNT)
    highest = lowest.copy()
    prompt = f"Move each joint except {_FULL_TURN_SERVO}, and the gripper, to both of its stops. Then press Enter."
    while True:
        answer_event = threading.Event()
        with ThreadPoolExecutor(1) as executor:
            sampling = executor.submit(_sample_positions, bus, answer_event)
            try:
                _read_answer(prompt)
            finally:
                answer_event.set()
        counts = np.vstack([lowest, highest, np.add(sampling.result(), count_shifts) % _COUNTS_PER_TURN])
        lowest = counts.min(axis=0)
        highest = counts.max(axis=0)
        angles = dict(zip(SERVO_NAMES, map(degrees, (highest - lowest) * RADIANS_PER_COUNT), strict=True))
        for name in _MIN_RANGES:
            if angles[name] > _MAX_RANGE:
                raise InputError(
                    f"{name} passed half a turn from the middle pose, so that pose was wrong. Start again."
                )
        incomplete_ranges = [
            f"{name} has moved {angles[name]:.0f} of at least {min_angle} degrees"
            for name, min_angle in _MIN_RANGES.items()
            if angles[name] < min_angle
        ]
        if not incomplete_ranges:
            return list(zip(lowest.tolist(), highest.tolist(), strict=True))
        prompt = f"{'; '.join(incomplete_ranges)}. Continue to both stops, then press Enter."


def _sample_positions(bus: ServoBus, stop_event: threading.Event) -> list[list[int]]:
    """Return the servos' positions at each poll until `stop_event` is set."""
    samples = [bus.read_values(Register.POSITION)]
    while not stop_event.wait(_POLL_PERIOD):
        samples.append(bus.read_values(Register.POSITION))
    return samples


def _store_calibration(bus: ServoBus, calibration: Calibration) -> None:
    """Write `calibration` and single-turn position mode to the servos' EEPROM."""
    servo_count = len(calibration)
    servos = inspection.read_control_tables(bus)
    phases = [servo.get_value(Register.PHASE) & ~protocol.MULTI_TURN_PHASE_BIT for servo in servos]
    bus.write_values(Register.LOCK, [0] * servo_count)
    bus.write_values(Register.MODE, [protocol.POSITION_MODE] * servo_count)
    bus.write_values(Register.PHASE, phases)
    bus.write_values(Register.HOMING_OFFSET, [servo.homing_offset for servo in calibration])
    bus.write_values(Register.MIN_POSITION, [servo.range_min for servo in calibration])
    bus.write_values(Register.MAX_POSITION, [servo.range_max for servo in calibration])
    bus.write_values(Register.LOCK, [1] * servo_count)
