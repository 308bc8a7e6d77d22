"""The base classes of file sensors: timing, waiting for consumers, repeating and finishing."""

from abc import abstractmethod
from collections.abc import Generator
from pathlib import Path

import rigkit
from rigkit import Fault, Finished, InputError, Sample, Sensor
from rigkit.kit.prefetch import Prefetch
from rigkit.kit.reader import Reader

type Item = tuple[float | None, dict[str, object]]
"""Seconds from the start of the file, or None if it has no timestamps, and the outputs."""


class Playback(Sensor):
    """An item is never published before its time. The run completes when the file has been played."""

    class Settings(rigkit.Settings):
        repeat: bool = False
        """Start again at the end."""
        wait: bool = True
        """Wait for the consumers, so that nothing is skipped. Otherwise follow the clock, as a live sensor does."""

    settings: Settings
    real = False
    uses_prefetch = True
    """Produce the items in a thread, because decoding is slow."""
    is_sparse = False
    """Items hold independent outputs, so when items are skipped the newest value of each output is kept."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.waits = settings.wait
        self.finishes = not settings.repeat
        self._prefetch: Prefetch[Item] | None = None

    @abstractmethod
    def items(self) -> Generator[Item]:
        """Yield the items of one pass through the file."""

    def _repeat_items(self) -> Generator[Item]:
        start = 0.0
        while True:
            item_count = 0
            time = None
            for time, outputs in self.items():
                item_count += 1
                yield None if time is None else start + time, outputs
            if not item_count:
                raise Fault("no readable item was found")
            if not self.settings.repeat:
                return
            if time is not None:
                start += time * item_count / (item_count - 1) if item_count > 1 else self.period

    def reset(self, seed: int) -> None:
        self.close()
        self._source = self._repeat_items()
        self._pending: Item | None = None
        self._prefetch = Prefetch(self._source) if self.uses_prefetch else None

    def _take_item(self) -> Item | None:
        # Virtual time waits for the decoder, so that its speed cannot change the run.
        return next(self._source) if self._prefetch is None else self._prefetch.take_item(block=not self.realtime)

    def read(self, now: float) -> Sample | dict[str, object] | None:
        newest: Sample | None = None
        while True:
            try:
                self._pending = self._pending or self._take_item()
            except StopIteration:
                if newest is not None:
                    return newest
                raise Finished("played to the end") from None
            if self._pending is None:
                return newest
            time, outputs = self._pending
            if time is not None and time > now + 1e-9:
                return newest
            self._pending = None
            if time is None:
                return outputs
            if self.is_sparse and newest is not None:
                outputs = newest.value | outputs
            newest = Sample(outputs, time)
            if self.waits:
                return newest

    def close(self) -> None:
        if self._prefetch is not None:
            self._prefetch.close()
            self._prefetch = None


class FilePlayback(Playback):
    """Publishes each input that `reader` finds at `path` on the first output, and its file name on `name`."""

    def __init__(self, settings: Playback.Settings, reader: Reader, path: Path) -> None:
        super().__init__(settings)
        self._reader = reader
        self._paths = reader.group(path)
        if path.is_dir() and all(map(Path.is_file, self._paths)):
            rigkit.find_file(path, select_files=lambda: self._paths)

    def items(self) -> Generator[Item]:
        for path in self._paths:
            try:
                value = self._reader.load(path)
            except InputError as error:
                self.warn(str(error))
            else:
                yield None, {next(iter(self.outputs)): value, "name": path.name}
