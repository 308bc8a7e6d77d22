"""Reads the numeric columns of a text table, or reports what is ambiguous about it."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rigkit import Array, InputError, SignalType
from rigkit.kit.reader import Reader
from rigkit.kit.table_labview import TIME_NAME, is_auxiliary_column
from rigkit.kit.table_layout import Indices
from rigkit.kit.table_numbers import (
    Cells,
    Decimal,
    find_filled_cells,
    infer_decimal_mark,
    is_number,
    is_number_like,
    parse_numbers,
)
from rigkit.kit.table_source import SAMPLE_LENGTH, TableSource
from rigkit.lowlevel import format_suggestion

__all__ = ["Decimal", "Samples", "Table", "TableFile", "TableReader"]

type Warn = Callable[[str], None]


class TableFile(SignalType):
    """A whole `Table`, as `rigkit analyze` reads it."""

    name = "table"

    @classmethod
    def clean(cls, value: object) -> Table:
        if not isinstance(value, Table):
            raise ValueError(f"a table is a Table, not {type(value).__name__}")
        return value


class Samples(NamedTuple):
    """The rows in which a group of columns has values."""

    rows: Indices
    """Indices into the table's rows."""
    values: Array
    """Rows by columns."""
    times: Array
    """Strictly increasing: from the time column, or else the rows' indices."""


