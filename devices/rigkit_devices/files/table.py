"""A table of numbers as a sensor."""

import builtins
from collections.abc import Generator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import InputError, Output, Scalar, Vector
from rigkit.kit.port_names import PortName, get_signal_type, make_port_name
from rigkit.kit.quantities import SECONDS_PER_UNIT, TimeUnit
from rigkit.kit.table import Decimal, Samples, Table
from rigkit_devices.files.playback import Item, Playback

_PLOTJUGGLER_TIME = "__time"
_BLOCK_LENGTH = 256
"""Rows that are assembled at once: few enough not to delay a tick."""


class Columns(rigkit.Settings):
    columns: list[str] = Field(min_length=1)
    """In the order of the type's fields."""
    type: Literal["scalar", "vector", "wrench", "twist", "pose", "joints"] | None = None
    """By default a scalar for one column and a vector for more."""
    scale: float | list[float] = 1.0
    """The factor that converts to SI units: one number, or one for each column."""
    unit: str | None = None
    """The unit after scaling."""
    frame: str | None = None
    """The coordinate frame of the values."""

    @property
    def signal_type(self) -> builtins.type[rigkit.SignalType]:
        return get_signal_type(self.type or ("scalar" if len(self.columns) == 1 else "vector"))

    @model_validator(mode="after")
    def _validate_sizes(self) -> Self:
        size = (len(self.signal_type.fields) or len(self.columns)) if issubclass(self.signal_type, Vector) else 1
        if len(self.columns) != size:
            raise ValueError(f"a {self.signal_type.name} takes {size} columns, not {len(self.columns)}")
        if isinstance(self.scale, list) and len(self.scale) != size:
            raise ValueError(f"`scale` takes one number or {size}")
        return self


class TableSensor(Playback):
    """It publishes a row at a time: at the times in its `time` column, or else at the component's rate.

    An output has no sample in a row in which all its columns are empty.
    """

    class Settings(Playback.Settings):
        file: Path
        """Text with commas, semicolons, tabs, bars or spaces between its columns."""
        time: str | None = None
        """The time column; for a sparse export, `__time` by default. Rows where it does not advance are skipped."""
        time_unit: TimeUnit = "s"
        """The unit of the time column."""
        decimal: Decimal | None = None
        """The decimal mark, if the numbers are ambiguous."""
        outputs: dict[PortName, Columns] | None = None
        """The columns of each output. By default each column of numbers is a scalar, named in lower case."""

    settings: Settings
    uses_prefetch = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        table = Table(settings.file, settings.decimal)
        self._time_name = settings.time
        ports = settings.outputs or self._make_default_outputs(table)
        self._samples = self._read_samples(table, ports)
        self.is_sparse = any(len(samples.rows) < len(table) for samples in self._samples.values())
        if self._time_name is None and self.is_sparse and _PLOTJUGGLER_TIME in table.names:
            # The rows of a sparse export are not evenly spaced, so no rate would play them correctly.
            self._time_name = _PLOTJUGGLER_TIME
            ports = settings.outputs or {
                name: port for name, port in ports.items() if not self._is_time(port.columns[0])
            }
            self._samples = self._read_samples(table, ports)
        self.outputs = {}
        for name, port in ports.items():
            description = f"{', '.join(port.columns)} from {settings.file.name}"
            self.outputs[name] = Output(port.signal_type, description, unit=port.unit, frame=port.frame)
        self._times = np.unique(np.concatenate([samples.times for samples in self._samples.values()]))
        self._origin = float(self._times[0])
        if self._time_name is not None:
            # The first row may belong to an unused column. Sensors that play one file must still agree on time 0.
            first_times = table.read_times(self._time_name, next(iter(ports.values())).columns[0])
            self._origin = float(np.fmin(self._origin, first_times[0]))
            intervals = [
                np.median(np.diff(samples.times)) for samples in self._samples.values() if len(samples.rows) > 1
            ]
            if not settings.wait and intervals:
                self.default_rate = 1 / float(min(intervals) * SECONDS_PER_UNIT[settings.time_unit])

    def _is_time(self, column: str) -> bool:
        return column.casefold() == (self._time_name or "").casefold()

    def _make_default_outputs(self, table: Table) -> dict[str, Columns]:
        outputs: dict[str, Columns] = {}
        for column in table.list_numeric_columns(self.warn):
            name = make_port_name(column)
            if name in outputs:
                raise InputError(f'{table.path}: two columns would be called "{name}". Name the `outputs`.')
            if not self._is_time(column):
                outputs[name] = Columns(columns=[column])
        if not outputs:
            raise InputError(f"{table.path}: it has no column of numbers to play.")
        return outputs

    def _read_samples(self, table: Table, ports: dict[str, Columns]) -> dict[str, Samples]:
        """Return each output's samples, scaled and in the shape of its signal type."""
        warnings: list[str] = []
        samples_by_output = {}
        for name, port in ports.items():
            samples = table.read_samples(port.columns, self._time_name, warnings.append)
            values = samples.values * port.scale
            samples_by_output[name] = samples._replace(values=values[:, 0] if port.signal_type is Scalar else values)
        for warning in dict.fromkeys(warnings):
            self.warn(warning)
        return samples_by_output

    def items(self) -> Generator[Item]:
        seconds_per_unit = SECONDS_PER_UNIT[self.settings.time_unit]
        for start in range(0, len(self._times), _BLOCK_LENGTH):
            times = self._times[start : start + _BLOCK_LENGTH]
            block: list[dict[str, object]] = [{} for _ in times]
            for name, samples in self._samples.items():
                selection = slice(samples.times.searchsorted(times[0]), samples.times.searchsorted(times[-1], "right"))
                indices = times.searchsorted(samples.times[selection]).tolist()
                for index, value in zip(indices, samples.values[selection], strict=True):
                    block[index][name] = value
            for time, outputs in zip(times.tolist(), block, strict=True):
                yield None if self._time_name is None else (time - self._origin) * seconds_per_unit, outputs
