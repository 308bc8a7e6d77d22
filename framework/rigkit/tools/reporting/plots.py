"""Draws a report's plots. They follow from signal types alone, so any plugin's signals appear."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from rigkit import Array, Pose, Recording, Scalar
from rigkit.kit.charts import draw_legend, render_inline_chart
from rigkit.kit.plot_colors import LIMIT_COLOR
from rigkit.tools.curves import Envelope, LimitCurve, SignalEntry, get_display_unit, get_plot_groups, has_type
from rigkit.tools.reporting.digest import Digest

MAX_OTHER_PLOTS = 24
_MAX_PATH_PLOTS = 4
_SEGMENT_LENGTH = 200
_MAX_MARKED_POINTS = 59
_TICKS_SIGNAL = "rigkit.ticks"


class Plot(NamedTuple):
    """One figure of the report."""

    title: str
    caption: str
    source: str
    """A data URI, or empty if the caption says why there is no plot."""


def _draw_histograms(axes: Axes, histograms: dict[str, list[list[float]]], period_us: float) -> None:
    for label, bins in histograms.items():
        edges, counts = np.array(bins).T
        axes.plot(np.repeat(edges, 3), np.outer(counts, [0, 1, np.nan]).ravel() + 0.5, label=label, lw=2)
    axes.axvline(period_us, color=LIMIT_COLOR, linestyle="--", label="period")
    axes.set(xscale="log", yscale="log", xlabel="microseconds", ylabel="ticks")
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    draw_legend(axes)


class PlotRenderer:
    """Renders the plots of `recording` from its `digest`."""

    def __init__(self, recording: Recording, digest: Digest) -> None:
        self._recording = recording
        self._digest = digest
        self._signals: dict[str, SignalEntry] = recording.manifest["signals"]
        self._stop_time = next((time for time, event in digest.events if event.get("phase") == "stop"), None)
        self._plotted_signals = {_TICKS_SIGNAL}

    def _draw_time_series(
        self, axes: Axes, lines: dict[str, tuple[Array, Array]], unit: str, bounds: Sequence[float] = ()
    ) -> None:
        display_unit, factor = get_display_unit(unit)
        for index, (label, (times, values)) in enumerate(lines.items()):
            # In segments, or a long run's dense line takes tens of megabytes to draw. Matplotlib's own chunking
            # drops a point at each chunk boundary, which could be the peak.
            points = np.column_stack([times, values * factor])
            segments = [points[start : start + _SEGMENT_LENGTH + 1] for start in range(0, len(points), _SEGMENT_LENGTH)]
            # Matplotlib omits a label that starts with an underscore from the legend.
            text = f" {label}" if label.startswith("_") else label
            axes.add_collection(LineCollection(segments, label=text, color=f"C{index}", joinstyle="round"))
            if len(points) <= _MAX_MARKED_POINTS:
                axes.plot(*points.T, ".", color=f"C{index}")
        axes.autoscale_view()
        for bound in bounds:
            axes.axhline(
                bound * factor, color=LIMIT_COLOR, linestyle="--", label=f"limit {bound * factor:g} {display_unit}"
            )
        if self._stop_time is not None:
            axes.axvspan(self._stop_time, self._recording.end_time, color="#00000014", linewidth=0, label="stopping")
        axes.set(xlabel="time (s)", ylabel=display_unit, xlim=(0, self._recording.end_time or 1))
        axes.locator_params(nbins=5)  # Axis ticks dominate the rendering time.
        draw_legend(axes)

    def _format_caption(self, names: list[str]) -> str:
        descriptions = (
            f"{name}: {self._signals[name]['doc'] or self._signals[name]['type']}"
            + " (true state)" * self._signals[name]["truth"]
            for name in names
        )
        return ". ".join(descriptions) + "."

    def _plot_limit(self, curve: LimitCurve, envelopes: dict[str, Envelope]) -> Plot:
        title = curve.name.replace("_", " ").capitalize() or curve.signal
        if curve.measure is None:
            return Plot(title, curve.format_absence(), "")
        lines = {
            name: envelopes[name].compute_line(curve.name) for name in envelopes if name in self._digest.sample_counts
        }
        if curve.signal not in lines:
            return Plot(title, curve.format_absence("the recording has no sample of that signal"), "")
        source = render_inline_chart(lambda axes: self._draw_time_series(axes, lines, curve.unit, curve.bounds))
        return Plot(title, self._format_caption(list(lines)), source)

    def _plot_path(self, name: str) -> Plot:
        envelope = self._digest.envelopes[name]
        lines = {axis: envelope.compute_line(column) for axis, column in zip("xyz", envelope.names, strict=False)}
        positions_mm = {axis: values * 1000 for axis, (_, values) in lines.items()}
        extents = {axis: np.nanmax(positions_mm[axis]) - np.nanmin(positions_mm[axis]) for axis in "xy"}
        long_axis, short_axis = ("y", "x") if extents["y"] > extents["x"] else ("x", "y")

        def draw_panels(top_view: Axes, side_view: Axes, time_axes: Axes) -> None:
            horizontal = positions_mm[long_axis]
            for axes, title, axis in ((top_view, "from above", short_axis), (side_view, "from the side", "z")):
                vertical = positions_mm[axis]
                axes.plot(horizontal, vertical)
                axes.plot(horizontal[0], vertical[0], "o", color="#2a9d6f", label="start")
                axes.plot(horizontal[-1], vertical[-1], "s", color="#e08214", label="end")
                axes.set(xlabel=f"{long_axis} (mm), {title}", ylabel=f"{axis} (mm)")
                axes.set_aspect("equal", adjustable="datalim")
                draw_legend(axes)
            displacements = {axis: (times, values - values[0]) for axis, (times, values) in lines.items()}
            self._draw_time_series(time_axes, displacements, "m")
            time_axes.set_ylabel("mm from the start")

        self._plotted_signals.add(name)
        return Plot("Path", self._format_caption([name]), render_inline_chart(draw_panels, panels=3))

    def _plot_signal(self, name: str) -> Plot:
        signal = self._signals[name]
        envelope = self._digest.envelopes[name]
        groups = get_plot_groups(signal, envelope.names)

        def draw_panels(*panels: Axes) -> None:
            for axes, group in zip(panels, groups, strict=True):
                labels = [name] if len(envelope.names) == 1 and "joint_units" not in signal else group["fields"]
                lines = dict(zip(labels, map(envelope.compute_line, group["fields"]), strict=True))
                self._draw_time_series(axes, lines, group["unit"])

        self._plotted_signals.add(name)
        title = name.partition(".")[2].replace("_", " ").capitalize() if signal["truth"] and len(groups) == 1 else name
        return Plot(title, self._format_caption([name]), render_inline_chart(draw_panels, panels=len(groups)))

    def _list_unplotted_signals(self) -> list[str]:
        return [name for name in self._signals if name in self._digest.envelopes and name not in self._plotted_signals]

    def render_leading_plots(self) -> list[Plot]:
        """Return the plots of every limit, of the first true scalar, and of the first poses' paths."""
        signals = {name: self._signals[name] for name in self._list_unplotted_signals()}
        true_scalars = [name for name, signal in signals.items() if signal["truth"] and has_type(signal, Scalar)]
        poses = [name for name, signal in signals.items() if has_type(signal, Pose)]
        return [
            *(self._plot_limit(curve, envelopes) for curve, envelopes in self._digest.limits),
            *map(self._plot_signal, true_scalars[:1]),
            *map(self._plot_path, poses[:_MAX_PATH_PLOTS]),
        ]

    def render_other_plots(self) -> tuple[list[Plot], int]:
        """Return plots of up to MAX_OTHER_PLOTS of the signals not plotted yet, and the number omitted."""
        names = self._list_unplotted_signals()
        return [self._plot_signal(name) for name in names[:MAX_OTHER_PLOTS]], max(len(names) - MAX_OTHER_PLOTS, 0)

    def render_timing_plot(self) -> Plot | None:
        """Return the plot of the ticks' work and lateness, or None if the recording has neither."""
        histograms = {key: bins for key, bins in self._recording.figures.get("timing", {}).items() if bins}
        lateness = self._digest.envelopes.get(_TICKS_SIGNAL)
        panel_count = bool(histograms) + (lateness is not None)
        if not panel_count:
            return None

        def draw_panels(*panels: Axes) -> None:
            if lateness is not None:
                times, seconds = lateness.compute_line("1")
                self._draw_time_series(panels[-1], {"lateness": (times, seconds * 1000)}, "ms")
            if histograms:
                _draw_histograms(panels[0], histograms, 1e6 / self._recording.manifest["scenario"]["rate"])

        caption = "How long each tick's work took" + (", and how late it began." if lateness else ".")
        return Plot("Loop timing", caption, render_inline_chart(draw_panels, panels=panel_count))
