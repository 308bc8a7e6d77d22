"""The options of PLUS's <VolumeReconstruction> element."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, cast
from xml.etree.ElementTree import Element

import numpy as np

from rigkit import Array
from rigkit_devices.plus.track import Mask
from rigkit_devices.plus.transforms import normalize_frame_name

type CompoundingMode = Literal["MEAN", "MAXIMUM", "LATEST"]

_DEFAULT_FAN_RADIUS = 500.0
"""Pixels, as in PLUS."""
_NEUTRAL_ATTRIBUTES = {
    "Optimization",
    "NumberOfThreads",
    # These apply only with an option that gets a warning of its own.
    "FanAnglesAutoDetectBrightnessThreshold",
    "FanAnglesAutoDetectFilterRadiusPixel",
    "ImportanceMaskFilename",
}


class Fan(NamedTuple):
    """An annular sector in pixels. Angles are in degrees from the row axis, positive towards higher columns."""

    origin: tuple[float, float]
    angles: tuple[float, float]
    radii: tuple[float, float]

    def compute_mask(self, size: tuple[int, int]) -> Mask:
        """Return which pixels of an image of `size` (width, height) are inside the fan or on its boundary."""
        x = np.arange(size[0]) - self.origin[0]
        y = np.arange(size[1])[:, None] - self.origin[1]
        angles = np.degrees(np.arctan2(x, y)).round(9)
        radii = np.hypot(x, y)
        is_within_angles = (min(self.angles) <= angles) & (angles <= max(self.angles))
        return np.asarray(is_within_angles & (self.radii[0] <= radii) & (radii <= self.radii[1]))


@dataclass(frozen=True)
class ReconstructionOptions:
    """The defaults apply without an XML file, and to the attributes that one omits."""

    image_frame: str = "Image"
    reference_frame: str | None = None
    voxel_size: tuple[float, ...] = (0.0005, 0.0005, 0.0005)
    """Along x, y and z, in metres."""
    clip_rectangle: tuple[int, int, int, int] | None = None
    """The first column and row, and the exclusive last ones."""
    fan: Fan | None = None
    nearest_neighbour: bool = False
    compounding_mode: CompoundingMode = "MEAN"
    rejection_threshold: float = 0.0
    """Pixels below this value are skipped."""
    skip_interval: int = 1
    fill_holes: bool = True
    stick_length: float | None = None
    """The longest gap that is filled, in voxels."""
    warnings: tuple[str, ...] = ()
    """One for each option that changes PLUS's result and is not implemented."""


def parse_vector(name: str, text: str, *value_counts: int) -> Array:
    """Parse the attribute `name`. Raises ValueError unless its number of finite values is one of `value_counts`."""
    try:
        values = np.array(text.split(), float)
    except ValueError:
        values = np.empty(0)
    if len(values) not in value_counts or not np.isfinite(values).all():
        raise ValueError(f'{name}="{" ".join(text.split())[:200]}" needs {value_counts[0]} number(s)')
    return values


class _AttributeReader:
    """Consumes an element's attributes, so that those that remain can be reported."""

    def __init__(self, element: Element) -> None:
        self.remaining = dict(element.attrib)

    def pop_numbers(self, names: tuple[str, ...], default: tuple[float, ...]) -> list[float]:
        """`names` are one attribute's spellings. The last one that is present takes precedence."""
        values = list(default)
        for name in names:
            if name in self.remaining:
                values = parse_vector(name, self.remaining.pop(name), len(default)).tolist()
        return values

    def pop_choice(self, name: str, choices: tuple[str, ...]) -> str:
        """The first of `choices` is the default."""
        text = self.remaining.pop(name, choices[0])
        if text.strip().upper() not in choices:
            raise ValueError(f'{name}="{text}" must be one of {", ".join(choices)}')
        return text.strip().upper()


def _parse_fan(attributes: _AttributeReader) -> Fan | None:
    # The deprecated names have the same units as their replacements.
    first_angle, second_angle = attributes.pop_numbers(("FanAngles", "FanAnglesDeg"), (0, 0))
    column, row = attributes.pop_numbers(("FanOrigin", "FanOriginPixel"), (0, 0))
    (inner_radius,) = attributes.pop_numbers(("FanRadiusStartPixel",), (0,))
    (outer_radius,) = attributes.pop_numbers(("FanDepth", "FanRadiusStopPixel"), (_DEFAULT_FAN_RADIUS,))
    if first_angle == second_angle == 0:
        return None
    if max(abs(first_angle), abs(second_angle)) > 90:
        raise ValueError(f'FanAnglesDeg="{first_angle:g} {second_angle:g}" must be from -90 to 90')
    return Fan((column, row), (first_angle, second_angle), (inner_radius, outer_radius))


