"""Injects an exception into a component's `open` at a chosen line."""

import sys
from types import FrameType
from typing import TYPE_CHECKING

from rigkit import Component

if TYPE_CHECKING:
    from _typeshed import TraceFunction

MAX_LINE_COUNT = 12
"""The number of lines of `open` at which the suite injects an exception."""


class InjectedOpenError(Exception):
    """The exception that `inject_open_failure` raises inside `open`."""


def inject_open_failure(component: Component, line_count: int) -> bool:
    """Call `component.open`, and raise in it once `line_count` of its lines have run.

    Returns whether `open` failed, which it does not if it has no more lines than that.
    """
    remaining_count = line_count
    previous_tracer = sys.gettrace()
    code = getattr(component.open, "__code__", None)

    def trace_line(frame: FrameType, event: str, argument: object) -> TraceFunction:
        nonlocal remaining_count
        if event == "line":
            remaining_count -= 1
            if remaining_count < 0:
                raise InjectedOpenError
        return trace_line

    sys.settrace(lambda frame, event, argument: trace_line if frame.f_code is code else None)
    try:
        component.open()
    except Exception:
        return True
    finally:
        sys.settrace(previous_tracer)
    return False
