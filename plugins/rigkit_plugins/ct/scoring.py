"""Average precision as COCO defines it, at IoU 0.5, and the overlap of masks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit_plugins.ct.example import Detection, Region

MIN_SCORED_AREA = 100
"""Lesions of fewer pixels are not scored."""
_MAX_DETECTIONS = 100


class Ranking(NamedTuple):
    """The detections of one class, in order of decreasing score, and the number of true lesions."""

    scores: Array
    hits: NDArray[np.bool_]
    lesions: int

    def compute_curve(self) -> tuple[Array, Array]:
        """Return the recall and the precision after each detection."""
        return self.hits.cumsum() / max(self.lesions, 1), self.hits.cumsum() / np.arange(1, len(self.hits) + 1)

    def compute_average_precision(self) -> float | None:
        """Return the 101-point interpolated AP, or None if there are no lesions."""
        recall, precision = self.compute_curve()
        envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        return float(envelope[np.searchsorted(recall, np.linspace(0, 1, 101))].mean()) if self.lesions else None

    def count_detections(self, score: float) -> tuple[int, int]:
        """Return the numbers of true and of false detections with at least `score`."""
        hits = self.hits[self.scores >= score]
        return int(hits.sum()), int((~hits).sum())


def compute_iou(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the IoU of two boxes with any number of axes. A box lists all lower bounds, then all upper bounds."""
    a0, a1 = np.reshape(first, (2, -1))
    b0, b1 = np.reshape(second, (2, -1))
    intersection = (np.minimum(a1, b1) - np.maximum(a0, b0)).clip(0).prod()
    return float(intersection / ((a1 - a0).prod() + (b1 - b0).prod() - intersection)) if intersection else 0.0


def match_detections(
    slices: Iterable[tuple[list[Region], list[Detection]]], label: str, min_area: float = MIN_SCORED_AREA
) -> Ranking:
    """Match the detections of the class `label` to the regions in each of `slices`.

    A detection is ignored if it matches a lesion of fewer than `min_area` pixels, or is that small and matches none.
    """
    outcomes = []
    lesion_count = 0
    for regions, detections in slices:
        unmatched = [region for region in regions if region.label == label]
        lesion_count += sum(region.area >= min_area for region in unmatched)
        scored = [detection.select_class(label) for detection in detections]
        scored = sorted((detection for detection in scored if detection.score), key=lambda detection: -detection.score)
        for detection in scored[:_MAX_DETECTIONS]:
            matches = [
                (region.area >= min_area, compute_iou(region.box, detection.box), index)
                for index, region in enumerate(unmatched)
            ]
            best = max((match for match in matches if match[1] >= 0.5), default=None)
            if best:
                del unmatched[best[2]]
            if best[0] if best else Region(label, detection.box).area >= min_area:
                outcomes.append((detection.score, best is not None))
    outcomes.sort(key=lambda outcome: -outcome[0])
    return Ranking(
        np.array([score for score, _ in outcomes]), np.array([hit for _, hit in outcomes], bool), lesion_count
    )


def compute_mean_ap(rankings: Iterable[Ranking]) -> float | None:
    """Return the mAP over the classes that have lesions, or None if none has."""
    precisions = [
        value for class_ranking in rankings if (value := class_ranking.compute_average_precision()) is not None
    ]
    return float(np.mean(precisions)) if precisions else None


def compute_dice(intersection: float, first_area: float, second_area: float) -> float | None:
    """Return the Dice coefficient of two masks from their pixel counts, or None if both are empty."""
    return 2 * intersection / (first_area + second_area) if first_area + second_area else None
