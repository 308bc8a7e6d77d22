"""Plots one metric of a sweep against one setting."""

from collections.abc import Sequence
from math import ceil, nan
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes

from rigkit.kit.charts import draw_legend
from rigkit.kit.plot_colors import CURVE_COLORS, LIMIT_COLOR
from rigkit.kit.value_format import format_brief
from rigkit.tools.sweeping.comparison import Comparison, Group
from rigkit.tools.sweeping.grid import format_value
from rigkit.tools.sweeping.table import Row

_MAX_POINTS = 2000
_MAX_COUNT_LABELS = 12
"""With more values on the x axis, a tick replaces each label, since the labels would overlap."""
_LABEL_HEIGHT = 0.085
"""As a fraction of the panel's height."""

type Series = list[tuple[float, Group]]
"""Groups with their x positions, in ascending order."""


def _set_up_x_axis(axes: Axes, rows: Sequence[Row], key: str) -> tuple[dict[str, float], bool]:
    """Return the position of each formatted value of the setting `key`, and whether the values are numbers."""
    values = {format_value(row[key]): row[key] for row in rows}
    if not all(type(value) in (int, float) for value in values.values()):
        axes.set_xticks(range(len(values)), [format_brief(name, 18) for name in values])
        return {name: index for index, name in enumerate(values)}, False
    if min(values.values()) > 0 and max(values.values()) >= 100 * min(values.values()):
        axes.set_xscale("log")
    return values, True


def _draw_points(axes: Axes, points: list[tuple[float, float]], marker: str, color: str, **style: Any) -> None:
    sampled_points = points[:: ceil(len(points) / _MAX_POINTS) or 1]
    if sampled_points:
        axes.plot(*zip(*sampled_points, strict=True), marker, color=color, **style)


def _draw_series(axes: Axes, comparison: Comparison, series: Series, color: str, label: str, connect: bool) -> None:
    matched_points = []
    unmatched_points = []
    means = []
    for x, group in series:
        matched_values = comparison.get_matched_values(group)
        # NaN breaks the line, which would otherwise suggest a value there.
        means.append(fmean(matched_values) if matched_values else nan)
        matched_points += [(x, value) for value in matched_values]
        unmatched_points += [
            (x, value)
            for condition, value in group.values.items()
            if not matched_values or condition not in comparison.matched_conditions
        ]
    _draw_points(axes, matched_points, ".", color, alpha=0.35)
    _draw_points(axes, unmatched_points, "o", color, alpha=0.6, markersize=4, fillstyle="none")
    axes.plot([x for x, _ in series], means, "-_" if connect else "_", color=color, markersize=12, label=label)


def _mark_missing_values(axes: Axes, series: Series, color: str, line_index: int) -> None:
    """Write below the data, for each incomplete group, how many of its runs have a value."""
    y = (line_index + 0.6) * _LABEL_HEIGHT
    transform = axes.get_xaxis_transform()
    incomplete_groups = [(x, group) for x, group in series if len(group.values) < group.planned_count]
    if len(series) > _MAX_COUNT_LABELS:
        positions = [x for x, _ in incomplete_groups]
        axes.plot(positions, [y] * len(positions), "|", color=color, transform=transform)
        return
    for x, group in incomplete_groups:
        count = f"{len(group.values)}/{group.planned_count}"
        axes.text(x, y, count, color=color, fontsize=8, ha="center", va="center", transform=transform)


def draw_panel(axes: Axes, rows: Sequence[Row], comparison: Comparison, group_keys: list[str]) -> None:
    """Draw `comparison` against the first of `group_keys`, with a line for each value of the second if there is one."""
    positions, is_numeric = _set_up_x_axis(axes, rows, group_keys[0])
    series_by_label: dict[str, Series] = {}
    for (x_name, *series_names), group in comparison.groups.items():
        series_by_label.setdefault("".join(series_names), []).append((positions[x_name], group))
    failed_points = []
    label_line_count = 0
    for color, (label, series) in zip(CURVE_COLORS, series_by_label.items(), strict=False):
        series.sort(key=lambda entry: entry[0])
        _draw_series(axes, comparison, series, color, format_brief(label, 14), is_numeric)
        failed_points += [(x, value) for x, group in series for value in group.failed_values]
        if any(len(group.values) < group.planned_count for _, group in series):
            _mark_missing_values(axes, series, color, label_line_count)
            label_line_count += 1
    _draw_points(axes, failed_points, "x", LIMIT_COLOR, label="failed")
    # The axis spans the whole grid, also where no run has a value.
    axes.update_datalim([(x, 0) for x in positions.values()], updatey=False)
    axes.margins(x=0.08)
    axes.autoscale_view()
    bottom, top = axes.get_ylim()
    axes.set_ylim(top - (top - bottom) / (1 - label_line_count * _LABEL_HEIGHT), top)
    axes.set_xlabel(", by ".join(group_keys))
    if len(group_keys) > 1 or failed_points:
        draw_legend(axes)
