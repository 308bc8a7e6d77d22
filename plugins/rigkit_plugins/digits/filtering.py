"""Decides which candidates are writing. Many objects in a room have the shape of a digit, especially of a 1."""

from typing import NamedTuple

import cv2
import numpy as np

from rigkit import Pixels
from rigkit_plugins.digits.blobs import MIN_DIGIT_HEIGHT, Blob, Candidate, get_slices
from rigkit_plugins.digits.glyphs import measure_stroke_width
from rigkit_plugins.digits.ink import Page
from rigkit_plugins.digits.surfaces import CLOSE_UP_FRACTION

_MIN_RELIABLE_SIZE = 24
"""Below this size, in pixels, almost any blob has the shape of some digit."""


class Features(NamedTuple):
    candidate: Candidate
    stroke_width: float
    near_clearance: float
    """The fraction of the pixels within a fifth of its size, other writing aside, that are plain background."""
    far_clearance: float
    """The same within half of its size."""
    is_straight: bool
    """Whether it is little more than one straight stroke."""
    touches_border: bool


def _measure_clearance(page: Page, blob: Blob, writing_mask: Pixels) -> tuple[float, float]:
    """Return the near and the far clearance of `blob`."""
    window = get_slices(blob.box, blob.size // 2 + 2)
    stride = blob.size // 40 + 1
    blur_kernel = np.ones((2 * (2 + blob.size // 25) + 1,) * 2, np.uint8)
    is_unwritten = cv2.dilate(writing_mask[window], blur_kernel)[::stride, ::stride] == 0
    image = np.atleast_3d(page.image[window][::stride, ::stride])
    x0, y0, x1, y1 = blob.box
    row_offsets = window[0].start + stride * np.arange(image.shape[0]) - (y0 + y1) / 2
    column_offsets = window[1].start + stride * np.arange(image.shape[1]) - (x0 + x1) / 2
    row_gradient, column_gradient = blob.background_gradient
    row_colours = blob.background + row_offsets[:, None] * row_gradient
    background = row_colours[:, None] + column_offsets[:, None] * column_gradient
    is_plain = np.abs(image - background).max(axis=2) < min(0.5 * blob.contrast, 25) + 4
    near_mask = np.zeros_like(writing_mask[window])
    origin = np.array([window[1].start, window[0].start] * 2)
    near_mask[get_slices(tuple(blob.box - origin), blob.size // 5 + 2)] = 1
    is_near = is_unwritten & (near_mask[::stride, ::stride] > 0)
    near, far = (is_plain[mask].mean() if mask.any() else 0.0 for mask in (is_near, is_unwritten))
    return float(near), float(far)


def _extract_features(page: Page, candidate: Candidate, writing_mask: Pixels) -> Features:
    blob = candidate.blob
    height, width = writing_mask.shape
    x0, y0, x1, y1 = blob.box
    stroke_width = measure_stroke_width(blob.ink)
    stroke_length = float(blob.ink.sum()) / 255 / stroke_width
    is_straight = stroke_length < 1.3 * np.hypot(*blob.ink.shape)
    touches_border = min(x0, y0, width - x1, height - y1) <= 0
    return Features(candidate, stroke_width, *_measure_clearance(page, blob, writing_mask), is_straight, touches_border)


def _is_ruling_residue(page: Page, blob: Blob) -> bool:
    """Return whether `blob` lies almost entirely along a ruled line, which a digit would only cross."""
    if page.ruling_mask is None:
        return False
    is_on_line = cv2.dilate(page.ruling_mask[get_slices(blob.box)], np.ones((5, 5), np.uint8))[blob.ink > 0]
    return bool(is_on_line.mean() > 0.9 and measure_stroke_width(blob.ink) < 0.06 * blob.size)


def _is_standalone_digit(features: Features, image_shape: tuple[int, ...], white_level: float) -> bool:
    """Return whether it is writing even if nothing else is. `white_level` is the grey of the brightest surfaces."""
    (blob, score, split_score), stroke_width, near, far, is_straight, touches_border = features
    if blob.size < 1.4 * MIN_DIGIT_HEIGHT or stroke_width > 0.3 * blob.size or split_score < 0.7:
        return False
    is_clean = near > 0.99 and far > 0.98 and not is_straight
    centre_offset = np.abs(np.add(blob.box[:2], blob.box[2:]) / image_shape[::-1] - 1).max()
    if blob.size > CLOSE_UP_FRACTION * min(image_shape) and centre_offset < 0.5 and not is_straight and near > 0.9:
        return far > (0.6 if score > 0.5 else 0.9) and score > 0.1
    if touches_border or blob.roughness > (0.55 if is_clean and score > 0.95 else 0.35):
        return False
    if blob.size < _MIN_RELIABLE_SIZE and not (is_clean and blob.roughness < 0.2 and score > 0.9):
        return False
    # The brightest surface in view is likely to be paper, so a lower score is enough there.
    if blob.background.min() > 0.7 * white_level and blob.contrast > 0.2 * blob.background.max() and near > 0.98:
        if is_straight:
            is_pen_stroke = blob.contrast > 0.45 * blob.background.max() or stroke_width < 0.08 * blob.size
            return is_pen_stroke and near > 0.995 and far > (0.7 if score > 0.3 else 0.95) and score > 0.1
        return far > 0.6 and score > (0.03 if far > 0.85 and blob.roughness < 0.2 else 0.3)
    return score > 0.7 and not is_straight and near > 0.985 and far > 0.85 and stroke_width < 0.2 * blob.size


def _matches_reference(features: Features, reference: Features) -> bool:
    """Return whether it could be by the same writer, on the same sheet, as the accepted digit `reference`."""
    (blob, score, _), stroke_width, near, far, is_straight, touches_border = features
    reference_blob = reference.candidate.blob
    if not 0.4 < stroke_width / reference.stroke_width < 2.5 or (is_straight and touches_border):
        return False
    if blob.roughness > 0.25 + 2 * reference_blob.roughness:
        return False
    size_ratio = blob.size / reference_blob.size
    contrast_ratio = blob.contrast / reference_blob.contrast
    is_same_surface = blob.surface_label == reference_blob.surface_label
    is_neighbour = np.abs(np.subtract(blob.box, reference_blob.box)).max() < 2.5 * reference_blob.size
    if is_neighbour and 0.5 < size_ratio < 2 and 0.5 < contrast_ratio < 2:
        if is_same_surface and not touches_border:
            return near > (0.95 if is_straight else 0.7)
        # The edge of a shadow may run between two neighbours.
        return score > 0.5 and near > 0.9 and not is_straight
    is_clear = near > 0.97 and far > (0.9 if is_straight else 0.8)
    return is_same_surface and 0.3 < size_ratio < 3 and contrast_ratio > 0.3 and score > 0.3 and is_clear


def select_writing(page: Page, candidates: list[Candidate]) -> list[Features]:
    """Return the `candidates` that are digits on their own evidence, and those that match an accepted one."""
    candidates = [
        candidate for candidate in candidates if candidate.score > 0.03 and len(candidate.blob.ink) >= MIN_DIGIT_HEIGHT
    ]
    if not candidates:
        return []
    writing_mask = np.zeros_like(page.stroke_mask) if page.ruling_mask is None else page.ruling_mask.copy()
    for candidate in candidates:
        writing_mask[get_slices(candidate.blob.box)] |= candidate.blob.ink > 0
    remaining = [
        _extract_features(page, candidate, writing_mask)
        for candidate in candidates
        if not _is_ruling_residue(page, candidate.blob)
    ]
    white_level = float(np.percentile(np.atleast_3d(page.image[::8, ::8]).min(axis=2), 95))
    accepted = [features for features in remaining if _is_standalone_digit(features, writing_mask.shape, white_level)]
    # A straight stroke is accepted on its own evidence only if no other shape is.
    accepted = [features for features in accepted if not features.is_straight] or accepted
    accepted_ids = set(map(id, accepted))
    remaining = [features for features in remaining if id(features) not in accepted_ids]
    for reference in accepted:  # The list grows, so this is a breadth-first search.
        unmatched: list[Features] = []
        for features in remaining:
            (accepted if _matches_reference(features, reference) else unmatched).append(features)
        remaining = unmatched
    return accepted
