"""Crops, flips and scales a device's image before any consumer, the recording included, receives it."""

from typing import Annotated, Literal, Self

import cv2
import numpy as np
from cv2.typing import MatLike
from pydantic import Field, model_validator

from rigkit import Image, Output, Pixels, Scalar
from rigkit.kit.stream import Refused, Stream

PixelCoordinate = Annotated[int, Field(ge=0, le=8192)]
ImageDimension = Annotated[int, Field(ge=2, le=8192)]
PixelSize = Annotated[float, Field(ge=1e-6, le=0.005)]
_FLIP_CODES = {"horizontal": 1, "vertical": 0, "both": -1}


class ImageStream(Stream):
    """A stream of images. Subclasses pass each image through `process_image`."""

    class Settings(Stream.Settings):
        crop: tuple[PixelCoordinate, PixelCoordinate, PixelCoordinate, PixelCoordinate] | None = None
        """The left, top, right and bottom of the region to keep, in the device's pixels. The rest is never recorded."""
        flip: Literal["none", "horizontal", "vertical", "both"] = "none"
        """Applied after the crop."""
        size: tuple[ImageDimension, ImageDimension] | None = None
        """The width and height to scale to, in pixels."""
        pixel: PixelSize | tuple[PixelSize, PixelSize] | None = None
        """The size, or the width and height, of the device's pixel in m. The image is resampled to square pixels."""
        grey: bool = False
        """Convert to greyscale."""
        frame: str = "camera"
        """The image's coordinate frame: `camera`, or `probe` for ultrasound."""

        @model_validator(mode="after")
        def _validate_geometry(self) -> Self:
            if self.crop and (self.crop[0] >= self.crop[2] or self.crop[1] >= self.crop[3]):
                raise ValueError("`crop` is [left, top, right, bottom], not a corner and a size")
            if self.size and self.pixel:
                raise ValueError("set `size` or `pixel`, not both")
            return self

    settings: Settings
    outputs = {"image": Output(Image, "The newest image", frame="camera")}
    default_rate = 25.0

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.outputs = {"image": Output(Image, "The newest image", frame=settings.frame)}
        self._initial_size: tuple[int, int] | None = None
        if settings.pixel is not None:
            self.outputs["pixel"] = Output(Scalar, "The size of the image's pixels", unit="m")
            self.notes = {"pixel": np.max(settings.pixel)}

    def process_image(self, raw_image: Pixels, is_bgr: bool = False) -> dict[str, object]:
        """Apply the settings to `raw_image`, which is grey, RGB or with `is_bgr` BGR, and return the outputs.

        Raises Refused if `crop` is set and does not fit, or if the image size has changed since the first image.
        """
        settings = self.settings
        image: MatLike = raw_image if settings.crop is None else self._crop_image(raw_image, *settings.crop)
        if image.ndim == 3 and (settings.grey or is_bgr):
            grey_conversion = cv2.COLOR_BGR2GRAY if is_bgr else cv2.COLOR_RGB2GRAY
            image = cv2.cvtColor(image, grey_conversion if settings.grey else cv2.COLOR_BGR2RGB)
        if settings.flip != "none":
            image = cv2.flip(image, _FLIP_CODES[settings.flip])
        height, width = image.shape[:2]
        target_size = settings.size
        pixel_output = {}
        if settings.pixel is not None:
            pixel_sizes = np.broadcast_to(settings.pixel, 2)
            square_pixel_size = float(pixel_sizes.max())
            pixel_output["pixel"] = square_pixel_size
            target_size = (
                max(round(width * pixel_sizes[0] / square_pixel_size), 1),
                max(round(height * pixel_sizes[1] / square_pixel_size), 1),
            )
        if target_size is not None and target_size != (width, height):
            image = cv2.resize(image, target_size, interpolation=cv2.INTER_AREA)
        return {"image": image, **pixel_output}

    def _crop_image(self, image: Pixels, left: int, top: int, right: int, bottom: int) -> Pixels:
        height, width = image.shape[:2]
        # At another screen size the crop would contain something else, such as the patient's name.
        self._initial_size = self._initial_size or (width, height)
        if self._initial_size != (width, height):
            raise Refused(f"the image size changed to {width} x {height}, so `crop` is no longer valid")
        if right > width or bottom > height:
            raise Refused(f"`crop` is {[left, top, right, bottom]}, but the images are {width} x {height}")
        return image[top:bottom, left:right]
