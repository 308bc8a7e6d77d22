"""Renders a room's panorama and the cards that are shown in it."""

from collections.abc import Sequence

import cv2
import numpy as np

from rigkit import Pixels
from rigkit_devices.nao.strokes import interpolate_spline

PIXELS_PER_RADIAN = 400
"""Of the panorama, whose centre is straight ahead and level."""
PANORAMA_SPAN = (5.6, 3.4)
"""Its width and height, rad."""
PIXELS_PER_METRE = 1500
"""Of a card."""
_PEN_COLOURS = [(20, 20, 25), (20, 20, 25), (25, 45, 150), (170, 25, 35), (20, 105, 60)]
_BOOKSHELF, _POSTER, _BOX, _ELLIPSE, _CABLE = _OBJECT_TYPES = range(5)


def _sample_colour(rng: np.random.Generator) -> list[float]:
    return list(rng.uniform(30, 200) + rng.uniform(-45, 45, 3))


def _draw_object(panorama: Pixels, object_type: int, rng: np.random.Generator) -> None:
    panorama_height, panorama_width = panorama.shape[:2]
    x = int(rng.uniform(0, panorama_width))
    y = int(rng.normal(panorama_height / 2, 170))
    width, height = map(int, rng.uniform(25, 190, 2))
    right = x + width
    bottom = y + height
    if object_type == _BOOKSHELF:
        cv2.rectangle(panorama, (x, y), (right, bottom), list(rng.uniform(15, 70, 3)), -1)
        for book_left in range(x + 3, right - 10, 11):
            book_top = y + int(rng.uniform(0.1, 0.4) * height)
            cv2.rectangle(panorama, (book_left, book_top), (book_left + 8, bottom - 3), _sample_colour(rng), -1)
    elif object_type == _POSTER:
        texture = cv2.resize(rng.integers(0, 256, (5, 5, 3), np.uint8), (width, height))
        region = panorama[max(y, 0) : bottom, x:right]
        region[:] = texture[: len(region), : panorama_width - x]
        cv2.rectangle(panorama, (x, y), (right, bottom), _sample_colour(rng), int(rng.integers(2, 7)))
    elif object_type == _BOX:
        cv2.rectangle(panorama, (x, y), (right, bottom), _sample_colour(rng), -1)
    elif object_type == _ELLIPSE:
        cv2.ellipse(panorama, (x, y), (width // 4, height // 4), 0, 0, 360, _sample_colour(rng), -1, cv2.LINE_AA)
    elif object_type == _CABLE:
        control_points = np.array([x, y]) + np.cumsum(rng.normal((0, 70), 60, (5, 2)), axis=0)
        cable = interpolate_spline(control_points).astype(np.int32)
        cv2.polylines(panorama, [cable], False, list(rng.uniform(10, 70, 3)), int(rng.integers(1, 4)), cv2.LINE_AA)


def render_panorama(object_count: int, rng: np.random.Generator) -> Pixels:
    """Return an RGB image of walls and a floor, with `object_count` shelves, posters, boxes, ellipses and cables."""
    width, height = (round(angle * PIXELS_PER_RADIAN) for angle in PANORAMA_SPAN)
    panorama = np.empty((height, width, 3), np.uint8)
    cv2.rectangle(panorama, (0, 0), (width, height), list(rng.uniform(150, 200) + rng.uniform(-12, 12, 3)), -1)
    cv2.rectangle(panorama, (0, height // 2 + 90), (width, height), _sample_colour(rng), -1)
    for object_type in rng.integers(len(_OBJECT_TYPES), size=object_count):
        _draw_object(panorama, object_type, rng)
    return panorama


def render_card(inks: Sequence[Pixels], digit_height: float, rng: np.random.Generator) -> Pixels:
    """Return an RGB image of the digits `inks` in a row with a margin, each about `digit_height` m high."""
    size = digit_height * PIXELS_PER_METRE
    placements = []
    x = round(0.6 * size)
    for ink in inks:
        left, top, width, height = cv2.boundingRect((ink > 30).view(np.uint8))
        scale = size * rng.uniform(0.9, 1.1) / max(width, height)
        patch = cv2.resize(ink[top : top + height, left : left + width], None, fx=scale, fy=scale)
        placements.append((patch, x, round((1.05 + rng.uniform(-0.05, 0.05)) * size - len(patch) / 2)))
        x += patch.shape[1] + round(size * rng.uniform(0.12, 0.4))
    alpha = np.zeros((round(2.1 * size), x + round(0.4 * size), 1))
    for patch, x, y in placements:
        alpha[y : y + len(patch), x : x + patch.shape[1], 0] = patch / 255
    paper_colour = rng.uniform(215, 245) + rng.uniform(-8, 8, 3)
    pen_colour = _PEN_COLOURS[rng.integers(len(_PEN_COLOURS))]
    return np.asarray(paper_colour + alpha * (pen_colour - paper_colour), np.uint8)
