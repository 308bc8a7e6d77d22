"""Tunes the C library's memory allocator and Python's garbage collector."""

import atexit
import contextlib
import gc
import io


def _flush_open_files() -> None:
    """Flush every file object that has not been closed. Pipes are left out, since their readers may have stopped."""
    objects = gc.get_objects()
    file_types = {object_type for object_type in set(map(type, objects)) if issubclass(object_type, io.IOBase)}
    for file in (value for value in objects if type(value) in file_types):
        with contextlib.suppress(Exception):
            if file.seekable():
                file.flush()


def _freeze_live_objects() -> None:
    """Keep the exiting interpreter from traversing and freeing every module's objects, which takes up to a second."""
    # An extension that was built with nanobind would print each object that is not freed as a leak.
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.unfreeze()
        _flush_open_files()  # A plugin may rely on the teardown to close a global file.
        gc.freeze()


def tune_garbage_collector() -> None:
    """Shorten the start and the exit of this process. Only for a process that rigkit owns, never a user's script."""
    gc.set_threshold(10_000)  # The default of 2,000 slows each import, and the reading of a recording.
    atexit.register(_freeze_live_objects)


def keep_freed_memory() -> None:
    """Make the allocator reuse the memory of freed images, process-wide. The call can take tens of milliseconds.

    Otherwise each image causes page faults, which take several ticks in a virtual machine.
    """
    bytes(31 * 2**20)  # Once glibc has freed a block of up to 32 MB, it keeps twice that much free.
