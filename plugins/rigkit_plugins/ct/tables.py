"""The tables and plots of `rigkit evaluate ct`."""

from collections.abc import Iterator

from matplotlib.axes import Axes

from rigkit.kit.results import Section, format_cell
from rigkit_plugins.ct.evaluation import MAX_BOX_ERROR
from rigkit_plugins.ct.results import CtResults, DetectionMetrics, SegmentationMetrics
from rigkit_plugins.ct.scoring import MIN_SCORED_AREA

_METHOD_TITLES = {
    "guided": "Guided LGDF (the default)",
    "ellipse": "The box's ellipse",
    "chan_vese": "scikit-image's Chan-Vese",
    "tuned_lgdf": "Tuned LGDF",
    "textbook": "Textbook LGDF, around the box",
    "whole": "Textbook LGDF, whole slice",
}


def _build_detection_section(title: str, models: dict[str, DetectionMetrics], min_scores: dict[str, float]) -> Section:
    rows = [["model", "class", "lesions", "AP", "min_score", "recall", "false boxes a slice", "ms a slice"]]
    for name, model in models.items():
        for label, metrics in model["classes"].items():
            cells = format_cell(metrics["recall"], ".1%"), f"{metrics['false_boxes_per_slice']:.2f}"
            rows.append(
                [
                    name,
                    label,
                    str(metrics["lesions"]),
                    format_cell(metrics["ap"], ".3f"),
                    f"{min_scores[name]:g}",
                    *cells,
                    "",
                ]
            )
        rows.append(
            [name, "mean (mAP)", "", format_cell(model["map"], ".3f"), "", "", "", f"{model['ms_per_slice']:.0f}"]
        )

    def draw_curves(axes: Axes) -> None:
        for name, model in models.items():
            for label, metrics in model["classes"].items():
                text = f"{name}: {label}" if len(models) > 1 else label
                axes.plot(metrics["curve"]["recall"], metrics["curve"]["precision"], label=text)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.03))
        axes.legend(loc="lower left")

    note = f"Lesions of {MIN_SCORED_AREA} pixels or more, matched at an IoU of 0.5, with AP as COCO defines it."
    return Section(f"Detection: {title}", note, rows, draw_curves)


def _build_patient_section(models: dict[str, DetectionMetrics]) -> Section:
    rows = [["model", "patient", "slices", "lesions", "found", "false boxes", "mAP", "Dice"]]
    for name, model in models.items():
        for patient, metrics in model["patients"].items():
            counts = map(str, (metrics["slices"], metrics["lesions"], metrics["found"], metrics["false_boxes"]))
            rows.append(
                [
                    name,
                    patient or "unknown",
                    *counts,
                    format_cell(metrics["map"], ".2f"),
                    format_cell(metrics["dice"], ".2f"),
                ]
            )
    note = "Dice is of the outlined detections against every labelled pixel in the patient's slices."
    return Section("Detection and segmentation together, by patient", note, rows)


def _build_segmentation_section(title: str, classes: SegmentationMetrics) -> Section:
    rows = [["class", "method", "Dice", "pixel accuracy", "ms a lesion"]]
    for label, methods in classes.items():
        for name, metrics in methods.items():
            rows.append(
                [
                    label,
                    _METHOD_TITLES[name],
                    f"{metrics['dice']:.3f}",
                    f"{metrics['pixel_accuracy']:.3f}",
                    f"{metrics['ms']:.2f}",
                ]
            )
    note = (
        f"From the true boxes, each edge moved by up to {MAX_BOX_ERROR:.0%}. Pixel accuracy is within the box plus 30%."
    )
    return Section(f"Segmentation: {title}", note, rows)


def _generate_sections(results: CtResults) -> Iterator[Section]:
    for name, notice in results["notices"].items():
        yield Section(f"The model: {name}", notice, [])
    for title, scores in results["sets"].items():
        yield _build_detection_section(title, scores["detection"], results["min_score"])
        if any(model["patients"] for model in scores["detection"].values()):
            yield _build_patient_section(scores["detection"])
        if scores["segmentation"]:
            yield _build_segmentation_section(title, scores["segmentation"])


def build_sections(results: CtResults) -> list[Section]:
    """Return the tables and plots of `results`."""
    return list(_generate_sections(results))
