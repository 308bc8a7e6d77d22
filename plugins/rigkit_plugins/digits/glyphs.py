"""Normalizes a patch of ink to the networks' input: MNIST's 28 x 28 format."""

import cv2
import numpy as np
from cv2.typing import MatLike

from rigkit import Pixels

SIDE = 28
_DIGIT_SIDE = 20
_SUPERSAMPLING = 3
_MNIST_STROKE_WIDTH = 2.2
"""MNIST's typical stroke width, in its pixels. Thinner strokes are dilated to it."""


def measure_stroke_width(ink: MatLike) -> float:
    """Return twice the area divided by the perimeter, in pixels, for `ink` from 0 to 255."""
    padded = cv2.copyMakeBorder(ink, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    # The L1 length overestimates a perimeter of any direction by 4 / pi on average.
    perimeter = cv2.norm(padded[1:], padded[:-1], cv2.NORM_L1) + cv2.norm(padded[:, 1:], padded[:, :-1], cv2.NORM_L1)
    return float(2 * cv2.sumElems(ink)[0] / max(perimeter * np.pi / 4, 1))


def crop_ink(ink: MatLike) -> Pixels:
    """Return `ink` cropped to the bounding box of its strokes."""
    x, y, width, height = cv2.boundingRect((ink > 64).view(np.uint8))
    return np.asarray(ink[y : y + height, x : x + width])


def rotate_ink(ink: MatLike, angle: float) -> Pixels:
    """Return `ink` rotated anticlockwise by `angle`, in radians, and cropped."""
    height, width = ink.shape
    side = int(np.hypot(height, width)) + 2
    matrix = np.asarray(cv2.getRotationMatrix2D((width / 2, height / 2), np.degrees(angle), 1), np.float64)
    matrix[:, 2] += (side - width) / 2, (side - height) / 2
    return crop_ink(cv2.warpAffine(ink, matrix, (side, side)))


def create_glyph(ink: MatLike) -> Pixels:
    """Return `ink` scaled to fit 20 x 20 pixels, with its centroid at the centre of 28 x 28."""
    ink = crop_ink(ink)
    if not ink.size:
        return np.zeros((SIDE, SIDE), np.uint8)
    stroke_width = measure_stroke_width(ink) * _DIGIT_SIDE / max(ink.shape)
    radius = max(round((_MNIST_STROKE_WIDTH - stroke_width) * _SUPERSAMPLING / 2), 0)
    scale = (_DIGIT_SIDE * _SUPERSAMPLING - 2 * radius) / max(ink.shape)
    size = [max(round(side * scale), 1) for side in ink.shape[::-1]]
    supersampled = cv2.resize(ink, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    if radius:
        supersampled = cv2.copyMakeBorder(supersampled, radius, radius, radius, radius, cv2.BORDER_CONSTANT)
        supersampled = cv2.dilate(supersampled, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2))
    # Restore the intensity of a hairline that downsampling averaged to grey.
    supersampled = cv2.convertScaleAbs(supersampled, alpha=1 / min(max(stroke_width * _SUPERSAMPLING * 0.7, 0.2), 1))
    moments = cv2.moments(supersampled)
    centre = SIDE * _SUPERSAMPLING / 2 + 1
    shift = [round(centre - moments[name] / max(moments["m00"], 1)) for name in ("m10", "m01")]
    matrix = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float32)
    centred = cv2.warpAffine(supersampled, matrix, (SIDE * _SUPERSAMPLING,) * 2, flags=cv2.INTER_NEAREST)
    return np.asarray(cv2.resize(centred, (SIDE, SIDE), interpolation=cv2.INTER_AREA), np.uint8)
