"""Formats an evaluation's metrics as tables and plots."""

from collections.abc import Callable
from math import nan
from typing import TYPE_CHECKING, NamedTuple

from rigkit.kit.results import Section, format_cell
from rigkit_plugins.ultrasound.trials import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Column(NamedTuple):
    metric: str
    label: str
    format_spec: str


_METHOD_LABELS = {
    "agents": "agents",
    "planned_once": "planned once",
    "replanning": "replanning",
    "nulling": "torque nulling",
}
_SUCCESS = _Column("success", "success", ".1%")
_PATH_EFFICIENCY = _Column("path_efficiency", "path efficiency", ".3f")
_TILT = _Column("tilt_mean_deg", "tilt, deg", ".2f")
_FORCE_SD = _Column("force_sd_n", "sd, N", ".2f")
_APPROACH_COLUMNS = [_SUCCESS, _PATH_EFFICIENCY, _Column("time_to_image_s", "to image, s", ".1f")]
_SCAN_COLUMNS = [
    _TILT,
    _Column("force_mean_n", "force, N", ".2f"),
    _FORCE_SD,
    _Column("force_peak_n", "peak, N", ".1f"),
    _Column("fully_coupled", "fully coupled", ".2%"),
]
_COUNT_COLUMNS = [_Column("safety_stops", "stops", "d"), _Column("episodes", "episodes", "d")]
_SWEEP_COLUMNS = [
    _Column("torque_x_nm", "about x", ".3f"),
    _Column("torque_x_sd_nm", "sd", ".3f"),
    _Column("torque_y_nm", "about y", ".3f"),
    _Column("torque_y_sd_nm", "sd", ".3f"),
    _Column("skin_area_cm2", "skin, cm^2", ".2f"),
]


def _format_rows(table: Table, columns: list[_Column]) -> list[list[str]]:
    """Return a header, and a line for each method of each row of `table`."""
    lines = [["", "method", *(column.label for column in columns)]]
    for row_name, methods in table.items():
        for index, (method, metrics) in enumerate(methods.items()):
            cells = (format_cell(metrics.get(column.metric), column.format_spec) for column in columns)
            lines.append([row_name if index == 0 else "", _METHOD_LABELS[method], *cells])
    return lines


def _make_bar_plot(table: Table, *columns: _Column) -> Callable[..., None]:
    """Return a function that draws each of `columns` on its own axes, with a bar for each row and method."""

    def draw_panels(*panels: Axes) -> None:
        from rigkit.kit.charts import draw_bars

        labels = [row_name.replace(", ", ",\n").replace(" along", "\nalong") for row_name in table]
        methods = next(iter(table.values()))
        for axes, column in zip(panels, columns, strict=True):
            series = {
                _METHOD_LABELS[method]: [row[method].get(column.metric, nan) for row in table.values()]
                for method in methods
            }
            draw_bars(axes, labels, series, column.label)

    return draw_panels


def _build_approach_sections(approach: Table) -> list[Section]:
    shapes = sorted(approach["still"]["agents"]["success_by_phantom"])
    success_by_phantom = {
        row_name: {method: metrics["success_by_phantom"] for method, metrics in methods.items()}
        for row_name, methods in approach.items()
    }
    return [
        Section(
            "Finding the body, in simulation",
            "Success is 2 s of coupled contact within 25 mm of the target, with no safety stop. The baselines plan on "
            "a stereo camera's surface. On hardware the paper had a path efficiency of 0.952, and took 18.2 s at "
            "3 cm/s over distances that it does not give. A push counts in the path and the time.",
            _format_rows(approach, _APPROACH_COLUMNS + _COUNT_COLUMNS),
            _make_bar_plot(approach, _SUCCESS, _PATH_EFFICIENCY),
            2,
        ),
        Section(
            "Success by phantom",
            "The same episodes.",
            _format_rows(success_by_phantom, [_Column(shape, shape, ".1%") for shape in shapes]),
        ),
    ]


def _build_scan_sections(scan: Table, untrained: Table) -> list[Section]:
    sweeps = {row_name: methods for row_name, methods in scan.items() if row_name.startswith("sweeping")}
    return [
        Section(
            "Scanning",
            "True force and tilt during the sweep phase, after the approach agent has landed. The peak is the highest "
            "of any episode. The paper had 10.9 N, sd 4.8, under deep breathing, and 12.1 N on a lifting platform.",
            _format_rows(scan, _SCAN_COLUMNS + _COUNT_COLUMNS),
            _make_bar_plot(scan, _TILT, _FORCE_SD),
            2,
        ),
        Section(
            "Torque at the sensor, N m, and skin in the frame",
            "Each episode's mean and standard deviation, averaged. The paper's means were 0.035 to 0.138 N m in size, "
            "and its skin area 3.12 cm^2.",
            _format_rows(sweeps, _SWEEP_COLUMNS),
        ),
        Section(
            "Outside the shipped agents' training",
            "The whole task, with one thing changed. Both methods use the approach agent.",
            _format_rows(untrained, [_SUCCESS, *_SCAN_COLUMNS, *_COUNT_COLUMNS]),
        ),
    ]


def build_sections(tables: dict[str, Table]) -> list[Section]:
    """Return the report sections for `tables`, which has "approach" and optionally "scan" and "untrained"."""
    sections = _build_approach_sections(tables["approach"])
    if "scan" in tables:
        sections += _build_scan_sections(tables["scan"], tables["untrained"])
    return sections
