"""Copies an installed scenario and its models to a directory, for editing."""

import filecmp
import os
from pathlib import Path

import rigkit
from rigkit.lowlevel import convert_write_errors


def init(name: str, to: str | os.PathLike[str] | None = None) -> Path:
    """Write the scenario `name` to a new file, by default NAME.yaml, and return its path.

    `to` is the file or its directory. The scenario's models, in a directory with its name, are copied too.
    Raises InputError, before it writes anything, if the file exists or a model exists with other content.
    """
    source = rigkit.installed().scenarios[name].path
    path = Path(to or ".")
    path = path / f"{name}.yaml" if path.is_dir() else path
    sources = {path: source}
    with convert_write_errors(path):
        for model in source.with_suffix("").glob("*.*"):
            destination = path.parent / model.relative_to(source.parent)
            if not (destination.is_file() and filecmp.cmp(destination, model, shallow=False)):
                sources[destination] = model
        for destination in filter(os.path.lexists, sources):
            raise rigkit.InputError(
                f"{destination} exists already, and was not replaced. Name another file or directory."
            )
        for destination, source_file in sources.items():
            if destination != path:
                destination.parent.mkdir(exist_ok=True)
            with destination.open("xb") as file:
                file.write(source_file.read_bytes())
    return path
