"""The skin's vertical displacement over time: a sine wave, or a recorded trace."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import Array, InputError
from rigkit.kit.kernels import inline_kernel
from rigkit.kit.quantities import METRES_PER_UNIT, SECONDS_PER_UNIT, LengthUnit, TimeUnit
from rigkit.kit.table import Decimal, Table

MAX_DEPTH = 0.12


class Breathing(rigkit.Settings):
    depth: float = Field(0.02, ge=0, le=MAX_DEPTH)
    """The sine wave's peak-to-peak amplitude, m."""
    per_minute: float = Field(15.0, ge=1, le=120)
    """The sine wave's frequency, in breaths per minute."""
    file: Path | None = None
    """A table with a recorded trace, which replaces the sine wave. Past its end it plays backwards."""
    time: str = "time"
    """The file's time column."""
    time_unit: TimeUnit = "s"
    """The unit of the time column."""
    column: str = "z"
    """The file's column of skin heights, upwards positive. Its median is the height at rest."""
    unit: LengthUnit = "m"
    """The unit of the heights."""
    decimal: Decimal | None = None
    """The file's decimal mark, if its numbers are ambiguous."""

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        wave_fields = self.model_fields_set & {"depth", "per_minute"}
        if self.file is not None and wave_fields:
            raise ValueError(f"give either a `file` or `{min(wave_fields)}`, not both")
        file_fields = self.model_fields_set - wave_fields - {"file"}
        if self.file is None and file_fields:
            raise ValueError(f"`{min(file_fields)}` describes a `file`, and none is given")
        return self


def compute_knots(breathing: Breathing | None, warn: Callable[[str], None]) -> Array:
    """Return three rows of spline knots: times (s), lifts (m) and slopes (m/s).

    Raises InputError if the trace in `breathing.file` is implausible, and calls `warn` if it is doubtful.
    """
    if breathing is None:
        return np.array([[0.0, 1.0], [0.0, 0.0], [0.0, 0.0]])
    if breathing.file is None:
        # Half a breath, from the trough: played forwards and backwards it is the whole wave.
        angle = np.linspace(0, np.pi, 33)
        amplitude = breathing.depth / 2
        angular_frequency = breathing.per_minute * np.pi / 30
        return np.array(
            [angle / angular_frequency, -amplitude * np.cos(angle), amplitude * angular_frequency * np.sin(angle)]
        )

    table = Table(breathing.file, breathing.decimal)
    samples = table.read_samples([breathing.column], breathing.time, warn)
    times = (samples.times - samples.times[0]) * SECONDS_PER_UNIT[breathing.time_unit]
    lifts = samples.values[:, 0] * METRES_PER_UNIT[breathing.unit]
    if len(times) < 3:
        raise InputError(f"{table.path}: a trace needs at least 3 rows whose time advances.")
    step = np.median(np.diff(times))
    if not 2e-4 <= step <= 2:
        raise InputError(f"{table.path}: its rows are {step:.3g} s apart. Is time_unit {breathing.time_unit} right?")
    lift_range = np.ptp(lifts)
    if lift_range > MAX_DEPTH:
        raise InputError(
            f"{table.path}: the skin would move {lift_range:.3g} m, and {MAX_DEPTH} m is the maximum. "
            f"Is unit {breathing.unit} right?"
        )
    if 0 < lift_range < 2e-4:
        warn(f"{table.path.name}: the skin moves only {lift_range * 1000:.2g} mm. Is unit {breathing.unit} right?")
    return np.array([times, lifts - np.median(lifts), np.gradient(lifts, times)])


@inline_kernel
def interpolate_lift(trace: Array, now: float) -> tuple[float, float]:
    """Return the lift, m, and its speed, m/s, at `now` on the cubic spline through the knots in `trace`."""
    duration = trace[0, -1]
    time = now % (2 * duration)
    direction = 1.0
    if time > duration:
        time = 2 * duration - time
        direction = -1.0
    low = 0
    high = trace.shape[1] - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if trace[0, middle] <= time else (low, middle)
    interval = trace[0, high] - trace[0, low]
    fraction = (time - trace[0, low]) / interval
    rise = trace[1, high] - trace[1, low]
    linear = trace[2, low] * interval
    cubic = linear + trace[2, high] * interval - 2 * rise
    quadratic = rise - linear - cubic
    value = trace[1, low] + fraction * (linear + fraction * (quadratic + fraction * cubic))
    return value, direction * (linear + fraction * (2 * quadratic + 3 * fraction * cubic)) / interval
