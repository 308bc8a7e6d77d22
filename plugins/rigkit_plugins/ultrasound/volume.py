"""The `ultrasound.volume` analyzer."""

import gzip
import math
from pathlib import Path

import numpy as np
from pydantic import Field

import rigkit
from rigkit import Analyzer, Array, Attachment, Input, InputError, Pixels
from rigkit_devices.plus.config import Config, read_config
from rigkit_devices.plus.localization import locate_frames
from rigkit_devices.plus.reconstruction import ReconstructionOptions
from rigkit_devices.plus.sources import Frames, Sweep
from rigkit_devices.plus.track import Mask
from rigkit_devices.plus.transforms import TransformName
from rigkit_plugins.ultrasound.compounding import Grid, compound_images, compute_bounds, fill_holes
from rigkit_plugins.ultrasound.geometry import convert_to_gray

_DEFAULT_GAP = 0.0045
_PREVIEW_FRAMES = 160
_PREVIEW_VOXELS = 2e6


def write_nrrd(grid: Grid, path: Path) -> None:
    """Write `grid` to `path` in mm. As in PLUS's volumes, the poses' axes are labelled left, posterior and superior."""
    x_size, y_size, z_size = (f"{length:.9g}" for length in grid.voxel_size * 1000)
    origin = ",".join(f"{coordinate:.9g}" for coordinate in grid.origin * 1000)
    header = (
        f"NRRD0004\ntype: uint8\ndimension: 3\nspace: left-posterior-superior\nkinds: domain domain domain\n"
        f"sizes: {' '.join(map(str, grid.voxels.shape[::-1]))}\nencoding: gzip\nspace origin: ({origin})\n"
        f"space directions: ({x_size},0,0) (0,{y_size},0) (0,0,{z_size})\n\n"
    )
    path.write_bytes(header.encode() + gzip.compress(grid.voxels.data, 1, mtime=0))


def extract_slices(grid: Grid) -> dict[str, Pixels]:
    """Return three orthogonal slices through the median of the voxels with data, each with its second axis up."""
    cumulative_counts = [grid.has_data.sum(axis=other_axes).cumsum() for other_axes in ((1, 2), (0, 2), (0, 1))]
    z, y, x = (int(np.searchsorted(counts, counts[-1] / 2)) for counts in cumulative_counts)
    planes = {"x-z": grid.voxels[:, y], "y-z": grid.voxels[:, :, x], "x-y": grid.voxels[z]}
    return {name: np.ascontiguousarray(plane[::-1]) for name, plane in planes.items()}


def _compute_clip_region(options: ReconstructionOptions, size: tuple[int, int]) -> tuple[slice, slice, Mask]:
    """Return the rows and columns of the clip rectangle in an image of `size`, and the fan's mask within them."""
    left, top, right, bottom = (max(bound, 0) for bound in options.clip_rectangle or (0, 0, *size))
    rows = slice(top, bottom)
    columns = slice(left, right)
    mask = options.fan.compute_mask(size) if options.fan else np.ones(size[::-1], bool)
    if not mask[rows, columns].any():
        raise InputError(f"the calibration's clip rectangle and fan select no pixel of a {size[0]} x {size[1]} frame.")
    return rows, columns, mask[rows, columns]


