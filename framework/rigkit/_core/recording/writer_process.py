"""The process that writes `recording.mcap`. It flushes as it goes, so a killed run keeps its data."""

import contextlib
import os
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rigkit._core.recording.cdr_codecs import CODECS, build_schema, create_encoder
from rigkit._core.recording.reader import encode_metadata
from rigkit._core.system.request_reply import Service

if TYPE_CHECKING:  # The engine imports pydantic, which would double this process's start.
    from rigkit._core.engine.signal_store import Entry

FLUSH_INTERVAL = 0.06
"""Seconds. Batches come 40 ms apart, so the file is flushed at least every 100 ms."""
_MAX_PENDING_BATCHES = 3
"""Batches whose images may be compressed at once. One core cannot keep up with lossless 720p at 30 Hz."""


class _McapFile:
    """An MCAP stream with a channel for each signal in `manifest`."""

    def __init__(self, stream: BinaryIO, manifest: dict[str, Any], slots: dict[str, int]) -> None:
        from mcap.writer import Writer

        self.writer = writer = Writer(stream)
        writer.start(profile="ros2", library="rigkit")
        writer.add_metadata("rigkit", encode_metadata("manifest", manifest))
        schema_ids: dict[str, int] = {}
        self._channels = {}
        self._image_encoders = {}
        self._flush_time = 0.0
        for name, signal in manifest["signals"].items():
            codec = CODECS[signal["message"]]
            if codec.ros not in schema_ids:
                full_name, definition = build_schema(codec.ros)
                schema_ids[codec.ros] = writer.register_schema(full_name, "ros2msg", definition)
            topic = "/" + name.replace(".", "/")
            channel = writer.register_channel(topic, "cdr", schema_ids[codec.ros], {"signal": name})
            encode = create_encoder(signal)
            if signal["message"] == "image":
                self._image_encoders[slots[name]] = encode
                encode = _get_encoded_image
            self._channels[slots[name]] = channel, encode
        writer.flush()

    def submit_images(self, batch: list[Entry], executor: ThreadPoolExecutor) -> bool:
        """Replace each image in `batch` by the future of its encoding, and return whether there is any."""
        encoders = self._image_encoders
        indices = [index for index, entry in enumerate(batch) if entry[0] in encoders] if encoders else []
        for index in indices:
            slot, tick, now, stamp, image = batch[index]
            batch[index] = slot, tick, now, stamp, executor.submit(encoders[slot], image, round(stamp * 1e9))
        return bool(indices)

    def write_entries(self, batch: list[Entry]) -> None:
        add_message = self.writer.add_message
        channels = self._channels
        for slot, tick, now, stamp, value in batch:
            channel, encode = channels[slot]
            stamp_ns = round(stamp * 1e9)
            now_ns = stamp_ns if now == stamp else round(now * 1e9)
            add_message(channel, now_ns, encode(value, stamp_ns), stamp_ns, tick & 0xFFFFFFFF)
        if time.monotonic() - self._flush_time >= FLUSH_INTERVAL:
            self.writer.flush()
            self._flush_time = time.monotonic()


def _get_encoded_image(encoding: Future[bytes], stamp_ns: int) -> bytes:
    return encoding.result()


class WriterService(Service):
    """Writes batches of entries to the new file `path`. If the run is killed, `close` still finishes the file."""

    def __init__(self, path: Path, manifest: dict[str, Any], slots: dict[str, int]) -> None:
        self._manifest = manifest
        path.touch(0o600, exist_ok=False)
        self._stream = path.open("wb")
        self._file = _McapFile(self._stream, manifest, slots)
        self._encoders = ThreadPoolExecutor(os.process_cpu_count())
        self._ordered_writer = ThreadPoolExecutor(1)
        self._pending_writes: deque[Future[None]] = deque()

    def write_batch(self, batch: list[Entry]) -> None:
        """Write `batch` after all earlier ones, compressing its images in parallel."""
        pending = self._pending_writes
        if self._file.submit_images(batch, self._encoders) or pending:
            pending.append(self._ordered_writer.submit(self._file.write_entries, batch))
        else:
            self._file.write_entries(batch)
        while pending and (pending[0].done() or len(pending) >= _MAX_PENDING_BATCHES):
            pending.popleft().result()

    def finish(self, batch: list[Entry], figures: dict[str, Any] | None) -> None:
        """Write the last `batch`, the closing `figures` and the index, and sync the file."""
        with self._stream:
            self.write_batch(batch)
            for write in self._pending_writes:
                write.result()
            if figures is not None:
                self._file.writer.add_metadata("rigkit.end", encode_metadata("figures", figures))
            # No sample can be decoded without the manifest, so damage to one copy must not lose the run.
            self._file.writer.add_metadata("rigkit.copy", encode_metadata("manifest", self._manifest))
            self._file.writer.finish()
            self._stream.flush()
            os.fsync(self._stream.fileno())

    def close(self) -> None:
        # After a failed write, an index would make a file with missing samples look whole.
        if not self._stream.closed and sys.exception() is None:
            self.finish([], None)
        # Otherwise the interpreter would flush the buffer as it exits, and print the same error as a traceback.
        with contextlib.suppress(OSError):
            self._stream.close()
