"""Statistics of an image's exposure and focus."""

import cv2

from rigkit import Analyzer, Image, Input, Output, Pixels, Scalar


class ImageStats(Analyzer):
    """All three outputs are in grey levels, from 0 to 255."""

    inputs = {"image": Input(Image, "Any image")}
    outputs = {
        "brightness": Output(Scalar, "Mean grey level"),
        "contrast": Output(Scalar, "Standard deviation of the grey level"),
        "sharpness": Output(Scalar, "Standard deviation of the Laplacian"),
    }

    def reset(self, seed: int) -> None:
        self._image_count = 0
        self._brightness_sum = 0.0

    def analyze(self, image: Pixels) -> dict[str, float]:
        grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        brightness, contrast = (value.item() for value in cv2.meanStdDev(grey))
        self._image_count += 1
        self._brightness_sum += brightness
        return {
            "width": grey.shape[1],
            "height": grey.shape[0],
            "brightness": brightness,
            "contrast": contrast,
            "sharpness": cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item(),
        }

    def metrics(self) -> dict[str, float | None]:
        return {
            "pictures": self._image_count,
            "brightness_mean": self._brightness_sum / self._image_count if self._image_count else None,
        }
