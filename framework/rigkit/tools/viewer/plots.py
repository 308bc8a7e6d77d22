"""The page's plots: the limits, the sensors, one signal of the user's choice, and the loop's timing."""

from typing import Any

import numpy as np
import viser

from rigkit import Joints
from rigkit.kit.plot_colors import CURVE_COLORS, LIMIT_COLOR
from rigkit.tools.curves import Envelope, LimitCurve, get_display_unit, get_plot_groups, has_type, select_columns
from rigkit.tools.viewer.history import NON_NUMERIC_MESSAGES, WINDOW_SECONDS, WORK_SIGNAL, History
from rigkit.tools.viewer.tables import format_note

_MIN_FIXED_PLOTS = 3
_BUCKET_COUNT = 250
_PLOT_HEIGHT = 135
_TIMING_TITLES = {WORK_SIGNAL: "Loop: longest tick", "rigkit.ticks": "Loop: lateness"}


class Plot:
    """The curve of `limit` with its bounds, or without one the first plot group of the signal `signal_name`."""

    def __init__(self, gui: viser.GuiApi, signal_name: str, limit: LimitCurve | None = None) -> None:
        self.signal_name = signal_name
        """Another thread may change it."""
        self._limit = limit
        self._layout: tuple[str, list[str]] | None = None
        self._handle = gui.add_uplot(
            (np.zeros(0),) * 2,
            ({}, {}),
            scales={"x": {"time": False}},
            axes=({"size": 36}, {"size": 48}),
            legend={"live": False},
            height=_PLOT_HEIGHT,
            visible=False,
        )

    def _set_layout(self, name: str, unit: str, labels: list[str], bounds: list[float]) -> None:
        series: list[Any] = [
            {"label": label, "stroke": CURVE_COLORS[index % len(CURVE_COLORS)], "width": 1.5, "points": {"show": False}}
            for index, label in enumerate(labels)
        ]
        limit_style = {"stroke": LIMIT_COLOR, "dash": [6, 4], "points": {"show": False}}
        series += [{"label": f"limit {bound:g}", **limit_style} for bound in bounds]
        title = _TIMING_TITLES.get(name, name)
        self._handle.title = f"{title} ({unit})" if unit not in ("", "1") else title
        self._handle.series = ({}, *series)

    def update_curves(self, history: History) -> None:
        """Plot the recent samples in `history`, or hide the plot if there are none."""
        name = self.signal_name
        times, rows = history.get_recent_rows(name)
        if not rows.size:
            self._handle.visible = False
            return
        if self._limit is None:
            column_names, rows = select_columns(history.signals[name], rows)
            group = get_plot_groups(history.signals[name], column_names)[0]
        else:
            column_names = [self._limit.name or "value"]
            rows = self._limit.evaluate_samples(rows, times)[:, np.newaxis]
            group = {"fields": column_names, "unit": self._limit.unit}
        unit, factor = ("ms", 1000.0) if name in _TIMING_TITLES else get_display_unit(group["unit"])
        bounds = [bound * factor for bound in self._limit.bounds] if self._limit else []
        if self._layout != (name, group["fields"]):
            self._layout = (name, group["fields"])
            self._set_layout(name, unit, ["value"] if column_names == ["1"] else group["fields"], bounds)
        start_time = max(history.time - WINDOW_SECONDS, 0.0)
        envelope = Envelope(WINDOW_SECONDS, column_names, _BUCKET_COUNT)
        envelope.add_samples(times - start_time, rows)
        lines = [envelope.compute_line(column) for column in group["fields"]]
        line_times = lines[0][0] + start_time
        self._handle.data = (
            line_times,
            *(values * factor for _, values in lines),
            *(np.full(len(line_times), bound) for bound in bounds),
        )
        self._handle.visible = True


def add_signal_plots(gui: viser.GuiApi, history: History, limits: list[LimitCurve]) -> list[Plot]:
    """Add a plot for each of `limits`, then other signals up to three plots, and one with a dropdown for the rest."""
    plots = []
    for limit in limits:
        if limit.measure is None:
            gui.add_html(format_note(limit.format_absence()))
        else:
            plots.append(Plot(gui, limit.signal, limit))

    def get_sort_key(name: str) -> tuple[bool, ...]:
        signal = history.signals[name]
        is_measured = "sensor" in history.manifest["components"][name.partition(".")[0]]["roles"]
        return signal["applied"], signal["truth"], not is_measured, has_type(signal, Joints)

    numeric_signals = [
        name for name in history.component_signals if history.signals[name]["message"] not in NON_NUMERIC_MESSAGES
    ]
    plotted_signals = {plot.signal_name for plot in plots}
    other_signals = sorted((name for name in numeric_signals if name not in plotted_signals), key=get_sort_key)
    free_count = max(_MIN_FIXED_PLOTS - len(plots), 0)
    plots += [Plot(gui, name) for name in other_signals[:free_count]]
    if other_signals[free_count:]:
        dropdown = gui.add_dropdown("Plot", numeric_signals, initial_value=other_signals[free_count])
        selected_plot = Plot(gui, dropdown.value)
        plots.append(selected_plot)
        dropdown.on_update(lambda _: setattr(selected_plot, "signal_name", dropdown.value))
    return plots


def add_timing_plots(gui: viser.GuiApi, history: History) -> list[Plot]:
    """Add the plots of the ticks' work and lateness, where `history` has those signals."""
    return [Plot(gui, name) for name in _TIMING_TITLES if name in history.signals]
