"""The SO-101 leader: an unpowered arm whose joints and trigger an operator moves."""

import contextlib
from collections.abc import Generator, Sequence
from time import perf_counter, sleep

from rigkit import Joints, Output, Scalar
from rigkit.kit.stream import Acquired, Refused, Stream
from rigkit_devices.so101 import inspection
from rigkit_devices.so101.bus import ServoBus, ServoRegisters
from rigkit_devices.so101.calibration import (
    GRIPPER_INDEX,
    JOINT_COUNT,
    SERVO_NAMES,
    convert_counts_to_joints,
    require_servo_calibration,
)
from rigkit_devices.so101.protocol import ErrorBits, Register, describe_errors
from rigkit_devices.so101.settings import BusSettings

_MAX_POLL_PERIOD = 0.05
"""Seconds. It keeps a low `rate` from reaching `timeout`."""


class Leader(Stream):
    """It never writes to a servo. It refuses an arm whose torque is on, which may be a follower on the wrong port."""

    class Settings(Stream.Settings, BusSettings):
        pass

    settings: Settings
    outputs = {
        "joints": Output(Joints.with_names(SERVO_NAMES[:JOINT_COUNT]), "Joint angles"),
        "opening": Output(Scalar, "The trigger: 0 is closed, and 1 is open"),
    }
    default_rate = 100.0
    needs_realtime_priority = True
    _bus: ServoBus | None = None

    def check_wiring(self) -> None:
        if self.real or self.settings.servo_calibration is not None:
            require_servo_calibration(self.settings.servo_calibration)

    def diagnose_timeout(self) -> str:
        return "" if self._bus is None else self._bus.diagnose_timeout()

    def samples(self) -> Generator[Acquired | None]:
        calibration = require_servo_calibration(self.settings.servo_calibration)
        self._bus = bus = ServoBus(self.settings.port, [servo.id for servo in calibration])
        with contextlib.closing(bus):
            control_tables = inspection.read_control_tables(bus)
            _check_servos(bus, control_tables)
            inspection.check_configuration(bus, control_tables, calibration)
            while True:
                request_time = perf_counter()
                servos = bus.poll_registers(Register.TORQUE_ENABLE, Register.POSITION)
                if servos is None:
                    yield None
                    continue
                _check_servos(bus, servos)
                counts = [servo.get_value(Register.POSITION) for servo in servos]
                opening = calibration[GRIPPER_INDEX].convert_count_to_opening(counts[GRIPPER_INDEX])
                joints = convert_counts_to_joints(calibration, counts)
                yield Acquired({"joints": joints, "opening": opening}, request_time)
                sleep(max(request_time + min(self.period, _MAX_POLL_PERIOD) - perf_counter(), 0.0))


def _check_servos(bus: ServoBus, servos: Sequence[ServoRegisters]) -> None:
    """Raise Refused if one of `servos` has its torque on, or an error that makes its position invalid."""
    if powered_servos := inspection.list_powered_servos(bus, servos):
        raise Refused(
            f"the torque of {', '.join(powered_servos)} is on, and is left on. Is a follower on {bus.port_name}? If it "
            "is the leader, use `rigkit release-so101`"
        )
    for index, servo in enumerate(servos):
        if servo.error_bits & ErrorBits.ENCODER:
            raise Refused(f"{bus.describe_servo(index)} reports {describe_errors(servo.error_bits)}")
