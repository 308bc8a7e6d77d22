"""Derives a signal's curves from its type and its limits, for the report and the viewer."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

import numpy as np

import rigkit
from rigkit import Array, Joints, Measure

MAX_COLUMNS = 16
_PLUGIN_FILE_PREFIX = re.compile(r"^rigkit_file_[0-9a-f]{8}\.")
"""Begins the registered name of a type from a `--plugin` file. It changes when the file is moved."""
_DISPLAY_UNITS = {"rad": ("degrees", 180 / np.pi), "m": ("mm", 1000.0)}


class PlotGroup(TypedDict):
    """The curves that share a panel, and their unit."""

    fields: list[str]
    unit: str


class SignalEntry(TypedDict):
    """A signal's entry in a manifest. The signals of rigkit itself have only `message` and `unit`."""

    message: str
    unit: str | None
    type: str
    types: list[str]
    fields: list[str]
    plot_groups: list[PlotGroup]
    joint_units: NotRequired[list[str]]
    frame: str | None
    doc: str
    truth: bool
    applied: bool
    max_age: float | None


class Envelope:
    """The minimum and maximum of each column in each time bucket, so that downsampling loses no peak.

    The `bucket_count` buckets cover 0 to `end_time` seconds. `names` names the columns.
    """

    def __init__(self, end_time: float, names: list[str], bucket_count: int) -> None:
        self.names = names
        self._bucket_width = max(end_time, 1e-9) / bucket_count
        self._times = np.full(bucket_count + 1, np.nan)
        self._minima, self._maxima = np.full((2, bucket_count + 1, len(names)), np.nan)

    def add_samples(self, times: Array, rows: Array) -> None:
        """Add `rows`, sampled at the ascending `times` in seconds. Non-finite values are ignored."""
        sample_buckets = (times / self._bucket_width).astype(int).clip(0, len(self._times) - 1)
        buckets, starts = np.unique(sample_buckets, return_index=True)
        rows = np.where(np.isfinite(rows), rows, np.nan)
        self._times[buckets] = np.fmin(self._times[buckets], times[starts])
        self._minima[buckets] = np.fmin(self._minima[buckets], np.fmin.reduceat(rows, starts))
        self._maxima[buckets] = np.fmax(self._maxima[buckets], np.fmax.reduceat(rows, starts))

    def compute_line(self, name: str) -> tuple[Array, Array]:
        """Return the times and values of a line through each bucket's minimum and maximum of the column `name`."""
        has_samples = ~np.isnan(self._times)
        column = self.names.index(name)
        values = np.stack([self._minima[has_samples, column], self._maxima[has_samples, column]], axis=-1)
        is_falling = np.append(np.diff(values[:, 0]) < 0, False)
        values[is_falling] = values[is_falling, ::-1]
        return np.repeat(self._times[has_samples], 2), values.ravel()


def select_columns(signal: SignalEntry, rows: Array) -> tuple[list[str], Array]:
    """Return the names and values of the plotted columns of `rows`: the first MAX_COLUMNS, and any in a plot group."""
    rows = rows.reshape(len(rows), -1).astype(float)
    names = signal.get("fields") or [str(index + 1) for index in range(rows.shape[1])]
    grouped_names = {name for group in signal.get("plot_groups", ()) for name in group["fields"]}
    indices = [index for index, name in enumerate(names) if index < MAX_COLUMNS or name in grouped_names]
    return [names[index] for index in indices], rows[:, indices]


def get_plot_groups(signal: SignalEntry, names: list[str]) -> list[PlotGroup]:
    """Return the plot groups of `signal`, or if its type declares none, one group of the columns `names`."""
    return signal.get("plot_groups") or [{"fields": names, "unit": signal["unit"] or ""}]


def has_type(signal: SignalEntry, signal_type: type[rigkit.SignalType]) -> bool:
    """Return whether the manifest entry `signal` is of `signal_type` or of a subclass."""
    return signal_type.registered_name in signal.get("types", ())


def get_display_unit(unit: str) -> tuple[str, float]:
    """Return the unit in which to plot a quantity in `unit`, and the conversion factor."""
    return _DISPLAY_UNITS.get(unit, (unit, 1.0))


