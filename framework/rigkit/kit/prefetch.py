"""Runs a slow generator, such as a decoder, in a thread a few items ahead of the loop."""

import queue
import threading
from collections.abc import Generator
from typing import NamedTuple


class _Termination(NamedTuple):
    """The queue entry after the last item. `error` is StopIteration if the generator was exhausted."""

    error: Exception


class Prefetch[Item]:
    """Consumes the generator `items` in a thread, and buffers up to `queue_size` of them."""

    def __init__(self, items: Generator[Item], queue_size: int = 4) -> None:
        self._queue: queue.Queue[Item | _Termination] = queue.Queue(queue_size)
        self._is_closing = False
        self._final_error: Exception | None = None
        self._thread = threading.Thread(target=self._fill_queue, args=(items,), daemon=True)
        self._thread.start()

    def _fill_queue(self, items: Generator[Item]) -> None:
        try:
            while not self._is_closing:
                self._queue.put(next(items))
        except Exception as error:
            self._queue.put(_Termination(error))
        finally:
            items.close()

    def take_item(self, block: bool) -> Item | None:
        """Return the next item, or None if it is not ready and `block` is false.

        Raises the exception that ended the generator, StopIteration included, on this call and every later one.
        """
        if self._final_error is None:
            try:
                entry = self._queue.get(block)
            except queue.Empty:
                return None
            if not isinstance(entry, _Termination):
                return entry
            self._final_error = entry.error
        raise self._final_error

    def close(self) -> None:
        """Stop the thread, and discard the buffered items."""
        self._is_closing = True
        while self._thread.is_alive():
            while not self._queue.empty():
                self._queue.get()
            self._thread.join(0.01)
