"""Reads the ground truth for a directory of images."""

import re
from pathlib import Path
from typing import NamedTuple

from rigkit import InputError
from rigkit.kit.csv_tables import read_rows
from rigkit.kit.picture import ImageReader


class Label(NamedTuple):
    path: Path
    text: str
    is_ordered: bool = True


def _read_label_table(table_path: Path) -> list[Label]:
    labels: dict[Path, Label] = {}
    for line_number, row in read_rows(table_path, ["file", "digits"], ["layout"]):
        text = "".join(row["digits"].split())
        if not re.fullmatch(r"[0-9/]*", text):
            raise InputError(f'{table_path}:{line_number}: "{row["digits"][:40]}" is not digits, with / between rows.')
        path = table_path.parent / row["file"].replace("\\", "/")
        if not row["file"] or path in labels:
            raise InputError(f"{table_path}:{line_number}: it names no file, or one that an earlier row does.")
        labels[path] = Label(path, text, row["layout"].lower() != "scattered")
    return list(labels.values())


def read_labels(source: Path) -> list[Label]:
    """Return the labels from `source`, which is a CSV table or a directory.

    A directory's labels come from its labels.csv, or else from the names of its subdirectories, or else from file
    names like 1204_a.jpg. Raises InputError if a label is missing or malformed.
    """
    tables = [path for path in source.iterdir() if path.name.lower() == "labels.csv"] if source.is_dir() else [source]
    if tables:
        return _read_label_table(tables[0])
    reader = ImageReader()
    directories = sorted(path for path in source.iterdir() if path.is_dir() and re.fullmatch("[0-9]+", path.name))
    if directories:
        return [Label(path, directory.name) for directory in directories for path in reader.group(directory)]
    labels = []
    for path in reader.group(source):
        match = re.match("[0-9]+", path.name)
        if match is None:
            raise InputError(
                f"{path}: what does it show? Begin its name with the digits, or add a labels.csv (file, digits)."
            )
        labels.append(Label(path, match[0]))
    return labels