class Volume(Analyzer):
    """Compounds frames for `rigkit analyze`, in the frame of the arm's base or of PLUS's reference marker."""

    class Settings(rigkit.Settings):
        calibration: Path | None = None
        """PLUS's XML, or the file of `rigkit calibrate`. Default: what the run or the sequence holds."""
        spacing: float | None = Field(None, ge=2e-5, le=0.02)
        """A voxel's side, m. Default: the XML's, or 0.0005."""
        gap: float | None = Field(None, ge=0, le=0.03)
        """The widest gap between frames that is filled, m. Default: the XML's hole filling, or 0.0045."""
        poses: Path | None = None
        """A PLUS file that holds the poses, if the frames' does not."""
        transform: TransformName | None = None
        """From the image to the volume, such as ImageToTracker. Default: the XML's, or ImageToReference."""
        contact: float = Field(1.0, ge=0, le=50)
        """The minimum pressing force for a run's frame to be used, N."""

    settings: Settings
    inputs = {"sweep": Input(Sweep, "A run, or a PLUS sequence")}

    def _select_frames(self, frames: Frames, config: Config, valid: Mask) -> Mask:
        skip_interval = config.reconstruction.skip_interval
        selected = np.zeros_like(valid)
        selected[::skip_interval] = valid[::skip_interval]
        if not selected.any():
            raise InputError(f'SkipInterval="{skip_interval}" selects no valid frame.')
        min_force = self.settings.contact
        contact = frames.interpolate_wrenches(frames.times + frames.get_time_offset(config)) if min_force else None
        if contact is not None:
            wrenches, has_wrench = contact
            selected &= has_wrench & (-wrenches[:, 2] >= min_force)
        if not selected.any():
            raise InputError(f"no valid frame has a pressing force of at least `contact` = {min_force:g} N.")
        return selected

    def _get_max_gap_voxels(self, options: ReconstructionOptions, voxel_size: Array) -> Array:
        if self.settings.gap is not None:
            return self.settings.gap / voxel_size
        if options.stick_length is not None:
            return options.stick_length * np.array(options.voxel_size, np.float64) / voxel_size
        return (_DEFAULT_GAP if options.fill_holes else 0) / voxel_size

    def reconstruct_grid(self, frames: Frames, is_preview: bool = False) -> tuple[Grid, int]:
        """Return the volume of `frames` and the number of frames in it. If `is_preview`, it is coarser and has fewer.

        Raises InputError if no frame can be located, or if the volume is too large.
        """
        settings = self.settings
        frames = frames.attach_poses(settings.poses)
        config = read_config(settings.calibration) if settings.calibration else frames.config
        options = config.reconstruction
        for warning in options.warnings:
            self.warn(f"{settings.calibration}: {warning}.")
        resolution = locate_frames(frames, config, settings.transform)
        for warning in resolution.warnings:
            self.warn(f"{frames.path}: {warning}.")
        selected = self._select_frames(frames, config, resolution.samples.valid)
        if is_preview:
            selected &= (selected.cumsum() - 1) % math.ceil(selected.sum() / _PREVIEW_FRAMES) == 0
        rows, columns, mask = _compute_clip_region(options, frames.size)
        matrices = resolution.samples.matrices[selected]
        matrices[:, :, 3] = matrices @ (columns.start, rows.start, 0, 1)
        voxel_size = np.full(3, settings.spacing or options.voxel_size)
        if is_preview:
            extent = np.ptp(compute_bounds(matrices, (mask.shape[1], mask.shape[0])), axis=0)
            voxel_size = voxel_size.clip(min=np.cbrt(extent.prod() / _PREVIEW_VOXELS))
        images = (convert_to_gray(image)[rows, columns] for image in frames.pictures(selected))
        grid = compound_images(images, matrices, mask, voxel_size, options)
        fill_holes(grid, self._get_max_gap_voxels(options, voxel_size))
        return grid, int(selected.sum())

    def analyze(self, sweep: Frames) -> dict[str, object]:
        grid, frame_count = self.reconstruct_grid(sweep)
        is_isotropic = np.ptp(grid.voxel_size) == 0
        findings: dict[str, object] = {
            "frames": frame_count,
            "left_out": len(sweep.times) - frame_count,
            "size": grid.voxels.shape[::-1],
            "spacing_mm": grid.spacing * 1000 if is_isotropic else grid.voxel_size * 1000,
            "origin_mm": (grid.origin * 1000).round(4),
            "volume": Attachment(".nrrd", lambda path: write_nrrd(grid, path)),
        }
        if self.illustrates:
            findings.update(extract_slices(grid))
        return findings
