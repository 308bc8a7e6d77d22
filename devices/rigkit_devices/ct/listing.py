"""The command `rigkit series`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

from rigkit import InputError
from rigkit.kit.options import AsJson
from rigkit.kit.text_columns import format_columns
from rigkit_devices.ct.reader import list_series


def describe(path: Path) -> list[dict[str, Any]]:
    """Return a row for each DICOM series at or below `path`. A row's `input` is the path that selects its series.

    Raises InputError if there is no readable DICOM file.
    """
    all_series = list_series(path)
    if not all_series:
        raise InputError(f"{path}: {'it holds no DICOM file' if path.exists() else 'No such file or directory'}.")
    from rigkit_devices.ct.dicom import list_warnings
    from rigkit_devices.ct.stacking import compute_geometry

    rows = []
    for number, series in enumerate(all_series, 1):
        row: dict[str, Any] = {
            "input": f"{path}#{number}",
            "number": series.series_number,
            "description": series.description,
            "size": None,
            "spacing_mm": None,
            "problem": series.problem or None,
            "warnings": [],
        }
        if not series.problem:
            spacings = np.linalg.norm(compute_geometry(series.frames)[:, :3], axis=2)
            row["size"] = [*series.frames[0].shape[::-1], len(series.frames)]
            row["spacing_mm"] = np.median(spacings, axis=0).round(3).tolist()
            row["warnings"] = list_warnings(series)
        rows.append(row)
    return rows


def _format_cell(value: object) -> str:
    if isinstance(value, list):
        return " x ".join(map(str, value))
    return "-" if value is None else str(value)


def print_series(directory: Annotated[Path, Argument(metavar="DIRECTORY")], as_json: AsJson = False) -> None:
    """List the DICOM series at any depth below a directory. Give DIRECTORY#N as an input to select one."""
    rows = describe(directory)
    if as_json:
        print("\n".join(map(json.dumps, rows)))
        return
    names = [name for name in rows[0] if name != "warnings"]
    print(format_columns([names, *([_format_cell(row[name]) for name in names] for row in rows)]))
    for number, row in enumerate(rows, 1):
        for message in row["warnings"]:
            print(f"Warning: series #{number}: {message}.", file=sys.stderr)
