"""Readers group paths into inputs and load them, for file sensors and for `rigkit analyze`."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from rigkit import InputError


def _make_natural_sort_key(path: Path) -> list[tuple[str, int]]:
    """Return a key that sorts frame2 before frame10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", path.name.casefold())]


class Reader(ABC):
    """Finds and loads the inputs of one signal type. Subclasses define `suffixes` and `load`."""

    suffixes: tuple[str, ...]
    """Lower case, with the dot. They select a directory's files; a file named directly is always tried."""

    def group(self, path: Path) -> list[Path]:
        """Return the inputs at `path`. By default a file is one input, and a directory has one for each file.

        Raises InputError if `path` cannot be read or contains no input.
        """
        try:
            if not path.is_dir():
                path.stat()
                return [path]
            files = [
                file
                for file in path.iterdir()
                if file.name.lower().endswith(self.suffixes) and not file.name.startswith(".") and file.is_file()
            ]
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error
        if not files:
            raise InputError(f"{path}: the directory contains no file that ends in {', '.join(self.suffixes)}.")
        return sorted(files, key=lambda file: (_make_natural_sort_key(file), file.name))

    def notes(self) -> list[str]:
        """Return and clear the messages that `group` has for the user, such as the files that it skipped."""
        return []

    def stored(self, path: Path) -> Path:
        """Return the file or directory, a prefix of `path`, that stores this input and is sent to a cluster."""
        return path

    def list_files(self, path: Path) -> list[Path] | None:
        """Return the files that are read for the directory `path`, so that a cluster is sent no others.

        A directory with only these files must give the same inputs. Returns None if `path` is a file, or if they are
        not known. Raises InputError if `path` holds no input.
        """
        inputs = self.group(path) if path.is_dir() else [path]
        return inputs if path not in inputs and all(map(Path.is_file, inputs)) else None

    def stem(self, path: Path) -> str:
        """Return the base name for the output files of the input `path`."""
        return Path(path.name.removesuffix(".gz")).stem

    @abstractmethod
    def load(self, path: Path) -> Any:
        """Load the input `path`. Raises InputError that names the file and the cause."""
