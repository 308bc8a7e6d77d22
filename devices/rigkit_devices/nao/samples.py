"""Reads labelled images of single digits as patches of ink."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from rigkit import InputError, Pixels
from rigkit.kit.picture import ImageReader
from rigkit_devices.nao import mnist

_MAX_SIDE = 96


class DigitSamples(NamedTuple):
    inks: Sequence[Pixels]
    """From 0 for the background to 255, each of its own size."""
    labels: NDArray[np.integer]


def _extract_ink(image: Pixels) -> Pixels | None:
    """Return the ink from 0 to 255, whether it is dark on light or light on dark, or None if there is none."""
    scale = _MAX_SIDE / max(image.shape[:2])
    resized = np.atleast_3d(
        cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) if scale < 1 else image
    )
    # The background is the least-squares plane through the border pixels.
    rows, columns = np.indices(resized.shape[:2]) / _MAX_SIDE
    terms = np.stack([np.ones_like(rows), rows, columns], axis=-1)
    is_border = np.ones(resized.shape[:2], bool)
    is_border[2:-2, 2:-2] = False
    background = terms @ np.linalg.lstsq(terms[is_border], resized[is_border].astype(float))[0]
    contrast = np.abs(resized - background).max(axis=2)
    peak_contrast = np.percentile(contrast, 99.5)
    if peak_contrast < 15:
        return None
    ink = (np.clip((contrast / peak_contrast - 0.25) / 0.5, 0, 1) * 255).astype(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats((ink > 0).view(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    return np.asarray(ink * (areas >= 0.08 * areas[1:].max())[labels])


def _list_labelled_files(directory: Path, reader: ImageReader) -> list[tuple[Path, int]]:
    subdirectories = [directory / digit for digit in "0123456789" if (directory / digit).is_dir()]
    if subdirectories:
        return [(path, int(parent.name)) for parent in subdirectories for path in reader.group(parent)]
    labelled_files = []
    for path in reader.group(directory):
        match = re.match(r"(\d)(?!\d)", path.name)
        if match is None:
            raise InputError(
                f"{path}: which digit is it? Begin each name with its digit, or use directories named 0 to 9."
            )
        labelled_files.append((path, int(match[1])))
    return labelled_files


def read_samples(directory: Path, warn: Callable[[str], None]) -> DigitSamples:
    """Read MNIST's test set, subdirectories named 0 to 9, or files named like 7_a.png, from `directory`.

    `warn` is called for each image that is skipped. Raises InputError if a file has no label, or no image is usable.
    """
    if mnist.has_files(directory):
        images, mnist_labels = mnist.read_split(directory, "t10k")
        return DigitSamples(list(images), mnist_labels)
    reader = ImageReader()
    inks = []
    labels = []
    for path, label in _list_labelled_files(directory, reader):
        try:
            ink = _extract_ink(reader.load(path))
            if ink is None:
                raise InputError(f"{path}: there is no writing in it.")
        except InputError as error:
            warn(f"{error} It is skipped.")
        else:
            inks.append(ink)
            labels.append(label)
    if not inks:
        raise InputError(f"{directory} holds no image of a digit that can be read.")
    return DigitSamples(inks, np.array(labels))
