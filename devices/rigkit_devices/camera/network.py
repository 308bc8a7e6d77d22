"""Cameras with an RTSP stream, decoded by PyAV."""

import re
from abc import abstractmethod
from collections.abc import Generator
from pathlib import Path
from time import perf_counter
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from pydantic import Field, SecretStr, field_validator

from rigkit import DeviceClock, Fault, InputError
from rigkit.kit import network
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.picture import MAX_PIXELS
from rigkit.kit.stream import Acquired, Refused
from rigkit.kit.wire import LOOPBACK
from rigkit_devices.camera import tls
from rigkit_devices.camera.framing import ImageStream
from rigkit_devices.camera.stream_monitor import FrameTiming, StreamMonitor

# The credentials extend to the last @, because a password may contain any character.
_URL_PATTERN = re.compile(
    r"(?is)(?P<scheme>rtsps?)://(?:(?P<user>[^:]*?)(?::(?P<password>.*))?@)?"
    r"(?P<host>[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?(?P<path>[/?][^\s@]*)?"
)
# Probing the stream would delay the first frame by a second.
_FFMPEG_OPTIONS = {"rtsp_transport": "tcp", "probesize": "32", "analyzeduration": "0", "allowed_media_types": "video"}
_STREAM_NUMBERS = {"main": 1, "sub": 2, "third": 3}


class Address(NamedTuple):
    """The location of an RTSP stream, with its credentials."""

    host: str
    port: int
    path: str
    user: str
    password: str
    scheme: str = "rtsp"
    certificate: Path | None = None

    def format_url(self) -> str:
        """Return the URL, with the credentials percent-encoded."""
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self.password else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{login}{host}:{self.port}{self.path}"


