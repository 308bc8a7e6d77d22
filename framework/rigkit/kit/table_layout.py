"""Detects a text table's separator, header and first data row, and splits it into cells."""

import csv
import itertools
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np

from rigkit.kit.table_numbers import Cells, is_number

SEPARATORS = ("\t", ";", "|", ",", " ")
"""In order of preference: a comma or a space may also be part of a number."""
_UNIT = re.compile(r"|\[.*\]|\(.*\)|-|[mcun\u00b5]?[msN]|N ?m|rad|deg")
_BLOCK_CELL_COUNT = 200_000

type Indices = np.typing.NDArray[np.int64]


class Layout(NamedTuple):
    separator: str
    names: list[str]
    """From the header, or "1", "2", ... if there is none."""
    first_line: int


class Grid(NamedTuple):
    lines: Indices
    """The line number of each row."""
    cells: Cells
    """Rows by columns."""


class _RowShape(NamedTuple):
    width: int
    number_count: int
    starts_empty: bool
    """Tells a data row with an empty first cell from a preamble row such as "Samples,40,40"."""


class _Candidate(NamedTuple):
    layout: Layout
    score: tuple[bool, bool]
    """Whether a header names every cell, and whether there are several columns."""


def is_comment(row: list[str]) -> bool:
    """Return whether `row` is a comment or a Markdown code fence. A spreadsheet's #N/A is neither."""
    return (row[0] + " ").startswith(("# ", "##", "```"))


def split_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each non-empty row, without its trailing empty cells."""
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in rows:
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield rows.line_num, row


def build_grid(rows: Iterable[tuple[int, list[str]]], width: int) -> Grid:
    """Pack `rows`, each a line number and `width` cells, into arrays. Blocks bound the memory for Python strings."""
    lines = array("q")
    blocks = [np.array([], np.dtypes.StringDType())]
    iterator = iter(rows)
    while True:
        cells: list[str] = []
        for line, row in itertools.islice(iterator, _BLOCK_CELL_COUNT // max(width, 1)):
            lines.append(line)
            cells += row
        if not cells:
            return Grid(np.array(lines), cast(Cells, np.concatenate(blocks).reshape(-1, width)))
        blocks.append(np.array(cells, np.dtypes.StringDType()))


def _is_unit_row(row: list[str]) -> bool:
    return all(_UNIT.fullmatch(cell.strip()) for cell in row)


def _find_header(rows_above: list[list[str]], width: int) -> list[str] | None:
    """Return the row just above the data, or the one above that if a row of units lies between."""
    if len(rows_above) == 2:
        upper, lower = rows_above
        if len(upper) >= width and _is_unit_row(lower) and not _is_unit_row(upper):
            return upper
    return rows_above[-1] if rows_above and len(rows_above[-1]) >= min(width, 2) else None


def _evaluate_separator(lines: list[str], separator: str) -> _Candidate | None:
    rows = list(split_rows(lines, separator))
    shapes = [
        _RowShape(len(row), 0 if is_comment(row) else sum(map(is_number, row)), not row[0].strip()) for _, row in rows
    ]
    # Ties go to the later rows, since the first ones may be a preamble such as "Rate,100".
    frequencies = Counter(shape for shape in reversed(shapes) if shape.number_count)
    if not frequencies:
        return None
    typical = frequencies.most_common(1)[0][0]
    first_index = shapes.index(typical)
    while first_index and shapes[first_index - 1].number_count:
        first_index -= 1
    header = _find_header([row for _, row in rows[max(first_index - 2, 0) : first_index]], typical.width)
    while header is None and shapes[first_index].width < typical.width:
        first_index += 1
    max_width = max(shape.width for shape in shapes[first_index:] if shape.number_count)
    if header is None:
        names = [str(index + 1) for index in range(max_width)]
    else:
        header = header[1:] if separator == " " and header[0] == "#" else header
        names = [" ".join(cell.lstrip("#").split()) for cell in header]
    score = (header is not None and max_width <= len(names), typical.width > 1)
    return _Candidate(Layout(separator, names, rows[first_index][0]), score)


def find_layout(lines: list[str]) -> Layout | None:
    """Return the layout that fits a file's first `lines` best, or None if they hold no number."""
    text = "".join(lines)
    # Separators that do not occur all give the same single column, so one of them is enough.
    redundant = [separator for separator in SEPARATORS[:-1] if separator not in text][1:]
    candidates = [_evaluate_separator(lines, separator) for separator in SEPARATORS if separator not in redundant]
    best = max(filter(None, candidates), key=lambda candidate: candidate.score, default=None)
    return None if best is None else best.layout
