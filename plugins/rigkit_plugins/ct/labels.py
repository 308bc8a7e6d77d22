"""Reads a directory of labelled CT: images or volumes with masks, or images with VOC or COCO boxes."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from rigkit import Array, InputError
from rigkit.kit.picture import ImageReader
from rigkit_devices.ct.arrays import HuArray, Mask
from rigkit_devices.ct.reader import NIFTI, read_scan
from rigkit_devices.ct.scan import MAX_SIDE, Scan, Slice
from rigkit_plugins.ct.boxes import ImageAnnotation, read_coco, read_voc
from rigkit_plugins.ct.example import LESION, Example, Region, find_regions
from rigkit_plugins.ct.names import normalize_name
from rigkit_plugins.ct.patients import get_stem, read_patient_lookup

MAX_SLICES = 20_000
MAX_CLASSES = 100
LIVER = "liver"
_MASK_DIRECTORY_NAMES = ("masks", "labels", "labelstr")
_CENTRE_TOLERANCE_MM = 0.1
_UNLABELLED_STRIDE = 8
"""Of a volume's slices with nothing in their mask, one in this many is kept."""


def _index_by_stem(files: Iterable[Path]) -> dict[str, Path]:
    file_by_stem: dict[str, Path] = {}
    for file in files:
        if file_by_stem.setdefault(get_stem(file.name), file) != file:
            raise InputError(
                f"{file} and {file_by_stem[get_stem(file.name)]} have one name, so labels cannot tell them apart."
            )
    return file_by_stem


def _make_example(patient: str, ct_slice: Slice, labelled_regions: list[Region], liver: Mask | None = None) -> Example:
    return Example(patient, ct_slice.to_upright(ct_slice.to_image()), labelled_regions, liver, ct_slice.upright_spacing)


def _read_mask(path: Path) -> Scan:
    if path.name.lower().endswith(NIFTI):
        from rigkit_devices.ct.nifti import read_volume

        return read_volume(path)
    if path.suffix.lower() in (".jpg", ".jpeg"):
        raise InputError(f"{path}: JPEG changes a mask's values. Save it as PNG.")
    try:
        # Not through read_image, which would give a palette's colours in place of its numbers.
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path) as image:
            if max(image.size) > MAX_SIDE:
                raise ValueError(f"it is past the limit of {MAX_SIDE} pixels a side")
            values = np.atleast_3d(np.asarray(image))[..., : 1 if image.mode == "LA" else 3]
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise InputError(f"{path}: the mask cannot be read: {error}.") from error
    if (values != values[..., :1]).any():
        raise InputError(f"{path}: a mask holds a number for each class, not colours. Save it grey or with a palette.")
    return Scan(values[None, ..., 0].astype(np.int16))


def _compute_centre(scan: Scan) -> Array | None:
    """Return the centre of `scan` in RAS mm, or None if it has no geometry."""
    if scan.frames is None:
        return None
    row_count, column_count = scan.values.shape[1:]
    return np.asarray(((column_count - 1) / 2, (row_count - 1) / 2, 0, 1) @ scan.frames.mean(axis=0))


def _align_mask(mask: Scan, scan: Scan) -> HuArray:
    """Return the values of `mask` in the axis order of `scan`.

    A mask with another centre has a placeholder geometry, as in many data sets, and is matched by voxel index.
    """
    mask_centre = _compute_centre(mask)
    scan_centre = _compute_centre(scan)
    if mask_centre is None or scan_centre is None or np.abs(mask_centre - scan_centre).max() > _CENTRE_TOLERANCE_MM:
        return mask.values
    scan_slice = next(scan.iter_slices())
    mask_slices = list(mask.iter_slices())
    if np.dot(mask_slices[0].frame[2], scan_slice.frame[2]) < 0:
        mask_slices.reverse()
    return np.array([scan_slice.to_stored(mask_slice.to_upright(mask_slice.values)) for mask_slice in mask_slices])


def _get_label_values(mask: HuArray) -> set[int]:
    return set(np.unique(mask[mask != 0]).tolist())


def _map_values_to_classes(masks: Iterable[Path], classes: Sequence[str]) -> dict[int, str]:
    if classes:
        return dict(enumerate(map(normalize_name, classes), 1))
    seen_values: set[int] = set()
    for path in masks:
        seen_values |= _get_label_values(_read_mask(path).values)
        if len(seen_values) > 1:
            return {1: LIVER, 2: LESION}
    return dict.fromkeys(seen_values, LESION)


