"""Holds every signal's latest sample, in flat lists indexed by slot."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rigkit._core.compiler.plan import ExecutionPlan

NOW, PHASE, UNWIRED = range(3)
"""The slots that hold no signal."""
NEVER = -1
"""The tick of a slot that has not been written."""

type Listener = Callable[[Any, Sequence[float], float], None]
"""Receives a value, its numbers (none if it is not numeric) and its stamp."""
type Entry = tuple[int, int, float, float, Any]
"""A published sample: the slot, tick, time, stamp and value. A vector is given as its bytes."""


def assign_slots(plan: ExecutionPlan) -> dict[str, int]:
    """Return each signal's slot by name."""
    return {name: slot for slot, name in enumerate(plan.signals, UNWIRED + 1)}


class SignalStore:
    """Each published sample is also appended to `entries`, unless that is None."""

    def __init__(self, plan: ExecutionPlan, entries: list[Entry] | None) -> None:
        self.slots = assign_slots(plan)
        slot_count = UNWIRED + 1 + len(self.slots)
        self.values: list[Any] = [None] * slot_count
        self.stamps = [0.0] * slot_count
        self.ticks = [NEVER] * slot_count
        """When each slot was last written."""
        self.listeners: dict[str, list[Listener]] = {name: [] for name in plan.signals}
        self.delayed_slots: list[tuple[int, int]] = []
        """Pairs of a signal's slot and that of its delayed copy."""
        self.entries = entries

    def get_value(self, name: str) -> Any:
        """Return the latest value of the signal `name`, or None before its first sample."""
        value = self.values[self.slots[name]]
        return np.frombuffer(value) if isinstance(value, bytes) else value

    def add_delayed_slot(self, name: str, initial_value: object) -> int:
        """Return a new slot that holds the signal `name` as it was at the end of the previous tick."""
        self.values.append(np.array(initial_value) if isinstance(initial_value, tuple) else initial_value)
        self.stamps.append(0.0)
        self.ticks.append(NEVER)
        self.delayed_slots.append((self.slots[name], len(self.values) - 1))
        return len(self.values) - 1

    def end_tick(self, tick: int, now: float) -> None:
        """Copy the samples of `tick` to the delayed slots."""
        for source, copy in self.delayed_slots:
            if self.ticks[source] == tick:
                self.values[copy] = self.values[source]
                self.stamps[copy] = self.stamps[source]
                self.ticks[copy] = tick + 1
