"""Synthetic training glyphs: forms of digits that MNIST lacks, and shapes that are not exactly one digit."""

import cv2
import numpy as np
from cv2.typing import MatLike

from rigkit import Pixels
from rigkit.kit.masks import find_largest_region
from rigkit_devices.nao import strokes
from rigkit_devices.nao.mnist import LabelledImages
from rigkit_plugins.digits.glyphs import create_glyph, crop_ink, rotate_ink

_SIZE = 48
_LETTERS = "ACEFHKLMNPRUVWXYacdefhkmnprtuvwx+=#%&@?<>[]"
"""Those that do not resemble a digit."""
_FRAME_EDGES = [[[0, 0], [0, 1]], [[1, 0], [1, 1]], [[0, 1], [1, 1]], [[0, 0], [1, 0]], [[0.5, 0], [0.5, 1]]]
"""The left, right, bottom and top edges of a unit square, and its vertical midline."""
_FRAME_SHAPES = [(0, 2), (0, 3), (1, 2), (0, 1, 2), (0, 1, 3), (0, 2, 3), (3, 4), (0, 1), (0, 1, 2, 3, 4)]
"""Combinations of those edges, by index."""


def generate_digits(glyph_count: int, rng: np.random.Generator) -> LabelledImages:
    """Return `glyph_count` glyphs of synthetic handwriting, and their labels."""
    labels = rng.integers(10, size=glyph_count)
    glyphs = [create_glyph(strokes.render_digit(label, rng, _SIZE, rng.uniform(0.03, 0.15))) for label in labels]
    return np.array(glyphs), labels


def _compose_inks(first: MatLike, second: MatLike, x: int | np.integer, y: int | np.integer) -> Pixels:
    """Return both in one patch, with the top left corner of `second` at (x, y) from that of `first`."""
    first_left = max(-int(x), 0)
    first_top = max(-int(y), 0)
    second_left = int(x) + first_left
    second_top = int(y) + first_top
    shape = np.maximum(np.add(first.shape, (first_top, first_left)), np.add(second.shape, (second_top, second_left)))
    canvas = np.zeros(shape, np.uint8)
    for ink, left, top in ((first, first_left, first_top), (second, second_left, second_top)):
        region = canvas[top : top + ink.shape[0], left : left + ink.shape[1]]
        np.maximum(region, ink, out=region)
    return canvas


