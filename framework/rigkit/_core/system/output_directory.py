"""Creates output directories, and never overwrites their contents."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rigkit._core.contract.errors import InputError


@contextlib.contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def create_private_directory(path: Path) -> Path:
    """Like `create_empty_directory`, for results that may show a patient: only the current user can enter it."""
    create_empty_directory(path)
    # A directory that belongs to someone else, or a file system without modes, keeps its owner's choice.
    with contextlib.suppress(OSError):
        path.chmod(0o700)
    return path


def create_empty_directory(path: Path) -> Path:
    """Create the directory `path` if it is missing, and return it. Raises InputError unless it is empty."""
    with convert_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise InputError(f"{path} is not empty, and rigkit never overwrites. Choose a new directory.")
    return path
