"""Finds blobs: connected strokes that lie on a smooth surface, as writing does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from rigkit import Array, Pixels
from rigkit_plugins.digits.glyphs import measure_stroke_width
from rigkit_plugins.digits.ink import Page
from rigkit_plugins.digits.surfaces import CLOSE_UP_FRACTION, Box, find_enclosing_surfaces

type Scorer = Callable[[Sequence[Pixels]], Array]
"""Returns the probability that each patch of ink is exactly one digit."""

MIN_DIGIT_HEIGHT = 8
"""In pixels."""
MAX_BLOBS = 3000
_MIN_BLOB_SIZE = 5
_MAX_ROUGHNESS = 0.7
_MAX_BACKGROUND_SAMPLES = 150


class Blob(NamedTuple):
    x: int
    y: int
    ink: Pixels
    """From 0 to 255, tightly cropped."""
    surface_label: int
    """Identifies the smooth surface that it is on."""
    background: Array
    """The colour right beside it."""
    background_gradient: Array
    """The change of that colour per row and per column."""
    contrast: float
    """Against the background, in grey levels."""
    roughness: float
    """The range of the background's variation, as a fraction of the contrast."""

    @property
    def box(self) -> Box:
        return self.x, self.y, self.x + self.ink.shape[1], self.y + self.ink.shape[0]

    @property
    def size(self) -> int:
        """The longer side, in pixels."""
        return int(max(self.ink.shape))


class Candidate(NamedTuple):
    blob: Blob
    score: float
    """The probability that it is exactly one digit."""
    split_score: float = 1.0
    """The geometric mean probability of the cuts that separated it from its neighbours."""


def merge_blobs(larger: Blob, smaller: Blob) -> Blob:
    """Return a blob with the ink of both, and the background of `larger`."""
    boxes = np.array([larger.box, smaller.box])
    x, y = boxes[:, :2].min(axis=0).tolist()
    right, bottom = boxes[:, 2:].max(axis=0).tolist()
    ink = np.zeros((bottom - y, right - x), np.uint8)
    for blob, (x0, y0, x1, y1) in zip((larger, smaller), boxes - (x, y, x, y), strict=True):
        np.maximum(ink[y0:y1, x0:x1], blob.ink, out=ink[y0:y1, x0:x1])
    return larger._replace(x=x, y=y, ink=ink)


def get_slices(box: Box, margin: int = 0) -> tuple[slice, slice]:
    """Return the rows and columns of `box`, expanded by `margin` pixels."""
    return slice(max(box[1] - margin, 0), box[3] + margin), slice(max(box[0] - margin, 0), box[2] + margin)


def _measure_blob(page: Page, label_image: MatLike, label: int, box: Box, surface_label: int) -> Blob | None:
    """Return the connected component `label` as a blob, or None if it is too thick or its background too rough."""
    mask = (label_image[get_slices(box)] == label).view(np.uint8)
    size = max(mask.shape)
    stroke_width = measure_stroke_width(mask)
    if stroke_width > 0.45 * size:
        return None
    # The background is sampled in a band that starts where the stroke's blur ends.
    blur_radius = int(stroke_width) // 3 + 2
    window = get_slices(box, 3 * blur_radius)
    kernel = np.ones((2 * blur_radius + 1,) * 2, np.uint8)
    image = np.atleast_3d(page.image[window])
    padded_mask = (label_image[window] == label).view(np.uint8)
    ink = page.ink[get_slices(box)]
    mean_ink = cv2.mean(ink, mask)[0]
    occupied = page.stroke_mask[window] & (page.ink[window] > 0.5 * mean_ink) | padded_mask
    band = cv2.dilate(padded_mask, kernel, iterations=3)
    is_background = band > cv2.dilate(occupied, kernel)
    indices = np.flatnonzero(is_background if page.ruling_mask is None else is_background > page.ruling_mask[window])
    if len(indices) < max(0.15 * cv2.countNonZero(band), 12):
        return None
    rows, columns = np.divmod(indices[:: len(indices) // _MAX_BACKGROUND_SAMPLES + 1], is_background.shape[1])
    colours = image[rows, columns].astype(float)
    background = colours.mean(axis=0)
    contrast = float((background - cv2.mean(image, padded_mask)[: len(background)]).max())
    if contrast < 6:
        return None
    # The illumination may fall off across a digit, but by no more than a third.
    offsets = np.column_stack([rows - rows.mean(), columns - columns.mean()])
    max_gradient = background / 3 / size
    gradient = offsets.T @ (colours - background) / (np.square(offsets).sum(axis=0)[:, None] + 1)
    gradient = gradient.clip(-max_gradient, max_gradient)
    residuals = np.sort(colours - offsets @ gradient, axis=0)
    outlier_count = len(residuals) // 25
    roughness = float((residuals[-1 - outlier_count] - residuals[outlier_count]).max()) / contrast
    if roughness > _MAX_ROUGHNESS * (2 if size > CLOSE_UP_FRACTION * min(label_image.shape) else 1):
        return None
    normalized_ink = np.asarray(cv2.convertScaleAbs(ink * mask, alpha=255 / mean_ink), np.uint8)
    return Blob(*box[:2], normalized_ink, surface_label, background, gradient, contrast, roughness)


def find_blobs(page: Page) -> list[Blob]:
    """Return the blobs of `page` that could be part of a digit, largest first."""
    _, label_image, stats, _ = cv2.connectedComponentsWithStats(page.stroke_mask)
    sizes = stats[:, 2:4].max(axis=1)
    labels = np.flatnonzero(sizes[1:] >= max(_MIN_BLOB_SIZE, max(label_image.shape) // 160)) + 1
    labels = labels[np.argsort(-sizes[labels], kind="stable")][:MAX_BLOBS]
    surface_labels = find_enclosing_surfaces(page, stats[labels])
    blobs = []
    for label, surface_label in zip(labels.tolist(), surface_labels.tolist(), strict=True):
        if not surface_label:
            continue
        x, y, width, height, _ = stats[label].tolist()
        blob = _measure_blob(page, label_image, label, (x, y, x + width, y + height), surface_label)
        if blob is not None:
            blobs.append(blob)
    return blobs
