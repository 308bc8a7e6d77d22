"""Data augmentation: synthetic tumours and cysts in real livers, and generated slices."""

from collections.abc import Sequence

import cv2
import numpy as np

from rigkit import Array
from rigkit_devices.ct import abdomen, cysts
from rigkit_devices.ct.arrays import FloatArray, Mask
from rigkit_devices.ct.window import apply_window, invert_window
from rigkit_plugins.ct.example import LESION, Example, Region, make_region, rasterize_regions
from rigkit_plugins.ct.preparation import estimate_liver_level, get_pixel_size

Donor = tuple[Example, Region]


def _generate_texture(shape: tuple[int, ...], cell_size: float, rng: np.random.Generator) -> FloatArray:
    coarse = rng.standard_normal([int(side / cell_size) + 2 for side in shape], np.float32)
    return np.asarray(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC))


def _find_free_liver(example: Example) -> Mask:
    """Return the liver mask, without its lesions and a margin around them."""
    occupied = cv2.dilate(
        rasterize_regions(example.image.shape, example.regions).view(np.uint8), np.ones((9, 9), np.uint8)
    )
    return np.asarray(example.get_liver() & (occupied == 0))


def _sample_centre(free_mask: Mask, radius: float, rng: np.random.Generator) -> Array | None:
    """Return (x, y) for a lesion of `radius` pixels, or None if none fits. One in four touches the mask's boundary."""
    clearance = cv2.distanceTransform(free_mask.view(np.uint8), cv2.DIST_L2, 3)
    min_ratio, max_ratio = (0.25, 0.9) if rng.random() < 0.25 else (0.8, np.inf)
    indices = np.flatnonzero(
        (clearance > min_ratio * radius) & (clearance < max_ratio * radius) & (clearance.max() > radius)
    )
    return np.array(np.unravel_index(rng.choice(indices), free_mask.shape)[::-1]) if len(indices) else None


def _add_region(example: Example, hu: FloatArray, new_region: Region) -> Example:
    return example.replace_image(apply_window(hu), [*example.regions, new_region])


def add_tumour(example: Example, rng: np.random.Generator) -> Example:
    """Add an irregular, textured tumour if it fits. Most are hypodense, and some have a necrotic core or bright rim."""
    pixel_mm = float(get_pixel_size(example.image.shape, example.spacing).mean())
    free_mask = _find_free_liver(example)
    radius = 3.2 * 14 ** (rng.random() ** 1.5)
    centre = _sample_centre(free_mask, radius / pixel_mm, rng)
    if centre is None:
        return example
    hu = invert_window(example.image)
    roi, x, y = cysts.make_local_grid(hu.shape, centre * pixel_mm, 2.6 * radius + 4, pixel_mm)
    lobes = rng.uniform(0.3, 1.3) * (rng.normal(0, [0.1, 0.05, 0.03]) + 1j * rng.normal(0, [0.1, 0.05, 0.03]))
    depth = radius - np.hypot(x, y) / cysts.compute_lobe_factor(x, y, np.asarray(lobes, complex)).clip(0.5)
    for angle in rng.uniform(0, 2 * np.pi, rng.choice(4, p=(0.75, 0.13, 0.07, 0.05))):  # Confluent nodules.
        other_radius = radius * rng.uniform(0.45, 0.9)
        distance = (radius + other_radius) * rng.uniform(0.45, 0.8)
        depth = np.maximum(depth, other_radius - np.hypot(x - distance * np.cos(angle), y - distance * np.sin(angle)))
    depth += rng.uniform(0, 0.1) * radius * _generate_texture(x.shape, max(radius / pixel_mm / 2, 2), rng)
    mask = (depth > 0) & free_mask[roi]
    if np.count_nonzero(mask) < 9:
        return example
    liver_hu = float(np.median(hu[roi][free_mask[roi]]))
    contrast = rng.uniform(18, 50) if rng.random() < 0.07 else -rng.uniform(14 + 40 / radius, max(liver_hu - 15, 32))
    contrast *= 1 if radius < 6 else rng.uniform(0.8, 1)
    texture = _generate_texture(x.shape, rng.uniform(3, 10) / pixel_mm, rng) * rng.uniform(0, 0.25)
    core = (depth / radius * rng.uniform(1.2, 4) + texture).clip(0, 1)
    tissue = liver_hu + contrast * (1 + texture - rng.uniform(0, 0.65) * (1 - core))
    if rng.random() < 0.15:
        tissue += rng.uniform(10, 35) * np.exp(-np.square(depth / rng.uniform(1, 2.5) - 0.5))
    # Radiologists tend to draw slightly outside the hypodense region.
    opacity = ((depth - rng.uniform(-0.3, 1)) / rng.uniform(1.5, 3 + radius / 6) + 0.5).clip(0, 1)
    cysts.blend_tissue(hu[roi], tissue, opacity * cv2.blur(free_mask[roi].astype(np.float32), (3, 3)) ** 0.5)
    return _add_region(example, hu, make_region(LESION, mask, roi[1].start, roi[0].start))


