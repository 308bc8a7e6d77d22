"""Downsamples a recording of any length to what a page can show, in one pass and bounded memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rigkit import Array, Pixels, Recording, Series
from rigkit.tools.curves import Envelope, LimitCurve, SignalEntry, find_limit_curves, select_columns

BUCKET_COUNT = 1200
MAX_IMAGES = 8
MAX_TEXT_SAMPLES = 200


@dataclass
class Digest:
    """The content of a report. Dictionaries are keyed by signal name, and times are in seconds."""

    envelopes: dict[str, Envelope] = field(default_factory=dict)
    limits: list[tuple[LimitCurve, dict[str, Envelope]]] = field(default_factory=list)
    """Each limit's curve, with its envelope on the limited signal and on each matching true state."""
    images: dict[str, list[tuple[float, Pixels]]] = field(default_factory=dict)
    """Evenly spaced over the run, with their times."""
    text_samples: dict[str, list[tuple[float, object]]] = field(default_factory=dict)
    """The first samples of each signal that is text or data."""
    events: list[tuple[float, dict[str, object]]] = field(default_factory=list)
    sample_counts: dict[str, int] = field(default_factory=dict)
    last_tick: int = -1
    chunk_tails: dict[str, tuple[list[bytes], Array]] = field(default_factory=dict)
    """The last encoded samples, with their stamps, of each signal that has a limit on a derivative."""


class _Frame(NamedTuple):
    distance: float
    """From the nearest of the MAX_IMAGES evenly spaced times, as a fraction of their spacing."""
    time: float
    encoded_image: bytes


def _select_frames(frames: dict[int, _Frame], series: Series, end_time: float) -> None:
    """Update `frames` with the images of `series` that are nearer to the evenly spaced times."""
    for time, encoded_image in zip(series.times, series.values, strict=True):
        position = time / max(end_time, 1e-9) * (MAX_IMAGES - 1)
        index = round(position)
        candidate = _Frame(abs(position - index), time, encoded_image)
        if index not in frames or candidate < frames[index]:
            frames[index] = candidate


def _create_limit_envelopes(recording: Recording, curve: LimitCurve) -> dict[str, Envelope]:
    """Return an empty envelope for the signal of `curve`, and for each true state of its type, frame and unit."""
    if curve.measure is None:
        return {}
    limited_signal = recording.signals[curve.signal]
    true_names = [
        name
        for name, signal in recording.signals.items()
        if signal.get("truth")
        and all(signal[key] == limited_signal[key] for key in ("types", "fields", "frame", "unit"))
    ]
    return {name: Envelope(recording.end_time, [curve.name], BUCKET_COUNT) for name in (curve.signal, *true_names)}


def _add_numeric_samples(digest: Digest, recording: Recording, name: str, series: Series) -> None:
    samples: Array | list[Array] = recording.decode(name, series.values)
    limits = [(curve, envelopes[name]) for curve, envelopes in digest.limits if name in envelopes]
    measured, stamps = samples, series.stamps
    if windows := [curve.measure.window for curve, _ in limits if curve.measure and curve.measure.derivative]:
        # A derivative at the start of this chunk needs the end of the previous one.
        earlier_values, earlier_stamps = digest.chunk_tails.get(name, ([], stamps[:0]))
        values = [*earlier_values, *series.values]
        measured = recording.decode(name, values)
        stamps = np.concatenate([earlier_stamps, stamps])
        start = max(int(np.searchsorted(stamps, stamps[-1] - max(windows))) - 1, 0)
        digest.chunk_tails[name] = values[start:], stamps[start:]
    for curve, envelope in limits:
        envelope.add_samples(series.times, curve.evaluate_samples(measured, stamps)[-len(samples) :, np.newaxis])
    if isinstance(samples, np.ndarray) and samples.size:
        signal: SignalEntry = recording.manifest["signals"][name]
        column_names, rows = select_columns(signal, samples)
        if name not in digest.envelopes:
            digest.envelopes[name] = Envelope(recording.end_time, column_names, BUCKET_COUNT)
        if column_names == digest.envelopes[name].names:
            digest.envelopes[name].add_samples(series.times, rows)


def compute_digest(recording: Recording) -> Digest:
    """Read `recording` once, and return its digest."""
    digest = Digest()
    for curve in find_limit_curves(recording.manifest):
        digest.limits.append((curve, _create_limit_envelopes(recording, curve)))
    frames_by_signal: dict[str, dict[int, _Frame]] = {}
    for chunk in recording.chunks():
        for name, series in chunk.items():
            message = recording.signals[name]["message"]
            digest.sample_counts[name] = digest.sample_counts.get(name, 0) + len(series.times)
            digest.last_tick = max(digest.last_tick, int(series.ticks[-1]))
            if message == "image":
                _select_frames(frames_by_signal.setdefault(name, {}), series, recording.end_time)
            elif name == "rigkit.events":
                events = zip(series.times, recording.decode(name, series.values), strict=True)
                digest.events += [(time, event) for time, event in events if event["event"] in ("phase", "gap")]
            elif message in ("text", "json"):
                samples = digest.text_samples.setdefault(name, [])
                values = recording.decode(name, series.values[: MAX_TEXT_SAMPLES - len(samples)])
                samples += zip(series.times, values, strict=False)
            else:
                _add_numeric_samples(digest, recording, name, series)
    for name, frames in frames_by_signal.items():
        _, times, encoded_images = zip(*(frames[index] for index in sorted(frames)), strict=True)
        digest.images[name] = list(zip(times, recording.decode(name, encoded_images), strict=True))
    return digest
