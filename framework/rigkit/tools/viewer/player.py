"""Plays a recording on the viewer's page, with a time slider."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from math import inf
from typing import Any

import rigkit
from rigkit.kit.optional_dependencies import require_extra
from rigkit.tools.curves import find_limit_curves
from rigkit.tools.viewer.history import WINDOW_SECONDS, History

_EVENTS_SIGNAL = "rigkit.events"
_SPEEDS = {"0.25x": 0.25, "1x": 1.0, "4x": 4.0, "16x": 16.0}

type _Times = Sequence[float] | rigkit.Array


class Cursor:
    """Sets `history` to its state at any time of `recording`, and reads only the window before that time."""

    def __init__(self, recording: rigkit.Recording, history: History) -> None:
        self._recording = recording
        self._history = history
        self._time = inf
        self._summary = recording.figures.get("summary", {})

    def _add_encoded_samples(self, name: str, times: _Times, stamps: _Times, encoded: Sequence[bytes]) -> None:
        values = self._recording.decode(name, encoded)
        self._history.add_samples(zip([name] * len(times), times, stamps, values, strict=True))

    def seek_to(self, target_time: float) -> None:
        """Move to `target_time`, in seconds."""
        recording = self._recording
        history = self._history
        if not 0 <= target_time - self._time < WINDOW_SECONDS:
            history.reset_state()
            self._time = target_time - WINDOW_SECONDS
            for name in recording.signals:
                if message := recording.latest(name, self._time):
                    _, _, time_ns, stamp_ns, encoded_value = message
                    self._add_encoded_samples(name, [time_ns / 1e9], [stamp_ns / 1e9], [encoded_value])
        last_images = {}
        for chunk in recording.chunks(None, self._time, target_time):
            for name, (_, times, stamps, encoded) in chunk.items():
                if recording.signals[name]["message"] == "image":
                    history.add_samples((name, *timestamps, None) for timestamps in zip(times, stamps, strict=True))
                    last_images[name] = encoded[-1:]
                else:
                    self._add_encoded_samples(name, times, stamps, encoded)
        history.latest_values |= {name: recording.decode(name, encoded)[0] for name, encoded in last_images.items()}
        self._time = history.time = target_time
        self._update_run_state()

    def _update_run_state(self) -> None:
        history = self._history
        summary = self._summary
        history.phase = "run" if _EVENTS_SIGNAL in history.latest_values else "settle"
        history.status = history.reason = history.failed_component = ""
        for _, event in history.get_recent_samples(_EVENTS_SIGNAL):
            history.phase = event.get("phase", history.phase)
            history.status = event.get("status", history.status)
            history.reason = event.get("reason", history.reason)
            if event["event"] == "raised" and not history.failed_component:
                history.failed_component = event["component"]
        if self._recording.problems:
            history.timing_text = f"The recording is incomplete: {'; '.join(self._recording.problems)}."
        elif summary.get("tick_us"):
            history.timing_text = (
                f"In all: {summary['ticks']:,} ticks, {summary['missed_ticks']:,} missed, "
                f"99% of them within {summary['tick_us']['p99'] / 1000:.2f} ms"
            )


def view(run: str | os.PathLike[str]) -> None:
    """Print the link of a page that plays `run`, a run's directory or its recording, and serve it until Ctrl-C.

    Raises InputError if `run` cannot be read, or if the extra `view` is not installed.
    """
    require_extra("view", "viser")
    from viser import GuiCheckboxHandle, GuiEvent, GuiSliderHandle

    from rigkit.tools.viewer.page import REFRESH_INTERVAL, TOP_ORDER, Page

    recording = rigkit.Recording(run)
    page = Page(recording.manifest, find_limit_curves(recording.manifest))
    cursor = Cursor(recording, page.history)
    end_time = recording.end_time
    period: float = 1 / recording.manifest["scenario"]["rate"]
    gui = page.server.gui
    # viser's annotations declare `value` read-only, though it has a setter.
    slider: Any = gui.add_slider("Time (s)", 0.0, max(end_time, period), period, 0.0, marks=(), order=TOP_ORDER)
    play_checkbox: Any = gui.add_checkbox("Play", True, order=TOP_ORDER + 0.1)
    speed_dropdown = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x", order=TOP_ORDER + 0.2)

    async def pause_playback(event: GuiEvent[GuiSliderHandle[float]]) -> None:
        if event.client is not None:
            play_checkbox.value = False

    async def rewind_if_finished(event: GuiEvent[GuiCheckboxHandle]) -> None:
        if play_checkbox.value and slider.value >= end_time:
            slider.value = 0.0

    slider.on_update(pause_playback)
    play_checkbox.on_update(rewind_if_finished)
    print(f"View: {page.link}\nCtrl-C ends it.", file=sys.stderr, flush=True)
    frame_time = time.perf_counter()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            time.sleep(max(frame_time + REFRESH_INTERVAL - time.perf_counter(), 0))
            previous_frame_time = frame_time
            frame_time = time.perf_counter()
            if page.server.get_clients():
                if play_checkbox.value:
                    advance = min(frame_time - previous_frame_time, 1) * _SPEEDS[speed_dropdown.value]
                    slider.value = min(slider.value + advance, end_time)
                    play_checkbox.value = slider.value < end_time
                cursor.seek_to(end_time if slider.value > end_time - period else slider.value)
                page.redraw_all()
    with contextlib.redirect_stdout(None):
        page.server.stop()
