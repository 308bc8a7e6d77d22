"""Detects a water tank's floor, a straight bright line, in each frame."""

import cv2
import numpy as np

from rigkit import Array, InputError, Pixels
from rigkit_devices.plus.sources import Frames
from rigkit_devices.plus.track import Mask
from rigkit_plugins.ultrasound.geometry import convert_to_gray

_STRIP_COUNT = 32
_MIN_FRAMES = 12
_REVERBERATION_FRACTION = 0.06
"""The fraction of the rows, from the top, that is ignored because of the lens's reverberation."""


def detect_line(image: Pixels) -> Array | None:
    """Return the floor's two endpoints in `image` as (column, row), or None if it shows no line."""
    height, width = image.shape[:2]
    strips = cv2.resize(convert_to_gray(image).astype(np.float32), (_STRIP_COUNT, height), interpolation=cv2.INTER_AREA)
    strips = cv2.GaussianBlur(strips, (1, 0), 0, sigmaY=height / 200)
    strips[: int(_REVERBERATION_FRACTION * height)] = 0
    peak_rows = strips.argmax(axis=0)
    peak_values = strips.max(axis=0)
    rows = np.arange(height)[:, None]
    weights = (strips - peak_values / 2).clip(0) * (np.abs(rows - peak_rows) < height / 20)
    has_echo = peak_values > max(3 * np.median(strips), 0.3 * np.median(peak_values), 10)
    if has_echo.sum() < _STRIP_COUNT // 4:
        return None
    x = ((np.arange(_STRIP_COUNT) + 0.5) * width / _STRIP_COUNT - 0.5)[has_echo]
    y = (rows * weights).sum(axis=0)[has_echo] / weights.sum(axis=0)[has_echo]
    # Take the pair of strips whose line has the most inliers, which rejects annotations and stray echoes.
    i, j = np.triu_indices(len(x), 2)
    slopes = (y[j] - y[i]) / (x[j] - x[i])
    inliers_by_pair = np.abs(y[i, None] + slopes[:, None] * (x - x[i, None]) - y) < height / 100
    inliers = inliers_by_pair[inliers_by_pair.sum(axis=1).argmax()]
    if inliers.sum() < max(_STRIP_COUNT // 4, 0.6 * len(x)):
        return None
    end_columns = x[inliers][[0, -1]]
    return np.column_stack([end_columns, np.polyval(np.polyfit(x[inliers], y[inliers], 1), end_columns)])


def detect_lines(frames: Frames, selected: Mask) -> tuple[Array, Array]:
    """Return the times of the `selected` frames that show the floor, and its endpoints in each.

    Raises InputError if too few frames show it.
    """
    lines = zip(frames.times[selected], map(detect_line, frames.pictures(selected)), strict=True)
    detections = [(time, endpoints) for time, endpoints in lines if endpoints is not None]
    if len(detections) < _MIN_FRAMES:
        raise InputError(
            f"only {len(detections)} frame(s) show a tank's floor as a straight bright line, and {_MIN_FRAMES} are "
            "required."
        )
    return np.array([time for time, _ in detections]), np.array([endpoints for _, endpoints in detections])
