"""The paper's preparation of a windowed slice: an adaptive median filter, resampling and normalisation."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rigkit import Array, Pixels
from rigkit_devices.ct.arrays import FloatArray, Mask, Spacing

DEFAULT_FIELD_OF_VIEW_MM = 384.0
"""The assumed length of a slice's longer side, if its spacing is unknown."""


def get_pixel_size(shape: tuple[int, ...], spacing: Spacing) -> Array:
    """Return a pixel's width and height in mm, for an image of `shape`."""
    return np.full(2, DEFAULT_FIELD_OF_VIEW_MM / max(shape)) if spacing is None else np.array(spacing, float)


def apply_adaptive_median(image: Pixels, max_window: int = 5) -> Pixels:
    """Replace each pixel that is its window's extreme by the median.

    The window grows while its median is an extreme.
    """
    result = image.copy()
    undecided = np.ones(image.shape, bool)
    for side in range(3, max_window + 1, 2):
        square = np.ones((side, side), np.uint8)
        low = cv2.erode(image, square)
        high = cv2.dilate(image, square)
        median = cv2.medianBlur(image, side)
        decided = undecided if side == max_window else undecided & (low < median) & (median < high)
        cv2.copyTo(median, (decided & ((image == low) | (image == high))).view(np.uint8), result)
        undecided = undecided & ~decided
    return result


def warp_image[Value: np.uint8 | np.floating](
    image: NDArray[Value], matrix: Array, size: tuple[int, int]
) -> NDArray[Value]:
    """Warp `image` to `size` (width, height). `matrix` (2 x 3) maps pixel corner coordinates, as boxes use them."""
    downscale = abs(np.linalg.det(matrix[:, :2])) ** -0.5
    if downscale > 1.8:
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), 0.35 * downscale))
    centres = np.column_stack([matrix[:, :2], matrix @ (0.5, 0.5, 1) - 0.5])
    return np.asarray(cv2.warpAffine(image, centres, size, flags=cv2.INTER_LINEAR))


def estimate_liver_level(image: Pixels, liver: Mask) -> float:
    """Return the median grey level in the mask `liver`, or in the body if the mask is empty."""
    inside = image[liver if liver.any() else image > 0]
    return float(np.median(inside[::7])) if inside.size else 0.0


def normalize_image(image: Pixels, liver_level: float) -> FloatArray:
    """Return the detector's three channels: the grey level, and its difference from `liver_level` twice."""
    grey = image.astype(np.float32)
    relative = ((grey - np.float32(liver_level)) / 40).clip(-3, 3)
    return np.stack([(grey - 128) / 64, relative, relative])
