"""The tables and the chart of `rigkit evaluate digits`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rigkit.kit.results import Section, format_cell

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_MISMATCH_ROWS = 40
_RATIO_KEYS = (("exact", "pictures"), ("empty_right", "empty_pictures"), ("digits_found", "digits"))


def _create_camera_section(results: Mapping[str, Any]) -> Section:
    scores = {name: results["camera"][name] for name in results["networks"]}

    def draw_chart(axes: Axes) -> None:
        from rigkit.kit.charts import draw_bars

        draw_bars(axes, list("0123456789"), {name: score["by_digit"] for name, score in scores.items()}, "accuracy")

    rows = [
        [name, *(format_cell(accuracy, ".0%") for accuracy in score["by_digit"]), format_cell(score["accuracy"], ".1%")]
        for name, score in scores.items()
    ]
    title = f"{results['trials']} cards of {results['writing']}, through the simulated robot's camera"
    note = "One image of each card, at 0.3 to 1 m in a cluttered room. The whole text must be correct."
    return Section(title, note, [["network", *"0123456789", "all"], *rows], draw_chart)


def _create_directory_sections(directory: str, results: Mapping[str, Any]) -> Iterator[Section]:
    scores = {name: results["folders"][directory][name] for name in results["networks"]}
    rows = [
        [name, *(f"{score[hits]} of {score[total]}" for hits, total in _RATIO_KEYS), str(score["digits_extra"])]
        for name, score in scores.items()
    ]
    header = ["network", "read exactly", "empty, read as empty", "digits found in order", "other digits"]
    yield Section(directory, "Scattered digits are compared in any order.", [header, *rows])
    mismatch_rows = [
        [name, Path(path).name, mismatch["label"][:40], mismatch["read"][:40]]
        for name, score in scores.items()
        for path, mismatch in score["wrong"].items()
    ]
    if mismatch_rows:
        table = [["network", "file", "label", "read"], *mismatch_rows[:_MAX_MISMATCH_ROWS]]
        yield Section("Read wrongly", "The first 40 characters of each.", table)


def create_sections(results: Mapping[str, Any]) -> list[Section]:
    """Return the report's sections for `results`, which `evaluation.evaluate` returned."""
    sections = []
    if "mnist" in results:
        rows = [[name, format_cell(accuracy, ".2%")] for name, accuracy in results["mnist"].items()]
        sections.append(Section("MNIST's test set", "Its 10,000 digits, unmodified.", [["network", "accuracy"], *rows]))
    if "camera" in results:
        sections.append(_create_camera_section(results))
    for directory in results["folders"]:
        sections += _create_directory_sections(directory, results)
    return sections
