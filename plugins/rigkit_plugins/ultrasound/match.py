"""Finds an anatomical template in a frame, by normalised cross-correlation."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Flag, Image, Input, InputError, Output, Pixels, Scalar
from rigkit.kit.picture import read_image
from rigkit_plugins.ultrasound.geometry import convert_to_gray

_TEMPLATE_WIDTH = 40
"""The template is downsampled to this width in pixels, which averages out its speckle."""
_MARGIN = _TEMPLATE_WIDTH // 5
"""How far the template may extend past each edge of the frame, in downsampled pixels."""


class _Peak(NamedTuple):
    score: float
    corners: Array
    """The template's top left and bottom right corners, as x and y in downsampled pixels."""


def _extract_structure(image: Pixels, scale: float) -> NDArray[np.float32]:
    """Return `image`, resized by `scale` and smoothed, less each row's mean: all frames have layers and attenuation."""
    size = [max(round(side * scale), 1) for side in image.shape[::-1]]
    resized = cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    smoothed = cv2.GaussianBlur(np.sqrt(resized), (0, 0), 1)
    return np.asarray(smoothed - smoothed.mean(axis=1, keepdims=True))


def _find_best_peak(frame: NDArray[np.float32], templates: list[NDArray[np.float32]]) -> _Peak | None:
    """Return the best match of the `templates` that fit in `frame`, or None if none fits."""
    padded = np.pad(frame, _MARGIN)
    best_peak = None
    for template in templates:
        if not np.less_equal(template.shape, padded.shape).all():
            continue
        scores = np.nan_to_num(cv2.matchTemplate(padded, template, cv2.TM_CCOEFF_NORMED))
        y, x = np.unravel_index(scores.argmax(), scores.shape)
        if best_peak is None or scores[y, x] > best_peak.score:
            # A parabola through three scores locates the peak between pixels.
            left, centre, right = np.pad(scores[y], 1, "edge")[x : x + 3]
            corner = np.array([x + (right - left) / max(2 * (2 * centre - left - right), 1e-6), y]) - _MARGIN
            best_peak = _Peak(float(centre), np.array([corner, corner + template.shape[::-1]]))
    return best_peak


class Match(Analyzer):
    """Correlates `template` with each frame. `matched` can replace `ultrasound.contact`'s `coupled` as the success."""

    class Settings(rigkit.Settings):
        template: Path
        """An image cropped from a frame, with the anatomy at its centre. It is at least half a frame wide."""
        scale: float = Field(1.0, ge=0.05, le=20)
        """Frame pixels per template pixel."""
        sizes: list[float] = Field([0.85, 0.92, 1.0, 1.08, 1.17], min_length=1, max_length=30)
        """The sizes of the anatomy to try, relative to the template."""
        least: float = Field(0.7, gt=0, le=1)
        """The minimum correlation for a match."""

    settings: Settings
    inputs = {"image": Input(Image, "A B-mode frame, with the probe at the top")}
    outputs = {
        "matched": Output(Flag, "The template is in the frame"),
        "score": Output(Scalar, "The best correlation", unit="1"),
        "offset": Output(Scalar, "From the frame's centre to the template's, in frame widths", unit="1"),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        template = convert_to_gray(read_image(settings.template))
        if min(template.shape) < 16 or not all(0.3 <= size <= 3 for size in settings.sizes):
            raise InputError("`template` must have at least 16 pixels per side, and `sizes` must be from 0.3 to 3.")
        self._frame_scale = _TEMPLATE_WIDTH / template.shape[1] / settings.scale
        self._templates = [
            _extract_structure(template, self._frame_scale * settings.scale * size) for size in settings.sizes
        ]
        if self._templates[0].std() < 1e-3:
            raise InputError(f"{settings.template} contains only horizontal layers, which would match anywhere.")

    def analyze(self, image: Pixels) -> dict[str, object]:
        frame = _extract_structure(convert_to_gray(image), self._frame_scale)
        peak = _find_best_peak(frame, self._templates)
        if peak is None:
            raise InputError("the template is larger than the frame. Set `scale`.")
        if peak.score < self.settings.least:
            return {"matched": False, "score": peak.score, "offset": 0.0, "box": None}
        relative_corners = peak.corners / frame.shape[::-1]
        return {
            "matched": True,
            "score": peak.score,
            "offset": float(relative_corners[:, 0].mean() - 0.5),
            "box": (relative_corners * image.shape[1::-1]).round(1).ravel(),
        }
