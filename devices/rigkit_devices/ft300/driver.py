"""Reads an FT 300's stream, from its serial port or from a UR controller."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from time import perf_counter
from typing import TYPE_CHECKING

from rigkit import Array, Fault, Output, Wrench
from rigkit.kit import network
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.serial_port import open_serial_port
from rigkit.kit.stream import Acquired, Stream
from rigkit_devices.ft300 import protocol

if TYPE_CHECKING:
    from serial import Serial

_READ_TIMEOUT = 0.05
"""Seconds that one read of the port may wait."""
_STREAM_TIMEOUT = 0.16
"""Seconds without a frame after which the sensor counts as not streaming."""


class _FT300(Stream):
    outputs = {"wrench": Output(Wrench, "Raw reading of the wrist sensor", frame="sensor")}
    needs_realtime_priority = True
    # A USB adapter delivers 16 ms of bytes at a time. Keeping only the newest frame would give 62.5 Hz.
    burst_size = 2

    def __init__(self, settings: Stream.Settings) -> None:
        super().__init__(settings)
        self._byte_count = 0
        self._frame_count = 0

    def open(self) -> None:
        if self.period > 1 / protocol.SAMPLE_RATE:
            self.burst_size = 1
        super().open()

    def _parse_wrenches(
        self, chunks: Iterable[bytes], take_wrenches: Callable[[bytearray], list[Array]]
    ) -> Generator[Acquired | None]:
        buffer = bytearray()
        previous_reading = None
        for chunk in chunks:
            buffer += chunk
            wrenches = take_wrenches(buffer)
            arrival_time = perf_counter()
            self._byte_count += len(chunk)
            self._frame_count += len(wrenches)
            yield None
            for index, wrench in enumerate(wrenches):
                newer_frame_count = len(wrenches) - 1 - index
                reading = wrench.tolist()
                # Frames have no counter. A working sensor is noisy, so an exact repeat indicates a failed one.
                if reading != previous_reading:
                    yield Acquired(wrench, arrival_time - newer_frame_count / protocol.SAMPLE_RATE)
                previous_reading = reading


class SerialFT300(_FT300):
    """It starts the 100 Hz stream if necessary, and then stops it on closing. `payload` does the zeroing."""

    class Settings(Stream.Settings):
        port: str
        """The serial port, such as /dev/ttyUSB0 or COM3."""

    settings: Settings

    def diagnose_timeout(self) -> str:
        if self._byte_count and not self._frame_count:
            return "Bytes arrive, but fail their checksum. Is it an FT 300? If so, switch it off and on"
        return "Is the sensor powered, and is this its port?"

    def _read_chunks(self, port: Serial) -> Generator[bytes]:
        """Yield the bytes from `port`, and request the stream whenever no valid frame arrives in time."""
        self._byte_count = 0
        self._frame_count = 0
        previous_frame_count = 0
        has_started_stream = False
        wait_start = perf_counter()
        try:
            while True:
                yield port.read(port.in_waiting or 1)
                if self._frame_count > previous_frame_count:
                    previous_frame_count = self._frame_count
                    wait_start = perf_counter()
                elif perf_counter() - wait_start > _STREAM_TIMEOUT:
                    # The sensor ignores requests while it streams, so first stop a stream that cannot be parsed.
                    port.write(protocol.STOP_REQUEST)
                    for _ in range(10):
                        if not port.read(4096) and not port.read(4096):
                            break
                    port.write(protocol.encode_start_request())
                    has_started_stream = True
                    wait_start = perf_counter() + _STREAM_TIMEOUT
        # An unplugged port raises three unrelated exception types.
        except Exception as error:
            raise Fault(f"{self.settings.port} was lost. Was it unplugged?") from error
        finally:
            if has_started_stream:
                with contextlib.suppress(Exception):
                    port.write(protocol.STOP_REQUEST)

    def samples(self) -> Generator[Acquired | None]:
        require_extra("hardware", "serial", "fastcrc")
        port = open_serial_port(self.settings.port, protocol.BAUD_RATE, _READ_TIMEOUT)
        with port, contextlib.closing(self._read_chunks(port)) as chunks:
            yield from self._parse_wrenches(chunks, protocol.take_frames)


class NetworkFT300(_FT300):
    """The text stream of Robotiq's URCap. Never zero the sensor from the pendant during a run."""

    class Settings(Stream.Settings):
        host: network.Host
        """The UR controller's host name or address."""
        port: network.Port = protocol.TEXT_PORT
        """The stream's TCP port."""

    settings: Settings

    def diagnose_timeout(self) -> str:
        return "Is the sensor plugged into the controller, and does the pendant show its forces changing?"

    def samples(self) -> Generator[Acquired | None]:
        chunks = network.chunks(self.settings.host, self.settings.port, "Is Robotiq's URCap installed?")
        with contextlib.closing(chunks):
            yield from self._parse_wrenches(chunks, protocol.take_records)
