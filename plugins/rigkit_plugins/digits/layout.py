"""Groups digits into rows, and sorts the rows into reading order."""

import numpy as np

from rigkit import Array

_MAX_ROW_ANGLE = np.radians(50)
_MAX_NEIGHBOUR_DISTANCE = 3.0
"""As a multiple of a digit's size."""


def _get_centres(boxes: Array) -> Array:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def estimate_row_angle(boxes: Array) -> float:
    """Return the angle of the rows of `boxes`, rad clockwise from horizontal, or 0 unless most neighbours agree."""
    centres = _get_centres(boxes)
    sizes = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    angles = []
    for centre, size in zip(centres, sizes, strict=True):
        x, y = (centres - centre).T
        distances = np.where((x > 0) & (np.abs(np.arctan2(y, x)) < _MAX_ROW_ANGLE), np.hypot(x, y), np.inf)
        nearest = distances.argmin()
        if distances[nearest] < _MAX_NEIGHBOUR_DISTANCE * size:
            angles.append(np.arctan2(y[nearest], x[nearest]))
    if len(angles) < max(len(boxes) // 2, 1):
        return 0.0
    median_angle = float(np.median(angles))
    return median_angle if np.mean(np.abs(np.array(angles) - median_angle) < 0.3) >= 0.6 else 0.0


def group_rows(boxes: Array, angle: float) -> list[list[int]]:
    """Return the indices of `boxes` in each row at `angle`, in reading order.

    A row is extended from its last two digits, so it may curve.
    """
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    x, y = (_get_centres(boxes) @ rotation).T
    heights = boxes[:, 3] - boxes[:, 1]
    rows: list[list[int]] = []
    for index in np.argsort(x, kind="stable").tolist():
        offsets = [abs(y[index] - y[row[-2:]].mean()) / max(heights[index], heights[row[-2:]].mean()) for row in rows]
        if offsets and min(offsets) < 0.7:
            rows[int(np.argmin(offsets))].append(index)
        else:
            rows.append([index])
    return sorted(rows, key=lambda row: y[row].mean())
