"""Segments an image into smooth surfaces, and finds the one, if any, that surrounds a stroke."""

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from rigkit import Pixels
from rigkit.kit.masks import find_largest_region
from rigkit_plugins.digits.ink import Page, estimate_background, get_channel_maximum

type Box = tuple[int, int, int, int]
"""x0, y0, x1, y1 in pixels. x1 and y1 are exclusive."""

CLOSE_UP_FRACTION = 0.35
"""The fraction of the image's shorter side from which a blob is the image's subject."""
_DOWNSAMPLING = 2
_RAMP = np.linspace(0, 1, 6)[:-1]
_PERIMETER_POINTS = np.array([[*_RAMP, *_RAMP**0, *1 - _RAMP, *0 * _RAMP], [*0 * _RAMP, *_RAMP, *_RAMP**0, *1 - _RAMP]])
"""Points on the perimeter of a unit square: their x, and their y."""


def _label_surfaces(page: Page) -> MatLike:
    """Return a downsampled label image of the smooth surfaces, with 0 on the edges between them."""
    image = cv2.resize(page.image, None, fx=1 / _DOWNSAMPLING, fy=1 / _DOWNSAMPLING, interpolation=cv2.INTER_AREA)
    gradient = get_channel_maximum(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)))
    smooth_mask = (gradient <= max(2.2 * np.percentile(gradient[::4, ::4], 40), 8)).view(np.uint8)
    if page.ruling_mask is not None:
        ruling_mask = cv2.resize(page.ruling_mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
        smooth_mask |= np.asarray(cv2.dilate(ruling_mask, np.ones((7, 7), np.uint8)), np.uint8)
    return cv2.connectedComponents(smooth_mask, connectivity=4)[1]


def find_enclosing_surfaces(page: Page, rectangles: MatLike) -> NDArray[np.integer]:
    """Return the label of the surface around each of `rectangles`, or 0. A row starts with x, y, width and height."""
    label_image = _label_surfaces(page)
    height, width = label_image.shape
    enclosing_labels = np.zeros(len(rectangles), int)
    sizes = rectangles[:, 2:4].max(axis=1)
    is_close_up = sizes > 1.4 * CLOSE_UP_FRACTION * min(page.ink.shape)
    # A small margin may sample the stroke's own blur, and a large one its neighbours or the sheet's edge.
    for margin_fraction in (0.25, 0.08):
        margins = 5 + margin_fraction * sizes[:, None]
        x, y = (
            rectangles[:, [i]] - margins + _PERIMETER_POINTS[i] * (rectangles[:, [i + 2]] + 2 * margins) for i in (0, 1)
        )
        rows = (y / _DOWNSAMPLING).astype(int).clip(0, height - 1)
        columns = (x / _DOWNSAMPLING).astype(int).clip(0, width - 1)
        labels = label_image[rows, columns]
        votes = (labels[:, :, None] == labels[:, None]).sum(axis=2) * (labels > 0)
        max_votes = votes.max(axis=1)
        other_votes = (labels > 0).sum(axis=1) - max_votes
        is_enclosed = ((max_votes >= 9) & (other_votes <= 3)) | (is_close_up & (max_votes >= 5))
        enclosing_labels = np.where(is_enclosed, labels[np.arange(len(labels)), votes.argmax(axis=1)], enclosing_labels)
    return enclosing_labels


def find_brightest_sheet(image: Pixels) -> Box | None:
    """Return the box of the largest bright and uniform region, if that covers from 4% to 70% of `image`."""
    background = np.atleast_3d(estimate_background(image, min(image.shape[:2]) / 20)).min(axis=2)
    background = cv2.GaussianBlur(background, (3, 3), 0)
    is_uniform = cv2.morphologyEx(background, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.07 * background
    region = find_largest_region(is_uniform & (background > np.median(background)), connectivity=4)
    if region is None:
        return None
    x, y, width, height, area, _ = region
    if area < 0.7 * width * height or not 0.04 < area / background.size < 0.7:
        return None
    x0, y0, x1, y1 = (round(edge * len(image) / len(background)) for edge in (x, y, x + width, y + height))
    return x0, y0, x1, y1
