"""Locates the B-mode frame in a scanner's screen, and resamples it as scan lines."""

from math import asin
from typing import NamedTuple

import cv2
import numpy as np

from rigkit import Pixels
from rigkit.kit.masks import find_largest_region

_BACKGROUND_TOLERANCE = 3
"""The screen around the frame is at most this many grey levels brighter than its darkest pixel."""
_MIN_AREA_FRACTION = 0.04
"""A bright region that covers less of the image than this is not the frame."""
_SEARCH_WIDTH = 120


def convert_to_gray(image: Pixels) -> Pixels:
    """Return the luminance of an RGB `image`, or a greyscale one unchanged."""
    return image if image.ndim == 2 else np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)


class _Outline(NamedTuple):
    """The outline of the largest bright region, in pixels."""

    left: int
    right: int
    top: int
    bottom: int
    face_columns: tuple[int, int]
    """The first and last column of its top row."""
    sagitta: int
    """How far below that row its upper edge is, midway between those columns."""


def _find_outline(image: Pixels) -> _Outline | None:
    """Return the outline of the frame, or None if the frame fills `image` or no region is large enough."""
    stride = min(max(image.shape[1] // _SEARCH_WIDTH, 1), 2)
    foreground = (image[::stride, ::stride] > min(int(image.min()), 20) + _BACKGROUND_TOLERANCE).view(np.uint8)
    if foreground[0, 0] and foreground[0, -1] and foreground[0, foreground.shape[1] // 2]:
        return None
    # Closing fills the gaps in noise, and opening then removes text and rulers.
    closed = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    opened = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    region = find_largest_region(opened, connectivity=4)
    if region is None or region.area < _MIN_AREA_FRACTION * foreground.size:
        return None
    x, y, width, height, _, mask = region
    top_rows = mask[y : y + height, x : x + width].argmax(axis=0)
    first, last = np.flatnonzero(top_rows <= 1)[[0, -1]].tolist()
    sagitta = int(np.median(top_rows[(5 * first + 4 * last) // 9 : (4 * first + 5 * last) // 9 + 1]))
    face_columns = (stride * (x + first), stride * (x + last + 1))
    return _Outline(stride * x, stride * (x + width), stride * y, stride * (y + height), face_columns, stride * sagitta)


def _resample_fan(image: Pixels, outline: _Outline, radius: float, half_angle: float) -> Pixels:
    """Return the fan in `image` in polar coordinates. The face's `radius` is in pixels, and `half_angle` in rad."""
    face_row = outline.top + outline.sagitta
    angles = 0.97 * np.linspace(-half_angle, half_angle, outline.right - outline.left)  # Excludes the fan's edges.
    radii = radius + np.arange(outline.bottom - face_row)[:, None]
    columns = (sum(outline.face_columns) / 2 + radii * np.sin(angles)).astype(np.float32)
    rows = (face_row - radius + radii * np.cos(angles)).astype(np.float32)
    return np.asarray(cv2.remap(image, columns, rows, cv2.INTER_LINEAR), np.uint8)


def extract_scan_lines(image: Pixels, is_cropped: bool) -> Pixels:
    """Return the frame of a linear, convex or sector probe in a greyscale `image`, with a column per scan line.

    The probe is at the top. If `is_cropped`, the image contains only the frame, so a dark margin is part of it.
    """
    outline = _find_outline(image)
    if outline is None:
        return image
    width = outline.right - outline.left
    depth = outline.bottom - outline.top
    face_half_width = (outline.face_columns[1] - outline.face_columns[0]) / 2
    is_centred = abs(sum(outline.face_columns) - outline.left - outline.right) < 0.2 * width
    if is_centred and outline.sagitta > 0.1 * face_half_width and 0.05 * width < face_half_width < 0.48 * width:
        radius = (face_half_width**2 + outline.sagitta**2) / (2 * outline.sagitta)
        return _resample_fan(image, outline, radius, asin(min(face_half_width / radius, 1.0)))
    if is_centred and face_half_width < 0.1 * width:
        return _resample_fan(image, outline, 0.0, asin(min(width / 2 / depth, 1.0)))
    if is_cropped:
        return image
    if outline.left == 0 or outline.right >= image.shape[1]:
        return image[outline.top :]
    return image[outline.top : outline.bottom, outline.left : outline.right]
