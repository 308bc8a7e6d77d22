"""Reads `recording.mcap`, complete or truncated, a chunk at a time."""

import contextlib
import json
import os
import sys
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.contract.signal_types import Array
from rigkit._core.recording.cdr_codecs import CODECS, extract_image_file
from rigkit._core.recording.chunk_parser import ChunkMessages, EncodedMessages, parse_chunk
from rigkit._core.recording.file_index import ChunkLocation, RecordingIndex, read_index
from rigkit._core.recording.migration import migrate_manifest

FORMAT = 2
RECORDING_FILE_NAME = "recording.mcap"
EVENTS_SIGNAL = "rigkit.events"
TICKS_SIGNAL = "rigkit.ticks"
MAX_PROBLEMS = 20


Message = tuple[str, int, int, int, bytes]
"""The signal, the tick, its time and the stamp in nanoseconds, and the encoded value."""


class Series(NamedTuple):
    """One signal's samples."""

    ticks: NDArray[np.int64]
    times: Array
    """When the loop published each, in seconds."""
    stamps: Array
    """When each was acquired."""
    values: Any
    """An array with a row for each sample if they are numbers, and otherwise a list."""


def encode_metadata(key: str, value: object) -> dict[str, str]:
    """Return the entries of a metadata record that holds `value` as JSON, with its checksum."""
    text = json.dumps(value)
    return {key: text, f"{key}_crc32": _compute_checksum(text)}


def _compute_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _decode_metadata(record: dict[str, str], *, needs_checksum: bool) -> dict[str, dict[str, Any]]:
    """Return the manifest or figures in `record` by key, or nothing if the record is damaged."""
    for key in record.keys() & {"manifest", "figures"}:
        if not needs_checksum or record.get(f"{key}_crc32") == _compute_checksum(record[key]):
            with contextlib.suppress(ValueError):
                return {key: json.loads(record[key])}
    return {}


