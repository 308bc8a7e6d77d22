"""Renders plots in rigkit's shared style."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from rigkit.kit.plot_colors import CURVE_COLORS

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=CURVE_COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,  # Automatic title placement would lay out every tick a second time.
    "grid.color": "#e8e8e8",
    "font.size": 9,
    "lines.linewidth": 1.0,
    "legend.frameon": False,
    "text.parse_math": False,
}


def render_chart(draw: Callable[..., None], width: float = 10, panels: int = 1, height: float = 2.5) -> bytes:
    """Return a PNG of `width` by `height` inches with `panels` plots in a row. `draw` receives the axes of each."""
    buffer = io.BytesIO()
    with mpl.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(width, height))
        # Use fixed margins, because automatic layout would draw each figure twice.
        figure.subplots_adjust(0.7 / width, 0.45 / height, 1 - 0.15 / width, 1 - 0.3 / height, wspace=0.22)
        draw(*figure.subplots(1, panels, squeeze=False)[0])
        figure.savefig(buffer, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def render_inline_chart(draw: Callable[..., None], width: float = 10, panels: int = 1) -> str:
    """Return the PNG of `render_chart` as a data URI."""
    return "data:image/png;base64," + base64.b64encode(render_chart(draw, width, panels)).decode()


def draw_legend(axes: Axes) -> None:
    """Draw the legend of `axes` in one row above the plot."""
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=9, handlelength=1.4, columnspacing=1.2)


def draw_bars(axes: Axes, groups: Sequence[str], series: Mapping[str, Sequence[float]], label: str) -> None:
    """Draw a grouped bar chart. Each of `series` has one height for each of `groups`; `label` names the y axis."""
    width = 0.8 / len(series)
    for index, (name, heights) in enumerate(series.items()):
        positions = [group - 0.4 + (index + 0.5) * width for group in range(len(groups))]
        axes.bar(positions, heights, width, label=name, zorder=2)
    axes.set_xticks(range(len(groups)), groups, fontsize=8)
    axes.set_ylabel(label)
    draw_legend(axes)
