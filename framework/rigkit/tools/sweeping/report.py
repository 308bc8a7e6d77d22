"""A sweep's report: its combinations, its failed runs, and each metric against the settings."""

import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean, pstdev

from matplotlib.axes import Axes

from rigkit.kit.plot_colors import CURVE_COLORS
from rigkit.kit.results import Section, write_page
from rigkit.tools.sweeping.comparison import Comparison, Group, compare_groups, format_group_key
from rigkit.tools.sweeping.grid import GridPoint, format_value
from rigkit.tools.sweeping.plots import draw_panel
from rigkit.tools.sweeping.table import SUMMARY_COLUMNS, Row

_MAX_ROWS = 200
_MAX_METRICS = 16
_MAX_PANELS = 3
_NOT_RUN = "not_run"


def _add_missing_rows(rows: list[Row], points: list[GridPoint], seeds: range) -> list[Row]:
    """Return a row for every planned run, with the status _NOT_RUN for those that are not in `rows`."""
    rows_by_run = {(format_group_key(row, points[0]), row["seed"]): row for row in rows}
    planned_rows = []
    for point in points:
        point_key = format_group_key(point, point)
        planned_rows += [
            rows_by_run.get((point_key, seed), point | {"seed": seed, "status": _NOT_RUN}) for seed in seeds
        ]
    return planned_rows


def _list_metrics(rows: list[Row], keys: list[str]) -> list[str]:
    metrics = []
    for name in rows[0]:
        value_types = {type(row[name]) for row in rows if row[name] is not None}
        if name not in (*keys, *SUMMARY_COLUMNS) and value_types and value_types <= {int, float, bool}:
            metrics.append(name)
    return metrics


def _format_mean(comparison: Comparison, group: Group) -> str:
    values = comparison.get_matched_values(group)
    text = f"{fmean(values):.4g}" if values else "-"
    if len(values) > 1:
        text += f"\xa0±\xa0{pstdev(values):.2g}"
    if values and len(values) < group.planned_count:
        text += f" (n={len(values)})"
    if len(group.values) < group.planned_count:
        text += f" [{group.planned_count - len(group.values)}\xa0missing]"
    return text


def _build_combination_section(planned_rows: list[Row], keys: list[str], metrics: list[str]) -> Section:
    completed_counts = Counter(format_group_key(row, keys) for row in planned_rows if row["status"] == "completed")
    planned_counts = Counter(format_group_key(row, keys) for row in planned_rows)
    table = {
        group_key: [*group_key, f"{completed_counts[group_key]} of {planned_count}"]
        for group_key, planned_count in list(planned_counts.items())[:_MAX_ROWS]
    }
    has_missing_values = False
    for metric in metrics[:_MAX_METRICS]:
        comparison = compare_groups(planned_rows, metric, keys, keys)
        has_missing_values |= any(len(group.values) < group.planned_count for group in comparison.groups.values())
        for group_key, cells in table.items():
            cells.append(_format_mean(comparison, comparison.groups[group_key]))

    status_counts = Counter(row["status"] for row in planned_rows)
    statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in status_counts.items())
    note = f"{len(planned_rows) - status_counts[_NOT_RUN]:,} of {len(planned_rows):,} runs: {statuses}."
    note += " A cell is a mean ± standard deviation."
    if has_missing_values:
        note += (
            " A run is missing if it failed, has not run, or lacks the metric. All the means of a column are over the "
            "same n seeds, and a combination that lacks one of those has no mean."
        )
    if len(planned_rows) > _MAX_ROWS or len(metrics) > _MAX_METRICS:
        note += f" This page shows at most {_MAX_ROWS} rows a table and {_MAX_METRICS} metrics. The CSV has them all."
    return Section("Combinations", note, [[*keys, "completed", *metrics[:_MAX_METRICS]], *table.values()])


def _build_metric_section(planned_rows: list[Row], metric: str, value_counts: dict[str, int]) -> Section:
    """`value_counts` has the number of values of each setting that varies."""
    keys = list(value_counts)
    series_keys = [key for key in keys if value_counts[key] <= len(CURVE_COLORS)]
    panel_keys = [[key, *[other for other in series_keys if other != key][:1]] for key in keys[:_MAX_PANELS]]
    panel_keys = panel_keys or [["seed"]]

    def draw_panels(*panels: Axes) -> None:
        for axes, group_keys in zip(panels, panel_keys, strict=True):
            draw_panel(axes, planned_rows, compare_groups(planned_rows, metric, group_keys, keys), group_keys)

    note = "A dot is a run, and a line joins the means."
    (all_runs,) = compare_groups(planned_rows, metric, [], keys).groups.values()
    if missing_count := all_runs.planned_count - len(all_runs.values):
        note += (
            f" {missing_count:,} of {all_runs.planned_count:,} runs are missing; a fraction counts the runs that a "
            "point has. All the means of a panel are over the same seeds and other settings, so they leave out the "
            "runs drawn as rings, and the failed ones."
        )
    return Section(metric, note, [], draw_panels, len(panel_keys))


def build_sections(rows: list[Row], points: list[GridPoint], seeds: range) -> list[Section]:
    """Return the report on `rows`, of a sweep that was planned to run each of `points` with each of `seeds`."""
    planned_rows = _add_missing_rows(rows, points, seeds)
    metrics = _list_metrics(rows, list(points[0]))
    value_counts = {key: len({format_value(point[key]) for point in points}) for key in points[0]}
    value_counts = {key: count for key, count in value_counts.items() if count > 1}
    sections = [_build_combination_section(planned_rows, list(value_counts), metrics)]
    failed_rows = [row for row in rows if row["status"] != "completed"]
    if failed_rows:
        columns = [*value_counts, "seed", "status", "reason"]
        cells = [list(format_group_key(row, columns)) for row in failed_rows[:_MAX_ROWS]]
        sections.append(Section("Failed runs", "", [columns, *cells]))
    return sections + [_build_metric_section(planned_rows, metric, value_counts) for metric in metrics[:_MAX_METRICS]]


def render_report(title: str, rows: list[Row], points: list[GridPoint], seeds: range) -> bytes:
    """Return the HTML page with the sections of `build_sections`."""
    with tempfile.TemporaryDirectory(prefix="rigkit-") as directory:
        path = Path(directory, "report.html")
        write_page(title, build_sections(rows, points, seeds), path)
        return path.read_bytes()