@dataclass
class LimitCurve:
    """One quantity of a signal, with the bounds that limits put on it."""

    signal: str
    name: str
    """The measure's name without `min` or `max`, so empty for a scalar's value."""
    unit: str
    measure: Measure | None
    absence_reason: str = ""
    """Why `measure` is None."""
    bounds: list[float] = field(default_factory=list)

    def evaluate_samples(self, samples: Array | Sequence[Array], stamps: Array) -> Array:
        """Return the quantity for each of `samples`, which is a list if their lengths differ, at `stamps` in s."""
        assert self.measure is not None
        if not isinstance(samples, np.ndarray):
            blocks = [np.array(list(block)) for _, block in itertools.groupby(samples, len)]
            block_stamps = np.split(stamps, np.cumsum([len(block) for block in blocks])[:-1])
            return np.concatenate(list(map(self.evaluate_samples, blocks, block_stamps, strict=True)))
        rows = samples[:, np.newaxis] if samples.ndim == 1 else samples
        with np.errstate(all="ignore"):
            return self.measure.evaluate_rows(
                self.measure.differentiate_rows(rows, stamps) if self.measure.derivative else rows
            )

    def format_absence(self, reason: str = "") -> str:
        """Return a sentence that says why this curve has no plot: `reason`, or by default `absence_reason`."""
        quantity = f"{self.signal} {self.name}".rstrip()
        bounds = ", ".join(f"{bound:g} {self.unit}".rstrip() for bound in self.bounds)
        return f"The limit on {quantity} ({bounds}) has no plot: {reason or self.absence_reason}."


def _find_loaded_type(registered_name: str) -> type[rigkit.SignalType] | None:
    """Return the loaded type called `registered_name`, or the only one that its plugin file could define if moved."""
    loaded_types = rigkit.lowlevel.SIGNAL_TYPES
    if registered_name in loaded_types:
        return loaded_types[registered_name]
    portable_name = _PLUGIN_FILE_PREFIX.sub("*", registered_name)
    matches = [cls for name, cls in loaded_types.items() if _PLUGIN_FILE_PREFIX.sub("*", name) == portable_name]
    return matches[0] if len(matches) == 1 else None


def _find_measure(signal: SignalEntry, name: str, defining_type: str) -> Measure:
    """Return the measure `name` from the loaded types of `signal`, up to `defining_type`. Raises LookupError."""
    if "joint_units" in signal:
        return Joints.with_names(signal["fields"], signal["joint_units"]).measures[name]
    type_names = signal["types"][: signal["types"].index(defining_type) + 1]
    display_name = _PLUGIN_FILE_PREFIX.sub("", defining_type)
    for type_name in type_names:
        if signal_type := _find_loaded_type(type_name):
            fields = list(getattr(signal_type, "fields", ()))
            has_changed = type_name == type_names[0] and fields != list(signal["fields"])
            if has_changed or name not in signal_type.measures:
                if type_name == type_names[-1]:
                    raise LookupError(f'the signal type "{display_name}" has changed since the run')
                continue
            return signal_type.measures[name]
    remedy = "Pass its file with --plugin" if display_name != defining_type else "Install or import its package"
    raise LookupError(
        f'the measure "{name}" is code in the signal type "{display_name}", which is not loaded, '
        f"and a recording holds no code. {remedy}"
    )


def find_limit_curves(manifest: dict[str, Any]) -> list[LimitCurve]:
    """Return the curves that the limits in `manifest` bound. A floor and a ceiling on one quantity share a curve."""
    curves: dict[tuple[str, str, str, int], LimitCurve] = {}
    for limit in manifest["limits"]:
        if _find_loaded_type(limit["defined_by"]) is None:
            # The installed component that produces the signal imports its type. No device is opened.
            with contextlib.suppress(rigkit.InputError):
                producer = manifest["scenario"]["components"][limit["signal"].partition(".")[0]]
                rigkit.installed().components.load(producer["use"])
        name = re.sub(r"^(min|max)(_|$)", "", limit["measure"])
        curve = LimitCurve(limit["signal"], name, limit["unit"], None)
        try:
            curve.measure = _find_measure(manifest["signals"][curve.signal], limit["measure"], limit["defined_by"])
        except LookupError as error:
            curve.absence_reason = str(error)
        key = (curve.signal, name, curve.unit, id(curve.measure and curve.measure.of))
        curves.setdefault(key, curve).bounds.append(limit["bound"])
    return list(curves.values())
