"""Sorts the frames of a DICOM series into stacks of parallel slices, and finds the slices that are missing."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rigkit import Array
from rigkit_devices.ct.dicom_frame import Frame
from rigkit_devices.ct.scan import MAX_GAP_RATIO

_POSITION_TOLERANCE_MM = 0.02
_STEP_TOLERANCE_MM = 1e-3
_MIN_AXIAL_COSINE = 0.7
_MAX_BLOCK_OVERLAP_MM = 10.0
_MAX_CANDIDATES = 32
"""How many groups or stacks a frame is compared with, which keeps the time linear in the number of frames."""


@dataclass
class Stack:
    """Parallel slices of one size, from the feet to the head."""

    frames: list[Frame]
    problem: str = ""
    """What the frames are, if they are not a stack of axial slices."""
    warnings: list[str] = field(default_factory=list)


class _Entry(NamedTuple):
    height: float
    """Along the slice normal, mm."""
    frame: Frame


type _Block = list[_Entry]
"""Sorted by height."""


def _compute_normal(frame: Frame) -> Array:
    """Return the unit normal that points to the head."""
    normal = np.cross(*frame.geometry[:2])
    return np.asarray(normal / np.copysign(np.linalg.norm(normal), normal[2]))


def _compute_heights(frames: Sequence[Frame]) -> Array:
    return np.asarray(np.array([frame.geometry[3] for frame in frames]) @ _compute_normal(frames[0]))


def _get_heights(block: _Block) -> Array:
    return np.array([entry.height for entry in block])


def _sort_by_height(entries: _Block) -> _Block:
    return sorted(entries, key=lambda entry: entry.height)


def _get_lower_median(values: Array) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2])


def _group_by_plane(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames of equal size, pixel spacing, orientation and derivation. The largest group is first."""
    exact_groups: defaultdict[tuple[object, bytes], list[Frame]] = defaultdict(list)
    for frame in frames:
        attributes = (frame.shape, frame.has_position, frame.content.is_derived)
        exact_groups[attributes, frame.geometry[:2].tobytes()].append(frame)
    groups: list[tuple[object, list[Frame]]] = []
    for (key, _), members in sorted(exact_groups.items(), key=lambda item: -len(item[1])):
        steps = members[0].geometry[:2]
        for other_key, group in groups[:_MAX_CANDIDATES]:
            if key == other_key and np.abs(steps - group[0].geometry[:2]).max() <= _STEP_TOLERANCE_MM:
                group.extend(members)
                break
        else:
            groups.append((key, members))
    return sorted((group for _, group in groups), key=len, reverse=True)


def _split_by_instance_number(block: _Block) -> list[_Block] | None:
    """Split an acquisition with repeated positions into evenly spaced runs. Return None if it has no such runs."""
    entries = sorted(block, key=lambda entry: (entry.frame.instance_number, entry.frame.frame_index))
    if len({(entry.frame.instance_number, entry.frame.frame_index) for entry in entries}) < len(entries):
        return None
    runs = [entries[:2]]
    for entry in entries[2:]:
        run = runs[-1]
        if len(run) == 1 or np.isclose(entry.height - run[-1].height, run[1].height - run[0].height, rtol=0.2):
            run.append(entry)
        else:
            runs.append([entry])
    if any(len(run) < 3 or abs(run[1].height - run[0].height) <= _POSITION_TOLERANCE_MM for run in runs):
        return None
    return [_sort_by_height(run) for run in runs]


def _count_conflicts(heights: Array, other_heights: Array) -> int:
    """Count the `heights` within the range of `other_heights`, except those that fill in for missing slices."""
    is_inside = (heights >= other_heights[0] - _POSITION_TOLERANCE_MM) & (
        heights <= other_heights[-1] + _POSITION_TOLERANCE_MM
    )
    if len(other_heights) == 1:
        return int(is_inside.sum())
    above = np.searchsorted(other_heights, heights).clip(1, len(other_heights) - 1)
    distances = np.minimum(heights - other_heights[above - 1], other_heights[above] - heights)
    return int((is_inside & (distances < 0.75 * _get_lower_median(np.diff(other_heights)))).sum())


