"""Finds the liver in a slice."""

from pathlib import Path

import cv2
import numpy as np

from rigkit import InputError, Pixels
from rigkit.kit.onnx import Model
from rigkit_devices.ct.arrays import Mask, Spacing
from rigkit_plugins.ct.preparation import get_pixel_size, warp_image

MODELS_DIRECTORY = Path(__file__).with_name("models")
LIVER_INPUT_SIDE = 160


class LiverFinder:
    """The liver network at `path`, by default the shipped one. Raises InputError if it is another model."""

    def __init__(self, path: Path | None = None) -> None:
        self._model = Model(path or MODELS_DIRECTORY / "liver.onnx")
        if [(name, tensor.shape) for name, tensor in self._model.inputs.items()] != [
            ("slices", (1, LIVER_INPUT_SIDE, LIVER_INPUT_SIDE))
        ]:
            raise InputError(f"{path}: not a network from `rigkit train ct --profile liver`.")

    def __call__(self, image: Pixels, spacing: Spacing = None) -> Mask:
        """Return the liver mask of the upright, windowed `image`."""
        size = np.array(image.shape[::-1])
        pixel_mm = get_pixel_size(image.shape, spacing)
        scale = pixel_mm * LIVER_INPUT_SIDE / (pixel_mm * size).max()
        matrix = np.column_stack([np.diag(scale), (LIVER_INPUT_SIDE - scale * size) / 2])
        logits = self._model.run(
            ["odds"], {"slices": warp_image(image, matrix, (LIVER_INPUT_SIDE, LIVER_INPUT_SIDE))[None]}
        )[0][0]
        return warp_image(logits, np.asarray(cv2.invertAffineTransform(matrix), float), tuple(size)) > 0
