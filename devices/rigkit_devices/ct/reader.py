"""Finds the scans at a path: DICOM series, NIfTI volumes and images of slices."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rigkit import InputError
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.picture import ImageReader, read_image
from rigkit.kit.reader import Reader
from rigkit_devices.ct.scan import Scan, allocate_volume

if TYPE_CHECKING:
    from rigkit_devices.ct.dicom import Series

NIFTI = (".nii", ".nii.gz")


def _read_image(path: Path) -> Scan:
    image = read_image(path, only_8_bits=True)
    if image.ndim == 3:
        if (np.ptp(image[::4, ::4], axis=2) > 24).mean() > 0.1:
            raise InputError(f"{path}: a colour image, not a CT slice.")
        image = image[..., 1]
    values = allocate_volume((1, *image.shape), path)
    values[0] = image
    return Scan(values, hounsfield=False)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in ImageReader.suffixes and not path.is_dir()


def list_series(path: Path) -> list[Series]:
    """Return the DICOM series at or below `path`. Raises InputError if there are DICOM files and none is readable."""
    require_extra("ct", "pydicom", "nibabel")
    from rigkit_devices.ct import dicom

    all_series, damaged_count = dicom.group_series(dicom.find_files(path))
    if damaged_count and not all_series:
        raise InputError(f"{path}: its DICOM cannot be read: it is damaged or truncated.")
    return all_series


class CtReader(Reader):
    """A directory with DICOM files at any depth gives each axial CT series. `DIRECTORY#2` is the second series.

    Notes and warnings omit the path, which may name the patient.
    """

    suffixes = (*NIFTI, *ImageReader.suffixes)

    def __init__(self) -> None:
        self._series_by_path: dict[Path, Series] = {}
        self._notes: list[str] = []

    def notes(self) -> list[str]:
        notes = self._notes
        self._notes = []
        return notes

    def stored(self, path: Path) -> Path:
        match = None if path.exists() else re.fullmatch(r"(.+)#\d{1,6}", str(path))
        return Path(match[1]) if match else path

    def group(self, path: Path) -> list[Path]:
        base_path = self.stored(path)
        all_series = list_series(base_path) if base_path.exists() and not _is_image(base_path) else []
        if not all_series:
            return super().group(path)
        series_by_path = {Path(f"{base_path}#{number}"): series for number, series in enumerate(all_series, 1)}
        is_selected = base_path != path
        if is_selected and path not in series_by_path:
            raise InputError(f"{base_path} holds series 1 to {len(all_series)}. `rigkit series` lists them.")
        if is_selected or len(all_series) == 1:
            self._series_by_path[path] = series_by_path.get(path, all_series[0])
            return [path]
        self._series_by_path |= series_by_path
        problems = [
            f"series #{number} is {series.problem}" for number, series in enumerate(all_series, 1) if series.problem
        ]
        if len(problems) == len(all_series):
            raise InputError(f"{path} holds no axial CT series: {'; '.join(problems)}.")
        self._notes = [f"{problem}, and is excluded." for problem in problems]
        return [series_path for series_path, series in series_by_path.items() if not series.problem]

    def list_files(self, path: Path) -> list[Path] | None:
        require_extra("ct", "pydicom", "nibabel")
        from rigkit_devices.ct import dicom

        base_path = self.stored(path)
        if base_path == path:
            return (dicom.find_files(path) or super().list_files(path)) if path.is_dir() else None
        if path not in self._series_by_path:
            self.group(path)
        series = self._series_by_path[path]
        if series.problem or series.warnings:
            return None  # A warning may be about files that are not in the series.
        files = {frame.source.path for frame in series.frames}
        # A multi-frame file may also hold another series.
        return sorted(files) if len(files) == len(series.frames) and not series.frames[0].frame_index else None

    def load(self, path: Path) -> Scan:
        if _is_image(path):
            return _read_image(path)
        require_extra("ct", "pydicom", "nibabel")
        from rigkit_devices.ct import dicom, nifti

        if path.name.lower().endswith(NIFTI) and not path.is_dir():
            return nifti.read_nifti(path)
        if path not in self._series_by_path:
            raise InputError(f"{path}: not a DICOM file, a NIfTI volume (.nii, .nii.gz) or an image.")
        return dicom.read_series(self._series_by_path[path], path)


def read_scan(path: Path) -> Scan:
    """Read the scan at `path`. Raises InputError unless there is exactly one, and it is readable."""
    reader = CtReader()
    paths = reader.group(path)
    if len(paths) > 1:
        raise InputError(f"{path} holds {len(paths)} scans. Name one, such as {paths[0]}.")
    return reader.load(paths[0])
