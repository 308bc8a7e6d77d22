"""Requests, replies and notifications between a process and a service object in its child process."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, NamedTuple

from rigkit._core.contract.errors import Fault, Finished, InputError, SafetyStop, format_error
from rigkit._core.system.child_process import Child, ParentConnection

type _Send = Callable[[object], None]


class _Request(NamedTuple):
    identifier: int | None
    """None if no reply is expected."""
    method: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]


class _Reply(NamedTuple):
    identifier: int | None
    """None for the failure that ends the service."""
    value: object
    error: Exception | None


def make_portable(error: Exception) -> Exception:
    """Return `error` if the parent can unpickle it without importing a plugin, or else its nearest rigkit type."""
    if type(error).__module__.partition(".")[0] in ("builtins", "rigkit", "rigkit_devices"):
        with contextlib.suppress(Exception):
            pickle.loads(pickle.dumps(error))
            return error
    base = next((cls for cls in (InputError, Finished, SafetyStop) if isinstance(error, cls)), Fault)
    return base(format_error(error))


class Service:
    """An object in a child process whose methods a `ServiceClient` calls, one at a time and in order."""

    _send: _Send

    def notify(self, event: object) -> None:
        """Pass `event` to the client's `on_event`. It cannot be called from the constructor."""
        self._send(event)

    def close(self) -> None:
        """Release everything. Called when the client closes, the parent dies or the service fails."""

    def _serve_requests(self, requests: Iterator[_Request], send: _Send) -> None:
        self._send = send
        for request in requests:
            self._handle_request(request)

    def _handle_request(self, request: _Request) -> None:
        try:
            value = request.method(self, *request.args, **request.kwargs)
            if request.identifier is not None:
                # Pickle here, so that a result which cannot be pickled fails only its own request.
                self._send(_Reply(request.identifier, pickle.dumps(value, pickle.HIGHEST_PROTOCOL), None))
        except Exception as error:
            if request.identifier is None:
                raise
            self._send(_Reply(request.identifier, None, make_portable(error)))


class ScheduledService(Service):
    """A service with a loop of its own, which neither pipe can block. It implements `run`."""

    _connection: ParentConnection

    def run(self) -> None:
        """Loop until the work is done, calling `answer_requests` regularly. The process ends when this returns."""
        raise NotImplementedError

    @property
    def is_parent_closed(self) -> bool:
        """The last `answer_requests` found that the client has closed or its process has died."""
        return self._connection.closed

    def answer_requests(self, timeout: float = 0.0) -> None:
        """Execute the requests that have arrived, after waiting up to `timeout` seconds for the first."""
        for request in self._connection.take(timeout):
            self._handle_request(request)

    def notify(self, event: object, *, is_droppable: bool = False) -> None:
        """Pass `event` to the client's `on_event`. A droppable one is discarded while the parent is far behind."""
        self._connection.post(event, is_droppable)

    def _serve_requests(self, requests: Iterator[_Request], send: _Send) -> None:
        self._connection = ParentConnection(requests, send)
        self._send = self._connection.post
        try:
            self.run()
        finally:
            self._connection.flush(1.0)


def _run_service(messages: Iterator[Any], send: _Send) -> None:
    try:
        service: Service = pickle.loads(next(messages))()
        with contextlib.closing(service):
            send(_Reply(0, pickle.dumps(None), None))
            service._serve_requests(messages, send)
    except Exception as error:
        with contextlib.suppress(OSError):
            send(_Reply(None, None, make_portable(error)))


