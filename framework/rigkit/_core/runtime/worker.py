"""Hosts a slow analyzer in its own process, so that on wall time it costs the loop no ticks."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from rigkit._core.contract.component import Analyzer, Component
from rigkit._core.engine.component_host import ComponentContext, ComponentHost
from rigkit._core.engine.nodes import DeferredAnalyzer
from rigkit._core.system.request_reply import Service, ServiceClient
from rigkit._core.system.thread_priority import lower_priority

OPEN_TIMEOUT = 120.0
METRICS_TIMEOUT = 30.0
CLOSE_TIMEOUT = 2.0


class _WorkerService(Service):
    def __init__(self, analyzer_class: type[Component], settings: object, context: ComponentContext) -> None:
        lower_priority()
        self._host = ComponentHost(analyzer_class(settings), context)
        self._host.take_warnings()  # The compiler has reported them.

    def call_host(self, method: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Return the result of a method of `ComponentHost`, after sending any warnings to the parent."""
        try:
            return method(self._host, *args, **kwargs)
        finally:
            if warnings := self._host.take_warnings():
                self.notify(warnings)

    def close(self) -> None:
        self._host.close()


class WorkerHost(DeferredAnalyzer):
    """Forwards the life cycle to a second instance in a child process. The local instance is never opened."""

    _client: ServiceClient[_WorkerService] | None = None

    def start(self) -> None:
        factory = partial(_WorkerService, type(self.component), self.component.settings, self.context)
        self._client = ServiceClient(factory, on_event=self.component.warnings.extend)

    def _call_host(self, timeout: float, method: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        assert self._client is not None
        return self._client.call(timeout, _WorkerService.call_host, method, *args, **kwargs)

    def open(self, *, check: bool = True) -> None:
        self._call_host(OPEN_TIMEOUT, ComponentHost.open, check=check)

    def reset(self, seed: int) -> None:
        self._call_host(OPEN_TIMEOUT, ComponentHost.reset, seed)

    def submit_job(self, arguments: dict[str, object]) -> Future[object]:
        assert self._client is not None
        # `arguments` holds `now` and `phase` if the analyzer takes them.
        return self._client.submit(_WorkerService.call_host, ComponentHost.call_role, Analyzer, 0.0, "", arguments)

    def raise_if_failed(self) -> None:
        if self._client is not None and self._client.failure is not None:
            raise self._client.failure

    def get_metrics(self) -> dict[str, Any]:
        return dict(self._call_host(METRICS_TIMEOUT, ComponentHost.get_metrics))

    def close(self) -> None:
        client = self._client
        self._client = None
        if client is not None:
            client.close(CLOSE_TIMEOUT)
