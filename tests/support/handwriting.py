"""Images of digits in OpenCV's own typeface, on which no network was trained."""

import cv2
import numpy as np


def render_sheet(text, pen=(30, 30, 40), paper=(235, 232, 225), size=(640, 480), height=60, spacing=1.0):
    """Return a noisy, unevenly lit RGB image of `text`, whose rows are separated by "/". `height` is in pixels."""
    image = np.full((size[1], size[0], 3), paper, np.uint8)
    rows = text.split("/")
    for row, digits in enumerate(rows):
        for column, digit in enumerate(digits):
            ink = np.zeros((200, 200), np.uint8)
            cv2.putText(ink, digit, (40, 150), cv2.FONT_HERSHEY_SIMPLEX, 4, 255, 1, cv2.LINE_AA)
            x, y, ink_width, ink_height = cv2.boundingRect(ink)
            scale = height / ink_height
            ink = ink[y : y + ink_height, x : x + ink_width]
            ink = cv2.resize(ink, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
            left = int(size[0] / 2 + (column - (len(digits) - 1) / 2) * spacing * height - ink.shape[1] / 2)
            top = int(size[1] / 2 + (row - (len(rows) - 1) / 2) * 1.7 * height - height / 2)
            patch = image[top : top + ink.shape[0], left : left + ink.shape[1]]
            patch[:] = patch + ink[..., None] / 255 * (np.array(pen) - patch)
    noise = np.random.default_rng(0).normal(0, 3, image.shape)
    return (image * np.linspace(0.6, 1, size[0])[:, None] + noise).clip(0, 255).astype(np.uint8)
