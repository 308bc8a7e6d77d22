"""A probe's calibration and the reconstruction options, from rigkit's calibration file or PLUS's XML."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from rigkit import InputError
from rigkit_devices.arm.calibration import MAX_BYTES, Calibration, ImageSection, read_calibration
from rigkit_devices.plus.reconstruction import ReconstructionOptions, parse_reconstruction, parse_vector
from rigkit_devices.plus.transforms import (
    Provider,
    Transform,
    TransformSamples,
    convert_matrices,
    normalize_frame_name,
)


@dataclass(frozen=True)
class Config:
    """rigkit's calibration file sets `image` and `time_offset`. PLUS's XML sets the other fields."""

    image: ImageSection | None = None
    time_offset: float | None = None
    """Seconds to add to a frame's timestamp to get the time of its pose."""
    transforms: tuple[Transform, ...] = ()
    reconstruction: ReconstructionOptions = field(default_factory=ReconstructionOptions)


def convert_calibration(calibration: Calibration) -> Config:
    """Return the image and time sections of `calibration`."""
    return Config(calibration.image, calibration.time.offset if calibration.time else None)


def _parse_transform(element: ElementTree.Element, path: Path) -> Transform:
    source = normalize_frame_name(element.attrib["From"])
    target = normalize_frame_name(element.attrib["To"])

    def load_matrix() -> TransformSamples:
        try:
            values = parse_vector("Matrix", element.get("Matrix", ""), 16)
            return TransformSamples(convert_matrices(values, source, target), np.ones(1, bool))
        except ValueError as error:
            raise InputError(f"{path}: the transform {source}To{target} is invalid: {error}.") from error

    return Transform(source, target, Provider.CALIBRATION, load_matrix)


def _parse_xml(data: bytes, path: Path) -> Config:
    if len(data) > MAX_BYTES:
        raise ValueError(f"it exceeds the limit of {MAX_BYTES // 2**20} MB")
    root = ElementTree.fromstring(data)
    transforms = tuple(_parse_transform(element, path) for element in root.iterfind(".//Transform[@From][@To]"))
    # Offline reconstruction uses the top-level element. Each live reconstructor device has one of its own.
    elements = root.findall("VolumeReconstruction") or root.findall(".//VolumeReconstruction")
    if not elements:
        if not transforms:
            raise ValueError("it has no <Transform> and no <VolumeReconstruction>")
        return Config(transforms=transforms)
    options = parse_reconstruction(elements[0])
    if len(elements) > 1:
        warning = f"only the first of {len(elements)} VolumeReconstruction elements is used"
        options = replace(options, warnings=(*options.warnings, warning))
    return Config(transforms=transforms, reconstruction=options)


def read_config(path: Path) -> Config:
    """Read PLUS's XML if `path` ends in .xml, and otherwise rigkit's calibration. Raises InputError if invalid."""
    if path.suffix.lower() != ".xml":
        return convert_calibration(read_calibration(path))
    try:
        with path.open("rb") as file:
            return _parse_xml(file.read(MAX_BYTES + 1), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except (ValueError, ElementTree.ParseError, LookupError) as error:
        raise InputError(f"{path}: not a PLUS configuration that can be read: {error}.") from error
