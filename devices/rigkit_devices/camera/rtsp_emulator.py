"""Emulates a network camera: H.264 over RTSP, with digest authentication."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import TYPE_CHECKING, ClassVar

from rigkit import Pixels
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.wire import LOOPBACK, Link, Server
from rigkit_devices.camera import rtsp
from rigkit_devices.camera.screen import ScreenEmulator

if TYPE_CHECKING:
    from av import VideoCodecContext

_REALM = "IP Camera"
_DEFAULT_PASSWORD = "em@u:la/ted#?%+ &2"
"""Used if the scenario has no literal password. It contains the characters that a URL must escape."""


class RtspEmulator(ScreenEmulator):
    """Serves the simulated image to each client that has sent PLAY."""

    address: ClassVar[dict[str, object]] = {"url": f"rtsp://{LOOPBACK}:1/", "certificate": None}
    path_pattern = r"/stream"
    server: Server | None = None

    def open(self) -> dict[str, object]:
        require_extra("hardware", "av")
        import av

        self.rejected_login_count = 0
        """Logins with a wrong password. A real camera locks the client out after a few."""
        password = self.settings.password
        self._password = password.get_secret_value() if password else _DEFAULT_PASSWORD
        self._av = av
        self._nonce = self.rng.bytes(16).hex()
        self._encoder: VideoCodecContext | None = None
        self.server = Server(self)
        return self._configure_address(self.server.port) | ({} if password else {"password": _DEFAULT_PASSWORD})

    def _configure_address(self, port: int) -> dict[str, object]:
        """Return the settings that point the driver at `port`."""
        return {"url": f"rtsp://{LOOPBACK}:{port}/stream"}

    def step(self, now: float, sample: Mapping[str, Pixels] | None) -> None:
        assert self.server is not None
        links = self.server.poll()
        for link in links:
            try:
                for request in rtsp.take_requests(link.received):
                    link.send(rtsp.encode_response(request, *self._handle_request(request, link)))
            except ValueError:
                link.close()
        playing_links = [link for link in links if "sequence_number" in link.state]
        if sample is not None and playing_links:
            self._send_image(sample["image"], round(now * rtsp.CLOCK_RATE), playing_links)

    def _send_image(self, image: Pixels, timestamp: int, links: list[Link]) -> None:
        # A client that has missed a frame can decode nothing until the next key frame.
        frame = self._encode_frame(image, timestamp, not all(link.state["is_synchronized"] for link in links))
        for link in links:
            link.state["is_synchronized"] = self.can_send_frame(link) and self.fault is None
            if self.can_send_frame(link):
                packets = rtsp.encode_packets(frame, link.state["sequence_number"], timestamp)
                link.state["sequence_number"] += len(packets)
                link.send(b"".join(packets))

    def _handle_request(self, request: rtsp.Request, link: Link) -> tuple[str, dict[str, str], str]:
        """Return the status, headers and body of the response to `request`."""
        if request.method == "OPTIONS":
            return "200 OK", {"Public": "OPTIONS, DESCRIBE, SETUP, PLAY, TEARDOWN"}, ""
        if not rtsp.is_authorised(request, self.settings.user, self._password, _REALM, self._nonce):
            self.rejected_login_count += "authorization" in request.headers
            return "401 Unauthorized", {"WWW-Authenticate": f'Digest realm="{_REALM}", nonce="{self._nonce}"'}, ""
        if not re.fullmatch(rf"(?i)rtsps?://[^/]+{self.path_pattern}(/.*)?", request.url):
            return "404 Not Found", {}, ""
        if request.method == "DESCRIBE":
            return "200 OK", {"Content-Type": "application/sdp", "Content-Base": f"{request.url}/"}, rtsp.SDP
        if request.method == "SETUP":
            if "TCP" not in request.headers.get("transport", ""):
                return "461 Unsupported Transport", {}, ""
            return "200 OK", {"Session": "1", "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1"}, ""
        if request.method == "PLAY":
            link.state.update(sequence_number=0, is_synchronized=False)
        elif request.method == "TEARDOWN":
            link.state.clear()
        return "200 OK", {"Session": "1"}, ""

    def _create_encoder(self, width: int, height: int) -> VideoCodecContext:
        encoder = self._av.CodecContext.create("libx264", "w")
        encoder.width = width
        encoder.height = height
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = Fraction(1, rtsp.CLOCK_RATE)
        encoder.gop_size = 50
        encoder.thread_count = 1
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "forced-idr": "1", "qp": "22"}
        return encoder

    def _encode_frame(self, image: Pixels, timestamp: int, is_key_frame: bool) -> bytes:
        frame = self._av.VideoFrame.from_ndarray(self.render_yuv_screen(image), format="yuv420p")
        if self._encoder is None:
            self._encoder = self._create_encoder(frame.width, frame.height)
        frame.pts = timestamp
        if is_key_frame:
            frame.pict_type = self._av.video.frame.PictureType.I
        return b"".join(map(bytes, self._encoder.encode(frame)))

    def close(self) -> None:
        if self.server is not None:
            self.server.close()


class HikvisionEmulator(RtspEmulator):
    """Serves the three streams of the configured channel, at Hikvision's paths."""

    address = {"host": LOOPBACK, "port": 1}

    def _configure_address(self, port: int) -> dict[str, object]:
        self.path_pattern = rf"/Streaming/Channels/{self.settings.channel}0[123]"
        return {"host": LOOPBACK, "port": port}
