"""The types of CT images, masks and their geometry."""

import numpy as np
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]
type FloatArray = NDArray[np.floating]
type HuArray = NDArray[np.int16]
type Spacing = tuple[float, float] | None
"""A pixel's width and height in mm, or None if they are unknown."""
type Roi = tuple[slice, slice]
"""A region of interest: the rows and the columns of a rectangle in an image."""
