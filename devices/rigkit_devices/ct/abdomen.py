"""A generated trunk, from the pelvis to the lungs, with synthetic cysts in its liver."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from rigkit import Array, Pixels
from rigkit_devices.ct.arrays import HuArray, Mask
from rigkit_devices.ct.cysts import CYST_LABELS, Cyst

SLICE_SIDE = 512
"""A slice's side in pixels."""
PIXEL_MM = 0.75
HEIGHT_MM = 300.0
"""The trunk's length."""
AIR, FAT, MUSCLE, LUNG, LIVER, VESSEL, BLOOD, SPLEEN, KIDNEY, BOWEL, FLUID, GAS, BONE, MARROW = range(14)
type _Vector = Sequence[float] | Array
type _Ellipsoid = tuple[int, _Vector, _Vector]
_RIGHT_LOBE = (-62, -4, 165), (72, 78, 82)
_UNBOUNDED_RADIUS = 1e4
# Tissue, centre and radii in mm from the trunk's axis: x to the patient's left, y to the back, z to the head.
_ORGANS: list[_Ellipsoid] = [
    (LUNG, (-66, 8, 300), (75, 105, 100)),
    (LUNG, (66, 8, 300), (75, 105, 105)),
    (BLOOD, (18, -32, 275), (56, 46, 45)),
    (SPLEEN, (92, 38, 175), (30, 46, 52)),
    (LIVER, *_RIGHT_LOBE),
    (LIVER, (-5, -50, 185), (72, 32, 42)),
    (BOWEL, (62, -24, 170), (38, 32, 48)),
    (FLUID, (62, -24, 170), (33, 27, 43)),
    (GAS, (62, -40, 175), (22, 11, 30)),
    (FAT, (-58, 46, 70), (33, 33, 58)),
    (KIDNEY, (-58, 46, 70), (25, 26, 50)),
    (KIDNEY, (60, 44, 85), (25, 26, 50)),
    (FLUID, (-50, 38, 70), (9, 9, 20)),
    (FLUID, (52, 36, 85), (9, 9, 20)),
    (BLOOD, (12, 16, 0), (11, 11, _UNBOUNDED_RADIUS)),
    (BLOOD, (-20, 14, 0), (12, 9, 400)),
    (MUSCLE, (-30, 52, 0), (17, 19, 110)),
    (MUSCLE, (30, 52, 0), (17, 19, 110)),
]
_SPINE: list[_Ellipsoid] = [
    (MUSCLE, (-28, 88, 0), (28, 19, _UNBOUNDED_RADIUS)),
    (MUSCLE, (28, 88, 0), (28, 19, _UNBOUNDED_RADIUS)),
    (BONE, (0, 48, 0), (21, 18, _UNBOUNDED_RADIUS)),
    (MARROW, (0, 48, 0), (18, 15, _UNBOUNDED_RADIUS)),
    (BONE, (0, 76, 0), (14, 13, _UNBOUNDED_RADIUS)),
    (BONE, (0, 92, 0), (4, 12, _UNBOUNDED_RADIUS)),
    (FLUID, (0, 74, 0), (8, 7, _UNBOUNDED_RADIUS)),
]


class CrossSection(NamedTuple):
    """One generated slice, with its ground truth."""

    hu: HuArray
    liver: Mask
    """The liver's mask, including cysts."""
    cysts: dict[int, Mask]
    """The mask of each cyst in the slice, by its index in `Abdomen.cysts`."""


