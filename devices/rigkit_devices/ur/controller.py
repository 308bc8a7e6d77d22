"""What every emulated UR controller serves: RTDE, digital I/O and the dashboard, on a loopback address of its own."""

import contextlib
import errno
import os
import struct
from collections.abc import Iterable, Mapping

import rigkit
from rigkit import Emulator, InputError
from rigkit.kit.wire import LOOPBACK, Link, Server
from rigkit_devices.robot.universal_robots import is_cb3
from rigkit_devices.ur import rtde

_POWER_OFF = 3
"""A value of `robot_mode`."""


class ControllerEmulator(Emulator):
    """The controller of a UR of `model`, without its arm. A protective stop is permanent."""

    address = {"host": LOOPBACK}
    rate: float

    def __init__(self, settings: rigkit.Settings, device: rigkit.Component | None, model: str) -> None:
        super().__init__(settings, device)
        self.model = model
        self.rate = 125.0 if is_cb3(model) else 500.0
        self.version = (3, 15, 8, 0) if is_cb3(model) else (5, 12, 6, 0)
        self.is_remote_control = True
        self.is_powered = True
        self.is_fieldbus_enabled = False
        self.protective_stop = False
        self.digital_input_bits = 0
        self.digital_output_bits = 0
        """Both are laid out as `rtde.PIN_BITS` says."""
        self.dashboard_requests: set[str] = set()
        """Every line that the dashboard has received."""
        self._servers: list[Server] = []

    def open(self) -> dict[str, str]:
        # The library takes no port, so each robot needs an address. It skips a check on 127.0.0.1 alone, which
        # comes last, for the systems that have no other.
        for last_octet in [*((os.getpid() + step) % 253 + 2 for step in range(253)), 1]:
            try:
                for port in (rtde.PORT, rtde.DASHBOARD_PORT, rtde.SCRIPT_PORT):
                    self._servers.append(Server(self, port, f"127.0.0.{last_octet}"))
                return {"host": f"127.0.0.{last_octet}"}
            except OSError as error:
                self._close_servers()
                if error.errno not in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                    raise
        raise InputError("no loopback address has a robot's ports free. Is URSim listening on all of them?")

    @property
    def has_rtde_client(self) -> bool:
        return bool(self._servers[0].links)

    def serve_requests(self, now: float) -> None:
        """Process what has arrived on each port, at the time `now`, s."""
        rtde_server, dashboard_server, script_server = self._servers
        for link in rtde_server.poll():
            try:
                for packet_type, payload in rtde.take_packets(link.received):
                    self._handle_packet(now, link, packet_type, payload)
            except ValueError, LookupError, struct.error:
                link.close()
        for link in dashboard_server.poll():
            self._serve_dashboard(now, link)
        for link in script_server.poll():
            if (end := link.received.find(b"\nend\n")) >= 0:
                del link.received[: end + 5]
                if self.is_remote_control and self.is_powered and not self.protective_stop:
                    self.start_program(now)

    def start_program(self, now: float) -> None:
        """Run the script that a client has uploaded."""

    def stop_program(self, now: float) -> None:
        """End the running program, as the dashboard has requested."""

    def apply_inputs(self, now: float, values: dict[str, float]) -> None:
        """Apply the fields of one data packet from a client."""
        for bank in rtde.PIN_COUNTS:
            shift = rtde.PIN_BITS[f"{bank}_0"]
            mask = int(values.get(f"{bank}_digital_output_mask", 0)) << shift
            levels = int(values.get(f"{bank}_digital_output", 0)) << shift
            self.digital_output_bits = self.digital_output_bits & ~mask | levels & mask

    def send_outputs(self, now: float, arm_values: Mapping[str, Iterable[float]]) -> None:
        """Send the controller's fields and `arm_values` to each client that is due a data packet."""
        values = {
            "timestamp": [now],
            "robot_mode": [rtde.RUNNING if self.is_powered else _POWER_OFF],
            "safety_mode": [3 if self.protective_stop else 1],
            "safety_status_bits": [rtde.PROTECTIVE_STOP if self.protective_stop else rtde.NORMAL],
            "actual_digital_input_bits": [self.digital_input_bits],
            "actual_digital_output_bits": [self.digital_output_bits],
            **arm_values,
        }
        for link in self._servers[0].links:
            if link.state.get("started") and now >= link.state.get("next_send_time", 0.0) and not link.has_unsent_data:
                link.state["next_send_time"] = now + link.state["interval"] - 0.9 / self.rate
                link.send(rtde.encode_packet("U", b"\1" + link.state["outputs"].pack_outputs(values)))

    def _handle_packet(self, now: float, link: Link, packet_type: str, payload: bytes) -> None:
        inputs = link.state.setdefault("inputs", [])
        reply = b"\1"
        if packet_type == "U":
            self.apply_inputs(now, inputs[payload[0] - 1].unpack_inputs(payload[1:]))
            return
        if packet_type == "v":
            reply = struct.pack(">4I", *self.version)
        elif packet_type == "O":
            link.state["interval"] = 1 / max(struct.unpack_from(">d", payload)[0], 1.0)
            link.state["outputs"] = field_list = rtde.FieldList(payload[8:])
            reply += ",".join(field_list.types).encode()
        elif packet_type == "I":
            field_list = rtde.FieldList(payload)
            other_links = (other for other in self._servers[0].links if other is not link and other.open)
            used_names = {
                name
                for other in other_links
                for other_field_list in other.state.get("inputs", [])
                for name in other_field_list.names
            }
            fields = zip(field_list.names, field_list.types, strict=True)
            types = [
                "IN_USE" if self.is_fieldbus_enabled or name in used_names else field_type
                for name, field_type in fields
            ]
            inputs += [] if "IN_USE" in types else [field_list]
            reply = bytes([len(inputs)]) + ",".join(types).encode()
        elif packet_type in "SP":
            link.state["started"] = packet_type == "S" and "outputs" in link.state
        elif packet_type != "V":
            raise ValueError(packet_type)
        link.send(rtde.encode_packet(packet_type, reply))

    def _serve_dashboard(self, now: float, link: Link) -> None:
        if not link.state and self.fault != "freeze":
            link.state["greeted"] = True
            link.send(b"Connected: Universal Robots Dashboard Server\n")
        *lines, link.received[:] = link.received.split(b"\n")
        for line in (line.decode("latin-1").strip() for line in lines):
            self.dashboard_requests.add(line)
            if line == "stop":
                self.stop_program(now)
            responses = {
                "PolyscopeVersion": f"URSoftware {'.'.join(map(str, self.version))}",
                "get robot model": self.model.removesuffix("e").upper(),
                "get serial number": "20000000001",
                "is in remote control": str(self.is_remote_control).lower(),
                "stop": "Stopped",
            }
            link.send(f"{responses.get(line, 'could not understand')}\n".encode())

    def close(self) -> None:
        self._close_servers()

    def _close_servers(self) -> None:
        while self._servers:
            with contextlib.suppress(OSError):
                self._servers.pop().close()
