"""Labelled slices, the regions in them, and detections."""

from typing import NamedTuple

import cv2
import numpy as np

from rigkit import Pixels
from rigkit.kit.masks import find_bounding_box
from rigkit_devices.ct.arrays import Mask, Roi, Spacing

LESION = "lesion"
Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 at pixel corners: the last column and row inside are x1 - 1 and y1 - 1."""


class Region(NamedTuple):
    """A labelled lesion in a slice."""

    label: str
    box: Box
    mask: Mask | None = None
    """The mask within `box`, if an outline is known."""

    @property
    def area(self) -> float:
        x0, y0, x1, y1 = self.box
        return (x1 - x0) * (y1 - y0) if self.mask is None else float(np.count_nonzero(self.mask))

    @property
    def roi(self) -> Roi:
        x0, y0, x1, y1 = map(round, self.box)
        return slice(y0, y1), slice(x0, x1)


class Detection(NamedTuple):
    label: str
    """The most probable class."""
    score: float
    """The probability that it is a lesion of any class."""
    box: Box
    probabilities: dict[str, float] | None = None
    """The probability of each class. They sum to `score`."""

    def select_class(self, label: str) -> Detection:
        """Return the detection scored by the probability of `label`, as AP ranks it and torchvision outputs it."""
        return Detection(label, (self.probabilities or {self.label: self.score}).get(label, 0.0), self.box)


class Example(NamedTuple):
    """A labelled, upright and windowed slice."""

    patient: str
    image: Pixels
    regions: list[Region]
    liver: Mask | None = None
    """The liver mask, including lesions, or None if it is unknown."""
    spacing: Spacing = None
    synthetic: bool = False

    def get_liver(self) -> Mask:
        """Return the liver mask. Raises ValueError if the example has none."""
        if self.liver is None:
            raise ValueError(f'a slice of patient "{self.patient}" has no liver mask')
        return self.liver

    def replace_image(self, image: Pixels, regions: list[Region]) -> Example:
        """Return a copy with another `image` and its `regions`."""
        return Example(self.patient, image, regions, self.liver, self.spacing, self.synthetic)


def make_region(label: str, mask: Mask, x: int = 0, y: int = 0) -> Region:
    """Return the region of the non-empty `mask`, whose top left corner is at (`x`, `y`)."""
    x0, y0, x1, y1 = find_bounding_box(mask)
    return Region(label, (x + x0, y + y0, x + x1, y + y1), mask[y0:y1, x0:x1].copy())


def find_regions(label: str, mask: Mask) -> list[Region]:
    """Return a region for each 8-connected component of `mask`."""
    _, component_map, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return [
        Region(label, (x, y, x + width, y + height), component_map[y : y + height, x : x + width] == number)
        for number, (x, y, width, height, _) in enumerate(statistics[1:].tolist(), 1)
    ]


def rasterize_regions(shape: tuple[int, ...], regions: list[Region]) -> Mask:
    """Return the union mask of `regions`. A region without a mask fills its box."""
    mask = np.zeros(shape, bool)
    for region in regions:
        mask[region.roi] |= True if region.mask is None else region.mask
    return mask
