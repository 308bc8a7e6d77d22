"""Splits digits that touch each other."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rigkit import Pixels
from rigkit_plugins.digits.blobs import MIN_DIGIT_HEIGHT, Blob, Candidate, Scorer

type Seam = NDArray[np.integer]
"""A cut from top to bottom, as its column in each row."""

_MAX_ASPECT_RATIO = 8
"""The width over the height of the longest blob that is split."""
_MAX_SPLIT_BLOBS = 400
_SEAM_SLOPES = (0, -0.15, 0.15, -0.3)


def _find_seams(ink: Pixels) -> list[Seam]:
    """Return straight seams that cross little ink, from the left edge to the right edge."""
    height, width = ink.shape
    rows = np.arange(height)
    spacing = max(height // 7, 1)
    offsets = np.add.outer(np.arange(spacing) - spacing // 2, np.outer(_SEAM_SLOPES, rows - height / 2))
    offsets = offsets.reshape(-1, height)
    seams = []
    for column in range(spacing, width - spacing // 2, spacing):
        trial_seams = (column + offsets).astype(int)
        seams.append(trial_seams[ink[rows, trial_seams.clip(0, width - 1)].sum(axis=1).argmin()])
    return [np.zeros(height, int), *seams, np.full(height, width)]


def _extract_segment(blob: Blob, left: Seam, right: Seam) -> Blob | None:
    """Return the part of `blob` between two seams, if it has the proportions of a digit."""
    start = max(int(left.min()), 0)
    end = min(int(right.max()), blob.ink.shape[1])
    if end <= start or (right - left).mean() >= 1.25 * len(blob.ink):
        return None
    columns = np.arange(start, end)
    ink = blob.ink[:, start:end] * ((columns >= left[:, None]) & (columns < right[:, None]))
    # Remove small components, such as the tip of a neighbour's stroke.
    label_count, label_image = cv2.connectedComponents((ink > 0).view(np.uint8))
    if label_count > 2:
        labels = np.asarray(label_image, np.int32)
        areas = np.bincount(labels.ravel())
        ink = ink * (areas >= 0.15 * areas[1:].max())[labels]
    x, y, width, height = cv2.boundingRect(ink)
    if height < 0.45 * len(ink):
        return None
    return blob._replace(x=blob.x + start + x, y=blob.y + y, ink=ink[y : y + height, x : x + width])


def _split_candidate(candidate: Candidate, scorer: Scorer) -> list[Candidate]:
    """Return the most probable split of `candidate` into digits, by dynamic programming, or `candidate` alone."""
    blob = candidate.blob
    height, width = blob.ink.shape
    seams = _find_seams(blob.ink)
    last_seam = len(seams) - 1
    spans = [(i, j) for j in range(last_seam + 1) for i in range(j) if j - i < last_seam]
    segments = {
        (i, j): segment for i, j in spans if (segment := _extract_segment(blob, seams[i], seams[j])) is not None
    }
    # A seam is less probable the more ink it crosses.
    seam_scores = [1 - blob.ink[np.arange(height), seam.clip(0, width - 1)].mean() / 255 for seam in seams[:-1]] + [1]
    best_paths: dict[int, tuple[float, list[Candidate]]] = {0: (1.0, [])}
    scores = scorer([segment.ink for segment in segments.values()])
    for ((i, j), segment), score in zip(segments.items(), scores, strict=True):
        prefix_probability, digits = best_paths.get(i, (0.0, []))
        width_prior = 0.7 if segment.ink.shape[1] < 0.3 * height else 0.95  # Any sliver scores well as a 1.
        probability = prefix_probability * score * seam_scores[j] * width_prior
        if probability > best_paths.get(j, (0.0,))[0]:
            best_paths[j] = probability, [*digits, Candidate(segment, float(score))]
    probability, digits = best_paths.get(last_seam, (0.0, []))
    if probability < min(0.02 + 6 * candidate.score, 0.7):
        return [candidate]
    return [digit._replace(split_score=probability ** (1 / (len(digits) - 1))) for digit in digits]


def _is_splittable(candidate: Candidate) -> bool:
    height, width = candidate.blob.ink.shape
    is_wide = height >= 1.5 * MIN_DIGIT_HEIGHT and 0.6 * height < width < _MAX_ASPECT_RATIO * height
    return bool(is_wide and candidate.score < 0.5 and candidate.blob.roughness < 0.25)


def split_touching_digits(candidates: list[Candidate], scorer: Scorer) -> list[Candidate]:
    """Return `candidates`, with each one that `scorer` rates higher as several digits replaced by those digits."""
    results = []
    attempt_count = 0
    for candidate in candidates:
        if attempt_count < _MAX_SPLIT_BLOBS and _is_splittable(candidate):
            attempt_count += 1
            results += _split_candidate(candidate, scorer)
        else:
            results.append(candidate)
    return results
