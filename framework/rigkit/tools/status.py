"""A status line on the terminal that shows a run's progress and its main signals."""

import contextlib
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

import rigkit
from rigkit.kit.value_format import format_brief

_REFRESH_INTERVAL = 0.25
_ERASE_LINE = "\x1b[K"
_PROGRESS_BAR_WIDTH = 12
_MAX_FIELDS = 8


class _ErasingStream:
    """Wraps a terminal stream, and erases the status line before each write."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.has_partial_line = False

    def write(self, text: str) -> int:
        if text:
            self.has_partial_line = not text.endswith("\n")
            self._stream.write(_ERASE_LINE + text)
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def format_status_line(rig: rigkit.Rig) -> str:
    """Return the phase and progress of `rig`, each limit's measure, and then its scalars and texts."""
    plan = rig.plan
    fields = [rig.phase]
    if plan.duration is None:
        fields.append(f"{rig.now:.1f} s")
    else:
        filled_width = round(_PROGRESS_BAR_WIDTH * min(rig.now / plan.duration, 1))
        fields.append(f"[{'#' * filled_width:.<{_PROGRESS_BAR_WIDTH}}] {rig.now:.1f} of {plan.duration:g} s")
    for limit in plan.limits:
        value = rig[limit.signal]
        if value is not None and not limit.measure.derivative:
            quantity = float(limit.measure.of([value] if isinstance(value, float) else value))
            fields.append(
                f"{limit.signal} {limit.name} {format_brief(quantity, unit=limit.unit)} (limit {limit.bound:g})"
            )
    limited_signals = {limit.signal for limit in plan.limits}
    for name, signal in plan.signals.items():
        is_shown = signal.port.type.message in ("scalar", "text") and not (signal.truth or signal.is_applied)
        if is_shown and len(fields) < _MAX_FIELDS and name not in limited_signals and rig[name] not in (None, ""):
            fields.append(f"{name} {format_brief(plan.secrets.redact(rig[name]), 40, signal.port.unit)}")
    return "  ".join(fields)


@contextlib.contextmanager
def show_status_line(rig: rigkit.Rig) -> Iterator[None]:
    """Keep the status line of `rig` up to date on standard error, if that is a terminal.

    It does not use rich, which would hold the GIL for milliseconds at a time and so delay the loop.
    """
    terminal = sys.stderr
    if terminal is None or not terminal.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    stop_event = threading.Event()
    stdout = _ErasingStream(sys.stdout) if sys.stdout.isatty() else sys.stdout
    stderr = _ErasingStream(terminal)

    def refresh_line() -> None:
        while not stop_event.wait(_REFRESH_INTERVAL):
            has_partial_line = stderr.has_partial_line or getattr(stdout, "has_partial_line", False)
            if rig.phase != "closed" and not has_partial_line:
                with contextlib.suppress(Exception):  # A closed terminal, or a plugin's measure.
                    text = format_status_line(rig)
                    # A non-ASCII character may take two columns, and a line that wraps cannot be erased.
                    non_ascii_count = sum(not character.isascii() for character in text)
                    max_length = shutil.get_terminal_size().columns - 1 - non_ascii_count
                    terminal.write(f"{_ERASE_LINE}{text[: max(max_length, 0)]}\r")
                    terminal.flush()

    thread = threading.Thread(target=refresh_line, daemon=True)
    thread.start()
    try:
        with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
            yield
    finally:
        stop_event.set()
        thread.join(1.0)
        with contextlib.suppress(OSError):
            print(_ERASE_LINE, end="", file=terminal, flush=True)
