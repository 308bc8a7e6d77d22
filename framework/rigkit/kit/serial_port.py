"""Serial ports for drivers, with error messages that name the likely cause."""

import contextlib
import errno
from typing import TYPE_CHECKING

from rigkit import Fault
from rigkit.kit.optional_dependencies import require_extra

if TYPE_CHECKING:
    from serial import Serial


def open_serial_port(name: str, baud_rate: int, read_timeout: float) -> Serial:
    """Open the port `name` exclusively, as 8N1 and with low latency. `read_timeout` is in seconds. Raises Fault."""
    require_extra("hardware", "serial")
    import serial
    from serial.tools.list_ports import comports

    try:
        port = serial.Serial(name, baud_rate, timeout=read_timeout, write_timeout=1.0, exclusive=True)
    except serial.SerialException as error:
        port_names = ", ".join(port_info.device for port_info in comports())
        causes: dict[int | None, str] = {
            errno.EACCES: "no permission. Join the group that owns it (`sudo usermod -aG dialout $USER`), "
            "and log in again",
            errno.ENOENT: f"there is no such port. Found: {port_names or 'none'}",
            **dict.fromkeys((errno.EAGAIN, errno.EBUSY), "another program is using it"),
        }
        raise Fault(f"{name}: {causes.get(error.errno, error)}") from None
    with contextlib.suppress(AttributeError, NotImplementedError, ValueError):  # Not every port supports it.
        port.set_low_latency_mode(True)
    return port
