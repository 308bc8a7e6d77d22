"""Keeps a write to a closed terminal or pipe from raising in the middle of a run."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO

# Windows reports a closed pipe as EINVAL.
_CLOSED_ERRNOS = (errno.EIO, errno.EPIPE, errno.EINVAL if sys.platform == "win32" else errno.ENXIO)


class _TolerantStream:
    """A text stream that discards its output once the reader is gone."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.user_count = 0
        """Open `tolerate_closed_output` blocks. Those of two rigs may end in any order."""

    def write(self, text: str) -> int:
        with self._discard_if_closed():
            self.stream.write(text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._discard_if_closed():
            self.stream.flush()

    @contextlib.contextmanager
    def _discard_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _CLOSED_ERRNOS:
                raise
            # Replace the descriptor, or the buffered text fails again at exit and changes the exit code to 120.
            with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self.stream.fileno())

    def __getattr__(self, name: str) -> object:
        return getattr(self.stream, name)


@contextlib.contextmanager
def tolerate_closed_output() -> Iterator[None]:
    """Discard writes to `sys.stdout` and `sys.stderr` that fail because the terminal or pipe was closed."""
    wrappers: dict[str, _TolerantStream] = {}
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is not None:
            wrappers[name] = stream if isinstance(stream, _TolerantStream) else _TolerantStream(stream)
            wrappers[name].user_count += 1
            setattr(sys, name, wrappers[name])
    try:
        yield
    finally:
        for name, wrapper in wrappers.items():
            with contextlib.suppress(OSError, ValueError):
                wrapper.flush()
            wrapper.user_count -= 1
            if wrapper.user_count == 0 and getattr(sys, name) is wrapper:
                setattr(sys, name, wrapper.stream)
