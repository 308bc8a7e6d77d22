"""Creates unique output directories, and writes files atomically."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import rigkit


def create_unique_directory(path: Path) -> Path:
    """Create and return the first of `path`, `path`-2, `path`-3 and so on that does not exist.

    Raises InputError if the directory cannot be created.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            directory = path if number == 1 else path.with_name(f"{path.name}-{number}")
            try:
                directory.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise rigkit.InputError(f"{path} cannot be created: {error.strerror}. Use --out.") from error
    return directory


def create_dated_directory(name: str) -> Path:
    """Create and return a unique directory under runs/, named after `name` and the current time."""
    return create_unique_directory(Path("runs", "-".join([*re.findall(r"\w+", name), time.strftime("%Y%m%d-%H%M%S")])))


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends without an exception."""
    partial_path = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
