"""Decides from a DICOM header whether an image is a CT cross-section in Hounsfield units.

The messages quote only defined terms, never free text, which may name the patient.
"""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from pydicom.uid import UID

from rigkit_devices.ct.dicom_file import Header

_MODALITIES = {
    "CR": "a radiograph",
    "DX": "a radiograph",
    "MG": "a mammogram",
    "MR": "MRI",
    "NM": "nuclear medicine",
    "PT": "PET",
    "SEG": "a segmentation",
    "SR": "a report",
    "US": "ultrasound",
    "XA": "angiography",
}


def _compile_terms(pattern: str) -> re.Pattern[str]:
    """Match whole terms. Unlike with `\\b`, an underscore separates terms."""
    return re.compile(rf"(?<![A-Z])(?:{pattern})(?![A-Z])")


_PROJECTION_TERMS = _compile_terms(
    r"T?MIPS?|M(?:IN|AX)[ _-]?IP|M(?:IN|AX)IMUM INTENSITY|VRT|SSD|PJN|CPR|RAYSUM|CURVED_MPR|(?:VOLUME|SURFACE)_RENDER"
)
_PROJECTION_IMAGE_TYPES = frozenset({"MAXIMUM", "MINIMUM", "CURVED"})
_MAP_TERMS = _compile_terms(
    r"MAT_(?:SPECIFIC|FRACTIONAL|VALUE_BASED|MODIFIED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY|SUBTRACTION|STD_DEVIATION"
)
_PERFUSION_TERMS = _compile_terms(r"PERFUSION|R?CB[FV]|MTT|TTP")
_HOUNSFIELD_UNIT = re.compile(r"H\.?U\.?|HOUN.*|\[HNSF'U\]")
_DEFINED_RESCALE_TYPES = frozenset({"OD", "MGML", "Z_EFF", "ED", "EDW", "HU_MOD", "PCT"})
_UNSPECIFIED_UNITS = frozenset({"", "US"})


class Content(NamedTuple):
    """What an image shows."""

    problem: str = ""
    """What the image is, if it cannot be part of a scan."""
    is_derived: bool = False
    is_perfusion: bool = False
    is_hounsfield: bool = False
    """The header establishes the unit. Otherwise only the values can."""


def _join_values(value: str | Iterable[str]) -> str:
    """Join the values of a multi-valued attribute with backslashes, in upper case."""
    return (value if isinstance(value, str) else "\\".join(value)).upper()


def _get_unit(header: Header) -> str:
    """Return the unit of the rescaled values in upper case, from Rescale Type or the real world value mapping."""
    unit = str(header.get("RescaleType", "")).strip().upper()
    if unit in _UNSPECIFIED_UNITS:
        for mapping in header.get("RealWorldValueMappingSequence", ()):
            for code in mapping.get("MeasurementUnitsCodeSequence", ()):
                return str(code.get("CodeValue", "")).upper()
    return unit


def _find_object_problem(header: Header) -> str:
    modality = header.get("Modality")
    if modality != "CT":
        code = modality if re.fullmatch("[A-Z]{2,8}", str(modality)) else "not stated"
        return f"{_MODALITIES.get(code, 'something else')} (modality {code}), not CT"
    if "Secondary Capture" in header.get("SOPClassUID", UID("")).name or header.get("SamplesPerPixel", 1) != 1:
        return "a screen capture or dose report, not CT slices"
    if header.get("BurnedInAnnotation") == "YES":
        return "marked as having text burned into its pixels"
    if header.get("NumberOfFrames", 1) > 1 and not header.get("PerFrameFunctionalGroupsSequence"):
        return "a multi-frame file without per-frame positions, not a stack of slices"
    if header.get("ModalityLUTSequence"):
        return "CT with a Modality LUT instead of a rescale to Hounsfield units"
    return ""


@functools.lru_cache(maxsize=64)
def _classify_terms(image_type: str, technique: str, description: str, unit: str, has_rescale: bool) -> Content:
    if "LOCALIZER" in image_type:
        return Content("a scout (localizer), not a stack of slices")
    is_derived = image_type.startswith("DERIVED")
    # The description of an original series may mention a projection that is to be computed from it.
    labels = f"{image_type} {technique} {description if is_derived else ''}"
    if _PROJECTION_TERMS.search(labels) or _PROJECTION_IMAGE_TYPES.intersection(image_type.split("\\")):
        return Content("a projection or rendering (such as MIP or MinIP), not a stack of cross-sections")
    if _PERFUSION_TERMS.search(image_type):
        return Content(is_derived=is_derived, is_perfusion=True)
    states_hounsfield = _HOUNSFIELD_UNIT.fullmatch(unit) is not None
    if not states_hounsfield and unit not in _UNSPECIFIED_UNITS:
        name = f"Rescale Type {unit}" if unit in _DEFINED_RESCALE_TYPES else "another unit"
        return Content(f"a map with {name}, not in Hounsfield units")
    if term := _MAP_TERMS.search(image_type):
        return Content(f"a derived map (Image Type {term[0]}), not anatomy in Hounsfield units")
    return Content(is_derived=is_derived, is_hounsfield=has_rescale and (states_hounsfield or not is_derived))


def classify_image(header: Header) -> Content:
    """Classify the single-frame image, or the frame of a multi-frame image, that `header` describes."""
    if problem := _find_object_problem(header):
        return Content(problem)
    return _classify_terms(
        _join_values(header.get("FrameType") or header.get("ImageType", "")),
        _join_values(header.get("VolumeBasedCalculationTechnique", "")),
        f"{header.get('SeriesDescription', '')} {header.get('DerivationDescription', '')}".upper(),
        _get_unit(header),
        header.get("RescaleIntercept") is not None,
    )
