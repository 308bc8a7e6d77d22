"""Parses the cells of a text table as numbers, with either decimal mark."""

import contextlib
import re
from math import isfinite, nan
from typing import Literal

import numpy as np

from rigkit import Array

Decimal = Literal[".", ","]
type Cells = np.ndarray[tuple[int, ...], np.dtypes.StringDType]

OTHER_MARK: dict[Decimal, Decimal] = {".": ",", ",": "."}
_GROUPED_NUMBER = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} ]\d{{3}})+([{mark}]\d*)?") for mark, other in OTHER_MARK.items()
}
"""By decimal mark: a number with thousands separators."""
_TO_ASCII = str.maketrans("\u2212\uff0d\uff0e\u00a0\u202f\u2019'", "--.    ")
_DECORATED_NUMBER = re.compile(r"[-+(<>]?\d[\d.,]*\D{0,6}")


def parse_number(cell: str, mark: Decimal) -> float:
    """Return the value of `cell` with `mark` as the decimal mark, or NaN if it is not a number."""
    cell = cell.translate(_TO_ASCII).strip()
    if _GROUPED_NUMBER[mark].fullmatch(cell):
        cell = cell.replace(OTHER_MARK[mark], "").replace(" ", "")
    try:
        return nan if OTHER_MARK[mark] in cell else float(cell.replace(",", "."))
    except ValueError:
        return nan


def parse_numbers(cells: Cells, mark: Decimal) -> Array:
    """Apply `parse_number` to each of `cells`, vectorised where they allow it."""
    if mark == "." or not (np.strings.find(cells, ".") >= 0).any():
        with contextlib.suppress(ValueError):
            return (cells if mark == "." else np.strings.replace(cells, ",", ".")).astype(np.float64)
    is_filled = find_filled_cells(cells)
    if is_filled.all():
        return np.array([parse_number(cell, mark) for cell in cells])
    values = np.full(len(cells), np.nan)
    values[is_filled] = parse_numbers(cells[is_filled], mark)
    return values


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite number with either decimal mark."""
    try:
        return isfinite(float(cell))
    except ValueError:
        return any(isfinite(parse_number(cell, mark)) for mark in OTHER_MARK)


def is_number_like(cell: str) -> bool:
    """Return whether `cell` is a number, possibly with a unit, brackets or a trailing sign."""
    return is_number(cell) or bool(_DECORATED_NUMBER.fullmatch(cell.strip()))


def infer_decimal_mark(cells: Cells) -> Decimal | None:
    """Return the decimal mark of the first cell that parses with only one of the two."""
    for cell in cells[(np.strings.find(cells, ".") >= 0) | (np.strings.find(cells, ",") >= 0)]:
        marks = [mark for mark in OTHER_MARK if not np.isnan(parse_number(cell, mark))]
        if len(marks) == 1:
            return marks[0]
    return None


def find_filled_cells(cells: Cells) -> np.typing.NDArray[np.bool_]:
    """Return the mask of the `cells` that hold more than whitespace."""
    return np.asarray((cells != "") & ~np.strings.isspace(cells))
