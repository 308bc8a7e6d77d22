"""Emulates an FT 300 on a serial port, and behind a UR controller. The simulated sensor adds noise and bias."""

from collections.abc import Mapping
from functools import cached_property

from rigkit import Array, Emulator, InputError, Settings
from rigkit.kit import modbus
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.wire import LOOPBACK, Link, Server, Terminal
from rigkit_devices.ft300 import protocol
from rigkit_devices.sim.force_torque import ForceTorque

_ADAPTER_LATENCY = 0.016
"""Seconds for which a USB adapter collects bytes."""
_WRENCH_REGISTER = 180
_IDENTITY_REGISTERS = {500: 0x4646, 501: 0x5401, 502: 0x0000, 510: 0x454D, 511: 0x5500, 512: 1, 513: 0, 514: 2000}
_START_REQUEST = modbus.Request(
    protocol.DEVICE_ID, modbus.WRITE_REGISTERS, protocol.STREAM_REGISTER, 1, protocol.STREAM_ON.to_bytes(2)
)


class _FT300Emulator(Emulator):
    """Its own two faults are ways in which a healthy sensor can differ from what `payload` assumes."""

    faults = (*Emulator.faults, "payload_removed", "rotated_frame")
    rate = protocol.SAMPLE_RATE

    @classmethod
    def simulated(cls, settings: Settings) -> dict[str, object]:
        return {"use": "sim.force_torque"}

    @cached_property
    def _reference_sensors(self) -> tuple[ForceTorque, ForceTorque]:
        """Noiseless copies of the simulated sensor, with and without its payload."""
        if not isinstance(self.device, ForceTorque):
            raise InputError("the fault payload_removed needs `sim.force_torque` as the simulated sensor")
        noiseless = dict.fromkeys(("noise", "torque_noise", "drift", "torque_drift"), 0.0)

        def create_sensor(mass: float) -> ForceTorque:
            sensor = ForceTorque(self.device.settings.model_copy(update=noiseless | {"mass": mass}))
            sensor.world = self.device.world
            sensor.period = self.device.period
            sensor.rng = self.rng
            sensor.reset(0)
            return sensor

        return create_sensor(self.device.settings.mass), create_sensor(0.0)

    def _apply_mismatch(self, wrench: Array) -> list[float]:
        """Return what the sensor reports for the simulated `wrench` under the current fault."""
        if self.fault == "payload_removed":
            loaded, unloaded = self._reference_sensors
            return list(wrench - loaded.read() + unloaded.read())
        if self.fault == "rotated_frame":
            fx, fy, fz, tx, ty, tz = wrench
            return [-fy, fx, fz, -ty, tx, tz]
        return list(wrench)


class SerialEmulator(_FT300Emulator):
    """Serves Modbus requests and the binary stream on a pseudo-terminal, in bursts like a USB adapter."""

    address = {"port": "emulated"}
    terminal: Terminal | None = None

    def open(self) -> dict[str, object]:
        require_extra("hardware", "fastcrc")
        self.is_streaming = False
        self._adapter_buffer = b""
        self._next_flush_time = 0.0
        self._wrench = [0.0] * 6
        self.terminal = Terminal(self)
        return {"port": str(self.terminal.path)}

    def step(self, now: float, sample: Mapping[str, Array] | None) -> None:
        assert self.terminal is not None
        link = self.terminal.poll()
        if link is None:
            return
        has_correct_baud_rate = self.terminal.has_baud_rate(protocol.BAUD_RATE)
        if not has_correct_baud_rate:
            link.received.clear()
        if sample is not None:
            self._wrench = self._apply_mismatch(sample["wrench"])
            self._adapter_buffer += protocol.encode_frame(self._wrench) if self.is_streaming else b""
        self._process_requests(link)
        if now >= self._next_flush_time:
            link.send(self._adapter_buffer if has_correct_baud_rate else self.rng.bytes(len(self._adapter_buffer)))
            self._adapter_buffer = b""
            self._next_flush_time = (now // _ADAPTER_LATENCY + 1) * _ADAPTER_LATENCY

    def _process_requests(self, link: Link) -> None:
        data = link.received
        if self.is_streaming:
            self.is_streaming = 0xFF not in data
            del data[: data.rfind(0xFF) + 1 or None]
        for request in modbus.take_requests(data, protocol.DEVICE_ID):
            self._adapter_buffer += self._handle_request(request)

    def _handle_request(self, request: modbus.Request) -> bytes:
        if request.function_code == modbus.READ_HOLDING_REGISTERS:
            wrench_registers = dict(enumerate(protocol.convert_to_counts(self._wrench), _WRENCH_REGISTER))
            return request.encode_read_response(_IDENTITY_REGISTERS | wrench_registers)
        if request == _START_REQUEST:
            self.is_streaming = True
            return request.encode_write_response()
        return request.encode_exception()

    def close(self) -> None:
        if self.terminal is not None:
            self.terminal.close()


class NetworkEmulator(_FT300Emulator):
    """Sends the text stream of Robotiq's URCap to every client."""

    address = {"host": LOOPBACK, "port": 1}
    server: Server | None = None

    def open(self) -> dict[str, object]:
        self.server = Server(self)
        return {"host": LOOPBACK, "port": self.server.port}

    def step(self, now: float, sample: Mapping[str, Array] | None) -> None:
        assert self.server is not None
        for link in self.server.poll():
            if sample is not None:
                link.send(protocol.encode_record(self._apply_mismatch(sample["wrench"])))

    def close(self) -> None:
        if self.server is not None:
            self.server.close()
