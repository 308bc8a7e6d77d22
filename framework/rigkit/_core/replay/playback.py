"""Iterates over a recording tick by tick, as far as it is intact."""

import itertools
from collections.abc import Container, Iterator
from math import inf
from operator import itemgetter
from typing import Any, NamedTuple

from rigkit._core.engine.clock import VirtualClock
from rigkit._core.recording.reader import EVENTS_SIGNAL, TICKS_SIGNAL, Message, Recording


class Tick(NamedTuple):
    number: int
    now: float
    messages: list[Message]
    events: list[dict[str, Any]]


class Playback:
    """Yields the ticks of `recording`, with the messages of `signals` and the run's events."""

    def __init__(self, recording: Recording, signals: Container[str]) -> None:
        self._recording = recording
        self._signals = signals
        # A gap is recorded only once the writer has caught up, so it has to be searched for beforehand.
        self._first_gap = next((event for event in recording[EVENTS_SIGNAL].values if event["event"] == "gap"), None)

    def describe_gap(self) -> str:
        """After the last tick, return why it ended early if data is missing from the middle, and otherwise ""."""
        if (gap := self._first_gap) is not None:
            return f"the recording has a gap from tick {gap['first_tick']} to {gap['last_tick']}"
        time = self._recording.damaged_at
        return f"the recording has a gap at {time:.3f} s, where it is damaged" if time < inf else ""

    def _read_ticks(self) -> Iterator[Tick]:
        recording = self._recording
        names = {name for name in recording.signals if name in self._signals or name in (EVENTS_SIGNAL, TICKS_SIGNAL)}
        all_messages = itertools.chain.from_iterable(recording.messages(names))
        for number, group in itertools.groupby(all_messages, itemgetter(1)):
            messages = list(group)
            events = [
                recording.decode(EVENTS_SIGNAL, [message[4]])[0] for message in messages if message[0] == EVENTS_SIGNAL
            ]
            yield Tick(number, messages[0][2] / 1e9, messages, events)

    def __iter__(self) -> Iterator[Tick]:
        recording = self._recording
        rate = recording.manifest["scenario"]["rate"]
        clock = VirtualClock(rate) if recording.manifest["clock"] == "virtual" else None
        # The last tick of a killed run or a truncated file may be incomplete.
        reaches_end = recording.figures and recording.figures["summary"]["time_s"] - recording.end_time < 1e-6
        end_time = inf if reaches_end else recording.end_time
        first_lost_tick = inf if self._first_gap is None else self._first_gap["first_tick"]
        for tick in self._read_ticks():
            if tick.number >= first_lost_tick or tick.now >= end_time or tick.now >= recording.damaged_at:
                return
            # On virtual time, a tick that published nothing has no message but must still run.
            while clock is not None and (empty_tick := clock.wait_for_tick())[0] < tick.number:
                yield Tick(*empty_tick, [], [])
            yield tick
