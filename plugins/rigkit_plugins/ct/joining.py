"""Joins the sections found in a scan's slices into lesions, and keeps the lesions in the liver."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from rigkit_devices.ct.arrays import Mask
from rigkit_devices.ct.scan import count_gaps
from rigkit_plugins.ct.measures import LesionSection, group_by_slice

LIVER_MASK_STRIDE = 4
"""The row and column stride of the liver masks that are stored for a whole scan."""
_MIN_OVERLAP_FRACTION = 0.3
"""Two sections belong to one lesion if they overlap by this fraction of the smaller."""
_DEPTH_TO_WIDTH_RATIO = 0.6
"""A lesion's score is its best mean over this fraction of its width, which suppresses wide single-slice detections."""


class Lesion(NamedTuple):
    """A lesion and its sections in one or more slices."""

    label: str
    score: float
    sections: list[LesionSection]


def _has_overlap(first: LesionSection, second: LesionSection) -> bool:
    pairs = list(zip(first.outline.roi, second.outline.roi, strict=True))
    common = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs]
    if any(start >= stop for start, stop in common):
        return False
    a, b = (
        outline.mask[
            tuple(
                slice(start - extent.start, stop - extent.start)
                for (start, stop), extent in zip(common, outline.roi, strict=True)
            )
        ]
        for outline in (first.outline, second.outline)
    )
    return bool((a & b).sum() >= _MIN_OVERLAP_FRACTION * min(first.outline.mask.sum(), second.outline.mask.sum()))


def _build_lesion(sections: list[LesionSection]) -> Lesion:
    votes: defaultdict[str, float] = defaultdict(float)
    for section in sections:
        votes[section.label] += section.score * int(section.outline.mask.sum())
    ct_slice = sections[0].ct_slice
    width = np.sqrt(
        4 / np.pi * np.prod(ct_slice.spacing or 1) * max(section.outline.mask.sum() for section in sections)
    )
    window_length = min(max(round(_DEPTH_TO_WIDTH_RATIO * width / np.linalg.norm(ct_slice.frame[2])), 1), ct_slice.of)
    scores = [max(section.score for section in group) for group in group_by_slice(sections).values()]
    return Lesion(
        max(votes, key=votes.__getitem__),
        float(np.convolve(scores, np.ones(window_length)).max()) / window_length,
        sections,
    )


def select_main_liver(livers: Sequence[Mask]) -> Mask:
    """Return the components of `livers` of at least a fifth of the largest. The rest is heart, spleen or bowel."""
    stack = np.stack(livers)
    # Bridge up to two slices in which the liver was missed.
    components, _ = ndimage.label(ndimage.maximum_filter1d(stack, 3, axis=0))
    sizes = np.bincount(components[stack], minlength=components.max() + 1)
    return np.asarray((sizes >= max(sizes.max() / 5, 1))[components] & stack)


def join_sections(sections: list[LesionSection], liver: Mask | None) -> list[Lesion]:
    """Join overlapping `sections` into lesions. `liver` is from `select_main_liver`, or None to keep every lesion."""
    if not sections or sections[0].ct_slice.of == 1:
        return [Lesion(section.label, section.score, [section]) for section in sections]
    groups = DisjointSet(range(len(sections)))
    indices_by_slice = dict[int, list[int]]()
    for index, section in enumerate(sections):
        indices_by_slice.setdefault(section.ct_slice.number, []).append(index)
    for number, current in indices_by_slice.items():
        previous = indices_by_slice.get(number - 1, [])
        if previous and count_gaps([sections[previous[0]].ct_slice.frame, sections[current[0]].ct_slice.frame]):
            previous = []
        for a, b in itertools.chain(itertools.combinations(current, 2), itertools.product(current, previous)):
            if _has_overlap(sections[a], sections[b]):
                groups.merge(a, b)

    def is_in_liver(section: LesionSection) -> bool:
        rows, columns = (
            slice(extent.start // LIVER_MASK_STRIDE, extent.stop // LIVER_MASK_STRIDE + 1)
            for extent in section.outline.roi
        )
        return liver is None or bool(liver[section.ct_slice.number, rows, columns].any())

    members = [[sections[index] for index in sorted(group)] for group in groups.subsets()]
    return [_build_lesion(group) for group in members if any(map(is_in_liver, group))]
