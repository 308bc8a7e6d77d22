"""Removes the lines of ruled and squared paper from the ink, and reconnects the strokes that crossed them."""

from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from rigkit import Pixels

_SEARCH_SIDE = 240
"""The shorter side, in pixels, of the downsampled image in which lines are detected."""
_MAX_ANGLE = 0.35
_MIN_SPAN = 0.55
"""The fraction of the image's width that the longest of several ruled lines must cross."""
_MIN_SINGLE_SPAN = 0.8
"""The same for a single line."""


class _Ruling(NamedTuple):
    """Roughly horizontal lines, which diverge under perspective."""

    slope: float
    """Of the line through the top left corner."""
    divergence: float
    """The slope of the line through the bottom left corner, minus `slope`."""
    span: float
    """The fraction of the width that the longest line covers."""


def _detect_ruling(mask: MatLike) -> _Ruling | None:
    height, width = mask.shape
    # Ruled paper is mostly blank, and its lines are thin.
    thin_mask = cv2.subtract(mask, cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((11, 1), np.uint8)))
    if cv2.countNonZero(thin_mask) < _MIN_SINGLE_SPAN * width:
        return None
    lines = cv2.HoughLinesWithAccumulator(
        thin_mask, 1, np.pi / 360, int(0.4 * width), min_theta=np.pi / 2 - _MAX_ANGLE, max_theta=np.pi / 2 + _MAX_ANGLE
    )
    if lines is None or not len(lines):
        return None
    offsets, normal_angles, votes = lines.reshape(-1, 3).T
    slopes = np.tan(normal_angles - np.pi / 2)
    intercepts = offsets / np.sin(normal_angles) / height
    is_similar = (np.abs(slopes - slopes[0]) < 0.15) & (votes > 0.7 * votes[0])
    has_several_lines = np.ptp(intercepts[is_similar]) > 0.06
    if votes[0] < width * (_MIN_SPAN if has_several_lines else _MIN_SINGLE_SPAN):
        return None
    divergence = 0.0
    slope = slopes[0]
    if has_several_lines:
        # Each line also gets votes at nearby angles, so keep only the strongest in each strip of the image.
        strongest = np.flatnonzero(is_similar)[np.unique(np.rint(intercepts[is_similar] * 12), return_index=True)[1]]
        slope_differences = slopes[strongest] - slopes[strongest][:, None]
        distances = intercepts[strongest] - intercepts[strongest][:, None]
        is_apart = distances > 0.04
        if is_apart.any():
            divergence = float(np.median(slope_differences[is_apart] / distances[is_apart]))
        slope = np.median(slopes[strongest] - divergence * intercepts[strongest])
    return _Ruling(float(slope), float(np.clip(divergence, -0.25, 0.25)), votes[0] / width)


def _extract_lines(ink: MatLike, ruling: _Ruling) -> MatLike:
    """Return the part of `ink` that forms long lines along `ruling`."""
    height, width = ink.shape
    tolerance = max(width // 320, 1)
    margin = int((abs(ruling.slope) + abs(ruling.divergence)) * width) + 1
    perspective = np.clip(ruling.divergence / height, -0.4 / width, 0.4 / width)
    homography = np.array(
        [[1 + perspective * width, 0, 0], [margin * perspective - ruling.slope, 1, margin], [perspective, 0, 1]]
    )
    rectified = cv2.warpPerspective(ink, homography, (width, height + 2 * margin))
    rectified = cv2.dilate(cv2.blur(rectified, (5, 1)), np.ones((2 * tolerance + 1, max(width // 40, 3) | 1), np.uint8))
    # Pixels outside the image count as ink, so that a line that leaves the image early survives the opening.
    outside = cv2.warpPerspective(
        np.zeros_like(ink), homography, rectified.shape[::-1], flags=cv2.INTER_NEAREST, borderValue=255
    )
    line_kernel = np.ones((1, int(0.5 * ruling.span * width) | 1), np.uint8)
    opened = cv2.morphologyEx(cv2.max(rectified, outside), cv2.MORPH_OPEN, line_kernel)
    return cv2.warpPerspective(
        cv2.min(opened, rectified), homography, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )


def _fill_crossings(residual: MatLike, line_mask: MatLike) -> MatLike:
    """Fill the gaps in `residual` that have ink just above and below, as where a stroke crosses a horizontal line."""
    edge_length = max(cv2.countNonZero(cv2.subtract(line_mask[1:], line_mask[:-1])), 1)
    thickness = cv2.countNonZero(line_mask) // edge_length + 2
    widened = cv2.dilate(residual, np.ones((1, thickness | 1), np.uint8))
    return cv2.morphologyEx(widened, cv2.MORPH_CLOSE, np.ones((2 * thickness + 1, 1), np.uint8))


def remove_ruled_lines(ink: Pixels, noise_floor: int) -> tuple[Pixels, Pixels | None]:
    """Return `ink` without its ruled lines, and their mask or None. Ink up to `noise_floor` is ignored."""
    scale = min(_SEARCH_SIDE / min(ink.shape), 1.0)
    thresholded = cv2.compare(ink, noise_floor, cv2.CMP_GT)  # type: ignore[call-overload]
    mask = (cv2.resize(thresholded, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) > 60).view(np.uint8)
    horizontal = _detect_ruling(mask)
    vertical = _detect_ruling(cv2.transpose(mask))
    # A row of tall 1s also gives vertical lines. Unlike ruled lines, they stop short of the image's edges.
    if vertical is not None and horizontal is None and vertical.span < 0.95:
        vertical = None
    if horizontal is None and vertical is None:
        return ink, None
    horizontal_ink = np.zeros_like(ink) if horizontal is None else _extract_lines(ink, horizontal)
    vertical_ink = (
        np.zeros_like(ink) if vertical is None else cv2.transpose(_extract_lines(cv2.transpose(ink), vertical))
    )
    residual = cv2.subtract(ink, cv2.addWeighted(horizontal_ink, 1.15, vertical_ink, 1.15, 0))
    horizontal_mask = (horizontal_ink > noise_floor).view(np.uint8)
    vertical_mask = (vertical_ink > noise_floor).view(np.uint8)
    filled = cv2.max(
        _fill_crossings(residual, horizontal_mask),
        cv2.transpose(_fill_crossings(cv2.transpose(residual), cv2.transpose(vertical_mask))),
    )
    return np.asarray(cv2.min(ink, filled), np.uint8), horizontal_mask | vertical_mask
