"""The tables and figures of `rigkit evaluate scattering`, and whether they support the paper's claims."""

import itertools
from collections.abc import Callable, Mapping
from typing import Literal

from matplotlib.axes import Axes

from rigkit.kit.charts import draw_legend
from rigkit.kit.results import Section, format_cell
from rigkit_plugins.scattering.evaluation import BASE, MISS_THRESHOLD, NOISE_LEVEL, ErrorMetrics, LocationResults

_EXPERIMENTS = {
    "Observation points": ("more points are better", ["k = 5, 5 points", "k = 5, 10 points", BASE]),
    "Aperture": ("a wider aperture is better", ["a quarter circle", "a half circle", BASE]),
    "Wavenumber": ("a higher wavenumber is better", ["k = 1, 25 points", BASE, "k = 10, 25 points"]),
}
_METHOD_NOTE = (
    f"The error is the mean distance between found and true centres, at {NOISE_LEVEL:.0%} noise, and a miss is one "
    f"over {MISS_THRESHOLD:g}. The noise floor is Gauss-Newton started at the truth."
)
_PLOTTED_METRICS: tuple[Literal["mean", "median"], ...] = ("mean", "median")
_WEAK_EFFECT_RATIO = 1.5
"""An effect is weak if it changes the mean error by less than this factor."""


def _format_errors(metrics: ErrorMetrics) -> list[str]:
    return [f"{metrics['mean']:.4f}", f"{metrics['median']:.4f}", f"{metrics['misses']:.1%}"]


def _build_section(title: str, groups: Mapping[str, Mapping[str, ErrorMetrics]]) -> Section:
    rows = [["set-up", "method", "mean", "median", "misses", "reliable", "misses flagged", "ms"]]
    for group, methods in groups.items():
        for name, metrics in methods.items():
            flags = (format_cell(value, ".0%") for value in (metrics.get("reliable"), metrics.get("misses_flagged")))
            rows.append([group, name, *_format_errors(metrics), *flags, format_cell(metrics.get("ms"), ".2f")])

    def draw_panels(*panels: Axes) -> None:
        for axes, key in zip(panels, _PLOTTED_METRICS, strict=True):
            for name in _list_common_methods(groups):
                style = "k:" if name == "noise floor" else "o-"
                axes.semilogy(list(groups), [methods[name][key] for methods in groups.values()], style, label=name)
            axes.set(ylabel=f"{key} error", xmargin=0.15)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
        draw_legend(panels[0])

    return Section(title, _METHOD_NOTE, rows, draw_panels if len(groups) > 1 else None, 2)


def _list_common_methods(groups: Mapping[str, Mapping[str, ErrorMetrics]]) -> list[str]:
    return [name for name in next(iter(groups.values())) if all(name in methods for methods in groups.values())]


def _check_claim(
    claim: str, groups: Mapping[str, Mapping[str, ErrorMetrics]], is_supported: Callable[[list[float]], bool]
) -> list[list[str]]:
    means = {name: [methods[name]["mean"] for methods in groups.values()] for name in _list_common_methods(groups)}
    return [
        [claim, name, ", ".join(f"{mean:.3g}" for mean in values), "holds" if is_supported(values) else "does not hold"]
        for name, values in means.items()
    ]


def build_sections(results: LocationResults) -> list[Section]:
    """Return the tables and plots of `results`."""
    setups = results["setups"]
    sections = []
    verdicts = [["claim", "method", "mean errors", "verdict"]]
    for title, (claim, names) in _EXPERIMENTS.items():
        groups = {name: setups[name]["methods"] for name in names}
        sections.append(_build_section(title, groups))
        verdicts += _check_claim(claim, groups, lambda means: all(a > b for a, b in itertools.pairwise(means)))
    by_gap = {
        f"gap {name}": {
            method: method_metrics for method, method_metrics in metrics.items() if "no noise" not in method
        }
        for name, metrics in setups[BASE]["by_gap"].items()
    }
    sections.append(_build_section(f"Close obstacles, at {BASE}", by_gap))
    verdicts += _check_claim(
        "closeness matters little", by_gap, lambda means: means[0] < _WEAK_EFFECT_RATIO * min(means)
    )
    name = "k = 10, 5 points"
    sections.append(_build_section("Too few points for the wavenumber", {name: setups[name]["methods"]}))
    rows = [["discs", "count right", "mean", "median", "misses", "radius error"]]
    for count, metrics in results["unknown"].items():
        rows.append(
            [
                str(count),
                f"{metrics['count_right']:.1%}",
                *_format_errors(metrics),
                format_cell(metrics["radius_error"], ".4f"),
            ]
        )
    sections.append(Section(f"Radii and count unknown, at {BASE}", "Radii are from 0.15 to 0.45.", rows))
    note = (
        f"{results['trials']} scenes a set-up. The attention networks trained for {results['epochs']} epochs, so they "
        f"are weaker than the shipped one. Closeness matters little if the closest pairs' error is under "
        f"{_WEAK_EFFECT_RATIO:g} times the minimum."
    )
    return [*sections, Section("The paper's conclusions", note, verdicts)]
