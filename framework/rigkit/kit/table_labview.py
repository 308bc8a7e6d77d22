"""Reads LabVIEW Measurement (.lvm) files: a file header, then segments that may each have a header of their own."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from math import isfinite
from pathlib import Path

import numpy as np

from rigkit import Array, InputError
from rigkit.kit.table_layout import Grid, build_grid
from rigkit.kit.table_numbers import Cells, Decimal, find_filled_cells, is_number, parse_number, parse_numbers

TIME_NAME = "X_Value"
COMMENT_NAME = "Comment"
_END_OF_HEADER = "***End_of_Header***"
_ESCAPE = re.compile(r"\\(09|0A|0D|2C|5C)", re.IGNORECASE)


def is_labview(lines: list[str]) -> bool:
    """Return whether a file's first `lines` begin with LabVIEW's signature."""
    return next(filter(str.strip, lines), "").startswith("LabVIEW Measurement")


def is_auxiliary_column(name: str) -> bool:
    """Return whether the column `name` holds comments, or the times of a channel other than the first."""
    return name == COMMENT_NAME or name.startswith(f"{TIME_NAME} (")


@dataclass
class _Segment:
    """Consecutive data rows under one header."""

    tags: dict[str, list[str]]
    """The header's rows by their first cell. Cell N of a row describes column N."""
    headings: list[str]
    start_row: int
    stop_row: int = 0
    columns: list[int] = field(default_factory=list)
    """The table's column for each heading."""

    def get_tag(self, tag: str, position: int) -> str:
        cells = self.tags.get(tag, [])
        return cells[position].strip() if position < len(cells) else ""

    def get_number(self, tag: str, position: int) -> float:
        text = self.get_tag(tag, position)
        return parse_number(text, "," if "," in text else ".")

    def get_start_time(self, position: int) -> datetime | None:
        text = f"{self.get_tag('Date', position)}T{self.get_tag('Time', position)}"
        try:
            return datetime.fromisoformat(text.replace("/", "-")).replace(tzinfo=None)
        except ValueError:
            return None


def _make_column_names(headings: list[str]) -> list[str]:
    """With X_Columns Multi each channel follows its own X_Value. All but the first are named after their channel."""
    return [
        f"{TIME_NAME} ({following})" if heading == TIME_NAME and position else heading
        for position, (heading, following) in enumerate(itertools.pairwise([*headings, ""]))
    ]