def _read_mask_examples(
    scans: dict[str, Path], masks: dict[str, Path], classes: Sequence[str], get_patient: Callable[[Path, bool], str]
) -> Iterator[Example]:
    class_by_value = _map_values_to_classes(masks.values(), classes)
    for name, path in masks.items():
        if name not in scans:
            raise InputError(f"{path}: no image or volume has its name.")
        scan = read_scan(scans[name])
        mask = _align_mask(_read_mask(path), scan)
        if mask.shape != scan.values.shape:
            raise InputError(f"{path} is {mask.shape[::-1]}, and {scans[name]} is {scan.values.shape[::-1]}.")
        if unknown_values := sorted(_get_label_values(mask) - class_by_value.keys()):
            raise InputError(
                f"{path} holds the value {unknown_values[0]}. Name the values from 1 on: --classes liver,a,b"
            )
        for ct_slice, values in zip(scan.iter_slices(), mask, strict=True):
            if values.any() or ct_slice.number % _UNLABELLED_STRIDE == 0:
                values = ct_slice.to_upright(values)
                labelled_regions = [
                    region
                    for value, label in class_by_value.items()
                    if label != LIVER
                    for region in find_regions(label, values == value)
                ]
                liver = values > 0 if LIVER in class_by_value.values() else None
                yield _make_example(get_patient(scans[name], ct_slice.of > 1), ct_slice, labelled_regions, liver)


def _read_box_examples(
    scans: dict[str, Path], annotations: list[ImageAnnotation], get_patient: Callable[[Path, bool], str]
) -> Iterator[Example]:
    for annotation in annotations:
        path = next((scans[get_stem(name)] for name in annotation.names if get_stem(name) in scans), None)
        if path is None:
            raise InputError(
                f'{annotation.source}: there is no image called "{annotation.names[-1] or annotation.source.stem}".'
            )
        ct_slice = next(read_scan(path).iter_slices())
        size = ct_slice.values.shape[::-1]
        if ct_slice.of > 1 or (all(annotation.size) and annotation.size != size):
            raise InputError(
                f"{annotation.source}: its boxes are for one slice of {annotation.size}, and {path} is not that."
            )
        labelled_regions = []
        for region in annotation.regions:
            x0, y0, x1, y1 = np.clip(region.box, 0, size * 2).tolist()
            if x0 == x1 or y0 == y1:
                raise InputError(f'{annotation.source}: a box of "{region.label}" lies outside {path.name}.')
            labelled_regions.append(Region(region.label, ct_slice.to_upright_box((x0, y0, x1, y1))))
        yield _make_example(get_patient(path, False), ct_slice, labelled_regions)


def _read_examples(directory: Path, classes: Sequence[str]) -> Iterator[Example]:
    get_patient = read_patient_lookup(directory)
    files = sorted(path for path in directory.rglob("*") if not path.name.startswith(".") and path.is_file())
    image_paths = [path for path in files if path.name.lower().endswith((*ImageReader.suffixes, *NIFTI, ".dcm"))]
    masks = {
        path for path in image_paths if path.parent != directory and path.parent.name.lower() in _MASK_DIRECTORY_NAMES
    }
    # VOC keeps its segmentation images under the same names as the slices.
    scans = _index_by_stem(
        path for path in image_paths if path not in masks and not path.parent.name.startswith("Segmentation")
    )
    if masks:
        labelled_count = len(masks)
        yield from _read_mask_examples(scans, _index_by_stem(sorted(masks)), classes, get_patient)
    else:
        for suffix, read in ((".xml", read_voc), (".json", read_coco)):
            if annotations := [entry for path in files if path.suffix.lower() == suffix for entry in read(path)]:
                break
        else:
            raise InputError(
                f"{directory} holds no labels: a directory called masks, VOC .xml files or a COCO .json file."
            )
        labelled_count = len(annotations)
        yield from _read_box_examples(scans, annotations, get_patient)
    if labelled_count < len(scans):
        print(
            f"Warning: {len(scans) - labelled_count} image(s) in {directory} have no labels, and are excluded.",
            file=sys.stderr,
        )


def read_labelled_slices(directories: Iterable[Path], classes: Sequence[str] = ()) -> list[Example]:
    """Return the examples in `directories`. Raises InputError if a file is invalid or a limit is exceeded.

    `classes` names a mask's values from 1. By default they are liver and lesion, and a single value is lesion.
    """
    examples: list[Example] = []
    for directory in directories:
        try:
            examples += itertools.islice(_read_examples(directory, classes), MAX_SLICES + 1 - len(examples))
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from error
        if len(examples) > MAX_SLICES or len(list_classes(examples)) > MAX_CLASSES:
            raise InputError(f"{directory}: past the limit of {MAX_SLICES:,} slices and {MAX_CLASSES} classes.")
    return examples


def list_classes(examples: Iterable[Example]) -> list[str]:
    """Return the sorted labels of the regions in `examples`."""
    return sorted({region.label for example in examples for region in example.regions})
