"""Converts between Hounsfield units (HU) and 8-bit grey levels."""

import numpy as np
from numpy.typing import NDArray

from rigkit import Pixels
from rigkit_devices.ct.arrays import FloatArray

SOFT_TISSUE = (-40.0, 160.0)
"""The HU of black and of white."""


def apply_window(hu: NDArray[np.number]) -> Pixels:
    """Return `hu` as grey levels in the soft-tissue window."""
    low, high = SOFT_TISSUE
    return np.asarray(np.rint((np.clip(hu, low, high, dtype=np.float32) - low) * (255 / (high - low))), np.uint8)


def invert_window(image: NDArray[np.number], window: tuple[float, float] = SOFT_TISSUE) -> FloatArray:
    """Return the HU of the grey levels in `image`, where `window` is the HU of black and of white."""
    low, high = window
    return np.asarray(image * np.float32((high - low) / 255) + np.float32(low))
