"""Samples training images: an example with implanted lesions, and a random flip, rotation, scale and contrast."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from rigkit import Array, Pixels
from rigkit.kit.masks import find_bounding_box
from rigkit_plugins.ct import implants
from rigkit_plugins.ct.example import LESION, Example, Region, rasterize_regions
from rigkit_plugins.ct.preparation import apply_adaptive_median, estimate_liver_level, get_pixel_size, warp_image
from rigkit_plugins.ct.training_config import CtTrainingConfig

MIN_TRAINING_AREA = 20
"""Regions of fewer pixels get no box in training."""
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(32) / 32)


class TrainingImage(NamedTuple):
    """One augmented training image, with its targets."""

    image: Pixels
    liver_level: float
    boxes: Array
    labels: list[str]
    liver: Pixels
    """This and `lesions` are masks with values from 0 to 255."""
    lesions: Pixels
    is_outlined: bool


def _sample_boundary(region: Region) -> Array:
    """Return points on the outline of `region`, or on the ellipse in its box if it has no mask."""
    x0, y0, x1, y1 = region.box
    if region.mask is None:
        return np.column_stack(
            [x0 + (x1 - x0) * (1 + _UNIT_CIRCLE.real) / 2, y0 + (y1 - y0) * (1 + _UNIT_CIRCLE.imag) / 2]
        )
    hull = cv2.convexHull(cv2.findNonZero(region.mask.view(np.uint8))).reshape(-1, 1, 2)
    return np.asarray(hull + np.add([(0.5, 0), (0, 0.5), (1, 0.5), (0.5, 1)], (x0, y0)), float).reshape(-1, 2)


def _augment_intensity(image: Pixels, rng: np.random.Generator) -> Pixels:
    """Simulate another contrast phase, kernel and dose. Black stays black, since it is everything below the window."""
    grey: Any = 255 * (image / np.float32(255)) ** np.float32(np.exp(rng.uniform(-0.3, 0.3)))
    grey *= rng.uniform(0.7, 1.25)
    filter_choice = rng.random()
    if filter_choice < 0.4:
        blurred = cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.5, 1.2))
        grey = blurred if filter_choice < 0.28 else grey + rng.uniform(0.3, 1) * (grey - blurred)
    if rng.random() < 0.4:
        noise = cv2.GaussianBlur(rng.standard_normal(grey.shape, np.float32), (0, 0), rng.uniform(0.3, 0.9))
        grey += noise * (rng.uniform(2, 15) / noise.std()) * (image > 0)
    return np.asarray(grey.clip(0, 255), np.uint8)


class ImageSampler:
    """Samples from `examples`, which need liver masks. With `whole`, images are whole slices, some without a liver."""

    def __init__(self, examples: Sequence[Example], config: CtTrainingConfig, whole: bool = False) -> None:
        self._examples = examples
        self._config = config
        self._is_whole_slice = whole
        slice_counts = Counter(example.patient for example in examples)
        weights = np.array([slice_counts[example.patient] ** -0.5 for example in examples])
        self._weights = weights / weights.sum()
        outlined = [(example, region) for example in examples for region in example.regions if region.mask is not None]
        self._donors = [(example, region) for example, region in outlined if region.area >= 3 * MIN_TRAINING_AREA]
        self._has_tumours = any(region.label == LESION for _, region in outlined)

    def _sample_example(self, rng: np.random.Generator) -> Example:
        has_cysts = rng.random() < self._config.cysts
        if has_cysts and rng.random() < 0.4:
            return implants.generate_example(rng, self._is_whole_slice)
        example = self._examples[rng.choice(len(self._examples), p=self._weights)]
        if self._is_whole_slice and rng.random() < 0.15:
            return implants.remove_liver(example, rng)
        for _ in range(has_cysts * rng.integers(1, 3)):
            example = implants.add_cyst(example, rng)
        for _ in range(rng.integers(1, 5) if rng.random() < self._config.implants else 0):
            if self._has_tumours and rng.random() < 0.6:
                example = implants.add_tumour(example, rng)
            elif self._donors:
                example = implants.add_copied_lesion(example, self._donors, rng)
        return example

    def _sample_transform(self, example: Example, rng: np.random.Generator) -> Array:
        config = self._config
        shape = example.image.shape
        flips = np.where(rng.random(2) < (0.15 if self._is_whole_slice else (0.5, 0.25)), -1, 1)
        linear = np.diag(
            flips * get_pixel_size(shape, None if self._is_whole_slice else example.spacing) / config.pixel
        )
        centre = np.array(shape[::-1]) / 2
        if config.distort:
            angle = rng.normal(0, 0.2) + np.pi / 2 * (rng.random() < 0.12)
            stretch = np.exp(rng.uniform(-0.33, 0.3)) * (np.eye(2) + rng.normal(0, 0.06, (2, 2)))
            linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ stretch @ linear
        if not self._is_whole_slice and config.crop * config.pixel < 300:
            box: Sequence[float] = (
                find_bounding_box(example.get_liver()) if example.get_liver().any() else (0, 0, *shape[::-1])
            )
            if example.regions and rng.random() < 0.4:
                box = example.regions[rng.integers(len(example.regions))].box
            centre = np.reshape(box, (2, 2)).mean(axis=0)
        shift = rng.normal(0, 0.05 if self._is_whole_slice else 0.12, 2) * config.distort
        return np.column_stack([linear, config.crop * (0.5 + shift) - linear @ centre])

    def view(self, rng: np.random.Generator) -> TrainingImage:
        """Return one augmented training image, using only `rng` for randomness."""
        example = self._sample_example(rng)
        side = self._config.crop
        matrix = self._sample_transform(example, rng)
        boxes = []
        labels = []
        for region in (region for region in example.regions if region.area >= MIN_TRAINING_AREA):
            points = _sample_boundary(region) @ matrix[:, :2].T + matrix[:, 2]
            box = np.array([points.min(axis=0), points.max(axis=0)])
            visible_size = np.diff(box.clip(0, side), axis=0)
            if visible_size.min() >= 2 and visible_size.prod() > 0.25 * np.diff(box, axis=0).prod():
                boxes.append(box.clip(0, side).ravel())
                labels.append(region.label)
        image = warp_image(
            example.image if self._is_whole_slice else apply_adaptive_median(example.image), matrix, (side, side)
        )
        image = _augment_intensity(image, rng) if self._config.distort else image
        liver_mask = example.get_liver()
        masks = liver_mask, rasterize_regions(example.image.shape, example.regions)
        liver, lesions = (warp_image(mask * np.uint8(255), matrix, (side, side)) for mask in masks)
        liver_level = estimate_liver_level(image, liver > 127) + rng.normal(0, 4) * self._config.distort
        is_outlined = all(region.mask is not None for region in example.regions)
        return TrainingImage(image, liver_level, np.reshape(boxes, (-1, 4)), labels, liver, lesions, is_outlined)
