"""Emulates a Robotiq 2F-85 on a serial port. The simulated gripper moves its fingers."""

from math import inf

import rigkit
from rigkit import Emulator, InputError
from rigkit.kit import modbus
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.wire import Terminal
from rigkit_devices.grippers import robotiq_protocol as protocol
from rigkit_devices.grippers.robotiq import Robotiq
from rigkit_devices.grippers.robotiq_protocol import Activation, Command, Motion, Status
from rigkit_devices.grippers.simulated import SimGripper

_ACTIVATION_OPENINGS = (1.0, 0.0, 1.0)
_COMMUNICATION_TIMEOUT = 1.0
_MOVING_CURRENT = 10


class RobotiqEmulator(Emulator):
    """It starts as after power-on, not activated. Halted fingers keep their grip, as the real drive is self-locking."""

    address = {"port": "emulated"}
    faults = (*Emulator.faults, "overheat", "overcurrent", "power_loss")
    rate = 200.0
    device: SimGripper
    terminal: Terminal | None = None

    def __init__(self, settings: Robotiq.Settings, device: rigkit.Component | None) -> None:
        super().__init__(settings, device)
        if not isinstance(device, SimGripper):
            raise InputError("the simulated gripper that it replaces must be a `sim.gripper`")
        self.command = Command()
        self.activation = Activation.RESET
        self.major_fault_code = 0
        self.activation_count = 0
        self.write_count = 0
        self._activation_openings: list[float] = []
        self._request_time = -inf

    @classmethod
    def simulated(cls, settings: Robotiq.Settings) -> dict[str, object]:
        return {"use": "sim.gripper", "stroke": protocol.STROKE}

    def open(self) -> dict[str, object]:
        require_extra("hardware", "fastcrc")
        self.terminal = Terminal(self)
        return {"port": str(self.terminal.path)}

    def step(self, now: float, sample: object) -> None:
        assert self.terminal is not None
        if self.fault == "overcurrent":
            self.major_fault_code = protocol.OVERCURRENT
        if self.fault == "power_loss":
            self.apply_command(Command())
        link = self.terminal.poll()
        if link is not None and (self.fault == "power_loss" or not self.terminal.has_baud_rate(protocol.BAUD_RATE)):
            link.received.clear()
        elif link is not None:
            for request in modbus.take_requests(link.received, self.settings.device_id):
                link.send(self.handle_request(now, request))
        self._drive_fingers(now)

    def handle_request(self, now: float, request: modbus.Request) -> bytes:
        """Return the response to `request`, which has arrived at the time `now`, s."""
        status = self._get_status(now)
        self._request_time = now
        if request.function_code in (modbus.READ_HOLDING_REGISTERS, modbus.READ_INPUT_REGISTERS):
            return request.encode_read_response(dict(enumerate(status.to_registers(), protocol.STATUS_ADDRESS)))
        is_command = request.first_address == protocol.COMMAND_ADDRESS
        if not is_command or len(request.data) != 2 * protocol.REGISTER_COUNT:
            return request.encode_exception()
        self.write_count += 1
        self.apply_command(Command.from_bytes(request.data))
        self._drive_fingers(now)
        return request.encode_write_response()

    def apply_command(self, command: Command) -> None:
        """Store `command`, and reset or activate the gripper as its rACT demands."""
        if not command.activate:
            self.activation = Activation.RESET
            self.major_fault_code = 0
        elif not self.command.activate:
            self.activation = Activation.IN_PROGRESS
            self.activation_count += 1
            self._activation_openings = list(_ACTIVATION_OPENINGS)
        self.command = command

    def _get_fault_code(self) -> int:
        return self.major_fault_code or (protocol.OVERHEATED if self.fault == "overheat" else 0)

    def _drive_fingers(self, now: float) -> None:
        gripper = self.device
        min_speed, max_speed = protocol.SPEED_RANGE
        if self._get_fault_code():
            gripper.stop(now)
        elif self.activation is Activation.IN_PROGRESS:
            gripper.speed = max_speed
            gripper.move_fingers(self._activation_openings[0])
            if not gripper.is_moving:
                del self._activation_openings[0]
            if not self._activation_openings:
                self.activation = Activation.COMPLETE
        elif self.activation is Activation.COMPLETE and self.command.go_to:
            gripper.speed = min_speed + (max_speed - min_speed) * self.command.speed / protocol.MAX_COUNT
            gripper.move_fingers(protocol.convert_to_opening(self.command.position))
        else:
            gripper.stop(now)

    def _get_status(self, now: float) -> Status:
        gripper = self.device
        go_to = self.command.go_to and self.activation is Activation.COMPLETE
        motion = Motion.MOVING
        if go_to and not gripper.is_moving:
            motion = Motion.STALLED_CLOSING if gripper.is_holding else Motion.ARRIVED
        was_idle = now - self._request_time > _COMMUNICATION_TIMEOUT
        return Status(
            activate=self.command.activate,
            go_to=go_to,
            activation=self.activation,
            motion=motion,
            fault_byte=self._get_fault_code() or (protocol.NO_COMMUNICATION if was_idle else 0),
            requested_position=self.command.position,
            position=protocol.convert_to_position(gripper.opening),
            current=_MOVING_CURRENT if gripper.is_moving else 0,
        )

    def close(self) -> None:
        if self.terminal is not None:
            self.terminal.close()
