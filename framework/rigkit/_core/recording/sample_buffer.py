"""Collects what the loop publishes, for the recorder and the watchers."""

from typing import Any, NamedTuple

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.engine.signal_store import Entry, assign_slots
from rigkit._core.recording.reader import EVENTS_SIGNAL, TICKS_SIGNAL

EVENT_SLOT = -1
TICK_SLOT = -2


class Glimpse(NamedTuple):
    """A run's state, and what it has published since the last glimpse. `Rig.watch` receives it."""

    time: float
    phase: str
    status: str
    reason: str
    """Empty until the stop begins."""
    culprit: str
    """The component whose failure began the stop, if one did."""
    ticks: int
    missed_ticks: int
    work: float
    """The seconds that the longest of these ticks took."""
    samples: list[tuple[str, float, float, Any]]
    """Each one's signal, time, stamp and value. A vector comes as the bytes of its float64 values."""


class SampleBuffer:
    def __init__(self, plan: ExecutionPlan) -> None:
        self.slots = slots = assign_slots(plan) | {EVENTS_SIGNAL: EVENT_SLOT, TICKS_SIGNAL: TICK_SLOT}
        self.entries: list[Entry] = []
        self._names = {slot: name for name, slot in slots.items()}
        self._secrets = plan.secrets
        self._text_slots = {
            slots[name] for name, signal in plan.signals.items() if signal.port.type.message in ("text", "json")
        }
        self.withheld_signals: set[str] = set()
        """The signals of which a sample was left out because it held a password."""

    def take_entries(self) -> list[Entry]:
        """Return the entries since the last call, unaltered, except those that hold a password."""
        batch = self.entries.copy()
        self.entries.clear()
        if self._text_slots and self._secrets.unique_passwords:
            return [entry for entry in batch if entry[0] not in self._text_slots or self._admit_entry(entry)]
        return batch

    def _admit_entry(self, entry: Entry) -> bool:
        slot, _, _, _, value = entry
        has_password = self._secrets.contains_password(value)
        if has_password:
            self.withheld_signals.add(self._names[slot])
        return not has_password

    def convert_to_samples(self, batch: list[Entry]) -> list[tuple[str, float, float, Any]]:
        return [(self._names[slot], now, stamp, value) for slot, _, now, stamp, value in batch]
