"""Writes results that only their owner can read, and that replace no unrelated file."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal

from rigkit import InputError
from rigkit.lowlevel import convert_write_errors


class ProtectedFile:
    """An output file that may replace only an earlier version of the same result, or an empty file.

    `is_same_result` receives the path of the existing file and returns whether it may be replaced. `description`
    names such a file in error messages, as in "this run's report". The constructor raises InputError if another file
    is at `path`, so that a command fails before it computes the result.
    """

    def __init__(self, path: Path, description: str, is_same_result: Callable[[Path], bool]) -> None:
        self.path = path
        self._description = description
        self._is_same_result = is_same_result
        with convert_write_errors(path), contextlib.suppress(FileNotFoundError):
            self._check_replaceable()

    def _check_replaceable(self) -> None:
        status = self.path.lstat()
        if stat.S_ISREG(status.st_mode) and (status.st_size == 0 or self._is_same_result(self.path)):
            return
        raise InputError(
            f"{self.path} already exists and is not {self._description}, so it was not replaced. "
            "Move it, or choose another --out."
        )

    def write(self, content: bytes) -> None:
        """Write `content` atomically, with mode 0600.

        Raises InputError if another file is at `path` by now, or if the operating system denies the write.
        """
        with convert_write_errors(self.path):
            descriptor, name = tempfile.mkstemp(".partial", ".rigkit-", self.path.parent)
            partial_path = Path(name)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(descriptor)
                self._publish_file(partial_path)
            finally:
                partial_path.unlink(missing_ok=True)

    def _publish_file(self, partial_path: Path) -> None:
        try:
            # Unlike a rename, a link fails if a concurrent command has created the file.
            self.path.hardlink_to(partial_path)
        except OSError:  # The file exists, or the file system has no hard links.
            with contextlib.suppress(FileNotFoundError):
                self._check_replaceable()
            partial_path.replace(self.path)


def restrict_to_owner(path: Path) -> None:
    """Remove all group and other permissions from `path`, and from everything below it. Links are not followed."""
    # A file that belongs to another user, or a file system without modes, keeps its permissions.
    with contextlib.suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return
        path.chmod(mode & stat.S_IRWXU)
        for child in path.iterdir() if stat.S_ISDIR(mode) else ():
            restrict_to_owner(child)


def ensure_output_directory(path: Path) -> None:
    """Create the directory `path` if necessary, and make it private if it is empty.

    A directory with content keeps its mode, because others may rely on it. Raises InputError if it cannot be created.
    """
    with convert_write_errors(path):
        path.mkdir(0o700, parents=True, exist_ok=True)
        if not any(path.iterdir()):
            restrict_to_owner(path)


def open_private(path: Path, mode: Literal["a+b", "xb"]) -> BinaryIO:
    """Open `path` in `mode`. A file that this call creates has mode 0600 from the start."""
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))
