"""Bounding boxes and connected regions of binary masks."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

type BinaryMask = NDArray[np.generic]
"""An array of bool or uint8. OpenCV types its results too loosely for the annotation to say so."""


class Region(NamedTuple):
    """A connected region: its bounding box and its area, in pixels."""

    x: int
    y: int
    width: int
    height: int
    area: int
    mask: NDArray[np.bool_]
    """True inside the region. It has the shape of the whole image."""


def find_bounding_box(mask: BinaryMask) -> tuple[int, int, int, int]:
    """Return (x0, y0, x1, y1) around the nonzero pixels of `mask`, with x1 and y1 exclusive. Zeros if it is empty."""
    x, y, width, height = cv2.boundingRect(mask.view("uint8"))
    return x, y, x + width, y + height


def find_largest_region(mask: BinaryMask, connectivity: int = 8) -> Region | None:
    """Return the largest connected region of `mask`, or None if it is empty. `connectivity` is 4 or 8."""
    label_count, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view("uint8"), connectivity=connectivity)
    if label_count < 2:  # Label 0 is the background.
        return None
    largest_label = 1 + int(statistics[1:, cv2.CC_STAT_AREA].argmax())
    x, y, width, height, area = statistics[largest_label].tolist()
    return Region(x, y, width, height, area, labels == largest_label)