def _is_aligned(lower: _Block, upper: _Block) -> bool:
    """Return whether `upper` continues `lower` with no sideways shift of more than half a pixel."""
    geometry = lower[-1].frame.geometry
    offset = upper[-1].frame.geometry[3] - geometry[3]
    tolerance = math.hypot(*geometry[0]) / 2
    # Slices usually advance along the table, even with a tilted gantry.
    if math.hypot(offset[0], offset[1]) < tolerance:
        return True
    directions = (_compute_normal(lower[-1].frame), geometry[3] - lower[0].frame.geometry[3])
    return any(
        np.linalg.norm(np.cross(offset, direction)) < tolerance * np.linalg.norm(direction) for direction in directions
    )


def _measure_continuation(stack: _Block, block: _Block) -> float | None:
    """Return the gap in mm between two blocks of one pass over the body, or None if they are separate passes."""
    lower, upper = (stack, block) if stack[0].height <= block[0].height else (block, stack)
    gap = upper[0].height - lower[-1].height
    if gap <= _POSITION_TOLERANCE_MM:
        lower_heights = _get_heights(lower)
        upper_heights = _get_heights(upper)
        conflict_count = max(
            _count_conflicts(lower_heights, upper_heights), _count_conflicts(upper_heights, lower_heights)
        )
        extends = min(upper[0].height - lower[0].height, upper[-1].height - lower[-1].height) > _POSITION_TOLERANCE_MM
        shares_one_position = gap >= -_POSITION_TOLERANCE_MM
        overlaps_slightly = -gap <= _MAX_BLOCK_OVERLAP_MM and 2 * conflict_count < min(len(lower), len(upper))
        if conflict_count and not (extends and (shares_one_position or overlaps_slightly)):
            return None
    return max(gap, 0.0) if _is_aligned(lower, upper) else None


def _extend_stack(stack: _Block, block: _Block) -> None:
    """Add `block` to `stack`. Where they overlap, the slices of `stack` are kept."""
    low = stack[0].height - _POSITION_TOLERANCE_MM
    high = stack[-1].height + _POSITION_TOLERANCE_MM
    below = [entry for entry in block if entry.height < low]
    above = [entry for entry in block if entry.height > high]
    if len(below) + len(above) < len(block) and not _count_conflicts(_get_heights(block), _get_heights(stack)):
        stack[:] = _sort_by_height(stack + block)
    else:
        stack[:0] = below
        stack.extend(above)


def _join_blocks(blocks: list[_Block]) -> list[_Block]:
    """Join `blocks`, which are in acquisition order, into one stack for each pass over the body."""
    by_height = sorted(blocks, key=lambda block: block[0].height)
    if all(
        upper[0].height - lower[-1].height > _POSITION_TOLERANCE_MM for lower, upper in itertools.pairwise(by_height)
    ):
        blocks = by_height
    stacks: list[_Block] = []
    for block in blocks:
        candidates = []
        for stack in reversed(stacks[-_MAX_CANDIDATES:]):
            gap = _measure_continuation(stack, block)
            if gap is not None:
                candidates.append(((round(gap, 1), len(stack) == 1), stack))
        if candidates:
            # Of equally near stacks, the latest wins, unless it is only a repeated slice.
            _extend_stack(min(candidates, key=lambda candidate: candidate[0])[1], block)
        else:
            stacks.append(block)
    longest = max(stacks, key=len)
    heights = _get_heights(longest)
    return [
        stack
        for stack in stacks
        if len(stack) > 1 or len(longest) == 1 or np.abs(heights - stack[0].height).min() > _POSITION_TOLERANCE_MM
    ]


def _find_plane_problem(frames: Sequence[Frame]) -> str:
    geometry = np.array([frame.geometry for frame in frames])
    if not np.isfinite(geometry).all() or not np.cross(*geometry[0, :2]).any():
        return "CT with no pixel spacing or orientation"
    if _compute_normal(frames[0])[2] < _MIN_AXIAL_COSINE:
        return "coronal or sagittal slices, not axial ones"
    return ""