def _parse_clip_rectangle(attributes: _AttributeReader) -> tuple[int, int, int, int] | None:
    column, row = map(int, attributes.pop_numbers(("ClipRectangleOrigin",), (0, 0)))
    width, height = map(int, attributes.pop_numbers(("ClipRectangleSize",), (0, 0)))
    # PLUS includes the pixel at origin + size.
    return (column, row, column + width + 1, row + height + 1) if width > 0 and height > 0 else None


def _parse_voxel_size(attributes: _AttributeReader) -> tuple[float, ...]:
    text = attributes.remaining.pop("OutputSpacing", "0.5")
    spacing = parse_vector("OutputSpacing", text, 3, 1)
    if spacing.min() <= 0:
        raise ValueError(f'OutputSpacing="{text}" must be positive')
    return tuple(np.broadcast_to(spacing / 1000, 3).tolist())


def _parse_compounding_mode(attributes: _AttributeReader, warnings: list[str]) -> CompoundingMode:
    # Compounding and Calculation are deprecated, and apply only without CompoundingMode.
    mode = "MEAN" if attributes.pop_choice("Compounding", ("ON", "OFF")) == "ON" else "LATEST"
    if attributes.pop_choice("Calculation", ("WEIGHTED_AVERAGE", "MAXIMUM")) == "MAXIMUM":
        mode = "MAXIMUM"
    if "CompoundingMode" in attributes.remaining:
        modes = ("MEAN", "MAXIMUM", "LATEST", "IMPORTANCE_MASK", "IMPORTANCEMASK")
        mode = attributes.pop_choice("CompoundingMode", modes)
    if mode.startswith("IMPORTANCE"):
        warnings.append(f'CompoundingMode="{mode}" and ImportanceMaskFilename are not supported: MEAN is used')
        return "MEAN"
    return cast("CompoundingMode", mode)


def _parse_stick_length(element: Element, warnings: list[str]) -> float | None:
    stick_length = None
    for kernel in element.iterfind("HoleFilling/HoleFillingElement"):
        kernel_type = kernel.get("Type", "")
        if kernel_type.upper() != "STICK":
            warnings.append(f'HoleFillingElement Type="{kernel_type}" is not supported: holes are filled as by STICK')
            continue
        attributes = _AttributeReader(kernel)
        (length_limit,) = attributes.pop_numbers(("StickLengthLimit",), (9,))
        stick_length = max(stick_length or 0, length_limit)
        (stick_count,) = attributes.pop_numbers(("NumberOfSticksToUse",), (1,))
        if stick_count != 1:
            warnings.append(f'NumberOfSticksToUse="{stick_count:g}" is not supported: the shortest stick is used')
    return stick_length


def parse_reconstruction(element: Element) -> ReconstructionOptions:
    """Parse a <VolumeReconstruction> element. Raises ValueError, which names the attribute, for an invalid value."""
    attributes = _AttributeReader(element)
    warnings: list[str] = []
    fill_holes = attributes.pop_choice("FillHoles", ("ON", "OFF")) == "ON"
    for name in ("EnableFanAnglesAutoDetect", "RecomputeOutputSpacing"):
        if attributes.pop_choice(name, ("FALSE", "TRUE")) == "TRUE":
            warnings.append(f'{name}="TRUE" is not supported and is ignored')
    for name in ("OutputOrigin", "OutputExtent"):
        if attributes.remaining.pop(name, None) is not None:
            warnings.append(f"{name} is ignored: the volume encloses the frames, as in PLUS's offline reconstruction")
    return ReconstructionOptions(
        image_frame=normalize_frame_name(attributes.remaining.pop("ImageCoordinateFrame", "")) or "Image",
        reference_frame=normalize_frame_name(attributes.remaining.pop("ReferenceCoordinateFrame", "")) or None,
        voxel_size=_parse_voxel_size(attributes),
        clip_rectangle=_parse_clip_rectangle(attributes),
        fan=_parse_fan(attributes),
        nearest_neighbour=attributes.pop_choice("Interpolation", ("LINEAR", "NEAREST_NEIGHBOR")) != "LINEAR",
        compounding_mode=_parse_compounding_mode(attributes, warnings),
        rejection_threshold=attributes.pop_numbers(("PixelRejectionThreshold",), (0,))[0],
        skip_interval=max(int(attributes.pop_numbers(("SkipInterval",), (1,))[0]), 1),
        fill_holes=fill_holes,
        stick_length=_parse_stick_length(element, warnings) if fill_holes else None,
        # Last, because only now have all known attributes been consumed.
        warnings=(
            *warnings,
            *(
                f'{name}="{value}" is not a known VolumeReconstruction attribute and is ignored'
                for name, value in attributes.remaining.items()
                if name not in _NEUTRAL_ATTRIBUTES
            ),
        ),
    )
