"""Segments a lesion from its box: cropping, the initial contour, the level set and post-processing."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import cv2
import numpy as np

from rigkit import Pixels
from rigkit_devices.ct.arrays import FloatArray, Mask, Roi
from rigkit_plugins.ct.example import Box
from rigkit_plugins.ct.lgdf import LgdfParameters, evolve_level_set

Method = Literal["guided", "textbook", "whole", "ellipse"]
_GUIDED_BOX_SIDE = 30
"""The guided method resamples each box to this many pixels a side. Its constants were tuned jointly on real tumours."""
_GUIDED_PARAMETERS = LgdfParameters(
    window=8.0, steps=36, nu=38.0, alpha=14.0, min_variance=100.0, refit_interval=6, max_force=45.0
)
_MIN_AREA_FRACTION = 0.15
"""A contour that encloses less than this fraction of the box's ellipse has collapsed."""


class Outline(NamedTuple):
    """The segmentation of one box."""

    roi: Roi
    mask: Mask
    """The mask within `roi`."""
    flags: list[str]
    """`border`: the box meets the slice's edge. `flat` and `vanished`: the mask is only the box's ellipse."""


def merge_outlines(outlines: Iterable[Outline], shape: tuple[int, ...]) -> Mask:
    """Return the union of `outlines` as a mask of `shape`."""
    mask = np.zeros(shape, bool)
    for outline in outlines:
        mask[outline.roi] |= outline.mask
    return mask


def expand_box(shape: tuple[int, ...], box: Box) -> Roi:
    """Return `box` with a margin of 30% and at least 8 pixels on each side, clipped to `shape`."""
    x0, y0, x1, y1 = box
    dx = max(0.3 * (x1 - x0), 8)
    dy = max(0.3 * (y1 - y0), 8)
    rows = slice(max(int(y0 - dy), 0), min(int(y1 + dy), shape[0]))
    return rows, slice(max(int(x0 - dx), 0), min(int(x1 + dx), shape[1]))


def compute_elliptic_radius(roi: Roi, box: Box, shape: tuple[int, ...] | None = None, power: float = 2) -> FloatArray:
    """Return a map over `roi`, resampled to `shape`, that is 0 at the centre of `box` and 1 on its ellipse."""
    axes = []
    for axis, extent in enumerate(roi):
        size = extent.stop - extent.start
        low = box[1 - axis]
        high = box[3 - axis]
        count = size if shape is None else shape[axis]
        coordinates = (np.arange(count, dtype=np.float32) + 0.5) * (size / count) + extent.start
        axes.append(np.abs((2 * coordinates - low - high) / (high - low)) ** power)
    return np.asarray(np.add.outer(*axes) ** (1 / power))


def clean_mask(mask: Mask, ellipse: Mask) -> Mask:
    """Return the connected component of `mask` that overlaps `ellipse` most, with its holes filled."""
    _, components = cv2.connectedComponents(mask.view(np.uint8))
    inside = components[ellipse & mask]
    if not inside.size:
        return np.zeros_like(mask)
    component = (components == np.bincount(np.asarray(inside, int)).argmax()).view(np.uint8)
    cv2.drawContours(component, cv2.findContours(component, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, -1)
    return np.asarray(component.view(bool))


def resample_crop(crop: Pixels, box: Box, side: int, blur: float = 0.0) -> FloatArray:
    """Blur and resample `crop` so that `box` is `side` pixels on each axis."""
    scale = side / np.maximum([box[2] - box[0], box[3] - box[1]], 6)
    sigma_x, sigma_y = np.hypot(blur, 0.4 / scale)
    size = np.maximum(np.rint(scale * crop.shape[::-1]), 2).astype(int).tolist()
    return np.asarray(cv2.resize(cv2.GaussianBlur(crop.astype(np.float32), (0, 0), sigma_x, sigmaY=sigma_y), size))


def _compute_prior_force(resized: FloatArray, radius: FloatArray) -> FloatArray:
    """Return a force towards the box's shape and central grey level, and away from the fat and lung outside a liver."""
    core = float(np.median(resized[radius <= np.maximum(0.7, radius.min())]))
    darkness = (1 - resized / (0.35 * core + 1)).clip(0) * min(core / 60, 1) * (radius > 0.6)
    ring = resized[(radius > 1.1) & (resized > 0.35 * core)]
    contrast = core - float(np.median(ring)) if ring.size else 0.0
    # Radiologists draw outside the visible core, so a fifth of its contrast counts as inside.
    similarity = (cv2.GaussianBlur(resized, (0, 0), 1.5) - core) * np.sign(contrast) + 0.8 * abs(contrast)
    return np.asarray(
        35 * (0.95 - radius) + 13 * (similarity / (abs(contrast) / 2 + 17)).clip(-0.36, 0.36) - 300 * darkness
    )


def _segment_guided(crop: Pixels, roi: Roi, box: Box) -> Mask:
    resized = resample_crop(crop, box, _GUIDED_BOX_SIDE, 1.0)
    radius = compute_elliptic_radius(roi, box, resized.shape, 2.25)
    phi = evolve_level_set(
        resized, 4.7 * (8 * (0.87 - radius)).clip(-1, 1), _compute_prior_force(resized, radius), _GUIDED_PARAMETERS
    )
    return cv2.resize(cv2.GaussianBlur(phi, (0, 0), 1.1), crop.shape[::-1]) > -0.75


def segment_box(image: Pixels, box: Box, method: Method = "guided") -> Outline:
    """Segment the lesion in `box` of the upright, windowed `image`.

    The `method` `textbook` is the paper's model around the box. `whole` runs it over the whole slice, and keeps every
    connected component.
    """
    height, width = image.shape
    flags = ["border"] if min(box[0], box[1], width - box[2], height - box[3]) <= 0 else []
    box = max(box[0], 0), max(box[1], 0), min(box[2], width), min(box[3], height)
    roi = (slice(0, height), slice(0, width)) if method == "whole" else expand_box(image.shape, box)
    crop = image[roi]
    radius = compute_elliptic_radius(roi, box)
    ellipse = radius <= np.maximum(1, radius.min())
    is_flat = cv2.meanStdDev(crop)[1].item() < 1
    if is_flat:
        flags.append("flat")
    if is_flat or method == "ellipse":
        return Outline(roi, ellipse, flags)
    mask = (
        _segment_guided(crop, roi, box)
        if method == "guided"
        else evolve_level_set(crop, 4 * ellipse - 2, 0 * radius, LgdfParameters()) > 0
    )
    mask = mask if method == "whole" else clean_mask(mask, ellipse)
    if np.count_nonzero(mask) < _MIN_AREA_FRACTION * np.count_nonzero(ellipse):
        return Outline(roi, ellipse, [*flags, "vanished"])
    return Outline(roi, mask, flags)
