"""The loop's side of recording: it only passes entries to the writer process in batches."""

from functools import partial
from pathlib import Path
from typing import Any

from rigkit._core.engine.signal_store import Entry
from rigkit._core.recording.sample_buffer import EVENT_SLOT
from rigkit._core.recording.writer_process import WriterService
from rigkit._core.system.request_reply import ServiceClient

BACKLOG = 100
"""Batches that may wait for the disk on wall time: 4 s."""
WRITER_TIMEOUT = 60.0


class Recorder:
    """Records to the new file `path`. `slots` gives each signal's slot. Each method raises the writer's failure."""

    def __init__(self, path: Path, slots: dict[str, int], manifest: dict[str, Any], realtime: bool) -> None:
        self.dropped_count = 0
        self._retained_events: list[Entry] = []
        """The events in the dropped batches."""
        factory = partial(WriterService, path, manifest, slots)
        self._client = ServiceClient(factory, backlog=BACKLOG, is_blocking=not realtime)

    def wait_until_ready(self) -> None:
        """Wait until the file has been created."""
        self._client.wait_until_started(WRITER_TIMEOUT)

    def write_batch(self, batch: list[Entry]) -> None:
        """On virtual time, wait for the writer. On wall time, drop what exceeds the backlog and mark the gap."""
        if self._client.failure is not None:
            raise self._client.failure
        if self._retained_events:
            batch = self._retained_events + batch
            self._retained_events = []
        if not self._client.post(WriterService.write_batch, batch) and batch:
            self._drop_batch(batch)

    def _drop_batch(self, batch: list[Entry]) -> None:
        events = [entry for entry in batch if entry[0] == EVENT_SLOT and entry[4]["event"] != "result"]
        lost_count = len(batch) - len(events)
        _, tick, now, _, _ = batch[-1]
        self.dropped_count += lost_count
        gap = next((entry[4] for entry in events if entry[4]["event"] == "gap"), None)
        if gap is None:
            gap = {"event": "gap", "first_tick": batch[0][1], "last_tick": tick, "messages": 0}
            events.append((EVENT_SLOT, tick, now, now, gap))
        gap.update(last_tick=tick, messages=gap["messages"] + lost_count)
        self._retained_events = events

    def finish(self, batch: list[Entry], figures: dict[str, Any]) -> None:
        """Write the last `batch` and the closing `figures`, and end the writer process."""
        try:
            self._client.call(WRITER_TIMEOUT, WriterService.finish, self._retained_events + batch, figures)
        finally:
            self._client.close(timeout=1.0)
