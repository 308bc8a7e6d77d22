"""Reads an image as a viewer displays it: upright, on white, in 8 bits."""

import warnings
from pathlib import Path

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from rigkit import InputError, Pixels
from rigkit.kit.reader import Reader

MAX_PIXELS = 80_000_000
_FORMATS = {"PNG": (".png",), "JPEG": (".jpg", ".jpeg"), "BMP": (".bmp",), "TIFF": (".tif", ".tiff")}
_FORMATS |= {"WEBP": (".webp",), "GIF": (".gif",), "PPM": (".pgm", ".ppm"), "HEIF": (".heic", ".heif")}
pi_heif.register_heif_opener()


def _convert_to_pixels(image: Image.Image) -> Pixels:
    if image.mode == "F":
        raise ValueError("its pixels are floats, which have no fixed range")
    if image.mode.startswith("I"):
        return np.array(np.asarray(image).clip(0, 65535) >> 8, np.uint8)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert(mode))


def read_image(path: Path, only_8_bits: bool = False) -> Pixels:
    """Return the image at `path` as grey (height, width) or RGB (height, width, 3).

    A 16-bit image is reduced to its upper 8 bits, or rejected if `only_8_bits`. Raises InputError if the file cannot
    be read, has an unsupported format, or exceeds MAX_PIXELS.
    """
    size_error = InputError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=list(_FORMATS)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise size_error
            if only_8_bits and image.mode.startswith("I"):
                raise ValueError("it has 16 bits a pixel, with no stated scale. Save it with 8")
            return _convert_to_pixels(ImageOps.exif_transpose(image))
    except Image.DecompressionBombError:
        raise size_error from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: not a picture in one of the formats {', '.join(_FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: the image cannot be read: {cause}.") from error


def convert_for_display(values: NDArray[np.integer | np.floating]) -> Pixels:
    """Return 8-bit `values` unchanged. Scale any others so that the 2nd to 98th percentiles span 0 to 255."""
    if values.dtype == np.uint8:
        return np.asarray(values)
    return np.asarray(np.interp(values, np.percentile(values, (2, 98)), (0, 255)), np.uint8)


class ImageReader(Reader):
    """Loads image files with `read_image`."""

    suffixes = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)

    def load(self, path: Path) -> Pixels:
        return read_image(path)
