"""Queries a controller's model and mode. It sends no command, and so never clears a stop or starts a program."""

import re
from typing import NamedTuple

from rigkit import Fault
from rigkit.kit import network
from rigkit_devices.robot.universal_robots import UR_MODELS
from rigkit_devices.ur import rtde

_MIN_MINOR_VERSIONS = {3: 12, 5: 9}
"""For each series, the first minor version that reports its model and, on the e-Series, its raw wrench."""
_CONNECTION_HINT = (
    "Has the robot finished starting, and are the dashboard, RTDE and real-time services enabled under "
    "Settings > Security? PolyScope X is not supported"
)


class Identity(NamedTuple):
    model: str
    is_remote_control: bool
    """Whether it accepts commands from the network."""


def read_identity(host: str) -> Identity:
    """Return the model and mode of the controller at `host`. Raises Fault if it is unreachable or unsupported.

    It uses a plain socket, because ur-rtde's dashboard client has no timeout on a response.
    """
    with network.connect(host, rtde.DASHBOARD_PORT, _CONNECTION_HINT) as connection, connection.makefile("rb") as lines:

        def send_query(query: str | None) -> str:
            try:
                if query is not None:
                    connection.sendall(f"{query}\n".encode())
                response = lines.readline(500)
            except OSError:
                raise Fault(f"{host} accepts a connection, but its dashboard does not answer") from None
            if not response:
                raise Fault(f"{host} closed the connection")
            return response.decode("ascii", "replace").strip()

        send_query(None)
        version = re.search(r"(\d+)\.(\d+)\.\d+", send_query("PolyscopeVersion"))
        if not version:
            raise Fault(f"{host} does not answer as a UR controller does")
        major = int(version[1])
        minor = int(version[2])
        if major not in _MIN_MINOR_VERSIONS or minor < _MIN_MINOR_VERSIONS[major]:
            raise Fault(f"it runs PolyScope {major}.{minor}. Supported: 3.12 or later, and 5.9 or later")
        # An e-Series robot omits the "e" of its model name.
        model = re.sub(r"[^a-z\d]", "", send_query("get robot model").lower())
        if major == 5 and f"{model}e" in UR_MODELS:
            model += "e"
        return Identity(model, major == 3 or send_query("is in remote control").lower() == "true")
