"""Emulates a PLUS server: IMAGE messages, and the keep-alives that continue while the scanner is frozen."""

import struct
import time
from collections.abc import Mapping

from rigkit import Pixels
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.wire import LOOPBACK, Server
from rigkit_devices.camera.screen import ScreenEmulator
from rigkit_devices.igtl import protocol

_KEEP_ALIVE_INTERVAL = 0.25
_STATUS_OK_BODY = struct.pack(">Hq20sx", 1, 0, b"OK")


class ScannerEmulator(ScreenEmulator):
    """Sends the simulated image to every client, under the driver's `device` name."""

    address = {"host": LOOPBACK, "port": 1}
    rate = 30.0
    server: Server | None = None

    def open(self) -> dict[str, object]:
        require_extra("hardware", "fastcrc")
        self.is_paused = False
        """Whether the scanner's Freeze button is active."""
        self._epoch = time.time()
        self._next_keep_alive_time = 0.0
        self.server = Server(self)
        return {"host": LOOPBACK, "port": self.server.port}

    def step(self, now: float, sample: Mapping[str, Pixels] | None) -> None:
        assert self.server is not None
        links = [link for link in self.server.poll() if self.can_send_frame(link)]
        data = b""
        if links and sample is not None and not self.is_paused:
            body = protocol.encode_image(self.render_screen(sample["image"]))
            data = protocol.encode_message("IMAGE", self.settings.device or "Image_Image", self._epoch + now, body)
        if now >= self._next_keep_alive_time:
            self._next_keep_alive_time = now + _KEEP_ALIVE_INTERVAL
            data += protocol.encode_message("STATUS", "", self._epoch + now, _STATUS_OK_BODY)
        for link in links:
            link.received.clear()
            link.send(data)

    def close(self) -> None:
        if self.server is not None:
            self.server.close()
