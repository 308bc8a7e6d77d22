"""Estimates from a B-mode frame which fraction of the probe's face is acoustically coupled to tissue."""

from typing import Annotated, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

import rigkit
from rigkit import Analyzer, Flag, Image, Input, InputError, Output, Pixels, Scalar
from rigkit_plugins.ultrasound.geometry import convert_to_gray, extract_scan_lines

MIN_COUPLED_ROUGHNESS = 0.08
_CELL_GRID_SIZE = (64, 36)
"""Columns and rows."""
_DEPTH_FRACTION = 0.45
"""The fraction of the depth that is analyzed. Bone or gas often shadows what is deeper."""
_MIN_FRAME_SIDE = 32
PixelIndex = Annotated[int, Field(ge=0)]


def compute_roughness(scan_lines: Pixels) -> NDArray[np.floating]:
    """Return the lateral contrast of each of 60 strips of `scan_lines`, as a fraction of its brightness."""
    near_field = scan_lines[: max(int(len(scan_lines) * _DEPTH_FRACTION), 1)].astype(np.float32)
    cells = cv2.resize(near_field, _CELL_GRID_SIZE, interpolation=cv2.INTER_AREA)[1:, 1:-1]
    difference = np.abs(cells[:, 2:] - cells[:, :-2])
    brightness = (cells[:, 2:] + cells[:, :-2]) / 2
    # Nearly black cells are mostly noise, and nearly white ones are clipped.
    weight = np.minimum(brightness, 60) * np.clip((220 - brightness) / 40, 0, 1)
    ratio = (difference * weight).sum(axis=0) / np.maximum(((brightness + 20) * weight).sum(axis=0), 1)
    return np.asarray(cv2.blur(ratio[None], (3, 1))[0])


class Contact(Analyzer):
    """Detects coupling from the contrast between neighbouring scan lines.

    In air every scan line shows the same echoes of the lens, at any brightness. In tissue, neighbouring lines differ.
    """

    class Settings(rigkit.Settings):
        region: tuple[PixelIndex, PixelIndex, PixelIndex, PixelIndex] | None = None
        """For a screen capture: x0, y0, x1 and y1 of the frame, in pixels. By default, the largest bright region."""
        least: float = Field(0.9, gt=0, le=1)
        """The minimum coupled fraction of the face for the output `coupled`."""
        roughness: float = Field(MIN_COUPLED_ROUGHNESS, gt=0, le=1)
        """The minimum difference between a coupled line and its neighbours, as a fraction of its brightness."""

        @model_validator(mode="after")
        def _validate_region(self) -> Self:
            if self.region and min(self.region[2] - self.region[0], self.region[3] - self.region[1]) < _MIN_FRAME_SIDE:
                raise ValueError(f"`region` must be [x0, y0, x1, y1], with at least {_MIN_FRAME_SIDE} pixels per side")
            return self

    settings: Settings
    inputs = {"image": Input(Image, "A B-mode frame, with the probe at the top")}
    outputs = {
        "coupled": Output(Flag, "The probe is coupled"),
        "fraction": Output(Scalar, "The coupled fraction of the face"),
    }

    def analyze(self, image: Pixels) -> dict[str, float]:
        settings = self.settings
        height, width = image.shape[:2]
        x0, y0, x1, y1 = settings.region or (0, 0, width, height)
        if x1 > width or y1 > height:
            raise InputError(f"`region` {[x0, y0, x1, y1]} does not fit in an image of {width} x {height} pixels.")
        if min(width, height) < _MIN_FRAME_SIDE:
            raise InputError(f"the image is {width} x {height} pixels, and needs at least {_MIN_FRAME_SIDE} per side.")
        scan_lines = extract_scan_lines(convert_to_gray(image[y0:y1, x0:x1]), is_cropped=settings.region is not None)
        fraction = float(np.mean(compute_roughness(scan_lines) >= settings.roughness))
        return {"coupled": fraction >= settings.least, "fraction": fraction}
