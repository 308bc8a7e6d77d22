"""A child process that exchanges pickles over pipes, isolated from signals to the parent's process group.

`multiprocessing` is not used because its spawned children import the user's script again, which breaks
notebooks and every script without a main guard.
"""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from rigkit._core.contract.errors import Fault, format_error
from rigkit._core.system import supervisor, thread_priority
from rigkit._core.system.heap import tune_garbage_collector
from rigkit._core.system.standard_streams import tolerate_closed_output

Reply = Callable[[object], None]
Serve = Callable[[Iterator[Any], Reply], None]

# A child must keep working through the parent's back-off, so it ends only when its input does.
_BOOTSTRAP_SCRIPT = """
import pickle, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
from rigkit._core.system.child_process import main
main()
"""
_END_OF_STREAM = object()
_MAX_DROPPABLE_BACKLOG = 100


def _start_detached(command: list[str], stdout: int, stderr: int | None = None) -> subprocess.Popen[bytes]:
    """Start `command` in a new session, or on Windows in a new process group, with a pipe as its standard input."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, start_new_session=True, creationflags=flags
    )


def _read_messages(stream: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(stream)


class _PickledMessage(bytes):
    """A message that has been pickled already."""


def _write_message(stream: IO[bytes], message: object) -> None:
    if type(message) is _PickledMessage:
        stream.write(message)
    else:
        # Pickle directly to the pipe, which writes an image without a copy, and so without holding the GIL.
        pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


@tolerate_closed_output()
def main() -> None:
    """Run the function that arrives as the first message. This is the child's entry point."""
    tune_garbage_collector()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A plugin's print() must not corrupt the stream of pickles.
    messages = _read_messages(sys.stdin.buffer)
    try:
        serve: Serve = next(messages)
        serve(messages, lambda message: _write_message(replies, message))
    except Exception as error:
        with contextlib.suppress(OSError):
            _write_message(replies, Fault(format_error(error)))
    with contextlib.suppress(OSError):
        replies.close()
    if threading.active_count() > 1:
        sys.stdout.flush()
        os._exit(0)  # A thread that waits on a pipe would abort the interpreter as it shuts down.


