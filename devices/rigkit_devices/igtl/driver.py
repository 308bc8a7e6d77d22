"""Reads a scanner's frames from an OpenIGTLink server."""

import contextlib
from collections.abc import Generator

from rigkit import DeviceClock
from rigkit.kit import network
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.stream import Acquired, Refused
from rigkit_devices.camera.framing import ImageStream
from rigkit_devices.igtl import protocol

_MAX_DEVICE_NAMES = 16


class Scanner(ImageStream):
    """It sends nothing to the server. A frame whose timestamp repeats, as on a frozen scanner, is ignored."""

    class Settings(ImageStream.Settings):
        host: network.Host
        """The server's host name or address."""
        port: network.Port = protocol.DEFAULT_PORT
        """The server's TCP port."""
        device: str | None = None
        """The device name of the images, such as Image_Reference. Required if the server sends several."""
        frame: str = "probe"
        """The image's coordinate frame."""

    settings: Settings
    default_rate = 30.0

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._device_names: list[str] = []

    def diagnose_timeout(self) -> str:
        if self._device_names and self.settings.device not in (None, *self._device_names):
            names = ", ".join(self._device_names)
            return f'The server sends no "{self.settings.device}". Set `device` to one of: {names}'
        return "Is the scanner frozen, or does PLUS send no image?"

    def samples(self) -> Generator[Acquired | dict[str, object] | None]:
        require_extra("hardware", "fastcrc")
        buffer = bytearray()
        clock = DeviceClock()
        previous_time = 0.0
        chunks = network.chunks(self.settings.host, self.settings.port, "Is PlusServer running?")
        with contextlib.closing(chunks):
            for chunk in chunks:
                buffer += chunk
                for message in protocol.take_messages(buffer):
                    if message.type != "IMAGE" or not message.content or not self._is_selected(message.device):
                        continue
                    if not message.time:
                        yield self.process_image(protocol.decode_image(message.content))
                    elif message.time != previous_time:
                        previous_time = message.time
                        acquisition_time = clock(message.time)
                        yield Acquired(self.process_image(protocol.decode_image(message.content)), acquisition_time)
                yield None

    def _is_selected(self, device_name: str) -> bool:
        """Record `device_name`, and return whether `device` selects it. Raises Refused if the choice is ambiguous."""
        if device_name not in self._device_names and len(self._device_names) < _MAX_DEVICE_NAMES:
            self._device_names.append(device_name)
        if self.settings.device is None and len(self._device_names) > 1:
            raise Refused(f"the server sends several images. Set `device` to one of: {', '.join(self._device_names)}")
        return self.settings.device in (None, device_name)
