"""Synthetic handwriting: each digit in the forms that people write it, with random distortion."""

import cv2
import numpy as np

from rigkit import Array, Pixels

# Spline control points, in a box about 6 wide and 10 high. "|" starts a new stroke, for a pen lift or a corner.
_FORMS = {
    0: ["3,0 .7,1.8 0,5.5 1,9.2 3,10 5.2,8.4 6,4.5 5,.9 2.6,0", "3.5,0 1,1.8 0,6 2.3,10 5.3,8 6,3.5 4.3,.5 1.8,1.4"],
    1: [
        "3,0 3,5 3,10",
        "1.4,2 3,0|3,0 3,5 3,10",
        "-.6,4.6 1.6,2.4 3.4,0|3.4,0 3.2,5 3,10",
        "1,2.2 3,0|3,0 3,10|.6,10 5.4,10",
        "-.8,4 3,0|3,0 3,9.8|-.6,10 6,9.7",
    ],
    2: [
        ".4,2.2 1.6,.4 3.6,0 5.2,1.8 4.4,5 0,10|0,10 3,9.8 6.4,9.8",
        ".6,1.8 2.8,0 5,1.6 4.4,6 2,9.6 .2,9.2 1,7.4 3.4,8.4 6.4,10",
        ".6,.8 3,0 5,.6 3.6,4.4 .4,9.4|.4,9.4 3,9.9 6.8,9.4",
        "1.8,3.4 .6,2 2.6,0 5,1.4 4.6,5.4 .4,10|.4,10 2.4,9.2 4.6,10 6.4,9.4",
    ],
    3: [
        ".6,1.2 2.8,0 5,1.4 4.4,3.6 2.2,4.8|2.2,4.8 4.8,5.4 5.8,7.6 3.6,9.9 .2,9",
        ".6,0 5.4,0|5.4,0 2.2,4.2|2.2,4.2 4.8,4.8 5.6,7.4 3.2,10 0,9",
    ],
    4: [
        "4.4,0 0,6.8|0,6.8 6.6,6.8|4.4,0 4.4,10",
        "1,0 .3,5.4|.3,5.4 6,5.4|4.8,.2 4.7,10",
        "3,0 0,6.6|0,6.6 6.6,6.4|4.2,3.4 4,10",
        ".6,0 .3,3.4 2,5.2 5,4|5.2,0 4.8,10",
        "2.6,0 .6,2.6 .6,5.4 3,6 6,5.2|4.2,2.6 3.4,10",
    ],
    5: [
        "1.3,0 .7,4.5|.7,4.5 3.2,3.8 5.5,5.8 5,8.8 2.6,10 0,8.9|1.3,0 5.8,0",
        "1.4,.2 .9,4.2|.9,4.2 3.6,4.4 5,7 3.2,9.8 .2,9.6|2.4,.8 6.8,-.2",
        "5.6,0 2,.4 1,3.4 4,5 5.2,7.8 3,10 0,9.2",
    ],
    6: ["4.8,0 2,1.6 .3,5.6 1,9.2 3.4,10 5.6,7.8 4.4,5.2 2,5.6 .5,7.4", "4,0 1.4,4 .5,8 2.6,10 5,8.2 4,5.8 .9,6.6"],
    7: [
        "0,.2 6,0|6,0 3.8,5 2.2,10",
        "0,.2 5.6,0|5.6,0 3.8,5 2.4,10|1.2,5.2 6.4,5",
        ".2,2.4 .3,0|.3,0 5.6,.1|5.6,.1 4.4,5 3.6,10",
        "0,.8 1.4,0 3.4,.5 5.6,0|5.6,0 4.8,5 4,10|2,5.4 7,5.2",
    ],
    8: [
        "5,1.4 3,0 .9,1.6 2,4.2 4.8,6.2 5.2,8.8 2.8,10 .5,8.4 1.8,5.6 4.4,3.4 5,1.2",
        "3,0 1,1.2 1.2,3.6 3,4.6 4.8,3.4 4.9,1 3,0|3,4.6 .5,6.2 .8,9 3,10 5.3,8.9 5.4,6.1 3,4.6",
        "4.4,.6 2.4,0 .8,2 3.6,5.4 4.8,8.2 2.8,10 .8,8.6 2.6,5 6,.8",
    ],
    9: [
        "5.2,1.2 3,0 .5,1.6 .9,4.3 3.2,4.6 5.3,2|5.3,.8 5.1,5 4.6,10",
        "5.3,1.6 3,0 .5,1.8 1.2,4.6 3.6,4.7 5.4,2.4|5.4,1.4 5.5,6 4.4,9.2 2.4,10 .4,8.8",
        "5.2,2.4 3.6,4.4 1,4 .8,1.4 3.2,0 5.3,1.6 4.6,5.6 2,10",
        "4.6,.6 3.4,0 1.6,1.2 1.8,2.7 3.3,2.4 4.6,1|4.6,.7 3.6,5.5 2.8,10",
    ],
}
_SPLINE_PARAMETERS = np.linspace(0, 1, 8)[:, None]


def interpolate_spline(points: Array) -> Array:
    """Return samples of the Catmull-Rom spline through `points`, (n, 2)."""
    padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
    p0, p1, p2, p3 = (padded[start : start + len(points) - 1, None] for start in range(4))
    t = _SPLINE_PARAMETERS
    spline = p1 + t / 2 * (p2 - p0 + t * (2 * p0 - 5 * p1 + 4 * p2 - p3 + t * (3 * (p1 - p2) + p3 - p0)))
    return np.asarray(spline.reshape(-1, 2))


def draw_polylines(polylines: list[Array], size: int, stroke_fraction: float) -> Pixels:
    """Return `polylines` as tightly cropped ink from 0 to 255.

    The longer side of their bounding box becomes `size` pixels, and the stroke width is `stroke_fraction` of that.
    """
    points = np.vstack(polylines)
    origin = points.min(axis=0)
    extent = np.ptp(points, axis=0)
    scale = size / max(extent.max(), 1e-9)
    thickness = max(round(stroke_fraction * size), 1)
    ink = np.zeros(np.ceil(extent[::-1] * scale).astype(int) + 2 * thickness + 2, np.uint8)
    fixed_point = [np.rint(16 * ((line - origin) * scale + thickness + 1)).astype(np.int32) for line in polylines]
    cv2.polylines(ink, fixed_point, False, 255, thickness, cv2.LINE_AA, shift=4)
    return ink


def render_digit(digit: int, rng: np.random.Generator, size: int = 64, stroke_fraction: float = 0.07) -> Pixels:
    """Return a random form of `digit` as ink. `size` and `stroke_fraction` are as for `draw_polylines`."""
    form = _FORMS[digit][rng.integers(len(_FORMS[digit]))]
    transform = np.array([[rng.uniform(0.5, 1.3), 0], [rng.normal(-0.08, 0.13), 1]])
    frequencies = rng.normal(0, 0.3, (2, 2))
    phases = rng.uniform(0, 2 * np.pi, 2)
    amplitudes = rng.normal(0, 0.45, 2)
    polylines = []
    for stroke in form.split("|"):
        points = np.array([point.split(",") for point in stroke.split()], float)
        points += amplitudes * np.sin(points @ frequencies + phases) + rng.normal(0, 0.14, points.shape)
        polylines.append(interpolate_spline(points) @ transform)
    return draw_polylines(polylines, size, stroke_fraction)
