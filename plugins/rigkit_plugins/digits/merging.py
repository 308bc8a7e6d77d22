"""Merges the fragments of digits whose strokes are not connected."""

from typing import NamedTuple

import cv2
import numpy as np

from rigkit_plugins.digits.blobs import Blob, Candidate, Scorer, merge_blobs

_MAX_GAP = 0.3
"""The widest gap within one digit, as a fraction of its size."""
_MAX_PASSES = 3
"""Each pass merges pairs, so a digit may have up to eight fragments."""


class _Pair(NamedTuple):
    gap: float
    """As a fraction of the union's size."""
    larger_index: int
    smaller_index: int
    union: Blob


def _measure_gap(first: Blob, second: Blob) -> float:
    """Return the distance between their nearest pixels."""
    padded_first = merge_blobs(first, second._replace(ink=second.ink * 0))
    distances = cv2.distanceTransform((padded_first.ink < 64).view(np.uint8), cv2.DIST_L2, 3)
    height, width = second.ink.shape
    window = distances[second.y - padded_first.y :, second.x - padded_first.x :][:height, :width]
    return float(window[second.ink >= 64].min())


def _find_pairs(candidates: list[Candidate]) -> list[_Pair]:
    """Return the pairs that are near enough to be one digit, smallest gap first."""
    blobs = [candidate.blob for candidate in candidates]
    boxes = np.array([blob.box for blob in blobs])
    sizes = np.array([blob.size for blob in blobs])
    pairs = []
    for index, (larger, box, size) in enumerate(zip(blobs, boxes, sizes, strict=True)):
        box_gaps = np.maximum(boxes[:, :2] - box[2:], box[:2] - boxes[:, 2:]).max(axis=1)
        is_smaller = (sizes < size) | ((sizes == size) & (np.arange(len(sizes)) > index))
        is_near = box_gaps < np.minimum(_MAX_GAP * size, 1.5 * sizes)
        for smaller_index in np.flatnonzero(is_smaller & is_near).tolist():
            smaller = blobs[smaller_index]
            if larger.surface_label != smaller.surface_label or larger.roughness > 0.5:
                continue
            if not 0.3 < smaller.contrast / larger.contrast < 3:
                continue
            union = merge_blobs(larger, smaller)
            if union.ink.shape[1] >= 1.7 * len(union.ink):
                continue
            gap = _measure_gap(larger, smaller) / union.size
            if gap < min(_MAX_GAP, 1.5 * smaller.size / union.size):
                pairs.append(_Pair(gap, index, smaller_index, union))
    return sorted(pairs, key=lambda pair: pair.gap)


def _should_merge(larger: Candidate, smaller: Candidate, union: Candidate, gap: float) -> bool:
    larger_left, _, larger_right, _ = larger.blob.box
    smaller_left, _, smaller_right, _ = smaller.blob.box
    horizontal_overlap = min(larger_right, smaller_right) - max(larger_left, smaller_left)
    is_stacked = horizontal_overlap > 0.3 * min(larger_right - larger_left, smaller_right - smaller_left)
    is_short = len(smaller.blob.ink) < 0.55 * len(union.blob.ink)
    if smaller.score > 0.5 and smaller.blob.size < 0.25 * larger.blob.size and gap > 0.03:
        return False  # A digit beside the edge of its sheet.
    if is_short and larger.score > 0.5:  # Such as the bar of a 5.
        return union.score > 0.5 and (gap < 0.2 or union.score > larger.score)
    if min(larger.score, smaller.score) > 0.5:  # Both score as digits, as the halves of a 4 do.
        return (is_stacked and gap < 0.15 and union.score > 0.4) or (gap < 0.12 and union.score > 0.8)
    are_fragments = is_stacked and gap < 0.1 and max(larger.score, smaller.score) < 0.5
    return are_fragments or union.score > max(0.3, larger.score - 0.1)


def _close_gap(blob: Blob, gap: float) -> Blob:
    """Close a narrow gap in a stroke, which could make a 9 look like a 7."""
    if gap >= 0.1:
        return blob
    kernel = np.ones((int(gap * blob.size) | 1,) * 2, np.uint8)
    return blob._replace(ink=np.asarray(cv2.morphologyEx(blob.ink, cv2.MORPH_CLOSE, kernel), np.uint8))


def merge_fragments(blobs: list[Blob], scorer: Scorer) -> list[Candidate]:
    """Score `blobs` with `scorer`, and merge those that are more likely to be one digit together."""
    candidates = list(map(Candidate, blobs, scorer([blob.ink for blob in blobs]).tolist(), strict=True))
    for _ in range(_MAX_PASSES):
        pairs = _find_pairs(candidates) if candidates else []
        if not pairs:
            break
        merged_indices: set[int] = set()
        unions = []
        for pair, score in zip(pairs, scorer([pair.union.ink for pair in pairs]), strict=True):
            indices = {pair.larger_index, pair.smaller_index}
            if merged_indices & indices:
                continue
            union = Candidate(pair.union, float(score))
            if _should_merge(candidates[pair.larger_index], candidates[pair.smaller_index], union, pair.gap):
                merged_indices |= indices
                unions.append(union._replace(blob=_close_gap(pair.union, pair.gap)))
        if not unions:
            break
        candidates = unions + [candidate for index, candidate in enumerate(candidates) if index not in merged_indices]
    return candidates