class _InkGenerator:
    def __init__(self, digits: LabelledImages, rng: np.random.Generator) -> None:
        self._images, self._labels = digits
        self._rng = rng

    def _sample_stroke_fraction(self) -> float | None:
        """Return the stroke width of a synthetic digit, or None to use a real one."""
        return None if self._rng.random() < 0.6 else self._rng.uniform(0.03, 0.13)

    def _sample_digit(self, stroke_fraction: float | None, exclude_ones: bool = False) -> Pixels:
        rng = self._rng
        index = rng.integers(len(self._labels))
        if exclude_ones and self._labels[index] == 1:
            return self._sample_digit(stroke_fraction, exclude_ones)
        if stroke_fraction is not None:
            return crop_ink(strokes.render_digit(self._labels[index], rng, _SIZE, stroke_fraction))
        enlarged = cv2.resize(self._images[index], None, fx=2.4, fy=2.4, interpolation=cv2.INTER_LINEAR)
        thinned = cv2.subtract(enlarged, np.full_like(enlarged, rng.integers(30, 130)))
        return crop_ink(cv2.convertScaleAbs(thinned, alpha=2.5))

    def generate_single_digit(self) -> Pixels:
        """Return one digit, narrow or wide, and sometimes dilated or with a gap in it."""
        rng = self._rng
        digit = np.pad(self._sample_digit(self._sample_stroke_fraction()), 3)
        ink = cv2.resize(digit, None, fx=rng.uniform(0.5, 1.3), fy=1)
        if rng.random() < 0.15:
            ink = cv2.dilate(ink, np.ones((rng.integers(3, 6),) * 2, np.uint8))
        if rng.random() < 0.25:
            ink_pixels = np.argwhere(ink > 64)
            y, x = ink_pixels[rng.choice(len(ink_pixels))]
            cv2.circle(ink, (int(x), int(y)), int(rng.integers(2, 6)), 0, -1)
        return rotate_ink(ink, rng.normal(0, 0.15)) if ink.any() else np.asarray(ink, np.uint8)

    def generate_digit_group(self) -> Pixels:
        """Return two or three digits side by side, or sometimes one above another."""
        rng = self._rng
        stroke_fraction = self._sample_stroke_fraction()
        ink = self._sample_digit(stroke_fraction)
        for _ in range(rng.choice([1, 1, 1, 1, 2])):
            scale = rng.uniform(0.7, 1.2)
            neighbour = cv2.resize(self._sample_digit(stroke_fraction), None, fx=scale, fy=scale)
            if rng.random() < 0.08:
                return _compose_inks(ink, neighbour, rng.integers(-8, 9), ink.shape[0] + rng.integers(0, 12))
            max_overlap = min(ink.shape[1], neighbour.shape[1]) // 4
            x = ink.shape[1] + rng.integers(-max_overlap, 14)
            y = (ink.shape[0] - len(neighbour)) // 2 + rng.integers(-7, 8)
            ink = _compose_inks(ink, neighbour, x, y)
        return np.asarray(cv2.resize(ink, None, fx=rng.uniform(0.65, 1.1), fy=1), np.uint8)

    def generate_wrong_split(self) -> Pixels:
        """Return a digit with half of its neighbour."""
        rng = self._rng
        stroke_fraction = self._sample_stroke_fraction()
        neighbour = self._sample_digit(stroke_fraction, exclude_ones=True)
        digit = self._sample_digit(stroke_fraction)
        width = max(int(neighbour.shape[1] * rng.uniform(0.4, 0.6)), 1)
        if rng.random() < 0.5:
            return _compose_inks(digit, neighbour[:, :width], digit.shape[1], 0)
        return _compose_inks(neighbour[:, -width:], digit, width, 0)

    def generate_scribble(self) -> Pixels:
        rng = self._rng
        point_sets = [rng.uniform(0, 1, (rng.integers(2, 6), 2)) for _ in range(rng.integers(2, 5))]
        scale = rng.uniform(0.4, 1, 2)
        lines = [
            scale * (strokes.interpolate_spline(points) if rng.random() < 0.5 else points) for points in point_sets
        ]
        return strokes.draw_polylines(lines, _SIZE, rng.uniform(0.03, 0.2))

    def generate_straight_edges(self) -> Pixels:
        """Return edges that meet at right angles, as those of furniture do, or one that is roughly horizontal."""
        rng = self._rng
        if rng.random() < 0.3:
            edge = strokes.draw_polylines([np.array([[0.0, 0], [1, 0]])], _SIZE, rng.uniform(0.03, 0.3))
            return rotate_ink(edge, rng.uniform(-0.6, 0.6))
        edge_indices = _FRAME_SHAPES[rng.integers(len(_FRAME_SHAPES))]
        lines = [np.array(_FRAME_EDGES[index]) * (rng.uniform(0.5, 1.5), 1) for index in edge_indices]
        return rotate_ink(strokes.draw_polylines(lines, _SIZE, rng.uniform(0.03, 0.2)), rng.normal(0, 0.15))

    def generate_blot(self) -> Pixels:
        rng = self._rng
        field = cv2.resize(rng.normal(0, 1, rng.integers(3, 10, 2)), (_SIZE, _SIZE), interpolation=cv2.INTER_CUBIC)
        region = find_largest_region(field > np.quantile(field, rng.uniform(0.2, 0.6)))
        assert region is not None
        return np.asarray(region.mask * np.uint8(255))

    def generate_letter(self) -> Pixels:
        rng = self._rng
        ink = np.zeros((120, 120), np.uint8)
        letter = str(rng.choice(list(_LETTERS)))
        cv2.putText(ink, letter, (15, 85), cv2.FONT_HERSHEY_SIMPLEX, 2, 255, int(rng.integers(1, 5)))
        return rotate_ink(crop_ink(ink), rng.normal(0, 0.15))


def generate_whole_dataset(digits: LabelledImages, glyph_count: int, rng: np.random.Generator) -> LabelledImages:
    """Return `glyph_count` glyphs made from `digits`, labelled 1 for exactly one digit and 0 for anything else."""
    generator = _InkGenerator(digits, rng)
    probabilities = {
        generator.generate_single_digit: 0.52,
        generator.generate_digit_group: 0.23,
        generator.generate_wrong_split: 0.06,
        generator.generate_scribble: 0.07,
        generator.generate_straight_edges: 0.04,
        generator.generate_blot: 0.05,
        generator.generate_letter: 0.03,
    }
    functions = list(probabilities)
    indices = rng.choice(len(functions), glyph_count, p=list(probabilities.values()))
    return np.array([create_glyph(functions[index]()) for index in indices]), (indices == 0).astype(int)
