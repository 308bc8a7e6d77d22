"""The pipeline for one image: finds the digits, classifies them, and sorts them into reading order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rigkit import Array, InputError, Pixels
from rigkit_plugins.digits.blobs import Blob, find_blobs, get_slices
from rigkit_plugins.digits.filtering import Features, select_writing
from rigkit_plugins.digits.glyphs import rotate_ink
from rigkit_plugins.digits.ink import segment_strokes
from rigkit_plugins.digits.layout import estimate_row_angle, group_rows
from rigkit_plugins.digits.merging import merge_fragments
from rigkit_plugins.digits.splitting import split_touching_digits
from rigkit_plugins.digits.surfaces import Box, find_brightest_sheet

type Classifier = Callable[[Sequence[Pixels]], Array]
"""Returns a row of class probabilities for each patch of ink."""

MAX_DIGITS = 2000
_MAX_SIDE = 1280
_MIN_SIDE = 128
"""An image is scaled so that its sides lie between these, in pixels."""
_MAX_UPRIGHT_ANGLE = 0.2
"""The angle of the rows, rad, above which the digits may be rotated with them."""


class Digit(NamedTuple):
    value: int
    confidence: float
    box: Box
    row: int


def _detect_writing(image: Pixels, whole_classifier: Classifier, is_light_ink: bool = False) -> list[Features]:
    def score_inks(inks: Sequence[Pixels]) -> Array:
        return whole_classifier(inks)[:, 1]

    page = segment_strokes(image, is_light_ink)
    candidates = merge_fragments(find_blobs(page), score_inks)
    return select_writing(page, split_touching_digits(candidates, score_inks))


def _are_all_straight(detections: list[Features]) -> bool:
    return all(detection.is_straight for detection in detections)


def _find_digit_blobs(image: Pixels, whole_classifier: Classifier) -> list[Blob]:
    """Search for dark writing, then for light writing, then in one sheet, whose ruling may not span the image."""
    detections = _detect_writing(image, whole_classifier)
    if _are_all_straight(detections):
        light_detections = _detect_writing(image, whole_classifier, is_light_ink=True)
        if not (detections and _are_all_straight(light_detections)):
            detections = light_detections
    if detections:
        return [detection.candidate.blob for detection in detections]
    box = find_brightest_sheet(image)
    if box is None:
        return []
    detections = _detect_writing(image[get_slices(box)], whole_classifier)
    if _are_all_straight(detections):
        return []
    blobs = (detection.candidate.blob for detection in detections)
    return [blob._replace(x=blob.x + box[0], y=blob.y + box[1]) for blob in blobs]


def recognize_digits(image: Pixels, digit_classifier: Classifier, whole_classifier: Classifier) -> list[Digit]:
    """Return the digits in `image`, in reading order.

    `digit_classifier` has ten classes. Class 1 of `whole_classifier` is "exactly one digit". Raises InputError if there
    are more than MAX_DIGITS digits.
    """
    scale = min(_MAX_SIDE / max(image.shape[:2]), max(_MIN_SIDE / min(image.shape[:2]), 1.0))
    size = [max(round(side * scale), 32) for side in image.shape[1::-1]]
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    blobs = _find_digit_blobs(np.asarray(resized), whole_classifier)
    if not blobs:
        return []
    if len(blobs) > MAX_DIGITS:
        raise InputError(f"it shows more than the limit of {MAX_DIGITS:,} digits. Crop it into several images.")
    boxes = np.array([blob.box for blob in blobs], float)
    inks = [blob.ink for blob in blobs]
    angle = estimate_row_angle(boxes)
    probabilities = digit_classifier(inks)
    if abs(angle) > _MAX_UPRIGHT_ANGLE:
        rotated_inks = [rotate_ink(ink, angle) for ink in inks]
        rotated_probabilities = digit_classifier(rotated_inks)
        upright_score = probabilities.max(axis=1) @ whole_classifier(inks)[:, 1]
        rotated_score = rotated_probabilities.max(axis=1) @ whole_classifier(rotated_inks)[:, 1]
        if rotated_score > upright_score:
            probabilities = rotated_probabilities
    image_boxes = np.rint(boxes * np.tile(np.divide(image.shape[1::-1], size), 2)).astype(int).tolist()
    return [
        Digit(int(probabilities[index].argmax()), float(probabilities[index].max()), tuple(image_boxes[index]), row)
        for row, indices in enumerate(group_rows(boxes, angle))
        for index in indices
    ]
