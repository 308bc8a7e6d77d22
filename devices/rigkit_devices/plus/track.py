"""Poses over time, as 4 x 4 matrices in metres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from rigkit import Array

type Mask = NDArray[np.bool_]

_MAX_INTERPOLATION_GAP = 0.1
"""Seconds. A source with a low rate is allowed three times its median interval instead."""
_TIME_TOLERANCE = 1e-7


def convert_to_matrices(poses: Array) -> Array:
    """Convert rows of a position and a quaternion (x, y, z, w) to 4 x 4 matrices."""
    result = np.tile(np.eye(4), (len(poses), 1, 1))
    result[:, :3, :3] = Rotation.from_quat(poses[:, 3:]).as_matrix()
    result[:, :3, 3] = poses[:, :3]
    return result


class Intervals(NamedTuple):
    """For each query time: the adjacent sample indices, the fraction between them, and whether to trust the result."""

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    fraction: Array
    valid: Mask

    def interpolate(self, values: Array) -> Array:
        """Interpolate `values` linearly along their first axis."""
        fraction = self.fraction.reshape(-1, *[1] * (values.ndim - 1))
        return values[self.before] + fraction * (values[self.after] - values[self.before])


def find_intervals(sample_times: Array, query_times: Array) -> Intervals:
    """Locate `query_times` among the increasing `sample_times`. Those out of range or in a long gap are invalid."""
    after = np.searchsorted(sample_times, query_times).clip(0, len(sample_times) - 1)
    before = (after - 1).clip(0)
    median_interval = np.median(np.diff(sample_times)) if len(sample_times) > 1 else 0
    span = sample_times[after] - sample_times[before]
    is_exact = np.abs(sample_times[after] - query_times) < _TIME_TOLERANCE
    is_in_range = (sample_times[0] <= query_times) & (query_times <= sample_times[-1])
    is_short = span <= max(_MAX_INTERPOLATION_GAP, 3 * median_interval)
    fraction = np.where(is_exact, 1, (query_times - sample_times[before]) / span.clip(1e-12)).clip(0, 1)
    return Intervals(before, after, fraction, (is_in_range & is_short) | is_exact)


class Track(NamedTuple):
    """Valid poses at increasing times, in seconds."""

    times: Array
    poses: Array
    dropout_times: Array = np.empty(0)
    """The increasing times of samples that were marked invalid. No pose is interpolated across one."""

    def interpolate_poses(self, times: Array) -> tuple[Array, Mask]:
        """Return the interpolated poses at `times`, and which of them are valid."""
        intervals = find_intervals(self.times, times)
        poses = intervals.interpolate(self.poses)
        valid = intervals.valid
        is_between = (intervals.fraction > 0) & (intervals.fraction < 1)
        if is_between.any():
            before = intervals.before[is_between]
            after = intervals.after[is_between]
            # The relative rotation is applied on the left, so that a matrix with a pixel scale keeps it.
            start = self.poses[before, :3, :3]
            rotation_vectors = Rotation.from_matrix(self.poses[after, :3, :3] @ np.linalg.inv(start)).as_rotvec()
            partial_rotations = Rotation.from_rotvec(rotation_vectors * intervals.fraction[is_between, None])
            poses[is_between, :3, :3] = partial_rotations.as_matrix() @ start
            dropout_counts = np.searchsorted(self.dropout_times, [self.times[before], self.times[after]])
            valid[is_between] &= dropout_counts[0] == dropout_counts[1]
        return poses, valid

    def find_stationary(self, times: Array, window: float = 0.15) -> Mask:
        """Return whether the pose stays within 0.2 mm and 2 mrad for `window` seconds either side of each time."""
        poses, is_stationary = self.interpolate_poses(times)
        tolerances = np.array([2e-3, 2e-3, 2e-3, 2e-4])
        for shift in (-1, -0.5, 0.5, 1):
            shifted_poses, valid = self.interpolate_poses(times + shift * window)
            is_stationary &= valid & (np.abs(shifted_poses - poses) <= tolerances).all(axis=(1, 2))
        return is_stationary
