"""Compares a replay's outputs with those that the run recorded."""

import itertools
import json
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.contract.signal_types import to_json_value
from rigkit._core.engine.signal_store import Entry, assign_slots
from rigkit._core.recording.cdr_codecs import create_encoder
from rigkit._core.recording.reader import Recording
from rigkit._core.replay.playback import Tick
from rigkit._core.replay.recorded_devices import RecordedDevice

type _EncodedSample = tuple[str, int, bytes]
"""The signal, the stamp in nanoseconds and the encoded value."""


@dataclass
class Replay:
    """The result of `rigkit.replay`."""

    identical: bool = True
    """Every sample and metric of the policies and analyzers is the same bit for bit, and none is missing."""
    tick: int | None = None
    """The first that differs."""
    time_s: float | None = None
    signal: str | None = None
    recorded: Any = None
    replayed: Any = None
    """The two values there. None where there is no sample."""
    ticks: int = 0
    samples: int = 0
    """How many were compared."""
    differences: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each signal that differs: in how many `samples`, and the `largest` difference of a number."""
    notes: list[str] = field(default_factory=list)
    """What has changed since the run, and what the recording lacks."""
    metrics: dict[str, Any] = field(default_factory=dict)
    metric_differences: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each of the run's metrics that differs: the `recorded` and `replayed` values. None where it is absent."""

    def mark_difference(self, tick: Tick, signal: str, recorded: object = None, replayed: object = None) -> None:
        """Store where a difference is, if it is the first."""
        if self.tick is None:
            self.identical = False
            self.tick = tick.number
            self.time_s = tick.now
            self.signal = signal
            self.recorded = to_json_value(recorded)
            self.replayed = to_json_value(replayed)

    def to_json(self) -> str:
        """Return what `rigkit replay --json` prints."""
        return json.dumps(asdict(self), indent=2)


class Comparison:
    """Adds the differences between `recording` and a replay of `plan` to `result`."""

    def __init__(self, recording: Recording, plan: ExecutionPlan, result: Replay) -> None:
        self._recording = recording
        self._result = result
        devices = {name for name, spec in plan.parts.items() if isinstance(spec.component, RecordedDevice)}
        self.encoders = {
            name: create_encoder(description)
            for name, description in recording.signals.items()
            if name in plan.signals
            and plan.signals[name].owner not in devices
            and plan.signals[name].port.type.message == description["message"]
        }
        """By name, for each signal that is compared."""
        for name in recording.signals:
            owner = name.partition(".")[0]
            if owner in recording.manifest["components"] and owner not in devices and name not in self.encoders:
                result.identical = False
                result.signal = result.signal or name
                result.notes.append(f"{name} is no longer given, or is now of another type")
        self._names = {slot: name for name, slot in assign_slots(plan).items() if name in self.encoders}

    def compare_tick(self, tick: Tick, entries: list[Entry], failed_components: set[str]) -> None:
        """Compare one tick. `failed_components` raised on it in the run, and so may have published less."""
        names = self._names
        encoders = self.encoders
        actual = [
            (name, stamp_ns := round(stamp * 1e9), encoders[name](value, stamp_ns))
            for slot, _, _, stamp, value in entries
            if (name := names.get(slot))
        ]
        expected = [(name, stamp_ns, data) for name, _, _, stamp_ns, data in tick.messages if name in encoders]
        self._result.samples += len(expected)
        if actual == expected:
            return
        for name in dict.fromkeys(sample[0] for sample in expected + actual):
            recorded = [sample for sample in expected if sample[0] == name]
            replayed = [sample for sample in actual if sample[0] == name]
            if name.partition(".")[0] in failed_components:
                del replayed[len(recorded) :]
            for recorded_sample, replayed_sample in itertools.zip_longest(recorded, replayed):
                if recorded_sample != replayed_sample:
                    self._add_difference(tick, name, recorded_sample, replayed_sample)

    def compare_metrics(self) -> None:
        """Compare the replay's metrics with those of the run, which must have ended by itself."""
        result = self._result
        for name, recorded in self._recording.figures["summary"]["metrics"].items():
            replayed = result.metrics.get(name)
            if name not in result.metrics or recorded != replayed:
                result.identical = False
                result.metric_differences[name] = {"recorded": recorded, "replayed": replayed}

    def _decode_sample(self, sample: _EncodedSample | None) -> Any:
        return None if sample is None else self._recording.decode(sample[0], [sample[2]])[0]

    def _add_difference(
        self, tick: Tick, name: str, recorded: _EncodedSample | None, replayed: _EncodedSample | None
    ) -> None:
        old = self._decode_sample(recorded)
        new = self._decode_sample(replayed)
        is_image = self._recording.signals[name]["message"] == "image"
        if is_image and recorded and replayed and recorded[1] == replayed[1] and np.array_equal(old, new):
            return  # Only the encoder's version differs.
        shown_values = ("an image" if is_image and value is not None else value for value in (old, new))
        self._result.mark_difference(tick, name, *shown_values)
        totals = self._result.differences.setdefault(name, {"samples": 0, "largest": None})
        totals["samples"] += 1
        is_numeric = isinstance(old, np.ndarray | np.generic) and isinstance(new, np.ndarray | np.generic)
        if is_numeric and np.shape(old) == np.shape(new):
            difference = np.abs(np.asarray(old, float) - new).max(initial=0)
            if np.isfinite(difference):
                totals["largest"] = max(totals["largest"] or 0.0, float(difference))
