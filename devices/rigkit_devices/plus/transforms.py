"""Named transforms between coordinate frames, such as ProbeToTracker, and the checks on their matrices.

PLUS's lengths are millimetres, or pixels in an image's coordinate frame. Here both are divided by 1000, so poses are in
metres and any transforms can be multiplied. `matrix @ PIXEL_SCALE` takes plain pixel indices.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from rigkit import Array
from rigkit_devices.plus.track import Mask, Track

PIXEL_SCALE = np.diag([1e-3, 1e-3, 1e-3, 1])
_RIGID_FRAMES = {"Probe", "Reference", "Tracker"}
_RIGIDITY_TOLERANCE = 0.05


class Provider(Enum):
    """The input that defines a transform."""

    CALIBRATION = auto()
    SEQUENCE = auto()
    """The file of the frames themselves, with one sample per frame."""
    POSE_LOG = auto()
    """A separate file or a run's arm, sampled at other times than the frames."""


class TransformSamples(NamedTuple):
    """4 x 4 matrices with their status. A static transform has one matrix and no `times`."""

    matrices: Array
    valid: Mask
    times: Array | None = None

    def convert_to_track(self) -> Track:
        """Return the valid samples in time order. There must be `times` and at least one valid sample."""
        assert self.times is not None
        times, indices = np.unique(self.times[self.valid], return_index=True)
        return Track(times, self.matrices[self.valid][indices], np.setdiff1d(self.times[~self.valid], times))

    def resample(self, times: Array) -> TransformSamples:
        """Interpolate at `times`, in seconds. A static transform is returned unchanged."""
        if self.times is None:
            return self
        if not self.valid.any():
            return TransformSamples(np.eye(4)[None], np.zeros(1, bool))
        return TransformSamples(*self.convert_to_track().interpolate_poses(times), times)


@dataclass(frozen=True, eq=False)
class Transform:
    """Maps points of the coordinate frame `source` to `target`."""

    source: str
    target: str
    provider: Provider
    load: Callable[[], TransformSamples]
    """Deferred, so that a tool that no chain uses costs no time and raises no error."""

    @property
    def name(self) -> str:
        return f"{self.source}To{self.target}"

    @property
    def endpoints(self) -> frozenset[str]:
        return frozenset((self.source, self.target))


def normalize_frame_name(name: str) -> str:
    """Capitalise the first letter of a coordinate frame's name, as PLUS does."""
    name = name.strip()
    return name[:1].upper() + name[1:]


def split_transform_name(name: str) -> tuple[str, str] | None:
    """Return the source and target of a name such as ToolToTracker, or None if `name` has another form."""
    match = re.fullmatch(r"(.+?)To([^a-z].*)", name)
    return (normalize_frame_name(match[1]), match[2]) if match else None


def _validate_transform_name(name: str) -> str:
    endpoints = split_transform_name(name)
    if endpoints is None or endpoints[0] == endpoints[1]:
        raise ValueError("must name two coordinate frames, as ProbeToTracker does")
    return name


TransformName = Annotated[str, AfterValidator(_validate_transform_name)]


def is_rigid(matrices: Array) -> Mask:
    """Return whether each 4 x 4 matrix is a rotation and a translation, to a tracker's precision."""
    rotations = matrices[:, :3, :3]
    is_orthonormal = np.abs(rotations @ rotations.mT - np.eye(3)).max(axis=(1, 2)) <= _RIGIDITY_TOLERANCE
    return np.asarray(is_orthonormal & (np.linalg.det(rotations) > 0))


class InvalidMatrixError(ValueError):
    """The matrix at `index` cannot be the transform that it is named as."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


def convert_matrices(values: Array, source: str, target: str) -> Array:
    """Convert rows of 16 numbers in PLUS's units to 4 x 4 matrices from `source` to `target`.

    Raises InvalidMatrixError if one is not affine, is singular, or is a tracked pose that is not rigid.
    """
    matrices = values.reshape(-1, 4, 4).copy()
    matrices[:, :3, 3] /= 1000
    if source.startswith("Image"):
        # Pixels have z = 0, so some calibrations leave the third column empty. The inverse needs one.
        is_planar = ~matrices[:, :3, 2].any(axis=1)
        matrices[is_planar, :3, 2] = np.cross(matrices[is_planar, :3, 0], matrices[is_planar, :3, 1])
    checks = {
        "its last row is not 0 0 0 1": np.abs(matrices[:, 3] - (0, 0, 0, 1)).max(axis=1) < 1e-3,
        "it is singular": np.abs(np.linalg.det(matrices[:, :3, :3])) > 1e-15,
    }
    if {source, target} <= _RIGID_FRAMES:
        checks["it is not a rotation and a translation"] = is_rigid(matrices)
    for reason, passed in checks.items():
        if not passed.all():
            raise InvalidMatrixError(int(passed.argmin()), reason)
    matrices[:, 3] = (0, 0, 0, 1)
    return matrices
