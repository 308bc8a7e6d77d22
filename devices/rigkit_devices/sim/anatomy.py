"""The tissue under the skin, as echo strength in decibels. It is fixed in the body's frame. Metres."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from rigkit.kit import pose as p
from rigkit.kit.kernels import inline_kernel

VOXEL = (0.00028, 0.00028, 0.00016)
TILE = (128, 64, 128)
"""Powers of two. The speckle repeats after this many voxels."""
_PULSE_WIDTHS = (0.0004, 0.0006, 0.00014)
"""The standard deviation of the pulse along x, y and z."""
LAYER_STEP = 0.0001
FASCIA_DEPTH = 0.008
"""The depth at which skin and fat end."""
ORGAN_CENTRE = (0.008, 0.0, -0.037)
"""Relative to the body's highest point."""
ORGAN_RADII = (0.015, 0.024, 0.011)
RIB_X = -0.017
RIB_DEPTH = 0.018
RIB_RADIUS = 0.005
RIB_SPACING = 0.06
_VERTEBRA = (0.0, 0.016, 0.0035, 0.004), (0.008, 0.031, 0.006, 0.004), (0.022, 0.041, 0.005, 0.003)
"""Ellipses: lateral offset, depth, and the two half-axes."""
BONE_ATTENUATION = 30_000.0
"""dB for each metre of bone that the pulse crosses."""


def generate_speckle(rng: np.random.Generator) -> NDArray[np.int8]:
    """Return a tile of fully developed speckle in whole dB: blurred complex noise, whose envelope is Rayleigh."""
    spectrum = rng.standard_normal((*TILE, 2), np.float32).view(np.complex64)[..., 0]
    for axis, (voxel_count, voxel, pulse_width) in enumerate(zip(TILE, VOXEL, _PULSE_WIDTHS, strict=True)):
        blur = np.exp(-2 * (np.pi * pulse_width * np.fft.fftfreq(voxel_count, voxel)) ** 2).astype(np.float32)
        spectrum *= blur.reshape([-1 if dimension == axis else 1 for dimension in range(3)])
    power = np.abs(np.fft.ifftn(spectrum)) ** 2
    return np.asarray(np.rint(10 * np.log10(power / power.mean() + 0.01)), np.int8)


def compute_layer_echoes() -> NDArray[np.float32]:
    """Return the echo in dB every LAYER_STEP of depth: skin, fat, fascia, striped muscle, fascia, tissue."""
    depths_mm = np.arange(0, 0.03, LAYER_STEP) * 1000
    level = np.interp(depths_mm, [0, 1.5, 2.3, 7.5, 8.5, 22, 23], [15, 13, -1, -3, 0, -1, 0])
    fascia = (FASCIA_DEPTH * 1000, 0.45, 17)
    for depth, width, strength in ((4.6, 0.3, 5), fascia, (11, 0.3, 7), (14, 0.3, 6), (22.5, 0.5, 14)):
        level += strength * np.exp(-(((depths_mm - depth) / width) ** 2))
    return level.astype(np.float32)


@inline_kernel
def sample_speckle(tile: NDArray[np.int8], point: p.Vec) -> float:
    """Return the speckle of `tile` at `point` in the body's frame, dB."""
    # The metre that is added keeps the coordinates positive, where int() rounds down.
    i = int((point[0] + 1) * (1 / VOXEL[0]))
    j = int((point[1] + 1) * (1 / VOXEL[1]))
    k = int((point[2] + 1) * (1 / VOXEL[2]))
    # Each repeat along x is shifted in z, so that no pattern shows twice in a row of one frame.
    return float(tile[i & (TILE[0] - 1), j & (TILE[1] - 1), (k + 53 * (i // TILE[0])) & (TILE[2] - 1)])


@inline_kernel
def sample_organ(point: p.Vec, body_height: float) -> tuple[float, bool]:
    """Return the echo at `point` of a dark organ and its bright capsule, dB, and whether `point` is inside it."""
    x = (point[0] - ORGAN_CENTRE[0]) * (1 / ORGAN_RADII[0])
    y = (point[1] - ORGAN_CENTRE[1]) * (1 / ORGAN_RADII[1])
    z = (point[2] - body_height - ORGAN_CENTRE[2]) * (1 / ORGAN_RADII[2])
    radius = x * x + y * y + z * z
    if radius > 1.2:
        return 0.0, False
    if radius < 1:
        return -11.0, True
    # A boundary echoes most where the beam is perpendicular to it.
    return (4 + 12 * z * z) * (1 - abs(radius - 1.1) * 8), False


@inline_kernel
def sample_rib(x_position: float, tissue_depth: float) -> float:
    """Return 0 outside the ribs, which run across the body, and inside the upward part of their normal, up to 1."""
    dz = tissue_depth - RIB_DEPTH
    if abs(dz) > RIB_RADIUS:
        return 0.0
    dx = (x_position - RIB_X + RIB_SPACING / 2) % RIB_SPACING - RIB_SPACING / 2
    squared_radius = dx * dx + dz * dz
    return max(-dz / sqrt(squared_radius + 1e-12), 0.05) if squared_radius < RIB_RADIUS**2 else 0.0


@inline_kernel
def sample_vertebra(x_position: float, y_position: float, tissue_depth: float) -> float:
    """Like `sample_rib`, for a spine along `y_position` = 0: its process, and the laminae and wings on each side."""
    tissue_depth -= 0.001 * (abs(x_position * 60 % 2 - 1) - 0.5)
    for lateral_offset, depth, half_width, half_height in _VERTEBRA:
        dx = (abs(y_position) - lateral_offset) / half_width
        dz = (tissue_depth - depth) / half_height
        squared_radius = dx * dx + dz * dz
        if squared_radius < 1:
            return max(-dz / sqrt(squared_radius + 1e-12), 0.05)
    return 0.0