class LabviewFile:
    """Joins all segments into one grid, matching their channels by name. Raises InputError if the file is malformed."""

    def __init__(self, path: Path, first_lines: list[str]) -> None:
        self._path = path
        header = "".join(first_lines)
        separator = re.search(r"Writer_Version([\t,;])", header)
        self.separator = separator[1] if separator else "\t"
        mark = re.search(r"Decimal_Separator.([.,])", header)
        self.decimal: Decimal | None = None
        """The decimal mark that the file header declares."""
        if mark:
            self.decimal = "." if mark[1] == "." else ","
        self.names: list[str] = []
        self._columns: dict[tuple[str, int], int] = {}
        self._segments: list[_Segment] = []

    def _split_lines(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each non-empty line's number and cells, except in special blocks. The format has no quoting."""
        is_special = False
        for line, text in enumerate(lines, 1):
            if text.startswith(("***Start_Special***", "***End_Special***")):
                is_special = text.startswith("***Start")
            elif not is_special:
                content = text.rstrip(f"{self.separator} \r\n")
                if content:
                    yield line, content.split(self.separator)

    def _start_segment(self, tags: dict[str, list[str]], cells: list[str], start_row: int) -> _Segment:
        headings = [" ".join(_ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell).split()) for cell in cells]
        segment = _Segment(tags, headings, start_row, start_row)
        occurrences = Counter[str]()
        for name in _make_column_names(headings):
            # A repeated name gets a column of its own, so that the table reports it as ambiguous.
            occurrences[name] += 1
            column = self._columns.setdefault((name, occurrences[name]), len(self.names))
            if column == len(self.names):
                self.names.append(name)
            segment.columns.append(column)
        self._segments.append(segment)
        return segment

    def _read_data_rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each data row's line number and cells, and record the segments."""
        tags: dict[str, list[str]] = {}
        segment: _Segment | None = None
        header_line = 0
        row_count = 0
        for line, cells in self._split_lines(lines):
            if cells[0].rstrip() == TIME_NAME:
                segment = self._start_segment(tags, cells, row_count)
                header_line = 0
            elif cells[0] == _END_OF_HEADER:
                # Without new headings, the previous ones still apply.
                segment = segment and self._start_segment(tags, segment.headings, row_count)
                header_line = 0
            elif cells[0].strip() and not is_number(cells[0]):
                if not header_line:
                    header_line = line
                    tags = {}
                tags[cells[0]] = cells
            elif segment is None or header_line:
                raise InputError(
                    f"{self._path}:{header_line or line}: expected data under a row of headings that begins with "
                    f"{TIME_NAME}, or a header that ends with {_END_OF_HEADER}."
                )
            else:
                row_count += 1
                segment.stop_row = row_count
                yield line, self._fit_row(line, cells, segment)

    def _fit_row(self, line: int, cells: list[str], segment: _Segment) -> list[str]:
        width = len(segment.headings)
        if len(cells) > width and segment.headings[-1] != COMMENT_NAME:
            raise InputError(f"{self._path}:{line}: {len(cells)} cells under {width} column names.")
        return cells[:width]

    def find_names(self, lines: Iterable[str], max_count: int) -> None:
        """Fill `names` from the headings among the file's `lines`. Stops once there are more than `max_count`."""
        for text in lines:
            if text.partition(self.separator)[0].rstrip() == TIME_NAME:
                self._start_segment({}, next(self._split_lines([text]))[1][: max_count + 1], 0)
            if len(self.names) > max_count:
                break
        self._segments.clear()
        if not self.names:
            raise InputError(f"{self._path}: this LabVIEW file has no row of headings that begins with {TIME_NAME}.")

    def read_grid(self, lines: Iterable[str]) -> Grid:
        """Return the data of all segments in the file's `lines`, in the columns that `find_names` has found."""

        def align_cells(cells: list[str]) -> list[str]:
            row = [""] * len(self.names)
            for column, cell in zip(self._segments[-1].columns, cells, strict=False):
                row[column] = cell
            return row

        rows = ((line, align_cells(cells)) for line, cells in self._read_data_rows(lines))
        return build_grid(rows, len(self.names))

    def _compute_segment_times(self, segment: _Segment, cells: Cells, position: int) -> tuple[Array, float]:
        """Return the times of the channel at `position` in the segment's `cells`, and its Delta_X or NaN."""
        time_position = max(index for index in range(position + 1) if segment.headings[index] == TIME_NAME)
        step = segment.get_number("Delta_X", position)
        start = segment.get_number("X0", position)
        time_cells = cells[:, segment.columns[time_position]]
        is_filled = find_filled_cells(cells[:, segment.columns[position]])
        if find_filled_cells(time_cells).any():
            has_commas = (np.strings.find(time_cells, ",") >= 0).any()
            return np.where(is_filled, parse_numbers(time_cells, "," if has_commas else "."), np.nan), step
        # A shorter channel is padded with empty cells, which are not samples.
        return np.where(is_filled, (start if isfinite(start) else 0) + step * (is_filled.cumsum() - 1), np.nan), step

    def compute_times(self, grid: Grid, column: int) -> Array:
        """Return the time of each row's sample in `column`, NaN where it has none.

        The times are the channel's X values, or X0 + index * Delta_X with X_Columns No. A segment whose times restart
        is placed by its header's Date and Time, or else directly after the previous one.
        """
        times = np.full(len(grid.lines), np.nan)
        first_start: datetime | None = None
        previous_end = -np.inf
        for segment in self._segments:
            if column not in segment.columns:
                continue
            position = segment.columns.index(column)
            rows = slice(segment.start_row, segment.stop_row)
            segment_times, step = self._compute_segment_times(segment, grid.cells[rows], position)
            sample_times = segment_times[np.isfinite(segment_times)]
            if not len(sample_times):
                continue
            start = segment.get_start_time(position)
            first_start = first_start or start
            offset = 0.0
            if sample_times[0] <= previous_end and start and first_start:
                offset = (start - first_start).total_seconds()
            if sample_times[0] + offset <= previous_end and step > 0:
                offset = previous_end + step - sample_times[0]
            times[rows] = segment_times + offset
            previous_end = sample_times[-1] + offset
        return times
