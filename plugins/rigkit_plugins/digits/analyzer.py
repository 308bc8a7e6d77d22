"""The `digits` analyzer."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Data, Image, Input, InputError, Output, Pixels, Text, Vector
from rigkit.kit.onnx import Model
from rigkit_plugins.digits.glyphs import SIDE, create_glyph
from rigkit_plugins.digits.recognition import Digit, recognize_digits

MODEL_DIRECTORY = Path(__file__).with_name("models")
_ANNOTATED_SIDE = 1280


class GlyphClassifier:
    """The ONNX model at `path`. Raises InputError unless it maps glyphs to `class_count` probabilities."""

    def __init__(self, path: Path, class_count: int) -> None:
        self._model = Model(path)
        self._class_count = class_count
        shapes = [[tensor.shape for tensor in group.values()] for group in (self._model.inputs, self._model.outputs)]
        if shapes != [[(None, SIDE, SIDE)], [(None, class_count)]] or "glyphs" not in self._model.inputs:
            raise InputError(f"{path}: not a network of {class_count} classes from `rigkit train digits`.")

    def classify_glyphs(self, glyphs: Pixels) -> Array:
        """Return a row of class probabilities for each of `glyphs`, (n, 28, 28)."""
        return np.asarray(self._model.run(list(self._model.outputs), {"glyphs": glyphs})[0], np.float64)

    def classify_inks(self, inks: Sequence[Pixels]) -> Array:
        """Return a row of class probabilities for each of `inks`, which have any size."""
        if not inks:
            return np.zeros((0, self._class_count))
        return self.classify_glyphs(np.array([create_glyph(ink) for ink in inks]))


def format_digits(digits: Sequence[Digit]) -> str:
    """Return the values of `digits` as text, with "/" between rows."""
    rows = itertools.groupby(digits, lambda digit: digit.row)
    return "/".join("".join(str(digit.value) for digit in row) for _, row in rows)


def annotate_image(image: Pixels, digits: Sequence[Digit]) -> Pixels:
    """Return `image` in RGB, scaled to 1280 pixels, with the box and value of each of `digits`."""
    scale = _ANNOTATED_SIDE / max(image.shape[:2])
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    canvas = cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    if canvas.ndim == 2:
        canvas = cv2.cvtColor(canvas, cv2.COLOR_GRAY2RGB)
    for digit in digits:
        x0, y0, x1, y1 = (round(edge * scale) for edge in digit.box)
        colour = (0, 140, 70) if digit.confidence >= 0.8 else (225, 110, 0)
        height = min(max((y1 - y0) // 2, 16), 44)
        top = y0 - 3 - height if y0 > height + 3 else y1 + 3
        cv2.rectangle(canvas, (x0 - 3, y0 - 3), (x1 + 2, y1 + 2), colour, 2)
        cv2.rectangle(canvas, (x0 - 4, top), (x0 - 4 + int(0.75 * height), top + height), colour, -1)
        origin = x0 - 3 + height // 12, top + int(0.85 * height)
        cv2.putText(
            canvas, str(digit.value), origin, cv2.FONT_HERSHEY_SIMPLEX, height / 32, (255, 255, 255), 1, cv2.LINE_AA
        )
    return np.asarray(canvas, np.uint8)


class Digits(Analyzer):
    """`text` has no spaces, a / between rows, and is empty if there is no writing. Boxes are x0, y0, x1, y1."""

    class Settings(rigkit.Settings):
        model: Literal["cnn", "bp"] | Path = Field("cnn", union_mode="left_to_right")
        """The paper's convolutional or 784-500-10 network, or an .onnx file from `rigkit train digits`."""
        whole: Path | None = None
        """Your own `whole` network, which distinguishes one digit from anything else."""

    settings: Settings
    inputs = {"image": Input(Image, "An image with handwritten digits, or none")}
    outputs = {
        "text": Output(Text, "The digits read", event=True),
        "digits": Output(Data, "Each one's value, confidence, box and row", event=True),
        "extent": Output(Vector, "Their bounding box, in fractions of the image. Zeros for none", event=True),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        model_path = settings.model if isinstance(settings.model, Path) else MODEL_DIRECTORY / f"{settings.model}.onnx"
        self.classifier = GlyphClassifier(model_path, 10)
        self._whole_classifier = GlyphClassifier(settings.whole or MODEL_DIRECTORY / "whole.onnx", 2)

    def analyze(self, image: Pixels) -> dict[str, object]:
        digits = recognize_digits(image, self.classifier.classify_inks, self._whole_classifier.classify_inks)
        boxes = np.array([digit.box for digit in digits] or [(0, 0, 0, 0)]) / np.tile(image.shape[1::-1], 2)
        return {
            "text": format_digits(digits),
            "digits": [digit._replace(confidence=round(digit.confidence, 4))._asdict() for digit in digits],
            "extent": np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)]).round(4),
            **({"annotated": annotate_image(image, digits)} if self.illustrates else {}),
        }