def add_copied_lesion(example: Example, donors: Sequence[Donor], rng: np.random.Generator) -> Example:
    """Add a real lesion from `donors`, rotated and scaled, at the contrast that it had with its own liver."""
    source, lesion = donors[int(rng.integers(len(donors)))]
    free_mask = _find_free_liver(example)
    scale = float(np.exp(rng.uniform(-0.5, 0.35)))
    centre = _sample_centre(free_mask, scale * (lesion.area / np.pi) ** 0.5, rng)
    if centre is None:
        return example
    x0, y0, x1, y1 = lesion.box
    roi, x, _ = cysts.make_local_grid(free_mask.shape, centre, scale * np.hypot(x1 - x0, y1 - y0) / 2 + 6, 1.0)
    source_centre = (x0 + x1) / 2, (y0 + y1) / 2
    matrix = np.asarray(cv2.getRotationMatrix2D(source_centre, rng.uniform(0, 360), scale), float)
    matrix[:, 2] += centre - source_centre - (roi[1].start, roi[0].start)
    layers = np.dstack([source.image, rasterize_regions(source.image.shape, [lesion]), source.get_liver()])
    grey, inside, source_liver = cv2.split(
        cv2.warpAffine(layers * np.array([1, 255, 255], np.uint8), matrix, x.shape[::-1])
    )
    mask = (inside > 127) & free_mask[roi]
    if np.count_nonzero(mask) < 9:
        return example
    healthy = source.get_liver() & ~rasterize_regions(source.image.shape, source.regions)
    contrast = (grey - np.float32(estimate_liver_level(source.image, healthy))) * rng.uniform(0.75, 1.2)
    if abs(contrast[mask].mean()) < 12:  # Too faint to be visible without its neighbouring slices.
        return example
    dilated = cv2.dilate(inside, np.ones((5, 5), np.uint8)) * ((source_liver > 250) & free_mask[roi])
    opacity = cv2.GaussianBlur(dilated.astype(np.float32) / 255, (0, 0), 1.2)
    image = example.image.astype(np.float32)
    image[roi] += opacity * (estimate_liver_level(example.image[roi], free_mask[roi]) + contrast - image[roi])
    return _add_region(example, invert_window(image), make_region(lesion.label, mask, roi[1].start, roi[0].start))


def add_cyst(example: Example, rng: np.random.Generator) -> Example:
    """Add a synthetic cyst to `example`, if one fits."""
    hu = invert_window(example.image)
    pixel_mm = float(get_pixel_size(example.image.shape, example.spacing).mean())
    cyst = cysts.implant_cyst(hu, _find_free_liver(example), pixel_mm, rng)
    return example if cyst is None else _add_region(example, hu, make_region(*cyst))._replace(synthetic=True)


def remove_liver(example: Example, rng: np.random.Generator) -> Example:
    """Simulate a slice above or below the liver, by mirroring the left side or replacing the liver with lung or fat."""
    image = example.image
    liver = example.get_liver()
    if rng.random() < 0.6:
        middle = image.shape[1] // 2
        image = np.hstack([image[:, : middle - 1 : -1], image[:, middle:]])
        liver = np.hstack([liver[:, : middle - 1 : -1], liver[:, middle:]])
    dilated = cv2.dilate(np.ascontiguousarray(liver).view(np.uint8), np.ones((7, 7), np.uint8))
    image = np.asarray(image * (1 - cv2.blur(dilated.astype(np.float32), (3, 3))), np.uint8)
    return example.replace_image(image, [])._replace(liver=np.zeros(image.shape, bool))


def generate_example(rng: np.random.Generator, at_any_height: bool = False) -> Example:
    """Return a slice of a new abdomen: through one of its cysts, or at a random height if `at_any_height`."""
    body = abdomen.Abdomen(rng, int(rng.integers(1, 4)), rng.uniform(6, 22))
    cyst = body.cysts[0]
    section = body.render_slice(
        rng.uniform(0, abdomen.HEIGHT_MM) if at_any_height else cyst.centre[2] + cyst.radius * rng.uniform(-1, 1)
    )
    cyst_regions = [make_region(body.cysts[index].label, mask) for index, mask in section.cysts.items()]
    return Example("generated", apply_window(section.hu), cyst_regions, section.liver, (abdomen.PIXEL_MM,) * 2, True)