class ParentConnection:
    """Non-blocking access to `messages` and `reply`, the arguments of `serve`, for a child that runs its own loop."""

    def __init__(self, messages: Iterator[object], reply: Reply) -> None:
        self.closed = False
        """The parent has closed its end, or died."""
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._sender = threading.Thread(target=self._send_queued_messages, args=(reply,), daemon=True)
        self._sender.start()
        threading.Thread(target=self._receive_messages, args=(messages,), daemon=True).start()

    def _receive_messages(self, messages: Iterator[object]) -> None:
        thread_priority.set_realtime_priority()
        for message in messages:
            self._inbox.put(message)
        self._inbox.put(_END_OF_STREAM)

    def _send_queued_messages(self, reply: Reply) -> None:
        thread_priority.set_realtime_priority()
        for message in iter(self._outbox.get, _END_OF_STREAM):
            with contextlib.suppress(OSError, ValueError):
                reply(message)

    def take(self, timeout: float = 0.0) -> list[Any]:
        """Return the messages that have arrived, after waiting up to `timeout` seconds for the first."""
        messages: list[object] = []
        with contextlib.suppress(queue.Empty):
            while (message := self._inbox.get(timeout=0 if messages else timeout)) is not _END_OF_STREAM:
                messages.append(message)
            self.closed = True
        return messages

    def post(self, message: object, droppable: bool = False) -> None:
        """Queue a snapshot of `message`. A `droppable` one is discarded while too many messages are unsent."""
        if not droppable or self._outbox.qsize() < _MAX_DROPPABLE_BACKLOG:
            self._outbox.put(_PickledMessage(pickle.dumps(message, pickle.HIGHEST_PROTOCOL)))

    def flush(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the posted messages to be sent. Later ones are never sent."""
        self._outbox.put(_END_OF_STREAM)
        self._sender.join(timeout)


class Child:
    """Runs a function or a program in a child process, and exchanges pickled messages with it.

    The child has its own session, so it keeps running when the parent's process group is suspended or killed. If the
    parent dies, the child's input ends, and it is resumed if it was suspended.

    Args:
        serve: An importable function `serve(messages, reply)`, whose exception `receive` raises as a Fault. For a
            library that needs another Python, a command instead. That program reads pickles from its standard input
            until it ends, writes them to its standard output, and ignores the signals that stop a run.
        backlog: The number of unsent messages at which `post` drops one. 0 means no limit.
        sink: Called on a background thread with each reply, of which the last is always a Fault. It returns True to
            consume the reply, which `receive` then does not return.
        orphan_timeout: Seconds after the parent's death at which the child is killed.
        is_realtime: If there is a `sink`, give the threads that move the messages real-time priority.
    """

    def __init__(
        self,
        serve: Serve | list[str],
        backlog: int = 0,
        sink: Callable[[Any], bool] | None = None,
        orphan_timeout: float = 30.0,
        *,
        is_realtime: bool = True,
    ) -> None:
        self._sink = sink
        self._is_realtime = is_realtime and sink is not None
        command = [sys.executable, "-P", "-c", _BOOTSTRAP_SCRIPT] if callable(serve) else serve
        self._process = _start_detached(command, subprocess.PIPE)
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._stdin = self._process.stdin
        self._stdout = self._process.stdout
        self.pid: int = self._process.pid
        arguments = [supervisor.__file__, str(self._process.pid), str(orphan_timeout)]
        self._supervisor = _start_detached(
            [sys.executable, "-I", "-S", *arguments], subprocess.DEVNULL, subprocess.DEVNULL
        )
        self._outbox: queue.Queue[object] = queue.Queue()
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._backlog = backlog
        self._send_failure: Fault | None = None
        self._failure: Fault | None = None
        if callable(serve):
            self.send(sys.path)
            self.send(serve)
        self._sender = threading.Thread(target=self._send_queued_messages, daemon=True)
        self._receiver = threading.Thread(target=self._dispatch_replies, daemon=True)
        self._sender.start()
        self._receiver.start()

    def send(self, message: object) -> None:
        """Write `message`, blocking while the pipe is full. If the child has died, `receive` raises the cause."""
        with contextlib.suppress(OSError):
            _write_message(self._stdin, message)

    def post(self, message: object, always: bool = False) -> bool:
        """Queue `message` without blocking. Return False if the backlog is full, which `always` overrides."""
        if 0 < self._backlog <= self._outbox.qsize() and not always:
            return False
        self._outbox.put(message)
        return True

    def _send_queued_messages(self) -> None:
        if self._is_realtime:
            thread_priority.set_realtime_priority()
        try:
            for message in iter(self._outbox.get, _END_OF_STREAM):
                self.send(message)
        except Exception as error:
            # Part of the pickle may have been written, so the stream cannot continue.
            self._send_failure = Fault(f"a message to its process cannot be pickled: {format_error(error)}")
        with contextlib.suppress(OSError):
            self._stdin.close()

    def _read_replies(self) -> Iterator[object]:
        try:
            yield from _read_messages(self._stdout)
            exit_code = self._process.wait()
            self._stop_supervisor()
            yield self._send_failure or Fault(f"its process ended with code {exit_code}")
        except Exception as error:
            yield Fault(f"its reply cannot be read: {format_error(error)}")

    def _stop_supervisor(self) -> None:
        """Call it as soon as the child has been reaped, since its pid may then be reused."""
        self._supervisor.kill()
        self._supervisor.wait()
        assert self._supervisor.stdin is not None
        self._supervisor.stdin.close()

    def _dispatch_replies(self) -> None:
        if self._is_realtime:
            thread_priority.set_realtime_priority()
        for message in self._read_replies():
            if self._sink is None or not self._sink(message):
                self._inbox.put(message)

    def ready(self) -> bool:
        """Return whether `receive` would return or raise without waiting."""
        return self._failure is not None or not self._inbox.empty()

    def receive(self, timeout: float) -> Any:
        """Return the next reply. Raises Fault if the child has failed or sends none within `timeout` seconds."""
        try:
            message = self._failure or self._inbox.get(timeout=timeout)
        except queue.Empty:
            raise Fault(f"child process {self.pid} sent no reply within timeout={timeout:g} s") from None
        if isinstance(message, Fault):
            self._failure = message
            raise message
        return message

    def close(self, timeout: float) -> None:
        """Close the child's input, and kill it if it has not exited after `timeout` seconds."""
        self._outbox.put(_END_OF_STREAM)
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._stop_supervisor()
        self._sender.join(1.0)
        self._receiver.join(1.0)
        if not self._receiver.is_alive():
            self._stdout.close()
