"""The child process that imports `qi`, which has no build for rigkit's Python version. See `naoqi.start_bridge`.

It runs on Python 3.11 or 3.12, where only `qi` is installed, so it imports nothing from rigkit. Its first message is
None, or the reason why `qi` cannot be imported. The rest of the protocol depends on its argument:

- `client` receives (request_id, service, method, arguments), and sends (request_id, error, value). The service "" is
  the session.
- `server` receives the services' signatures and sends its port. It then sends (request_id, method, arguments) for each
  call to it, and receives (request_id, error, value).
"""

import contextlib
import itertools
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from types import ModuleType
from typing import Any, Protocol

SendMessage = Callable[[object], None]


class QiFuture(Protocol):
    def hasValue(self) -> bool: ...
    def hasError(self) -> bool: ...
    def value(self) -> object: ...
    def error(self) -> str: ...


def receive_message() -> Any:
    """Return the next message from the parent, or exit if the pipe is closed."""
    try:
        return pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        os._exit(0)  # A normal exit would make qi wait for calls that a frozen robot never answers.


def run_client(qi: ModuleType, send_message: SendMessage) -> None:
    """Forward the parent's requests to the robot asynchronously, until the pipe closes."""
    services = {"": qi.Session()}

    def send_reply(request_id: int, opened_service: str | None, future: QiFuture) -> None:
        if not future.hasValue():
            send_message((request_id, future.error() if future.hasError() else "it was cancelled", None))
        elif opened_service is None:
            send_message((request_id, None, future.value()))
        else:
            services[opened_service] = future.value()
            send_message((request_id, None, None))

    while True:
        request_id, service, method, arguments = receive_message()
        try:
            future = getattr(services[service], method)(*arguments, _async=True)
        except (AttributeError, RuntimeError) as error:
            send_message((request_id, str(error), None))
        else:
            opened_service = arguments[0] if (service, method) == ("", "service") else None
            future.addCallback(partial(send_reply, request_id, opened_service))


def run_server(qi: ModuleType, send_message: SendMessage) -> None:
    """Serve the parent's services through `qi`, and forward each call to the parent, until the pipe closes."""
    request_ids = itertools.count()
    session = qi.Session()
    pending_replies: dict[int, Future[object]] = {}

    def create_forwarder(method: str) -> Callable[..., object]:
        def forward_call(service: object, *arguments: object) -> object:
            reply: Future[object] = Future()
            request_id = next(request_ids)
            pending_replies[request_id] = reply
            send_message((request_id, method, arguments))
            return reply.result()

        return forward_call

    host, services = receive_message()
    session.listenStandalone(f"tcp://{host}:0")
    for service, signatures in services.items():
        methods = {name: qi.bind(*signature, name)(create_forwarder(name)) for name, signature in signatures.items()}
        session.registerService(service, qi.multiThreaded()(type(service, (), methods))())
    send_message(int(str(session.endpoints()[0]).rpartition(":")[2]))
    while True:
        request_id, error, value = receive_message()
        reply = pending_replies.pop(request_id)
        if error is None:
            reply.set_result(value)
        else:
            reply.set_exception(RuntimeError(error))


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # The parent still needs this process, to hold the head and restore the robot's state.
        signal.signal(signal_number, signal.SIG_IGN)
    pipe = os.fdopen(os.dup(1), "wb")
    pipe_lock = threading.Lock()
    os.dup2(2, 1)

    def send_message(message: object) -> None:
        with pipe_lock, contextlib.suppress(OSError):
            pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            pipe.flush()

    try:
        import qi
    except ImportError as error:
        send_message(str(error))
        return
    qi.logging.setLevel(qi.logging.SILENT)
    send_message(None)
    {"client": run_client, "server": run_server}[sys.argv[1]](qi, send_message)


if __name__ == "__main__":
    main()
