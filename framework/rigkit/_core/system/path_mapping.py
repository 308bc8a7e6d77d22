"""Maps the paths in scenarios and settings to the files to read, which in a worker process may be copies."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Self

type FileSelector = Callable[[], Iterable[Path]]


class PathMapping:
    """A path mapping that `find_file` applies within its `with` block.

    Args:
        directory: The base of relative paths. Defaults to the working directory.
        copies: For each absolute path, the copy to read instead.
    """

    def __init__(self, directory: Path | None = None, copies: Mapping[Path, Path] | None = None) -> None:
        self.directory = directory or Path.cwd()
        self.copies = copies or {}
        self.input_paths: set[Path] = set()
        """The absolute paths that were passed to `find_file`."""
        self.selectors: dict[Path, list[FileSelector]] = {}
        """The `select_files` arguments of `find_file`, by absolute path."""

    def __enter__(self) -> Self:
        self._token = _current_mapping.set(self)
        return self

    def __exit__(self, *details: object) -> None:
        _current_mapping.reset(self._token)


_current_mapping: ContextVar[PathMapping | None] = ContextVar("path_mapping", default=None)


def get_absolute_path(path: Path) -> Path:
    """Return the absolute form that `path` has on the user's machine."""
    mapping = _current_mapping.get()
    return path.absolute() if mapping is None else mapping.directory / path


def find_file(path: Path, note: bool = True, *, select_files: FileSelector | None = None) -> Path:
    """Return the location on this machine of a file or directory that the user named.

    Args:
        path: As the user wrote it.
        note: Whether the path is an input, which a sweep fingerprints and a cluster receives.
        select_files: Returns the files that are read from the directory `path`, so that no other file is sent to a
            cluster. A component passes it from its constructor. It is called only if the files are needed.
    """
    mapping = _current_mapping.get()
    if mapping is None:
        return path
    absolute_path = mapping.directory / path
    if note and absolute_path not in mapping.copies.values():
        mapping.input_paths.add(absolute_path)
        if select_files is not None:
            mapping.selectors.setdefault(absolute_path, []).append(select_files)
    return mapping.copies.get(absolute_path, absolute_path)