class Abdomen:
    def __init__(self, rng: np.random.Generator, cyst_count: int, noise: float = 12.0) -> None:
        """Generate up to `cyst_count` cysts, as many as fit in the liver. `noise` is a standard deviation in HU."""
        self._rng = rng
        self._noise = noise
        self._scale = rng.uniform(0.92, 1.12, 2)
        liver_hu = rng.uniform(55, 135)
        self._hu = np.array([-1000, -100, 50, -820, liver_hu, 0, 0, 0, 0, 70, 12, -900, 700, 190], np.float32)
        self._hu[[VESSEL, BLOOD, SPLEEN, KIDNEY]] = liver_hu + (liver_hu - 60) * np.array([0.8, 1.0, 0.1, 1.1])
        self._organs = [
            (tissue, centre + rng.normal(0, 2.5, 3), radii * rng.uniform(0.94, 1.06, 3))
            for tissue, centre, radii in _ORGANS
        ]
        for _ in range(45):
            centre = rng.uniform((-95, -75, -10), (105, 5, 95))
            radii = rng.uniform(8, (20, 16, 30))
            self._organs[:0] = [(BOWEL, centre, radii), (int(rng.choice([FLUID, GAS, BLOOD])), centre, 0.7 * radii)]
        lobe_centre, radii = np.array(_RIGHT_LOBE, float)
        self._vessels = [
            (VESSEL, lobe_centre + 0.45 * radii * rng.normal(size=3), rng.permutation([*rng.uniform(1.2, 4, 2), 16]))
            for _ in range(90)
        ]
        displacements = cv2.resize(
            rng.normal(0, 4, (7, 7, 2)).astype(np.float32), (SLICE_SIDE, SLICE_SIDE), interpolation=cv2.INTER_CUBIC
        )
        self._warp_map = displacements + np.mgrid[:SLICE_SIDE, :SLICE_SIDE].T.astype(np.float32)
        self.cysts: list[Cyst] = []
        for _ in range(200 * cyst_count):
            cyst = Cyst(rng, CYST_LABELS[rng.integers(2)])
            offset = rng.uniform(-1, 1, 3)
            cyst.centre = lobe_centre + offset * (radii - cyst.radius - 10)
            cyst.centre[:2] = cyst.centre[:2] * self._scale + SLICE_SIDE * PIXEL_MM / 2
            gaps = (np.linalg.norm(cyst.centre - other.centre) / (cyst.radius + other.radius) for other in self.cysts)
            if len(self.cysts) < cyst_count and offset @ offset < 1 and min(gaps, default=2) > 1.3:
                self.cysts.append(cyst)

    def _draw_ellipsoids(self, labels: Pixels, ellipsoids: Iterable[_Ellipsoid], z: float) -> Pixels:
        for tissue, centre, radii in ellipsoids:
            area_fraction = 1 - ((z - centre[2]) / radii[2]) ** 2
            if area_fraction > 0:
                centre_px, axes = (np.multiply(vector[:2], self._scale) / PIXEL_MM for vector in (centre, radii))
                cv2.ellipse(
                    labels,
                    ((centre_px + SLICE_SIDE / 2).tolist(), (2 * axes * area_fraction**0.5).tolist(), 0),
                    int(tissue),
                    -1,
                )
        return labels

    def _render_tissues(self, z: float) -> Pixels:
        def draw_layer(ellipsoids: Iterable[_Ellipsoid], background: int) -> Pixels:
            return self._draw_ellipsoids(np.full((SLICE_SIDE, SLICE_SIDE), background, np.uint8), ellipsoids, z)

        layers = (FAT, 162, 122), (MUSCLE, 146, 108), (FAT, 134, 96)
        wall = [(tissue, (0, 0, 0), (x, y, _UNBOUNDED_RADIUS)) for tissue, x, y in layers]
        rib_angles = np.arange(0.5, 2.9, 0.42) + z / 70 % 0.42
        ribs = [
            (BONE, (side * 139 * np.sin(angle), 101 * np.cos(angle), 0), (5, 6, _UNBOUNDED_RADIUS))
            for angle in rib_angles
            for side in (-1, 1)
        ]
        organs = draw_layer(self._organs, FAT)
        vessels = draw_layer(self._vessels, LIVER)
        organs = np.where(organs == LIVER, vessels, organs)
        trunk = np.where(draw_layer(wall[2:], AIR) == FAT, organs, draw_layer(wall, AIR))
        trunk = self._draw_ellipsoids(trunk, [*_SPINE, *(ribs if z > 80 else [])], z)
        return np.asarray(cv2.remap(trunk, self._warp_map, None, cv2.INTER_NEAREST))

    def render_slice(self, z: float) -> CrossSection:
        """Return the slice at `z` mm above the pelvis, viewed from the feet."""
        tissues = self._render_tissues(z)
        hu = np.asarray(cv2.GaussianBlur(self._hu[tissues], (0, 0), 1.0), np.float32)
        liver = (tissues == LIVER) | (tissues == VESSEL)
        drawn_masks = [cyst.draw_section(hu, z, PIXEL_MM) for cyst in self.cysts]
        masks = {index: mask for index, mask in enumerate(drawn_masks) if mask is not None}
        noise_field = cv2.GaussianBlur(self._rng.standard_normal(hu.shape, np.float32), (0, 0), 0.7)
        hu += noise_field * (self._noise / noise_field.std())
        return CrossSection(np.rint(hu).astype(np.int16), np.logical_or.reduce([liver, *masks.values()]), masks)
