"""Advisory locks between commands that share an output directory. The lock of a killed process is released."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator

_POLL_INTERVAL = 0.005

if sys.platform == "win32":
    import msvcrt

    _LOCKED_OFFSET = 2**31 - 2  # Windows denies reads of a locked range, so the range is past the content.

    def _set_lock(descriptor: int, is_locked: bool) -> None:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, _LOCKED_OFFSET, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if is_locked else msvcrt.LK_UNLCK, 1)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)

else:
    import fcntl

    def _set_lock(descriptor: int, is_locked: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_locked else fcntl.LOCK_UN)


def try_lock(descriptor: int) -> bool:
    """Lock the open file `descriptor` until it is closed. Returns False if another descriptor holds the lock.

    Raises OSError if the file system has no locks.
    """
    try:
        _set_lock(descriptor, True)
    except BlockingIOError, PermissionError:
        return False
    return True


@contextlib.contextmanager
def hold_lock(descriptor: int) -> Iterator[None]:
    """Wait for the lock on the open file `descriptor`, and hold it. A file system without locks is not waited for."""
    with contextlib.suppress(OSError):
        while not try_lock(descriptor):
            time.sleep(_POLL_INTERVAL)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            _set_lock(descriptor, False)
