"""A CT scan, its slices, and where they lie in the patient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rigkit import Array, Grid, InputError, Pixels
from rigkit_devices.ct.arrays import HuArray, Spacing
from rigkit_devices.ct.window import SOFT_TISSUE, apply_window, invert_window

MAX_SIDE = 4096
MAX_VOXELS = 2**30
AIR_HU = -1024
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
MAX_GAP_RATIO = 1.5
"""Slices are missing where a gap exceeds this multiple of the slice interval."""


class Ct(Grid):
    """One axial slice, in the file's own rows and columns. `rigkit analyze` passes a whole `Scan` instead."""


class Slice(NamedTuple):
    """One slice of a scan. The fields after `values` are the keys of a sensor's `place` output."""

    values: HuArray
    hounsfield: bool = True
    """Otherwise the values are an image's grey levels."""
    frame: Any = None
    """Four rows in RAS mm: the step to the next column, that to the next row, the slice's thickness as a vector (zeros
    if unknown), and the first pixel's centre. None for an image."""
    number: int = 0
    of: int = 1
    synthetic: bool = False
    anatomy: bool = True
    """False for a map of something else, such as perfusion."""

    @property
    def place(self) -> dict[str, Any]:
        """Every field except `values`, as a sensor sends it."""
        return dict(zip(self._fields[1:], self[1:], strict=True))

    @property
    def spacing(self) -> Spacing:
        """A pixel's width and height in mm."""
        return None if self.frame is None else tuple(np.linalg.norm(self.frame[:2], axis=1).tolist())

    def drop_values(self) -> Slice:
        """Return a copy whose `values` have the same shape and take no memory."""
        return self._replace(values=np.broadcast_to(np.int16(0), self.values.shape))

    def to_image(self, window: tuple[float, float] = SOFT_TISSUE) -> Pixels:
        """Return the slice in the soft-tissue window. `window` is the window that an image file was saved in."""
        return apply_window(self.values if self.hounsfield else invert_window(self.values, window))

    def _get_orientation(self) -> tuple[bool, int, int]:
        if self.frame is None:
            return False, 1, 1
        is_transposed = abs(self.frame[0][0]) < abs(self.frame[0][1])
        return (
            is_transposed,
            1 if self.frame[1 - is_transposed][1] < 0 else -1,
            1 if self.frame[is_transposed][0] < 0 else -1,
        )

    def to_upright[Value: np.generic](self, array: NDArray[Value]) -> NDArray[Value]:
        """Orient `array`, shaped like `values`, for viewing: anterior at the top, the patient's right on the left."""
        is_transposed, row_step, column_step = self._get_orientation()
        return np.ascontiguousarray((array.T if is_transposed else array)[::row_step, ::column_step])

    def to_stored[Value: np.generic](self, array: NDArray[Value]) -> NDArray[Value]:
        """The inverse of `to_upright`."""
        is_transposed, row_step, column_step = self._get_orientation()
        return np.ascontiguousarray(
            array[::row_step, ::column_step].T if is_transposed else array[::row_step, ::column_step]
        )

    @property
    def upright_shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[:: -1 if self._get_orientation()[0] else 1])

    @property
    def upright_spacing(self) -> Spacing:
        spacing = self.spacing
        return spacing[::-1] if spacing and self._get_orientation()[0] else spacing

    def to_upright_box(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        """The inverse of `to_stored_box`."""
        x0, y0, x1, y1 = box
        return self._flip_box((y0, x0, y1, x1) if self._get_orientation()[0] else box)

    def to_stored_box(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        """Convert the upright `box` (x0, y0, x1, y1) to the file's pixel coordinates."""
        x0, y0, x1, y1 = self._flip_box(box)
        return (y0, x0, y1, x1) if self._get_orientation()[0] else (x0, y0, x1, y1)

    def _flip_box(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        _, row_step, column_step = self._get_orientation()
        height, width = self.upright_shape
        x0, x1 = (box[0], box[2]) if column_step > 0 else (width - box[2], width - box[0])
        y0, y1 = (box[1], box[3]) if row_step > 0 else (height - box[3], height - box[1])
        return x0, y0, x1, y1


@dataclass
class Scan:
    """A volume or a single image, with its geometry."""

    values: HuArray
    """Indexed by slice, row and column."""
    hounsfield: bool = True
    frames: Array | None = None
    """Each slice's `Slice.frame`."""
    write_mask: Callable[[NDArray[np.unsignedinteger], Path], None] | None = None
    """Saves a mask shaped like `values` as NIfTI, in the scan's geometry."""
    warnings: list[str] = field(default_factory=list)
    """They omit the scan's path, which may name the patient."""
    anatomy: bool = True

    def iter_slices(self) -> Iterator[Slice]:
        """Yield the slices in order."""
        for number, values in enumerate(self.values):
            frame = None if self.frames is None else self.frames[number].tolist()
            yield Slice(values, self.hounsfield, frame, number, len(self.values), anatomy=self.anatomy)


def allocate_volume(shape: tuple[int, ...], path: Path) -> NDArray[np.int16]:
    """Return an uninitialised volume. Raises InputError, which names `path`, if `shape` is empty or too large."""
    if max(shape[1:]) > MAX_SIDE or prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{path}: {' x '.join(map(str, shape))} voxels is past the limit of {MAX_SIDE} a side and 2^30 in all."
        )
    if min(shape) < 1:
        raise InputError(f"{path}: it holds no voxels.")
    return np.empty(shape, np.int16)


def round_hounsfield(values: NDArray[np.number]) -> NDArray[np.number]:
    """Round `values` to integers in the range of int16. NaN becomes air."""
    if values.dtype == np.int16:
        return values
    return np.asarray(np.rint(np.nan_to_num(values, nan=AIR_HU).clip(-32768.0, 32767.0)))


def has_hounsfield_range(values: NDArray[np.int16]) -> bool:
    """Return whether `values` include fat or air, and soft tissue, as any CT of a body does."""
    return bool(values.min() <= -30 and values.max() >= 30)


def count_gaps(frames: ArrayLike) -> int:
    """Count the pairs of consecutive slices with missing slices between them. `frames` holds each `Slice.frame`."""
    geometry = np.asarray(frames)
    thicknesses = (geometry[1:, 2] + geometry[:-1, 2]) / 2
    offsets = np.diff(geometry[:, 3], axis=0)
    return int((np.abs(np.vecdot(offsets, thicknesses)) > MAX_GAP_RATIO * np.vecdot(thicknesses, thicknesses)).sum())