class _NetworkCamera(ImageStream):
    """It decodes every frame, and keeps only the newest."""

    class Settings(ImageStream.Settings):
        user: str = "admin"
        """The user name to log in with."""
        password: SecretStr | None = None
        """Write it as ${VARIABLE}. A rejected login is never retried, because cameras lock the client out."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._monitor = StreamMonitor()
        self._has_reported_overload = False

    @abstractmethod
    def get_address(self) -> Address:
        """Return the stream's address and credentials."""

    def _get_password(self) -> str:
        return "" if self.settings.password is None else self.settings.password.get_secret_value()

    def diagnose_timeout(self) -> str:
        return self._monitor.diagnose_timeout()

    def samples(self) -> Generator[Acquired | None]:
        require_extra("hardware", "av")
        import av

        address = self.get_address()
        self._monitor = StreamMonitor()
        try:
            yield from self._read_frames(address)
            return
        except av.FFmpegError as error:
            # PyAV's errors hold the URL with the password, so none may be attached to ours.
            error_type = type(error)
            cause = error.strerror
        if error_type in (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            cause = "the user name or password is wrong" if address.password else "it needs a `password`"
            raise Refused(f"the camera rejected the login: {cause}")
        if error_type is av.HTTPNotFoundError:
            raise Refused("the camera has no such stream. Check the channel, or the URL's path")
        if address.scheme == "rtsps":
            tls.connect_verified(address.host, address.port, address.certificate).close()
        else:
            network.connect(address.host, address.port, "Is RTSP switched on?").close()
        if error_type is av.ExitError:
            raise Fault("the camera does not respond")
        raise Fault(f"its stream cannot be read: {cause}")

    def _read_frames(self, address: Address) -> Generator[Acquired | None]:
        import av

        clock = DeviceClock()
        reformatter = av.video.reformatter.VideoReformatter()
        timeouts = (self.settings.connect_timeout / 2, self.settings.timeout)
        if address.certificate is not None:
            port = tls.start_tunnel(tls.connect_verified(address.host, address.port, address.certificate))
            address = address._replace(scheme="rtsp", host=LOOPBACK, port=port)
        options = _FFMPEG_OPTIONS | ({"tls_verify": "1"} if address.scheme == "rtsps" else {})
        with av.open(address.format_url(), format="rtsp", options=options, timeout=timeouts) as container:
            if not container.streams.video:
                raise Refused("its stream has no video")
            stream = container.streams.video[0]
            # Each further decoding thread would delay the output by a frame.
            stream.codec_context.thread_count = 1
            stream.codec_context.options["max_pixels"] = str(MAX_PIXELS)
            monitor = self._monitor
            for packet in container.demux(stream):
                yield None
                # An empty packet marks the end, and would flush out a stale frame.
                if not packet.size:
                    continue
                monitor.has_packets = True
                monitor.has_key_frame |= packet.is_keyframe
                decode_start = perf_counter()
                try:
                    frames = packet.decode() if monitor.has_key_frame else []
                except av.InvalidDataError:
                    monitor.has_key_frame = False
                    continue
                for frame in frames:
                    if frame.is_corrupt or frame.time is None:
                        continue
                    acquisition_time = clock(frame.time)
                    image = np.asarray(reformatter.reformat(frame, format="rgb24").to_ndarray(), np.uint8)
                    outputs = self.process_image(image)
                    decode_end = perf_counter()
                    monitor.add_frame(FrameTiming(frame.time, decode_end - decode_start, decode_end - acquisition_time))
                    self._report_overload()
                    yield Acquired(outputs, acquisition_time)

    def _report_overload(self) -> None:
        """Warn once: a signal in use goes stale before `timeout` expires, and that message names no cause."""
        overload = None if self._has_reported_overload else self._monitor.find_overload()
        if overload is not None:
            self._has_reported_overload = True
            self.warn(overload)


class Rtsp(_NetworkCamera):
    class Settings(_NetworkCamera.Settings):
        url: SecretStr
        """As in rtsp://HOST:554/PATH. It is kept out of recordings, because it may contain credentials."""
        certificate: Path | None = None
        """For rtsps://: a PEM file with the camera's own certificate, or its issuer's. Only these are then trusted."""

        @field_validator("url")
        @classmethod
        def _validate_url(cls, url: SecretStr) -> SecretStr:
            match = _URL_PATTERN.fullmatch(url.get_secret_value().strip())
            if not match or int(match["port"] or 0) > 65535:
                raise ValueError("it should have the form rtsp://HOST:PORT/PATH")
            return url

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.certificate is not None:
            if self.get_address().scheme != "rtsps":
                raise InputError(
                    "`certificate` is set, but `url` is not encrypted. Write it as rtsps://HOST:PORT/PATH."
                )
            tls.create_context(settings.certificate)

    def get_address(self) -> Address:
        url = _URL_PATTERN.fullmatch(self.settings.url.get_secret_value().strip())
        assert url is not None
        scheme = url["scheme"].lower()
        return Address(
            url["host"].strip("[]"),
            int(url["port"] or (554 if scheme == "rtsp" else 322)),
            url["path"] or "/",
            unquote(url["user"] or "") or self.settings.user,
            self._get_password() or unquote(url["password"] or ""),
            scheme,
            self.settings.certificate,
        )


class Hikvision(_NetworkCamera):
    """For a USB model, such as the DS-E series, use `usb_camera`."""

    class Settings(_NetworkCamera.Settings):
        host: network.Host
        """The host name or address of the camera or recorder."""
        port: network.Port = 554
        """The RTSP port."""
        channel: int = Field(1, ge=1, le=256)
        """On a recorder, the camera's number."""
        stream: Literal["main", "sub", "third"] = "main"
        """`sub` is smaller, and so quicker to decode."""

    settings: Settings

    def get_address(self) -> Address:
        settings = self.settings
        path = f"/Streaming/Channels/{100 * settings.channel + _STREAM_NUMBERS[settings.stream]}"
        return Address(settings.host, settings.port, path, settings.user, self._get_password())
