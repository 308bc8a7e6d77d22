"""Draws outlines, boxes and captions over a slice."""

import textwrap
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from rigkit import Pixels
from rigkit_devices.ct.arrays import Mask, Spacing
from rigkit_plugins.ct.example import Box
from rigkit_plugins.ct.preparation import get_pixel_size

_IMAGE_SIDE = 768
_LINE_HEIGHT = 16
_OUTLINE_COLOR = (255, 70, 50)
_BOX_COLOR = (255, 215, 0)


def draw_overlay(
    image: Pixels, spacing: Spacing, mask: Mask, boxes: Iterable[tuple[Box, str]], caption: str = ""
) -> Pixels:
    """Return `image` in RGB with square pixels, showing the outline of `mask`, labelled `boxes` and `caption`."""
    extent = get_pixel_size(image.shape, spacing) * image.shape[::-1]
    size: Any = np.maximum(np.rint(extent * _IMAGE_SIDE / extent.max()), 1).astype(int)
    rgb = cv2.cvtColor(cv2.resize(image, size, interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2RGB)
    edges = cv2.findContours(cv2.resize(mask.view(np.uint8), size), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    cv2.drawContours(rgb, edges, -1, _OUTLINE_COLOR, 1, cv2.LINE_AA)
    lines = textwrap.wrap(caption, max(int(size[0] / 6.6), 1))
    canvas = Image.fromarray(np.pad(rgb, ((0, _LINE_HEIGHT * len(lines) + 8 * bool(lines)), (0, 0), (0, 0))))
    draw = ImageDraw.Draw(canvas)
    for box, text in boxes:
        x0, y0, x1, y1 = (np.array(box) * np.tile(size / image.shape[::-1], 2) + (-3, -3, 3, 3)).tolist()
        draw.rectangle((x0, y0, x1, y1), outline=_BOX_COLOR)
        draw.text((x0, max(y0 - _LINE_HEIGHT, 0)), text, _BOX_COLOR, font_size=13, stroke_width=1, stroke_fill="black")
    for number, line in enumerate(lines):
        draw.text((6, size[1] + 3 + _LINE_HEIGHT * number), line, "#d0d0d0", font_size=13)
    return np.asarray(canvas)
