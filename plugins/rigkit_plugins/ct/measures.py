"""Measures a lesion's position and size, in the input's pixels and in patient coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rigkit_devices.ct.arrays import Mask
from rigkit_devices.ct.scan import Slice
from rigkit_plugins.ct.example import Box
from rigkit_plugins.ct.outline import Outline, merge_outlines


class LesionSection(NamedTuple):
    """The part of a lesion in one slice. Its box and outline are upright."""

    ct_slice: Slice
    box: Box
    outline: Outline
    label: str = ""
    score: float = 1.0


def rasterize_sections(sections: Sequence[LesionSection], shape: tuple[int, ...]) -> Mask:
    """Return the upright mask of `sections`, which are in one slice."""
    return merge_outlines((section.outline for section in sections), shape)


def group_by_slice(sections: Sequence[LesionSection]) -> dict[int, list[LesionSection]]:
    """Return `sections` by slice number, in ascending order."""
    groups: dict[int, list[LesionSection]] = {}
    for section in sorted(sections, key=lambda section: section.ct_slice.number):
        groups.setdefault(section.ct_slice.number, []).append(section)
    return groups


def measure_lesion(sections: Sequence[LesionSection]) -> dict[str, Any]:
    """Return a lesion's findings.

    `centre` is that of its box, as in the paper, and `area` is the largest in a slice.
    """
    groups = group_by_slice(sections)
    ct_slices = [group[0].ct_slice for group in groups.values()]
    areas = [np.count_nonzero(rasterize_sections(group, ct_slices[0].upright_shape)) for group in groups.values()]
    corners = np.reshape([section.ct_slice.to_stored_box(section.box) for section in sections], (-1, 2))
    low = corners.min(axis=0)
    high = corners.max(axis=0)
    result: dict[str, Any] = {"box": [*low, *high], "centre": (low + high) / 2, "size": high - low, "area": max(areas)}
    if ct_slices[0].of > 1:
        result |= {
            "slices": [ct_slices[0].number, ct_slices[-1].number + 1],
            "slice": ct_slices[int(np.argmax(areas))].number,
        }
    if ct_slices[0].spacing is not None:
        frames = np.array([ct_slice.frame for ct_slice in ct_slices])
        pixel_area = np.linalg.norm(np.cross(*frames[0, :2]))
        depths = np.linalg.norm(frames[:, 2], axis=1)
        result["centre_mm"] = frames[[0, -1], 3].mean(axis=0) + (result["centre"] - 0.5) @ frames[0, :2]
        result["size_mm"] = [*(result["size"] * ct_slices[0].spacing), *[depths.sum()] * (ct_slices[0].of > 1)]
        result["area_mm2"] = pixel_area * max(areas)
        if ct_slices[0].of > 1:
            result["volume_ml"] = np.abs(np.linalg.det(frames[:, :3])) @ areas / 1000
    rounded = {name: np.round(value, 3 if name == "volume_ml" else 1).tolist() for name, value in result.items()}
    return rounded | {"flags": sorted({flag for section in sections for flag in section.outline.flags})}
