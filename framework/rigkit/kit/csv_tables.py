"""Reads tables of text, such as labels, by column name, and escapes cells for CSV output."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from rigkit import InputError
from rigkit.kit.table_layout import SEPARATORS, is_comment, split_rows

MAX_BYTES = 32 * 2**20
_MAX_HEADER_LINE = 50


def escape_csv_formula(text: str) -> str:
    """Prefix the CSV cell `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number, and its cells in the `required` and `optional` columns.

    The header is the first row with the `required` names, in any letter case. Raises InputError if the file at `path`
    is unreadable, too large or malformed.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB.")
    try:
        lines = list(io.StringIO(data.decode("utf-8-sig"), newline=""))
        for separator in SEPARATORS:
            for header_line, header in split_rows(lines[:_MAX_HEADER_LINE], separator):
                names = [cell.strip().lower() for cell in header]
                if set(required) <= set(names):
                    rows = [
                        (line, row)
                        for line, row in split_rows(lines, separator)
                        if line > header_line and not is_comment(row)
                    ]
                    return _select_cells(path, rows, names, [*required, *optional])
    except UnicodeDecodeError:
        raise InputError(f'{path}: not UTF-8 text. Save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise InputError(f"{path}: not a table: {error}.") from error
    raise InputError(f"{path}: no row names the columns {' and '.join(required)}.")


def _select_cells(
    path: Path, rows: list[tuple[int, list[str]]], names: list[str], selected: list[str]
) -> list[tuple[int, dict[str, str]]]:
    for name in (name for name in selected if names.count(name) > 1):
        raise InputError(f'{path} has {names.count(name)} columns called "{name}". Rename all but one.')
    if not rows:
        raise InputError(f"{path} has no rows under its header.")
    records = []
    for line, row in rows:
        if len(row) > len(names) or any(
            "\n" in cell for name, cell in zip(names, row, strict=False) if name in selected
        ):
            raise InputError(f"{path}:{line}: its cells do not fit the header. Is a quote missing?")
        cells = dict(zip(names, row, strict=False))
        records.append((line, {name: cells.get(name, "").strip() for name in selected}))
    return records