class Table:
    """The table at `path`. Cells stay text until their column is requested, so a column of notes causes no error.

    `decimal` overrides the inferred decimal mark. Every method raises InputError, with the line, for a cell that it
    cannot use. Column names match in any letter case.
    """

    def __init__(self, path: Path, decimal: Decimal | None = None) -> None:
        self.path = path
        self.decimal = decimal
        self._source = TableSource(path)
        self.names = self._source.layout.names
        self._numbers = self._source.load_numbers()
        self._time_cache: dict[tuple[str, Decimal | None], Array] = {}
        self._row_count = len(self.lines if self._numbers is None else self._numbers)

    def __len__(self) -> int:
        return self._row_count

    @property
    def lines(self) -> Indices:
        """The line in the file of each row."""
        return self._source.grid.lines

    @functools.cached_property
    def _first_cells(self) -> list[Cells]:
        """The first non-empty cells of each column. In a sparse table they may lie far down."""
        first_cells = []
        for cells in self._source.grid.cells.T:
            if not find_filled_cells(cells[:SAMPLE_LENGTH]).all():
                cells = cells[find_filled_cells(cells)]
            first_cells.append(cells[:SAMPLE_LENGTH].copy())
        return first_cells

    def list_numeric_columns(self, warn: Warn = lambda text: None) -> list[str]:
        """Return the named columns whose first cells are mostly numbers. `warn` is told of partly numeric ones."""
        if self._numbers is not None:
            return list(filter(None, self.names))
        names = []
        for name, cells in zip(self.names, self._first_cells, strict=True):
            if not name or (self._source.labview and is_auxiliary_column(name)):
                continue
            texts = [cell for cell in cells if not is_number(cell)]
            if 2 * len(texts) < len(cells):
                names.append(name)
            elif any(map(is_number_like, cells)):
                warn(f'{self.path.name}: ignored the column "{name}", since "{texts[0][:40]}" is not a finite number')
        return names

    def _find_column(self, name: str) -> int:
        normalised = " ".join(name.split())
        indices = [index for index, known in enumerate(self.names) if known == normalised]
        if not indices:
            indices = [index for index, known in enumerate(self.names) if known.casefold() == normalised.casefold()]
        if not indices:
            raise InputError(f'{self.path} has no column "{name}". {format_suggestion(name, filter(None, self.names))}')
        if len(indices) > 1:
            raise InputError(f'{self.path} has {len(indices)} columns called "{name}". Rename all but one.')
        return indices[0]

    @functools.cached_property
    def _table_mark(self) -> Decimal | None:
        return next(filter(None, map(infer_decimal_mark, self._first_cells)), None)

    def _select_decimal_mark(self, cells: Cells, name: str) -> Decimal:
        """The column's own `cells` decide, and then the other columns. "1,234" alone is never guessed."""
        labview = self._source.labview
        mark = self.decimal or (labview and labview.decimal) or infer_decimal_mark(cells[:SAMPLE_LENGTH])
        mark = mark or infer_decimal_mark(cells)
        if mark:
            return mark
        has_semicolons = self._source.layout.separator == ";"
        if self._table_mark is None:
            ambiguous_marks = ",." if has_semicolons else ","
        else:
            # 900 beside 1,017 suggests a thousands separator, whatever the other columns have.
            has_hundreds = (np.strings.isdigit(cells) & (np.strings.str_len(cells) == 3)).any()
            ambiguous_marks = self._table_mark if has_hundreds and (self._table_mark == "," or has_semicolons) else ""
        for ambiguous_mark in ambiguous_marks:
            for row in np.flatnonzero(np.strings.find(cells, ambiguous_mark) >= 0)[:1]:
                if is_number(cells[row]):
                    raise InputError(
                        f'{self.path}:{self.lines[row]}: "{cells[row].strip()}" in the column "{name}" could have '
                        'decimals or thousands. Set `decimal` to "," or ".", or save it without thousands marks.'
                    )
        return self._table_mark or "."

    def _parse_column(self, name: str) -> Array:
        """Return the column's values, with NaN for each empty cell."""
        index = self._find_column(name)
        if self._numbers is not None and self.decimal != ",":
            return self._numbers[:, index].copy()
        cells = self._source.grid.cells[:, index]
        mark = self._select_decimal_mark(cells, name)
        values = parse_numbers(cells, mark)
        invalid_rows = np.flatnonzero(~np.isfinite(values))
        for row in invalid_rows[find_filled_cells(cells[invalid_rows])][:1]:
            raise InputError(
                f'{self.path}:{self.lines[row]}: the column "{name}" has "{cells[row].strip()[:40]}", which is not a '
                "finite number."
            )
        if np.isnan(values[-1]) and self._source.is_truncated:
            raise InputError(
                f'{self.path}:{self.lines[-1]}: the file ends before the column "{name}". Is it truncated?'
            )
        return values

    def _reject_empty_cells(self, name: str, is_empty: np.typing.NDArray[np.bool_], hint: str = "") -> None:
        if is_empty.any():
            row = is_empty.argmax()
            raise InputError(f'{self.path}:{self.lines[row]}: the column "{name}" has an empty cell{hint}.')

    def read_column(self, name: str) -> Array:
        """Return the column called `name`. Every cell must be a finite number."""
        values = self._parse_column(name)
        self._reject_empty_cells(name, np.isnan(values))
        return values

    def read_times(self, time: str, name: str) -> Array:
        """Return each row's time for the column `name`, NaN where it has none.

        That is the column `time`, except for a LabVIEW file's X_Value: there each channel has times of its own.
        """
        labview = self._source.labview
        if labview and self.names[self._find_column(time)] == TIME_NAME:
            return labview.compute_times(self._source.grid, self._find_column(name))
        key = (time, self.decimal)
        if key not in self._time_cache:
            self._time_cache[key] = self._parse_column(time)
        return self._time_cache[key]

    def _read_shared_times(self, time: str, names: Sequence[str], has_sample: np.typing.NDArray[np.bool_]) -> Array:
        all_times = self.read_times(time, names[0])
        self._reject_empty_cells(time, has_sample & np.isnan(all_times))
        times = all_times[has_sample]
        for name in names[1:] if self._source.labview and len(times) > 1 else ():
            # Multiplexed channels are sampled a fraction of a period apart.
            if not np.allclose(self.read_times(time, name)[has_sample], times, 0, abs(np.median(np.diff(times)))):
                raise InputError(f'{self.path}: the channels "{names[0]}" and "{name}" have different times.')
        return times

    def read_samples(self, names: Sequence[str], time: str | None = None, warn: Warn = lambda text: None) -> Samples:
        """Return the rows in which the columns `names` have values. In each row all or none of them must be empty.

        With a `time` column, samples whose time does not advance are skipped, and counted in a call of `warn`.
        """
        values = np.stack([self._parse_column(name) for name in names], axis=-1)
        is_empty = np.isnan(values)
        has_sample = ~is_empty.all(axis=1)
        if not has_sample.any():
            self._reject_empty_cells(names[0], is_empty[:, 0], " in every row")
        for index, name in enumerate(names):
            self._reject_empty_cells(name, has_sample & is_empty[:, index], ", though columns read with it have values")
        rows = np.flatnonzero(has_sample)
        if len(rows) < len(values):
            values = values[rows]
        if time is None:
            return Samples(rows, values, rows.astype(np.float64))
        times = self._read_shared_times(time, names, has_sample)
        is_advancing = np.append(True, times[1:] > np.maximum.accumulate(times)[:-1])
        if is_advancing.all():
            return Samples(rows, values, times)
        skipped_rows = rows[~is_advancing]
        count = "1 row" if len(skipped_rows) == 1 else f"{len(skipped_rows)} rows"
        line = self.lines[skipped_rows[0]]
        warn(f"{self.path.name}: skipped {count} whose time does not advance (first at line {line})")
        return Samples(rows[is_advancing], values[is_advancing], times[is_advancing])

    def read_advancing_times(self, name: str, warn: Warn) -> tuple[Array, np.typing.NDArray[np.bool_]]:
        """Return the time column `name` from 0, without rows where it does not advance, and the mask of the rest."""
        times = self.read_column(name)
        is_kept = np.isin(np.arange(len(self)), self.read_samples([name], name, warn).rows)
        return times[is_kept] - times[0], is_kept


class TableReader(Reader):
    suffixes = (".csv", ".tsv", ".txt", ".lvm")

    def load(self, path: Path) -> Table:
        return Table(path)