class Recording:
    """A run's recording. Everything that is read from it is checked against a checksum.

    `run` is a run's directory or its MCAP file. Raises InputError if it has no readable manifest. Damage found while
    opening or reading is added to `problems` and printed as a warning, and all intact samples are still returned.
    """

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self.path = Path(run) / RECORDING_FILE_NAME if Path(run).is_dir() else Path(run)
        if not self.path.is_file():
            raise InputError(f"{self.path}: there is no such recording.")
        try:
            with self.path.open("rb") as file:
                index = read_index(file)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}.") from error
        self.problems: list[str] = []
        """What is missing or damaged in the parts read so far."""
        self.is_damaged = False
        """A problem is something other than that the run was killed."""
        self.damaged_at = inf
        """The earliest time in seconds at which samples are known to be lost to damage."""
        self._chunks = index.chunks
        self.end_time = max((chunk.end_time for chunk in index.chunks), default=0.0)

        # Only format 1 has metadata without checksums.
        has_checksums = any(len(record) > 1 for record in index.metadata)
        decoded = [_decode_metadata(record, needs_checksum=has_checksums) for record in index.metadata]
        metadata = {key: value for record in decoded for key, value in record.items()}
        if not {"format", "signals"} <= metadata.get("manifest", {}).keys():
            raise InputError(f"{self.path}: not a rigkit recording, or its manifest is damaged or cut short.")
        self.manifest = metadata["manifest"]
        if self.manifest["format"] > FORMAT:
            raise InputError(f"{self.path}: its format {self.manifest['format']} needs a newer rigkit.")
        migrate_manifest(self.manifest)
        self.signals: dict[str, dict[str, Any]] = self.manifest["signals"]
        """By name: the type, unit, frame and description."""
        self.figures = metadata.get("figures", {})
        """The summary and the timing histograms, unless the run was killed."""
        self.summary: dict[str, Any] | None = self.figures.get("summary") or self._read_summary_file()
        """The run's summary from the recording, or else from `summary.json`, where a killed run's has no ticks."""
        self._check_integrity(index, has_intact_metadata=all(decoded))

    @property
    def complete(self) -> bool:
        """The run ended by itself, and nothing is missing from the parts read so far."""
        return not self.problems

    def _read_summary_file(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            summary = json.loads(self.path.with_name("summary.json").read_bytes())
            return dict(summary) | {"ticks": int(summary["ticks"]), "time_s": float(summary["time_s"])}
        return None

    def _check_integrity(self, index: RecordingIndex, *, has_intact_metadata: bool) -> None:
        if not has_intact_metadata:
            cause = "a copy of its manifest" if self.figures else "its summary or a copy of its manifest"
            self._add_problem(f"{cause} fails its checksum, and is not used")
        for start_time, end_time in index.holes:
            self._add_problem(f"it is damaged, and samples from {start_time:.3f} to {end_time:.3f} s may be missing")
            self.damaged_at = min(self.damaged_at, start_time)
        if index.has_data_end and not index.has_summary:
            self._add_problem("its index is damaged or cut off, so its chunks were found by a scan")

        summary = self.summary or {}
        if dropped_count := summary.get("dropped_messages"):
            self._add_problem(f"{dropped_count:,} samples were dropped during the run, because the disk fell behind")
        # The writer outlives a killed run and closes the file, but without figures.
        is_closed = index.has_data_end and has_intact_metadata
        was_killed = not self.figures and (summary["ticks"] == 0 if summary else is_closed)
        ending = f"ends at {self.end_time:.3f} s"
        if was_killed:
            self._add_problem(f"it {ending}, where the run was killed or is still running", is_damage=False)
        elif round(summary.get("time_s", 0.0) - self.end_time, 6) > 0:
            self._add_problem(f"it is truncated: it {ending}, and the run lasted {summary['time_s']:.3f} s")
        elif not index.has_data_end:
            self._add_problem(f"it is truncated: it {ending}, and any later samples are missing")
        elif not self.figures and has_intact_metadata:
            self._add_problem("its summary is missing")

    def _add_problem(self, text: str, *, is_damage: bool = True) -> None:
        self.is_damaged |= is_damage
        if len(self.problems) >= MAX_PROBLEMS:
            text = f"more parts are damaged than the {MAX_PROBLEMS} listed"
        if text not in self.problems:
            self.problems.append(text)
            print(f"Warning: {self.path}: {text}.", file=sys.stderr)

    def _report_damaged_chunk(self, chunk: ChunkLocation) -> None:
        self.damaged_at = min(self.damaged_at, chunk.start_time)
        names = [name for channel, name in self._select_channels(None).items() if channel in chunk.channels]
        listed_names = ", ".join(names) if len(names) <= 4 else f"{len(names)} signals"
        self._add_problem(
            f"a chunk fails its checksum, so the samples of {listed_names} "
            f"from {chunk.start_time:.3f} to {chunk.end_time:.3f} s are missing"
        )

    def _select_channels(self, signals: Container[str] | None) -> dict[int, str]:
        return {channel: name for channel, name in enumerate(self.signals, 1) if signals is None or name in signals}

    def _read_chunks(self, chunks: Iterable[ChunkLocation], channels: Iterable[int]) -> Iterator[ChunkMessages]:
        is_selected = np.zeros(2**16, bool)
        is_selected[list(channels)] = True
        with self.path.open("rb") as file:
            for chunk in chunks:
                file.seek(chunk.offset)
                if (messages := parse_chunk(file.read(chunk.length))) is None:
                    self._report_damaged_chunk(chunk)
                    continue
                rows = is_selected[messages.headers["channel"]]
                yield ChunkMessages(messages.headers[rows], messages.values[rows])

    def _select_chunks(self, channels: Iterable[int]) -> list[ChunkLocation]:
        return [chunk for chunk in self._chunks if not chunk.channels.isdisjoint(channels)]

    def _read_messages(self, chunks: Iterable[ChunkLocation], names: dict[int, str]) -> Iterator[list[Message]]:
        for headers, values in self._read_chunks(chunks, names):
            channels, *times = (headers[key].tolist() for key in ("channel", "tick", "time", "stamp"))
            yield list(zip(map(names.__getitem__, channels), *times, values, strict=True))

    def messages(self, signals: Container[str] | None = None) -> Iterator[list[Message]]:
        """Yield the messages of `signals`, by default all, in the order written and about 1 MB at a time."""
        return self._read_messages(self._chunks, self._select_channels(signals))

    def chunks(
        self, signals: Container[str] | None = None, after: float = -inf, until: float = inf
    ) -> Iterator[dict[str, Series]]:
        """Yield each chunk's samples in (`after`, `until`] seconds by signal, with values encoded for `decode`."""
        names = self._select_channels(signals)
        chunks = (chunk for chunk in self._select_chunks(names) if chunk.end_time > after and chunk.start_time <= until)
        for headers, values in self._read_chunks(chunks, names):
            ticks = headers["tick"].astype(int)
            times = headers["time"] / 1e9
            stamps = headers["stamp"] / 1e9
            order = np.flatnonzero((after < times) & (times <= until))
            order = order[headers["channel"][order].argsort(kind="stable")]
            channels, first_rows = np.unique(headers["channel"][order], return_index=True)
            yield {
                names[channel]: Series(ticks[rows], times[rows], stamps[rows], values[rows])
                for channel, rows in zip(channels.tolist(), np.split(order, first_rows)[1:], strict=True)
            }

    def latest(self, signal: str, time: float) -> Message | None:
        """Return the last message of `signal` up to `time` in seconds, still encoded."""
        names = self._select_channels([signal])
        chunks = (chunk for chunk in reversed(self._select_chunks(names)) if chunk.start_time <= time)
        batches = self._read_messages(chunks, names)
        return next((message for batch in batches for message in reversed(batch) if message[2] / 1e9 <= time), None)

    def decode(self, signal: str, encoded: Sequence[bytes]) -> Any:
        """Return the `encoded` values of `signal`: an array with a row for each if numeric, or else a list."""
        codec = CODECS[message_type := self.signals[signal]["message"]]
        if codec.span is None:
            return list(map(codec.decode, encoded))
        if isinstance(encoded, EncodedMessages) and (rows := encoded.get_rows()) is not None:
            numbers = rows[:, codec.span(encoded[0])].copy().view(codec.dtype)
        elif len(set(map(len, encoded))) > 1:
            return list(map(codec.decode, encoded))
        else:
            no_rows = np.empty((0, len(self.signals[signal].get("fields", ()))), codec.dtype)
            numbers = np.array(list(map(codec.decode, encoded))) if encoded else no_rows
        return numbers.ravel() if message_type in ("scalar", "flag") else numbers

    def read(self, *signals: str) -> dict[str, Series]:
        """Return every sample of `signals`, by default all but the images. Raises InputError for an unknown name."""
        for signal in signals:
            if signal not in self.signals:
                raise InputError(f'{self.path} has no signal "{signal}". {format_suggestion(signal, self.signals)}')
        names = signals or [name for name, signal in self.signals.items() if signal["message"] != "image"]
        segments: dict[str, list[Series]] = {name: [] for name in names}
        for chunk in self.chunks(segments):
            for name, series in chunk.items():
                segments[name].append(series._replace(values=self.decode(name, series.values)))
        return {name: self._concatenate_series(name, signal_segments) for name, signal_segments in segments.items()}

    def _concatenate_series(self, signal: str, segments: list[Series]) -> Series:
        if not segments:
            return Series(np.empty(0, int), np.empty(0), np.empty(0), self.decode(signal, ()))
        ticks, times, stamps, values = zip(*segments, strict=True)
        is_uniform = (
            all(isinstance(segment, np.ndarray) for segment in values)
            and len({segment.shape[1:] for segment in values}) == 1
        )
        joined = np.concatenate(values) if is_uniform else [value for segment in values for value in segment]
        return Series(np.concatenate(ticks), np.concatenate(times), np.concatenate(stamps), joined)

    def __getitem__(self, signal: str) -> Series:
        """Return every sample of one signal, named as COMPONENT.PORT."""
        return self.read(signal)[signal]

    def get_image_file(self, encoded: bytes) -> tuple[str, bytes]:
        """Return an encoded image's suffix, and the bytes of its file."""
        return extract_image_file(encoded)
