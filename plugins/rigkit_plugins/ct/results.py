"""The structure of the results of `rigkit evaluate ct`. A metric is None if there is no lesion to measure it on."""

from typing import TypedDict

from rigkit import Array


class ClassMetrics(TypedDict):
    """Detection of one class. `curve` holds `recall` and `precision` after each true detection."""

    lesions: int
    ap: float | None
    recall: float | None
    false_boxes_per_slice: float
    curve: dict[str, Array]


class PatientMetrics(TypedDict):
    """Detection and segmentation together, over one patient's slices."""

    slices: int
    lesions: int
    found: int
    false_boxes: int
    map: float | None
    dice: float | None


class DetectionMetrics(TypedDict):
    """One model on one set of slices."""

    slices: int
    map: float | None
    ms_per_slice: float
    classes: dict[str, ClassMetrics]
    patients: dict[str, PatientMetrics]


type SegmentationMetrics = dict[str, dict[str, dict[str, float]]]
"""By class and method: `dice`, `pixel_accuracy` and `ms`."""


class SetResults(TypedDict):
    """One set of slices. `detection` is indexed by model."""

    detection: dict[str, DetectionMetrics]
    segmentation: SegmentationMetrics


class CtResults(TypedDict):
    """`notices` and `min_score` are indexed by model, and `sets` by title."""

    notices: dict[str, str]
    min_score: dict[str, float]
    sets: dict[str, SetResults]