class ServiceClient[ServiceType: Service]:
    """Constructs a `Service` in a child process, and calls its methods.

    A request names an unbound method, as in `client.call(5.0, Counter.add, 3)`. Each reply goes to its own request,
    and an exception is raised in the caller with its type.

    Args:
        factory: Returns the service. It is sent with cloudpickle, so it may refer to classes from a script.
        on_event: Receives each notification on a background thread, and must not block.
        on_failure: Receives `failure` on the same thread.
        backlog: The number of unsent requests at which `post` drops one. 0 means no limit.
        is_blocking: Write each request on the calling thread, which then waits while the pipe is full.
        is_realtime: Give the threads that move the messages real-time priority.
        orphan_timeout: Seconds after the parent's death at which the child is killed.
    """

    def __init__(
        self,
        factory: Callable[[], ServiceType],
        *,
        on_event: Callable[[Any], object] = lambda event: None,
        on_failure: Callable[[Exception], object] = lambda error: None,
        backlog: int = 0,
        is_blocking: bool = False,
        is_realtime: bool = False,
        orphan_timeout: float = 30.0,
    ) -> None:
        import cloudpickle

        self.failure: Exception | None = None
        """Why the service ended: its constructor, `run` or a posted request raised, or its process exited."""
        self._on_event = on_event
        self._on_failure = on_failure
        self._is_blocking = is_blocking
        self._identifiers = itertools.count(1)
        self._started: Future[None] = Future()
        self._pending: dict[int, Future[Any]] = {0: self._started}
        pickled_factory = cloudpickle.dumps(factory)
        self._child = Child(_run_service, backlog, self._dispatch_message, orphan_timeout, is_realtime=is_realtime)
        self._write_message(pickled_factory, is_droppable=False)

    def _write_message(self, message: object, *, is_droppable: bool) -> bool:
        if not self._is_blocking:
            return self._child.post(message, always=not is_droppable)
        self._child.send(message)
        return True

    def _dispatch_message(self, message: object) -> bool:
        if isinstance(message, Fault):
            self._fail_requests(message)
        elif not isinstance(message, _Reply):
            self._on_event(message)
        elif message.identifier is None:
            assert message.error is not None
            self._fail_requests(message.error)
        elif future := self._pending.pop(message.identifier, None):
            try:
                if message.error is not None:
                    raise message.error
                assert isinstance(message.value, bytes)
                future.set_result(pickle.loads(message.value))
            except Exception as error:
                future.set_exception(error)
        return True

    def _fail_requests(self, error: Exception) -> None:
        if self.failure is None:
            self.failure = error
            self._on_failure(error)
        with contextlib.suppress(KeyError):
            while True:
                self._pending.popitem()[1].set_exception(self.failure)

    def wait_until_started(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the service's constructor, and raise what it raised."""
        self.get_result(self._started, timeout)

    def submit[**Parameters, Result](
        self,
        method: Callable[Concatenate[ServiceType, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Future[Result]:
        """Send a request, and return the future of its reply."""
        identifier = next(self._identifiers)
        future: Future[Result] = Future()
        self._pending[identifier] = future
        # Read after registering the future, so that a concurrent failure cannot miss it.
        if self.failure is not None:
            self._fail_requests(self.failure)
        else:
            self._write_message(_Request(identifier, method, args, kwargs), is_droppable=False)
        return future

    def get_result[Result](self, future: Future[Result], timeout: float) -> Result:
        """Return a reply's value, or raise its error. Raises Fault if there is none within `timeout` seconds."""
        try:
            future.exception(timeout)
        except TimeoutError:
            raise Fault(f"child process {self._child.pid} sent no reply within timeout={timeout:g} s") from None
        return future.result()

    def call[**Parameters, Result](
        self,
        timeout: float,
        method: Callable[Concatenate[ServiceType, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Send a request, and return its reply as `get_result` does."""
        return self.get_result(self.submit(method, *args, **kwargs), timeout)

    def post[**Parameters](
        self,
        method: Callable[Concatenate[ServiceType, Parameters], object],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> bool:
        """Send a request that has no reply. Return False if it was dropped because the backlog is full."""
        return self._write_message(_Request(None, method, args, kwargs), is_droppable=True)

    def close(self, timeout: float) -> None:
        """End the service, and kill its process if it has not exited after `timeout` seconds."""
        self._child.close(timeout)
