"""Reads NIfTI volumes, and writes masks in a scan's geometry."""

import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from rigkit import Array, InputError
from rigkit_devices.ct.scan import (
    LPS_TO_RAS,
    MAX_VOXELS,
    Scan,
    allocate_volume,
    has_hounsfield_range,
    round_hounsfield,
)

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SLICES_PER_READ = 8
_SCANNER_CODE = 1
_MAX_GRID_ERROR = 0.25
"""As a fraction of the slice interval. Rounded positions stay below it."""
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z"),
)


def _resample_to_even_grid(geometry: Array, mask: NDArray[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
    """Return `mask` with evenly spaced slices: at the smallest gap, if its own are uneven."""
    heights = np.linalg.norm(geometry[:, 3] - geometry[0, 3], axis=1)
    gaps = np.diff(heights)
    if np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() <= _MAX_GRID_ERROR * gaps.min():
        return mask
    slice_count = min(round(heights[-1] / gaps.min()) + 1, MAX_VOXELS // mask[0].size)
    resampled = np.zeros((slice_count, *mask.shape[1:]), mask.dtype)
    grid_heights = np.linspace(0, heights[-1], slice_count)
    for index, nearest in enumerate(np.searchsorted(heights[:-1] + gaps / 2, grid_heights)):
        if abs(grid_heights[index] - heights[nearest]) <= 0.6 * np.linalg.norm(geometry[nearest, 2]):
            resampled[index] = mask[nearest]
    return resampled


def write_stack_mask(geometry: Array, mask: NDArray[np.unsignedinteger], path: Path) -> None:
    """Save `mask` (slices, rows, columns) on the grid that ITK gives the DICOM stack.

    `geometry` holds the `Slice.frame` of each of two or more slices.
    """
    normal = np.cross(*geometry[0, :2])
    if normal[2] < 0:  # ITK orders slices along the normal, so that the axes are right-handed.
        geometry = geometry[::-1]
        mask = mask[::-1]
    mask = _resample_to_even_grid(geometry, mask)
    step = (geometry[-1, 3] - geometry[0, 3]) / (len(mask) - 1)
    affine = np.vstack([geometry[0].T, (0, 0, 0, 1)])
    affine[:3, 2] = step
    image: Any = nibabel.Nifti1Image(mask.T, affine, dtype=mask.dtype)
    image.header.set_xyzt_units("mm")
    image.set_sform(affine, _SCANNER_CODE)
    # Only the sform can hold a tilted gantry's shear. ITK then reads the qform, and ignores the shear as in DICOM.
    orthogonal_affine = affine.copy()
    orthogonal_affine[:3, 2] = normal * np.linalg.norm(step) / np.linalg.norm(normal)
    image.set_qform(orthogonal_affine, _SCANNER_CODE)
    image.to_filename(path)


def _write_volume_mask(scan_header: Any, mask: NDArray[np.unsignedinteger], path: Path) -> None:
    """Copy the geometry fields unchanged, so that every library places the mask where it places the scan.

    The other fields and the extensions may name the patient.
    """
    image_type: Any = nibabel.Nifti2Image if isinstance(scan_header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image: Any = image_type(mask.reshape(scan_header.get_data_shape()), None, dtype=mask.dtype)
    for name in _GEOMETRY_FIELDS:
        image.header[name] = scan_header[name]
    image.to_filename(path)


@contextlib.contextmanager
def _convert_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ImageFileError, HeaderDataError, OSError, EOFError, ValueError, TypeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise InputError(f"{path}: the NIfTI file cannot be read: {cause}.") from error


def _select_affine(header: Any) -> Array:
    """Return the voxel-to-RAS matrix in mm, chosen as ITK does: scanner coordinates take precedence."""
    if header["sform_code"] == _SCANNER_CODE or (header["sform_code"] and not header["qform_code"]):
        affine = header.get_sform()
    elif header["qform_code"]:
        affine = header.get_qform()
    else:
        affine = np.diag([*header["pixdim"][1:4] * LPS_TO_RAS, 1.0])
    affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    return np.asarray(affine)


def read_volume(path: Path) -> Scan:
    """Read a 3-D NIfTI file with values of any unit. Raises InputError if it is unreadable or has no valid geometry.

    Slices are indexed along the axis that is nearest to superior, and columns along the first of the other two.
    """
    with _convert_read_errors(path):
        image: Any = nibabel.load(path, keep_file_open=True, mmap=False)
        shape = (*image.shape, 1, 1)[:3]
        if np.prod(image.shape[3:]) > 1 or image.get_data_dtype().kind not in "iuf":
            raise InputError(f"{path}: not one CT volume: it holds {image.shape} of {image.get_data_dtype()}.")
        affine = _select_affine(image.header)
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3], rtol=1e-6) < 3:
            raise InputError(f"{path}: its header gives no usable spacing and orientation.")
        slice_axis = int(np.abs(affine[2, :3] / np.linalg.norm(affine[:3, :3], axis=0)).argmax())
        column_axis, row_axis = (axis for axis in range(3) if axis != slice_axis)
        values = allocate_volume((shape[slice_axis], shape[row_axis], shape[column_axis]), path)
        file_axes = np.argsort([slice_axis, row_axis, column_axis])
        source = image.dataobj.reshape(shape)
        for start in range(0, shape[2], _SLICES_PER_READ):
            chunk = np.s_[..., start : start + _SLICES_PER_READ]
            values.transpose(file_axes)[chunk] = round_hounsfield(source[chunk])
        # `nibabel.load` repairs fields, such as a negative pixdim, that other libraries interpret.
        with ImageOpener(str(path)) as stream:
            raw_header = image.header_class(stream.read(image.header_class.sizeof_hdr), check=False)
    geometry = np.tile(affine[:3, [column_axis, row_axis, slice_axis, 3]].T, (len(values), 1, 1))
    geometry[:, 3] += np.arange(len(values))[:, None] * geometry[:, 2]

    def write_mask(mask: NDArray[np.unsignedinteger], mask_path: Path) -> None:
        _write_volume_mask(raw_header, mask.transpose(file_axes), mask_path)

    scan = Scan(values, True, geometry, write_mask)
    if not image.header["sform_code"] and not image.header["qform_code"]:
        scan.warnings.append("qform_code and sform_code are 0, so the axes are taken to be left, posterior, superior.")
    return scan


def read_nifti(path: Path) -> Scan:
    """Read a CT volume. Raises InputError as `read_volume` does, or if the values are not Hounsfield units."""
    scan = read_volume(path)
    if not has_hounsfield_range(scan.values):
        raise InputError(
            f"{path}: not CT in Hounsfield units: its values run from {scan.values.min()} to {scan.values.max()}. "
            "Is it MRI, a mask, or normalised?"
        )
    return scan
