"""Inserts tracked frames into a voxel grid, and fills the holes between them."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigkit import Array, InputError, Pixels
from rigkit.kit.kernels import kernel
from rigkit_devices.plus.reconstruction import ReconstructionOptions
from rigkit_devices.plus.track import Mask

MAX_VOXELS = 200_000_000
MAX_GAP_VOXELS = 64
_MIN_WEIGHT = 1e-6
_MIN_REPLACEMENT_WEIGHT = 0.125
"""As in PLUS, MAXIMUM and LATEST apply only to the voxels that get at least this trilinear weight."""
_DIRECTIONS = np.array(
    sorted((step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)), key=np.count_nonzero)
)


class Grid(NamedTuple):
    """A volume. The axes of `voxels` and `has_data` are z, y, x. `origin` and `voxel_size` are x, y, z in metres."""

    voxels: Pixels
    has_data: Mask
    origin: Array
    voxel_size: Array

    @property
    def spacing(self) -> float:
        """The shortest edge of a voxel, in metres."""
        return float(self.voxel_size.min())


@kernel
def _insert_image(
    image: Pixels,
    mask: Mask,
    matrix: Array,
    sums: NDArray[np.float32],
    nearest_neighbour: bool,
    use_mean: bool,
    use_maximum: bool,
) -> None:
    """Distribute each pixel in `mask` over its eight voxels. With neither `use_` flag, the latest pixel is kept.

    `matrix` maps pixels to voxel indices. `sums` holds each voxel's weighted intensity and weight, and is padded at the
    upper end of each axis.
    """
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            if not mask[row, column]:
                continue
            intensity = image[row, column]
            x = matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 3]
            y = matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 3]
            z = matrix[2, 0] * column + matrix[2, 1] * row + matrix[2, 3]
            if nearest_neighbour:
                x = np.floor(x + 0.5)
                y = np.floor(y + 0.5)
                z = np.floor(z + 0.5)
            i = int(x)
            j = int(y)
            k = int(z)
            for dk in range(2):
                for dj in range(2):
                    row_weight = (z - k if dk else 1 + k - z) * (y - j if dj else 1 + j - y)
                    for di in range(2):
                        weight = row_weight * (x - i if di else 1 + i - x)
                        if use_mean:
                            sums[k + dk, j + dj, i + di, 0] += weight * intensity
                            sums[k + dk, j + dj, i + di, 1] += weight
                        elif weight >= _MIN_REPLACEMENT_WEIGHT - _MIN_WEIGHT:
                            if not use_maximum or intensity > sums[k + dk, j + dj, i + di, 0]:
                                sums[k + dk, j + dj, i + di, 0] = intensity
                            sums[k + dk, j + dj, i + di, 1] = 1


@kernel
def _count_steps_to_data(
    has_data: Mask, z: int, y: int, x: int, step: NDArray[np.int64], sign: int, max_steps: int
) -> int:
    """Return the number of steps to the first voxel with data, or 0 if there is none within `max_steps`."""
    for step_count in range(1, max_steps + 1):
        distance = sign * step_count
        k = z + distance * step[0]
        j = y + distance * step[1]
        i = x + distance * step[2]
        if not (0 <= k < has_data.shape[0] and 0 <= j < has_data.shape[1] and 0 <= i < has_data.shape[2]):
            return 0
        if has_data[k, j, i]:
            return step_count
    return 0


@kernel
def _fill_holes(
    voxels: Pixels, has_data: Mask, candidates: Mask, directions: NDArray[np.int64], step_lengths: Array
) -> None:
    """Interpolate each empty candidate along the shortest line with data at both ends, or clear it in `candidates`.

    `step_lengths` has one entry per direction, as a fraction of the longest line that is allowed.
    """
    for z in range(has_data.shape[0]):
        for y in range(has_data.shape[1]):
            for x in range(has_data.shape[2]):
                if has_data[z, y, x] or not candidates[z, y, x]:
                    continue
                candidates[z, y, x] = False
                length_limit = 1 + 1e-9
                for index in range(len(directions)):
                    step = directions[index]
                    max_steps = int(length_limit / step_lengths[index])
                    forward = _count_steps_to_data(has_data, z, y, x, step, 1, max_steps - 1)
                    backward = _count_steps_to_data(has_data, z, y, x, step, -1, max_steps - forward) if forward else 0
                    if backward:
                        end = voxels[z + forward * step[0], y + forward * step[1], x + forward * step[2]]
                        start = voxels[z - backward * step[0], y - backward * step[1], x - backward * step[2]]
                        voxels[z, y, x] = (end * backward + start * forward) / (forward + backward) + 0.5
                        candidates[z, y, x] = True
                        length_limit = (forward + backward) * step_lengths[index] - 1e-9


def compute_bounds(matrices: Array, size: tuple[int, int]) -> Array:
    """Return the minimum and maximum corner of the box around images of `size` (width, height) under `matrices`."""
    corners = matrices[:, :3] @ np.array([(x, y, 0, 1) for x in (0, size[0] - 1) for y in (0, size[1] - 1)]).T
    return np.array([corners.min(axis=(0, 2)), corners.max(axis=(0, 2))])


def compound_images(
    images: Iterable[Pixels], matrices: Array, mask: Mask, voxel_size: Array, options: ReconstructionOptions
) -> Grid:
    """Insert the pixels in `mask` of each greyscale image, which its matrix maps to metres.

    `voxel_size` is x, y, z in metres. `options` gives the interpolation, compounding mode and rejection threshold.
    Raises InputError if the volume would exceed MAX_VOXELS.
    """
    origin, far_corner = compute_bounds(matrices, (mask.shape[1], mask.shape[0]))
    # Nearest-neighbour insertion can round up. The small margin keeps a last plane that lies exactly on the grid.
    margin = 1e-6 + (0.5 if options.nearest_neighbour else 0)
    voxel_counts = np.floor((far_corner - origin) / voxel_size + margin) + 1
    if not voxel_counts.prod() <= MAX_VOXELS:
        extent = " x ".join(f"{length:.3g}" for length in far_corner - origin)
        raise InputError(f"a volume of {extent} m exceeds the limit of {MAX_VOXELS:,} voxels. Set a larger `spacing`.")
    shape = voxel_counts[::-1].astype(int)
    sums = np.zeros((*(shape + 2), 2), np.float32)
    mask = np.array(mask, order="C")
    for image, matrix in zip(images, matrices, strict=True):
        _insert_image(
            np.array(image, order="C"),
            mask & (image >= options.rejection_threshold) if options.rejection_threshold else mask,
            (matrix[:3] - np.outer(origin, (0, 0, 0, 1))) / voxel_size[:, None],
            sums,
            options.nearest_neighbour,
            options.compounding_mode == "MEAN",
            options.compounding_mode == "MAXIMUM",
        )
    voxels = np.zeros(shape, np.uint8)
    has_data = np.zeros(shape, bool)
    for z, layer in enumerate(sums[:-2, :-2, :-2]):
        has_data[z] = layer[..., 1] > _MIN_WEIGHT
        voxels[z] = np.rint(layer[..., 0] / layer[..., 1].clip(_MIN_WEIGHT)).clip(0, 255) * has_data[z]
    return Grid(voxels, has_data, origin, voxel_size)


def fill_holes(grid: Grid, max_gap_voxels: Array) -> None:
    """Fill, in place, the gaps in `grid` of up to `max_gap_voxels` along x, y and z, at most MAX_GAP_VOXELS."""
    from scipy import ndimage

    max_gaps = max_gap_voxels[::-1].clip(max=MAX_GAP_VOXELS)
    if max_gaps.max() < 2:
        return
    candidates = ndimage.maximum_filter(grid.has_data, 2 * (max_gaps / 2).astype(int) + 1)
    _fill_holes(grid.voxels, grid.has_data, candidates, _DIRECTIONS, np.linalg.norm(_DIRECTIONS / max_gaps, axis=1))
    grid.has_data[...] |= candidates
