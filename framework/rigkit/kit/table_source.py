"""Reads the cells of a table file, within the size limits."""

import contextlib
import csv
import functools
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from rigkit import Array, InputError
from rigkit.kit.table_labview import LabviewFile, is_labview
from rigkit.kit.table_layout import Grid, Layout, build_grid, find_layout, is_comment, split_rows
from rigkit.kit.table_numbers import find_filled_cells, is_number

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 2000
MAX_CELLS = 50_000_000
SAMPLE_LENGTH = 200
"""The number of lines or cells from which a layout, a column's type or a decimal mark is inferred."""
_MAX_LINE_LENGTH = 2**17


class TableSource:
    """The text of the table at `path`. Raises InputError if it is unreadable, malformed or above a limit."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.labview: LabviewFile | None = None
        with self._open_file() as file:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB.")
            lines = iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
            self._first_lines = list(itertools.islice(lines, SAMPLE_LENGTH))
            if any("\0" in line for line in self._first_lines):
                raise InputError(f'{path}: not UTF-8 text: it has NUL bytes. Save it as "CSV UTF-8".')
            line_count = self._count_lines(file)
            self.layout = self._find_layout(file)
        if len(self.layout.names) > MAX_COLUMNS:
            raise InputError(f"{path}: more than the limit of {MAX_COLUMNS} columns.")
        if line_count * len(self.layout.names) > MAX_CELLS:
            raise InputError(f"{path}: more than the limit of {MAX_CELLS:,} cells.")

    @contextlib.contextmanager
    def _open_file(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                yield file
        except OSError as error:
            raise InputError(f"{self._path}: {error.strerror}.") from error
        except csv.Error as error:
            raise InputError(f"{self._path}: not a table: {error}.") from error

    def _count_lines(self, file: TextIO) -> int:
        """Count `_first_lines` and the rest of `file`, and enforce the limit on a line's length."""
        line_count = 0
        for block in itertools.chain(self._first_lines, iter(lambda: file.read(_MAX_LINE_LENGTH), "")):
            terminator_count = block.count("\n") or block.count("\r")
            if not terminator_count and len(block) == _MAX_LINE_LENGTH:
                raise InputError(f"{self._path}: a line is longer than the limit of {_MAX_LINE_LENGTH // 1024} KB.")
            line_count += terminator_count
        return line_count

    def _find_layout(self, file: TextIO) -> Layout:
        if is_labview(self._first_lines):
            self.labview = LabviewFile(self._path, self._first_lines)
            file.seek(0)
            self.labview.find_names(file, MAX_COLUMNS)
            return Layout(self.labview.separator, self.labview.names, 1)
        layout = find_layout(self._first_lines)
        if layout is None:
            raise InputError(f"{self._path}: there is no row of numbers in its first {SAMPLE_LENGTH} lines.")
        return layout

    def load_numbers(self) -> Array | None:
        """Return the table if all of it is plain finite numbers, which NumPy parses quickly, or else None."""
        separator, names, first_line = self.layout
        # Between semicolons, 1.234 is ambiguous.
        if separator == ";" or self.labview:
            return None
        delimiter = None if separator == " " else separator
        with self._open_file() as file, contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            numbers = np.loadtxt(file, delimiter=delimiter, comments=None, skiprows=first_line - 1, ndmin=2)
            if numbers.shape[1] == len(names) and np.isfinite(numbers).all():
                return numbers
        return None

    @functools.cached_property
    def grid(self) -> Grid:
        """The data rows as text."""
        with self._open_file() as file:
            if self.labview:
                grid = self.labview.read_grid(file)
            else:
                grid = build_grid(self._read_rows(file), len(self.layout.names))
        if not len(grid.lines):
            raise InputError(f"{self._path}: there is no row of numbers under its header.")
        if self.layout.separator == " ":
            self._check_alignment(grid)
        return grid

    def _read_rows(self, file: TextIO) -> Iterator[tuple[int, list[str]]]:
        separator, names, first_line = self.layout
        width = len(names)
        previous_line = -1
        for line, row in split_rows(file, separator):
            if line < first_line or (row[0].startswith(("#", "`")) and is_comment(row)):
                continue
            if len(row) > width:
                hint = " Are decimal commas mixed with separating commas?" if separator == "," else ""
                raise InputError(f"{self._path}:{line}: {len(row)} cells under {width} column names.{hint}")
            if line != previous_line + 1:
                self._check_quotes(line, row)
            if len(row) < width:
                row += [""] * (width - len(row))
            previous_line = line
            yield line, row

    def _check_quotes(self, line: int, row: list[str]) -> None:
        """Reject a multi-line cell, ending at `line`, that holds data rows."""
        separator, names, _ = self.layout
        for cell in row:
            continuation = cell.splitlines()[1:]
            for text in continuation:
                if text.count(separator) >= len(names) - 1 and text.lstrip(f"-{separator}")[:1].isdigit():
                    opening_line = line - len(continuation)
                    raise InputError(
                        f"{self._path}:{opening_line}: a quote that is not closed swallows the rows below it."
                    )

    def _check_alignment(self, grid: Grid) -> None:
        """Spaces cannot delimit an empty cell, so a row that lacks a number would shift the cells after the gap."""
        is_filled = find_filled_cells(grid.cells)
        last_column = np.flatnonzero(is_filled.any(axis=0))[-1]
        last_cells = grid.cells[:, last_column]
        is_short = ~is_filled[:, last_column] & is_number(last_cells[is_filled[:, last_column]][0])
        if last_column < len(self.layout.names) - 1:
            # Every row is short. Unused last columns are harmless, unless the rows leave the first column blank.
            preamble = self._first_lines[: self.layout.first_line - 1]
            first_name = self.layout.names[0]
            name_start = next((text.find(first_name) for text in reversed(preamble) if first_name in text), 0)
            first_row = self._first_lines[self.layout.first_line - 1]
            is_short[0] |= first_row.startswith("\t") or first_row[: name_start + len(first_name)].isspace()
        if is_short.any():
            raise InputError(
                f"{self._path}:{grid.lines[is_short][0]}: the row has an empty cell, and spaces as separators do not "
                "show in which column. Save the table with commas or tabs."
            )

    @functools.cached_property
    def is_truncated(self) -> bool:
        """The last line has no terminator and fewer separators than the one before it, as when a logger is killed."""
        with self._path.open("rb") as file:
            file.seek(max(self._path.stat().st_size - 2 * _MAX_LINE_LENGTH, 0))
            tail = file.read()
        counts = [line.count(self.layout.separator.encode()) for line in tail.splitlines()[-2:]]
        return not tail.endswith((b"\n", b"\r")) and counts[-1] < counts[0]
