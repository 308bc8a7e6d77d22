"""What `rigkit analyze ct.lesions --out` writes: a table, masks and overlays."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rigkit import Attachment, Pixels
from rigkit.kit.csv_tables import escape_csv_formula
from rigkit_devices.ct.arrays import Spacing
from rigkit_devices.ct.scan import Scan
from rigkit_plugins.ct.drawing import draw_overlay
from rigkit_plugins.ct.joining import Lesion
from rigkit_plugins.ct.measures import LesionSection, group_by_slice, rasterize_sections

_COLUMNS = {
    "box": ("x0", "y0", "x1", "y1"),
    "centre": ("x", "y"),
    "slices": ("first_slice", "end_slice"),
    "area": ("area_px",),
    "centre_mm": ("right_mm", "anterior_mm", "superior_mm"),
    "size_mm": ("width_mm", "height_mm", "depth_mm"),
    "area_mm2": ("area_mm2",),
    "volume_ml": ("volume_ml",),
}


def _write_table(measurements: Sequence[dict[str, Any]], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        names = [name for group in _COLUMNS.values() for name in group]
        writer = csv.DictWriter(file, ["number", "label", "score", *names, "flags"])
        writer.writeheader()
        for number, lesion in enumerate(measurements, 1):
            row = {"number": number, "label": escape_csv_formula(lesion["label"]), "score": lesion["score"]}
            for key, group in _COLUMNS.items():
                row |= dict(zip(group, np.ravel(lesion.get(key, ())).tolist(), strict=False))
            writer.writerow(row | {"flags": " ".join(lesion["flags"])})


def draw_sections(image: Pixels, spacing: Spacing, sections: Sequence[LesionSection], caption: str) -> Pixels:
    """Return `image` with the outlines, boxes and labels of `sections`."""
    boxes = [(section.box, f"{section.label} {section.score:.2f}") for section in sections]
    return draw_overlay(image, spacing, rasterize_sections(sections, image.shape), boxes, caption)


def build_attachments(
    scan: Scan,
    lesions: Sequence[Lesion],
    measurements: Sequence[dict[str, Any]],
    window: tuple[float, float],
    notice: str,
) -> dict[str, object]:
    """Return the table, mask and overlays of `scan`. A volume's mask holds each lesion's number in the table."""
    numbered = [
        section._replace(label=f"{lesion_number} {lesion.label}", score=lesion.score)
        for lesion_number, lesion in enumerate(lesions, 1)
        for section in lesion.sections
    ]
    ct_slices = list(scan.iter_slices())
    sections_by_slice = group_by_slice(numbered)

    def draw_slice(number: int) -> Pixels:
        ct_slice = ct_slices[number]
        sections = sections_by_slice.get(number, [])
        caption = f"Slice {number}. " * (ct_slice.of > 1) + notice
        return draw_sections(
            ct_slice.to_upright(ct_slice.to_image(window)), ct_slice.upright_spacing, sections, caption
        )

    def write_overlays(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        for stale_path in directory.glob("slice_????.png"):  # Stale overlays would be mistaken for current findings.
            stale_path.unlink()
        for number in sections_by_slice:
            Image.fromarray(draw_slice(number)).save(directory / f"slice_{number:04d}.png", compress_level=3)

    def write_volume_mask(path: Path) -> None:
        assert scan.write_mask is not None
        mask = np.zeros(scan.values.shape, np.uint8 if len(lesions) < 256 else np.uint16)
        for lesion_number, lesion in reversed(list(enumerate(lesions, 1))):
            for number, sections in group_by_slice(lesion.sections).items():
                upright_mask = rasterize_sections(sections, ct_slices[number].upright_shape)
                mask[number][ct_slices[number].to_stored(upright_mask)] = lesion_number
        scan.write_mask(mask, path)

    files: dict[str, object] = {"table": Attachment(".csv", lambda path: _write_table(measurements, path))}
    if scan.write_mask is None:
        files["mask"] = ct_slices[0].to_stored(rasterize_sections(numbered, ct_slices[0].upright_shape)) * np.uint8(255)
    else:
        files["mask"] = Attachment(".nii.gz", write_volume_mask)
    return files | ({"overlays": Attachment("", write_overlays)} if len(ct_slices) > 1 else {"overlay": draw_slice(0)})
