"""Exports a recording as one CSV file for each signal, and a directory of files for each image signal."""

import csv
import json
import re
from pathlib import Path

from pydantic_core import to_json

from rigkit import Recording, Series
from rigkit.kit.csv_tables import escape_csv_formula

_TIME_COLUMNS = "tick", "time_s", "stamp_s"

type Row = tuple[object, ...]


def _write_images(recording: Recording, series: Series, image_directory: Path, first_index: int) -> list[str]:
    """Write the images of `series` as numbered files, and return the cells that name them."""
    image_directory.mkdir(exist_ok=True)
    cells = []
    for index, encoded in enumerate(series.values, first_index):
        suffix, data = recording.get_image_file(encoded)
        file_name = f"{index:06d}{suffix}"
        (image_directory / file_name).write_bytes(data)
        cells.append(escape_csv_formula(f"{image_directory.name}/{file_name}"))
    return cells


def _make_rows(recording: Recording, signal: str, series: Series, image_directory: Path, first_index: int) -> list[Row]:
    message_type = recording.signals[signal]["message"]
    time_columns = series.ticks.tolist(), series.times.tolist(), series.stamps.tolist()
    if message_type == "image":
        return list(zip(*time_columns, _write_images(recording, series, image_directory, first_index), strict=True))
    values = recording.decode(signal, series.values)
    if message_type in ("text", "json"):
        texts = (value if message_type == "text" else json.dumps(value, ensure_ascii=False) for value in values)
        return list(zip(*time_columns, map(escape_csv_formula, texts), strict=True))
    if isinstance(values, list):  # Vectors whose length varies.
        return [(*times, *value.tolist()) for *times, value in zip(*time_columns, values, strict=True)]
    columns = (values.astype(int) if message_type == "flag" else values).reshape(len(values), -1).T.tolist()
    return list(zip(*time_columns, *columns, strict=True))


def _format_numeric_rows(rows: list[Row]) -> str:
    """Return `rows` as CSV lines, by way of JSON: pydantic prints a float exactly in a tenth of Python's time."""
    return to_json(rows)[2:-2].replace(b"],[", b"\r\n").decode() + "\r\n"


def _make_header(recording: Recording, signal: str, column_count: int) -> list[str]:
    metadata = recording.signals[signal]
    if metadata["message"] in ("vector", "joints") and not metadata["fields"]:
        names = [f"value{index + 1}" for index in range(column_count - len(_TIME_COLUMNS))]
    else:
        names = metadata.get("fields") or ["file" if metadata["message"] == "image" else "value"]
    return [*_TIME_COLUMNS, *map(escape_csv_formula, names)]


def _make_file_stems(signals: list[str]) -> dict[str, str]:
    """Return a safe file name for each of `signals`, unique even on a file system that ignores letter case."""
    stems = {}
    used_stems = set()
    for index, signal in enumerate(signals):
        stem = re.sub(r"[^\w.-]|^\.", "_", signal)
        stems[signal] = stem if stem.casefold() not in used_stems else f"{stem}~{index}"
        used_stems.add(stem.casefold())
    return stems


def write(recording: Recording, output_directory: Path) -> None:
    """Write SIGNAL.csv in `output_directory` for each signal of `recording`, and SIGNAL/ for its image files."""
    stems = _make_file_stems(list(recording.signals))
    row_counts: dict[str, int] = {}
    for chunk in recording.chunks():
        for signal, series in chunk.items():
            row_count = row_counts.get(signal, 0)
            rows = _make_rows(recording, signal, series, output_directory / stems[signal], row_count)
            with (output_directory / f"{stems[signal]}.csv").open("a", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                if not row_count:
                    writer.writerow(_make_header(recording, signal, len(rows[0])))
                if recording.signals[signal]["message"] in ("image", "text", "json"):
                    writer.writerows(rows)
                else:
                    file.write(_format_numeric_rows(rows))
            row_counts[signal] = row_count + len(rows)
