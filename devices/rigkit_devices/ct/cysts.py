"""Synthetic cysts, modelled on the published appearance of hydatid disease. None was compared with a real cyst."""

import cv2
import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit_devices.ct.arrays import FloatArray, Mask, Roi

SINGLE = "synthetic_single_cyst"
MULTIPLE = "synthetic_multiple_cyst"
CYST_LABELS = (SINGLE, MULTIPLE)
_RADII = {SINGLE: (7.0, 36.0), MULTIPLE: (14.0, 42.0)}


def compute_lobe_factor(x: FloatArray, y: FloatArray, lobes: NDArray[np.complexfloating]) -> FloatArray:
    """Return the factor on a circle's radius towards (x, y). `lobes` holds complex amplitudes for 2, 3, ... lobes."""
    angle = np.arctan2(y, x)
    return np.asarray(
        1
        + sum(
            abs(amplitude) * np.cos(lobe_count * angle + np.angle(amplitude))
            for lobe_count, amplitude in enumerate(lobes, 2)
        )
    )


def make_local_grid(
    shape: tuple[int, ...], centre: Array, distance: float, pixel_mm: float
) -> tuple[Roi, FloatArray, FloatArray]:
    """Return the region of a slice within `distance` of `centre`, and its pixels' x and y offsets. All are in mm."""
    columns, rows = (
        slice(
            *np.clip([(coordinate - distance) / pixel_mm, (coordinate + distance) / pixel_mm + 1], 0, size).astype(int)
        )
        for coordinate, size in zip(centre[:2], shape[::-1], strict=True)
    )
    y, x = np.mgrid[rows, columns].astype(np.float32) * np.float32(pixel_mm)
    return (rows, columns), x - np.float32(centre[0]), y - np.float32(centre[1])


def blend_tissue(patch: FloatArray, tissue: FloatArray, opacity: FloatArray) -> None:
    """Blend `tissue` into `patch` in place, keeping the patch's noise but not its vessels or edges."""
    noise = patch - cv2.GaussianBlur(patch, (0, 0), 2.0)
    max_noise = 3 * np.median(np.abs(noise))
    patch += opacity * (tissue + noise.clip(-max_noise, max_noise) - patch)


class Cyst:
    """A lobed sphere of fluid in a wall that may be calcified. A multiple cyst holds daughter cysts or septa."""

    def __init__(self, rng: np.random.Generator, label: str, radius_limit: float = np.inf) -> None:
        min_radius, max_radius = _RADII[label]
        self.label = label
        self.centre = np.zeros(3)
        self.radius = float(
            np.exp(rng.uniform(np.log(min_radius), np.log(np.clip(radius_limit, min_radius, max_radius))))
        )
        self._lobes = rng.normal(0, [0.06, 0.025, 0.012]) + 1j * rng.normal(0, [0.06, 0.025, 0.012])
        self._fluid_hu = rng.uniform(-2, 24)
        self._wall_mm = rng.uniform(0.8, 2.5)
        self._tissue_hu = rng.uniform(38, 75)
        self._calcium_hu = rng.uniform(150, 600) if rng.random() < 0.35 else 0.0
        self._arcs = rng.normal(size=4) + 1j * rng.normal(size=4)
        directions = rng.normal(size=(rng.integers(10, 36), 3))
        depths = self.radius * rng.uniform(0.1, 0.75, (len(directions), 1)) ** (1 / 3)
        self._daughter_centres = (directions / np.linalg.norm(directions, axis=1, keepdims=True) * depths).astype(
            np.float32
        )
        self._septum_mm = rng.uniform(1.5, 3.5)
        self._daughter_radius = self.radius * (rng.uniform(0.28, 0.42) if rng.random() < 0.55 else 2)

    def draw_section(self, hu: FloatArray, z: float, pixel_mm: float) -> Mask | None:
        """Draw the cyst into the float32 slice `hu` at height `z` mm. Return its mask, or None if they do not meet."""
        height = np.float32(z - self.centre[2])
        if abs(height) >= self.radius:
            return None
        roi, x, y = make_local_grid(hu.shape, self.centre, 1.4 * self.radius + 3, pixel_mm)
        depth = self.radius - np.hypot(np.hypot(x, y) / compute_lobe_factor(x, y, self._lobes), height)
        if not (depth > 0).any():
            return None
        fluid = (depth - self._wall_mm + 0.5).clip(0, 1)
        if self.label == MULTIPLE:
            a, b, c = self._daughter_centres.T
            distances = np.sqrt((x[..., None] - a) ** 2 + (y[..., None] - b) ** 2 + (height - c) ** 2)
            nearest, second_nearest = np.moveaxis(np.partition(distances, 1)[..., :2], -1, 0)
            fluid *= np.minimum(second_nearest - nearest - self._septum_mm / 2, self._daughter_radius - nearest).clip(
                0, 1
            )
        tissue = self._tissue_hu + fluid * (self._fluid_hu - self._tissue_hu)
        tissue += (
            self._calcium_hu * (compute_lobe_factor(x, y, self._arcs) > 0.3) * (self._wall_mm + 0.5 - depth).clip(0, 1)
        )
        blend_tissue(hu[roi], cv2.GaussianBlur(tissue, (0, 0), 0.6 / pixel_mm), (depth / 1.4 + 0.5).clip(0, 1))
        mask = np.zeros(hu.shape, bool)
        mask[roi] = depth > 0
        return mask


def implant_cyst(hu: FloatArray, free_mask: Mask, pixel_mm: float, rng: np.random.Generator) -> tuple[str, Mask] | None:
    """Draw one cyst into the slice `hu` within `free_mask`. Return its label and mask, or None if it does not fit."""
    clearance = cv2.distanceTransform(free_mask.astype(np.uint8), cv2.DIST_L2, 3) * pixel_mm
    cyst = Cyst(rng, CYST_LABELS[rng.integers(2)], float(clearance.max()))
    positions = np.argwhere(clearance >= cyst.radius)
    if not len(positions):
        return None
    cyst.centre[:2] = positions[rng.integers(len(positions))][::-1] * pixel_mm
    mask = cyst.draw_section(hu, rng.uniform(-0.6, 0.6) * cyst.radius, pixel_mm)
    return None if mask is None else (cyst.label, mask)