def _split_passes(frames: list[Frame]) -> list[Stack]:
    if problem := _find_plane_problem(frames):
        return [Stack(frames, problem)]
    acquisitions: defaultdict[tuple[int, int, str], _Block] = defaultdict(list)
    for entry in _sort_by_height(list(map(_Entry, _compute_heights(frames).tolist(), frames, strict=True))):
        acquisitions[entry.frame.acquisition].append(entry)
    blocks: list[_Block] = []
    for _, block in sorted(acquisitions.items()):
        is_distinct = (np.diff(_get_heights(block)) > _POSITION_TOLERANCE_MM).all()
        runs = [block] if is_distinct else _split_by_instance_number(block)
        if runs is None:
            return [Stack(frames, "several slices at one position, which no acquisition or instance number separates")]
        blocks += runs
    stacks = [Stack([entry.frame for entry in block]) for block in _join_blocks(blocks)]
    if repeated_count := len(frames) - sum(len(stack.frames) for stack in stacks):
        for stack in stacks:
            stack.warnings.append(
                f"{repeated_count} slice(s) repeat a position of another acquisition and are excluded"
            )
    return stacks


def build_stacks(frames: Sequence[Frame]) -> list[Stack]:
    """Sort the `frames` of one series into stacks: one for each plane and each pass over the body.

    Consecutive acquisitions form one stack. A lone image of another size or orientation is excluded with a warning.
    """
    groups = _group_by_plane(frames)
    if len(groups) > 1 and len(groups[0]) == 1:
        problem = "views that differ in direction or size, not a stack of slices"
        return [Stack(list(frames), problem if np.isfinite(frames[0].geometry).all() else _find_plane_problem(frames))]
    stack_groups = [groups[0], *(group for group in groups[1:] if len(group) > 1)]
    stacks = [stack for group in stack_groups for stack in _split_passes(group)]
    if reference_count := len(groups) - len(stack_groups):
        for stack in stacks:
            stack.warnings.append(f"{reference_count} image(s) of another orientation, size or type are excluded")
    return stacks


def _close_missing_gaps(gaps: Array, thicknesses: Array) -> Array:
    """Replace each of `gaps` in which slices are missing by the nominal interval. All values are in mm.

    `thicknesses` is the stated slice thickness at each gap, or 0. The interval may change where the thickness does.
    """
    intervals = np.empty_like(gaps)
    for thickness in np.unique(thicknesses):
        is_selected = thicknesses == thickness
        median = _get_lower_median(gaps[is_selected])
        is_contiguous = np.isclose(gaps[is_selected], thickness, rtol=0.02).any()
        intervals[is_selected] = min(median, thickness) if is_contiguous else median
    ratios = gaps / intervals
    equals_next = np.isclose(gaps[1:], gaps[:-1], rtol=0.02)
    # A wide gap can also be a change of interval. Two of these three signs mark it as missing slices.
    is_multiple = np.abs(ratios - ratios.round()) < 0.1
    is_uncovered = gaps > 1.1 * thicknesses
    is_isolated = ~(np.append(equals_next, False) | np.append(False, equals_next))
    sign_count = np.sum([is_multiple, is_uncovered, is_isolated], axis=0)
    return np.where((ratios > MAX_GAP_RATIO) & (sign_count >= 2), intervals, gaps)


def compute_geometry(frames: Sequence[Frame]) -> Array:
    """Return the `Slice.frame` of each of a stack's `frames`.

    A slice extends halfway to its neighbours, or by half the nominal interval where slices are missing.
    """
    geometry = np.array([frame.geometry for frame in frames])
    if len(frames) > 1:
        thicknesses = np.linalg.norm(geometry[:, 2], axis=1).round(2)
        gaps = _close_missing_gaps(np.diff(_compute_heights(frames)), np.maximum(thicknesses[1:], thicknesses[:-1]))
        gaps = np.pad(gaps, 1, "edge")
        geometry[:, 2] = np.outer((gaps[1:] + gaps[:-1]) / 2, _compute_normal(frames[0]))
    return geometry
