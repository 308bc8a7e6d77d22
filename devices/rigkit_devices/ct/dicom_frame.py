"""One DICOM slice: its geometry, and the conversion of its stored values to Hounsfield units."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rigkit import Array
from rigkit_devices.ct.dicom_content import Content
from rigkit_devices.ct.dicom_file import Header, PixelSource
from rigkit_devices.ct.scan import AIR_HU, LPS_TO_RAS, round_hounsfield

_TISSUE_HU = (-200, 300)


class Frame(NamedTuple):
    """A single-frame file, or one frame of a multi-frame file."""

    source: PixelSource
    frame_index: int
    shape: tuple[int, int]
    """Rows and columns."""
    geometry: Array
    """As `Slice.frame`, with the thickness that the header states."""
    has_position: bool
    content: Content
    slope: float
    intercept: float
    padding_range: tuple[int, int] | None
    """The lowest and highest stored values that mark pixels outside the reconstructed field."""
    acquisition: tuple[int, int, str]
    """The temporal position, acquisition number and stack ID."""
    instance_number: int


@functools.lru_cache(maxsize=16)
def _compute_steps(orientation: tuple[float, ...], spacing: tuple[float, ...], thickness: float) -> Array:
    """Return the vectors to the next column, to the next row and through the slice, in LPS mm."""
    axes = np.reshape(orientation, (2, 3))
    normal = np.cross(*axes)
    return np.vstack([axes * np.array(spacing)[::-1, None], normal * np.copysign(thickness, normal[2])])


def _read_padding_range(header: Header) -> tuple[int, int] | None:
    value = header.get("PixelPaddingValue")
    if value is None:
        return None
    # Writers confuse the VRs US and SS, so Pixel Representation decides the range of the 16 bits.
    minimum = -(2**15) if header.get("PixelRepresentation") == 1 else 0
    low, high = sorted(
        (limit - minimum) % 2**16 + minimum for limit in (value, header.get("PixelPaddingRangeLimit", value))
    )
    return low, high


def parse_frame(header: Header, source: PixelSource, frame_index: int, content: Content) -> Frame:
    """Build the frame that `header` describes. Raises TypeError or ValueError for a missing or malformed attribute."""
    steps = _compute_steps(
        header.get_numbers("ImageOrientationPatient", (1, 0, 0, 0, 1, 0)),
        header.get_numbers("PixelSpacing", (np.nan, np.nan)),
        float(header.get("SliceThickness", 0)),
    )
    position = header.get_numbers("ImagePositionPatient")
    return Frame(
        source=source,
        frame_index=frame_index,
        shape=(int(header.get("Rows")), int(header.get("Columns"))),
        geometry=np.concatenate([steps, [position or (0, 0, 0)]]) * LPS_TO_RAS,
        has_position=bool(position),
        content=content,
        slope=float(header.get("RescaleSlope", 1)),
        intercept=float(header.get("RescaleIntercept", 0)),
        padding_range=_read_padding_range(header),
        acquisition=(
            int(header.get("TemporalPositionIndex") or header.get("TemporalPositionIdentifier", 0)),
            int(header.get("FrameAcquisitionNumber") or header.get_numbers("AcquisitionNumber", (0,))[0]),
            str(header.get("StackID", "")),
        ),
        instance_number=int(header.get_numbers("InstanceNumber", (0,))[0]),
    )


def _replace_padding(frame: Frame, stored: NDArray[np.number], output: NDArray[np.int16]) -> None:
    if frame.padding_range is None:
        return
    low, high = frame.padding_range
    low_hu, high_hu = sorted(limit * frame.slope + frame.intercept for limit in (low, high))
    is_padding = stored == low if low == high else (stored >= low) & (stored <= high)
    if low_hu <= _TISSUE_HU[1] and high_hu >= _TISSUE_HU[0]:
        from scipy import ndimage

        # Some scanners pad with a value that tissue also has, such as 0 HU. Padding reaches the image border.
        is_padding = ndimage.binary_propagation(np.zeros_like(is_padding), mask=is_padding, border_value=1)
    np.copyto(output, AIR_HU, where=is_padding)


def convert_to_hounsfield(frame: Frame, stored: NDArray[np.number], output: NDArray[np.int16]) -> None:
    """Write the `stored` values of `frame` to `output` in HU, with air in place of padding."""
    intercept = frame.intercept
    is_offset = frame.slope == 1 and intercept.is_integer() and stored.dtype.kind in "iu"
    if is_offset and max(int(stored.max()) + intercept, -intercept - int(stored.min()), abs(intercept)) < 2**15:
        np.add(stored, np.int16(intercept), out=output, dtype=np.int16, casting="unsafe")
    else:
        output[:] = round_hounsfield(stored * np.float32(frame.slope) + np.float32(intercept))
    _replace_padding(frame, stored, output)
