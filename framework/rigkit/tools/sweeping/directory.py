"""A sweep's output directory: locked by one command at a time, which replaces only files that a sweep wrote."""

import contextlib
import hashlib
import itertools
import os
import sys
from pathlib import Path

from rigkit import InputError
from rigkit.kit.file_lock import try_lock
from rigkit.kit.outputs import ProtectedFile, open_private
from rigkit.lowlevel import convert_write_errors, create_private_directory

RUN_LOG_NAME = "runs.jsonl"
_CHECKSUMS_NAME = ".checksums"
"""A line for each version of a table or report that a sweep has written. The directory's lock is on this file."""


def _format_checksum(path: Path, content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}  {path.name}".encode()


class SweepDirectory:
    """Opens and locks `path`, which must be new, empty or an earlier sweep's. Raises InputError otherwise."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.run_log_path = path / RUN_LOG_NAME
        self._checksums_path = path / _CHECKSUMS_NAME
        with convert_write_errors(path):
            if not self.run_log_path.is_file():
                create_private_directory(path)
                self.run_log_path.touch(0o600)
            self._checksums_file = open_private(self._checksums_path, "a+b")
            if not self._acquire_lock():
                self._checksums_file.close()
                raise InputError(f"Another sweep is running in {path}. Wait until it ends, or choose another --out.")
            self._checksums_file.seek(0)
            self._checksums = set(self._checksums_file.read().splitlines())

    def _acquire_lock(self) -> bool:
        with contextlib.suppress(OSError):  # Some cluster file systems are mounted without locks.
            if not try_lock(self._checksums_file.fileno()):
                return False
        # The previous holder of the lock may have deleted the file since this command opened it.
        path = self._checksums_path
        return path.exists() and os.path.samestat(path.stat(), os.fstat(self._checksums_file.fileno()))

    def register_content(self, name: str, content: bytes) -> None:
        """Record that the file `name` may be replaced as long as it holds `content`."""
        checksum = _format_checksum(self.path / name, content)
        if checksum not in self._checksums:
            self._checksums.add(checksum)
            with convert_write_errors(self._checksums_path):
                self._checksums_file.write(checksum + b"\n")
                self._checksums_file.flush()

    def write_output(self, name: str, content: bytes) -> Path:
        """Write `content` as `name` and return its path. If the user has a file there, use a numbered name."""
        default_path = self.path / name
        for number in itertools.count(1):
            path = default_path if number == 1 else default_path.with_stem(f"{default_path.stem}-{number}")
            try:
                file = ProtectedFile(path, "this sweep's", self._is_unedited)
                break
            except InputError:
                if not os.path.lexists(path):
                    raise
        self.register_content(path.name, content)
        file.write(content)
        if path != default_path:
            print(f"Warning: {default_path} is not as the sweep wrote it, so it is kept. See {path}.", file=sys.stderr)
        return path

    def _is_unedited(self, path: Path) -> bool:
        return _format_checksum(path, path.read_bytes()) in self._checksums

    def close(self) -> None:
        """Release the lock. If nothing has run, leave the directory as it was."""
        with self._checksums_file:
            for path in (self._checksums_path, self.run_log_path):
                with contextlib.suppress(OSError):
                    if path.stat().st_size == 0:
                        path.unlink()
