"""The private directory in which output files are written before they get their names."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rigkit.kit.file_lock import try_lock
from rigkit.kit.outputs import open_private

_PREFIX = ".rigkit-analyze-"
_SUFFIX = ".partial"
_LOCK_NAME = "lock"


def _remove_if_abandoned(staging_root: Path) -> None:
    with contextlib.suppress(OSError):
        with (staging_root / _LOCK_NAME).open("r+b") as lock_file:
            is_abandoned = try_lock(lock_file.fileno())
        if is_abandoned:
            shutil.rmtree(staging_root)


@contextlib.contextmanager
def create_staging_root(output_directory: Path) -> Iterator[Path]:
    """Yield a new private directory in `output_directory`, and remove it afterwards.

    Also removes those that killed commands left. Enter it under the lock of findings.jsonl, so that no other command
    sees the new directory before it is locked.
    """
    for staging_root in output_directory.glob(f"{_PREFIX}*{_SUFFIX}"):
        _remove_if_abandoned(staging_root)
    with (
        tempfile.TemporaryDirectory(_SUFFIX, _PREFIX, output_directory, ignore_cleanup_errors=True) as name,
        open_private(Path(name, _LOCK_NAME), "xb") as lock_file,
    ):
        with contextlib.suppress(OSError):
            try_lock(lock_file.fileno())
        yield Path(name)
