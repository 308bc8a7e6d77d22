"""Segments possible strokes: whatever is narrow, and darker or lighter than its background."""

from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from rigkit import Pixels
from rigkit_plugins.digits.ruled_lines import remove_ruled_lines

_DOWNSAMPLING = 4
_FLATTENED_GREY = 200
"""The grey level of a sheet after its shadows are removed."""
_MIN_CONTRAST = 11
_MAX_NOISE_CONTRAST = 45
"""Both are out of 255."""
_STROKE_THRESHOLD = 0.38
"""The fraction of the strongest nearby ink above which a pixel is part of a stroke."""


class Page(NamedTuple):
    """An image and its segmentation, all of one size."""

    image: MatLike
    """Smoothed, with shadows removed if it is all one sheet, and inverted if the writing is light."""
    ink: Pixels
    """Contrast against the background, out of 255."""
    stroke_mask: Pixels
    """1 where there is a stroke."""
    ruling_mask: Pixels | None
    """1 where a ruled line was removed. None if there are no ruled lines."""


def get_channel_maximum(image: MatLike) -> MatLike:
    """Return each pixel's maximum over the colour channels of `image`."""
    if image.ndim == 2:
        return image
    red, green, blue = cv2.split(image)
    return cv2.max(cv2.max(red, green), blue)


def _create_square_kernel(side: float) -> Pixels:
    return np.ones((int(side) | 1,) * 2, np.uint8)


def estimate_background(image: MatLike, kernel_size: float) -> MatLike:
    """Return `image` downsampled, without anything dark that is narrower than `kernel_size` pixels.

    Downsampling also evens out the halos of a camera's sharpening.
    """
    factor = max(min(image.shape[:2]) / 120, 2)
    downsampled = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return cv2.morphologyEx(downsampled, cv2.MORPH_CLOSE, _create_square_kernel(kernel_size / factor))


def _is_one_sheet(background: MatLike, ink: MatLike) -> bool:
    """Return whether there is little ink, and the background varies as one sheet does under shadows: not in hue."""
    colours = np.atleast_3d(background[::2, ::2]).astype(np.float32) + 1
    grey = colours.mean(axis=2, keepdims=True)
    hues = colours / grey
    is_sheet = (np.abs(hues - np.median(hues, axis=(0, 1))).max(axis=2) < 0.09) & (grey[..., 0] > 0.25 * grey.max())
    return bool(is_sheet.mean() > 0.97 and np.mean(ink > _MAX_NOISE_CONTRAST) < 0.12)


def _compute_contrast(image: MatLike, background: MatLike, is_light_ink: bool) -> MatLike:
    difference = get_channel_maximum(cv2.subtract(background, image))
    if is_light_ink:  # A blackboard's brightness says little about its illumination.
        return cv2.convertScaleAbs(difference, alpha=1.5)
    # Uneven illumination scales the contrast of dark ink with the paper's brightness.
    return cv2.divide(difference, cv2.max(get_channel_maximum(background), 40), scale=255)


def segment_strokes(image: Pixels, is_light_ink: bool) -> Page:
    """Segment the dark strokes in `image`, or with `is_light_ink` the light ones, such as chalk.

    Each colour channel is compared separately, so that any pen is visible on any paper.
    """
    size = image.shape[1::-1]
    kernel_size = max(min(image.shape[:2]) / 7, 45)
    smoothed = cv2.GaussianBlur(cv2.bitwise_not(image) if is_light_ink else image, (3, 3), 0)
    coarse_background = estimate_background(smoothed, kernel_size)
    background = cv2.resize(coarse_background, size)
    contrast = _compute_contrast(smoothed, background, is_light_ink)
    if not is_light_ink and _is_one_sheet(coarse_background, contrast[::_DOWNSAMPLING, ::_DOWNSAMPLING]):
        # The coarse background blurs a shadow's edge, which would leave a line of ink along it.
        sharp_background = cv2.morphologyEx(smoothed, cv2.MORPH_CLOSE, _create_square_kernel(kernel_size))
        contrast = _compute_contrast(smoothed, cv2.min(background, sharp_background), is_light_ink)
        dilated_background = cv2.resize(cv2.dilate(coarse_background, _create_square_kernel(3)), size)
        smoothed = cv2.divide(smoothed, cv2.min(sharp_background, dilated_background), scale=_FLATTENED_GREY)

    # Closing follows the peaks of the noise, which biases the contrast everywhere.
    coarse = cv2.resize(contrast, None, fx=1 / _DOWNSAMPLING, fy=1 / _DOWNSAMPLING, interpolation=cv2.INTER_AREA)
    bias_kernel = _create_square_kernel(kernel_size / _DOWNSAMPLING)
    bias = cv2.morphologyEx(cv2.blur(coarse, (3, 3)), cv2.MORPH_OPEN, bias_kernel)
    contrast = cv2.subtract(contrast, cv2.resize(bias, size))
    noise = np.median(cv2.absdiff(contrast[::8, 2::8], contrast[::8, :-2:8]))
    noise_floor = int(min(max(_MIN_CONTRAST, 7 * noise + 4), _MAX_NOISE_CONTRAST))
    ink, ruling_mask = remove_ruled_lines(np.asarray(contrast, np.uint8), noise_floor)

    pooled = cv2.dilate(ink, _create_square_kernel(_DOWNSAMPLING))[::_DOWNSAMPLING, ::_DOWNSAMPLING]
    peaks = cv2.dilate(pooled, _create_square_kernel(kernel_size / 3 / _DOWNSAMPLING))
    threshold = cv2.resize(np.maximum(peaks * _STROKE_THRESHOLD, noise_floor).astype(np.uint8), size)
    return Page(smoothed, ink, (ink > threshold).view(np.uint8), ruling_mask)
