"""A sweep's results as rows and as CSV. Nothing in them depends on where or how fast the runs were executed."""

import csv
import io
from collections.abc import Iterator
from typing import Any

from rigkit.kit.csv_tables import escape_csv_formula
from rigkit.tools.sweeping.grid import format_value
from rigkit.tools.sweeping.run_log import RunRecord

SUMMARY_COLUMNS = ("seed", "status", "reason", "time_s", "folder")

type Row = dict[str, Any]


def _flatten_metrics(metrics: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in metrics.items():
        yield from _flatten_metrics(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def build_rows(records: list[RunRecord], keys: list[str]) -> list[Row]:
    """Return for each record the settings `keys`, how the run ended, and its metrics. Every row has every column."""
    has_recordings = any(record["summary"]["folder"] for record in records)
    summary_columns = [name for name in SUMMARY_COLUMNS if name != "folder" or has_recordings]
    rows = []
    for record in records:
        row = {key: record["settings"][key] for key in keys}
        row |= {name: record["summary"][name] for name in summary_columns}
        for name, value in _flatten_metrics(record["summary"]["metrics"]):
            row[f"metrics.{name}" if name in keys or name in SUMMARY_COLUMNS else name] = value
        rows.append(row)
    empty_row = dict.fromkeys(name for row in rows for name in row)
    return [empty_row | row for row in rows]


def encode_csv(rows: list[Row], keys: list[str]) -> bytes:
    """Return `rows` as CSV. A missing value is an empty cell, but null in one of the settings `keys`."""

    def format_cell(name: str, value: object) -> str:
        if value is None and name not in keys:
            return ""
        return escape_csv_formula(value) if isinstance(value, str) else format_value(value)

    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(escape_csv_formula, rows[0]))
    writer.writerows(map(format_cell, row, row.values(), strict=True) for row in rows)
    return buffer.getvalue().encode(errors="replace")
