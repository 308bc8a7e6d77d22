"""Shows a live run from a child process, which the loop never waits for."""

import contextlib
import os
import pickle
import threading
import time
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, Self

import rigkit
from rigkit.kit.optional_dependencies import require_extra
from rigkit.lowlevel import ScheduledService, ServiceClient, format_error
from rigkit.tools.curves import LimitCurve, find_limit_curves

_SEND_INTERVAL = 0.1
_MAX_BACKLOG = 5
_START_TIMEOUT = 120.0
_CLOSE_TIMEOUT = 3.0


class _PageEvent(Enum):
    OPENED = auto()
    STOP_CLICKED = auto()


def _drop_measure(curve: LimitCurve, error: Exception) -> LimitCurve:
    reason = f"its measure cannot be sent to the viewer's process: {format_error(error)}"
    return replace(curve, measure=None, absence_reason=reason)


def _pickle_measure(curve: LimitCurve) -> tuple[LimitCurve, bytes]:
    """Return `curve` without its measure, and the measure pickled, so that a failure costs only that plot."""
    import cloudpickle

    try:
        return replace(curve, measure=None), cloudpickle.dumps(curve.measure)
    except Exception as error:
        return _drop_measure(curve, error), pickle.dumps(None)


def _unpickle_measure(curve: LimitCurve, pickled_measure: bytes) -> LimitCurve:
    try:
        return replace(curve, measure=pickle.loads(pickled_measure))
    except Exception as error:
        return _drop_measure(curve, error)


class _PageService(ScheduledService):
    """Serves the page from the viewer's process, and redraws it when glimpses arrive."""

    def __init__(self, manifest: dict[str, Any], pickled_limits: list[tuple[LimitCurve, bytes]]) -> None:
        with contextlib.suppress(AttributeError):
            os.nice(5)
        from rigkit.tools.viewer.page import TOP_ORDER, Page

        self._page = Page(manifest, [_unpickle_measure(*limit) for limit in pickled_limits])
        self._stop_button = self._page.server.gui.add_button("Stop", color="red", order=TOP_ORDER)

    def get_link(self) -> str:
        return self._page.link

    def add_glimpse(self, glimpse: rigkit.Glimpse) -> None:
        from rigkit.tools.viewer.history import WORK_SIGNAL

        history = self._page.history
        history.add_samples([*glimpse.samples, (WORK_SIGNAL, glimpse.time, glimpse.time, glimpse.work)])
        history.time = glimpse.time
        history.phase = glimpse.phase
        history.status = glimpse.status
        history.reason = glimpse.reason
        history.failed_component = glimpse.culprit
        history.timing_text = f"{glimpse.ticks:,} ticks, {glimpse.missed_ticks:,} missed"

    def run(self) -> None:
        server = self._page.server
        self._stop_button.on_click(lambda _: self.notify(_PageEvent.STOP_CLICKED))
        server.on_client_connect(lambda _: self.notify(_PageEvent.OPENED))
        while not self.is_parent_closed:
            self.answer_requests(1.0)
            self._stop_button.disabled = self.is_parent_closed or bool(self._page.history.reason)
            self._page.redraw_all()
        if server.get_clients():
            server.flush()
            time.sleep(0.5)  # Let the last frame reach the browser, which keeps it after the server exits.


class Viewer:
    """A context manager that serves a live page for `rig` at `link`. Enter it before the rig opens.

    Raises InputError if the extra `view` is not installed, and on entry Fault if the page cannot be served.
    """

    def __init__(self, rig: rigkit.Rig) -> None:
        require_extra("view", "viser")
        self._rig = rig
        self.link = ""
        self.opened = threading.Event()
        """Set once a browser has loaded the page."""
        self._image_signals = {name for name, signal in rig.plan.signals.items() if signal.port.type.message == "image"}
        self._unsent_samples: list[tuple[str, float, float, object]] = []
        self._next_send_time = 0.0
        self._max_tick_work = 0.0

    def __enter__(self) -> Self:
        manifest = self._rig.describe()
        pickled_limits = [_pickle_measure(curve) for curve in find_limit_curves(manifest)]
        factory = partial(_PageService, manifest, pickled_limits)
        self._client = ServiceClient(factory, on_event=self._on_page_event, backlog=_MAX_BACKLOG, is_realtime=True)
        try:
            self.link = self._client.call(_START_TIMEOUT, _PageService.get_link)
        except BaseException as error:
            self._client.close(timeout=0)
            if isinstance(error, Exception):
                raise rigkit.Fault(f"the viewer failed to start: {format_error(error)}") from error
            raise
        self._rig.watch(self._on_glimpse)
        return self

    def _on_page_event(self, event: _PageEvent) -> None:
        if event is _PageEvent.STOP_CLICKED:
            self._rig.stop("stopped from the viewer", "interrupted")
        else:
            self.opened.set()

    def _on_glimpse(self, glimpse: rigkit.Glimpse) -> None:
        self._unsent_samples += glimpse.samples
        self._max_tick_work = max(self._max_tick_work, glimpse.work)
        is_last = glimpse.phase == "stopped"
        if time.perf_counter() < self._next_send_time and not is_last:
            return
        if (error := self._client.failure) is not None:
            raise rigkit.Fault(f"the viewer has failed, and its Stop button with it: {format_error(error)}") from error
        self._next_send_time = time.perf_counter() + _SEND_INTERVAL
        newest = {sample[0]: sample for sample in self._unsent_samples}
        samples = [
            (*sample[:3], None) if sample[0] in self._image_signals and sample is not newest[sample[0]] else sample
            for sample in self._unsent_samples
        ]
        merged_glimpse = glimpse._replace(samples=samples, work=self._max_tick_work)
        self._unsent_samples = []
        self._max_tick_work = 0.0
        if is_last:
            self._client.submit(_PageService.add_glimpse, merged_glimpse)  # Unlike `post`, it is never dropped.
        elif not self._client.post(_PageService.add_glimpse, merged_glimpse):
            self._unsent_samples = list(newest.values())

    def __exit__(self, *details: object) -> None:
        self._client.close(_CLOSE_TIMEOUT)
