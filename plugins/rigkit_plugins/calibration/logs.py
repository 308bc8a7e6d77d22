"""Reads the input of each calibration, from a run's recording or from a table. All values are in SI units."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from rigkit import Array, InputError, Recording, Series
from rigkit.kit import pose as p
from rigkit.kit.table import Table
from rigkit_devices.plus.sources import find_signal, get_note, read_run_track
from rigkit_devices.plus.track import Track, convert_to_matrices
from rigkit_plugins.calibration.gravity_fit import GravityPrior

_MATRIX_COLUMNS = [f"r{row}{column}" for row in "123" for column in "123"]
_ROTATION_TOLERANCE = 0.02
_MAX_COORDINATE = 5.0
"""Metres. A larger position was probably logged in millimetres."""
_MIN_MOTION_SAMPLES = 20


def _read_columns(table: Table, names: Iterable[str]) -> Array:
    return np.column_stack([table.read_column(name) for name in names])


def _read_rotations(table: Table) -> Array:
    """Return rotation matrices from the columns r11 to r33, or else from qx, qy, qz and qw."""
    if "r11" in (name.casefold() for name in table.names):
        rotations = _read_columns(table, _MATRIX_COLUMNS).reshape(-1, 3, 3)
        orthogonality_errors = np.abs(rotations @ rotations.mT - np.eye(3)).max(axis=(1, 2))
        is_invalid = (orthogonality_errors > _ROTATION_TOLERANCE) | (np.linalg.det(rotations) < 0)
    else:
        rotations = _read_columns(table, ("qx", "qy", "qz", "qw"))
        is_invalid = np.abs(np.linalg.norm(rotations, axis=1) - 1) > _ROTATION_TOLERANCE
    if is_invalid.any():
        raise InputError(f"{table.path}:{table.lines[is_invalid.argmax()]}: that is not a rotation.")
    return rotations if rotations.ndim == 3 else np.asarray(Rotation.from_quat(rotations).as_matrix())


def read_table_poses(path: Path) -> Array:
    """Return a 4 x 4 pose for each row of the table at `path`. Raises InputError for an invalid one."""
    table = Table(path)
    poses = np.tile(np.eye(4), (len(table), 1, 1))
    poses[:, :3, :3] = _read_rotations(table)
    poses[:, :3, 3] = _read_columns(table, "xyz")
    if np.abs(poses).max() > _MAX_COORDINATE:
        raise InputError(f"{path}: x, y and z reach {np.abs(poses).max():g}, and must be in metres.")
    return poses


def read_table_wrenches(path: Path) -> tuple[Array, Array]:
    """Return the sensor's rotation matrix and raw wrench for each row of the table at `path`."""
    table = Table(path)
    return _read_rotations(table), _read_columns(table, ("fx", "fy", "fz", "tx", "ty", "tz"))


def read_table_motion(path: Path) -> tuple[Array, Array, Array]:
    """Return the times, commanded positions and measured positions in the table at `path`.

    Raises InputError if it has too few rows, or too low a sample rate.
    """
    table = Table(path)
    times, is_advancing = table.read_advancing_times("time", lambda warning: None)
    if len(times) < _MIN_MOTION_SAMPLES or np.median(np.diff(times)) > 0.1:
        raise InputError(
            f"{path}: it needs {_MIN_MOTION_SAMPLES} rows or more, at most 0.1 apart in `time`, which is in seconds."
        )
    return times, table.read_column("command")[is_advancing, None], table.read_column("position")[is_advancing, None]


def find_stationary_intervals(track: Track, times: Array) -> list[NDArray[np.intp]]:
    """Return the indices into `times` of each run of three or more samples during which `track` is stationary."""
    indices = np.flatnonzero(track.find_stationary(times))
    intervals = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return [interval for interval in intervals if len(interval) > 2]


def _read_series(recording: Recording, signal_type: str, frame: str, role: str = "sensor") -> Series:
    name = find_signal(recording, signal_type, frame, role)
    if name is None or not len((series := recording[name]).stamps):
        raise InputError(f'{recording.path} contains no {signal_type} in the frame "{frame}".')
    return series


def read_sensor_rotation(recording: Recording) -> Array:
    """Return the matrix whose columns are the tool's axes in the force sensor's frame."""
    return np.asarray(Rotation.from_rotvec(get_note(recording, "sensor_rotation", (0, 0, 0))).as_matrix())


def read_run_wrenches(recording: Recording) -> tuple[Array, Array]:
    """Return the sensor's rotation matrix and mean raw wrench for each stationary interval of `recording`."""
    track = read_run_track(recording)
    raw_wrenches = _read_series(recording, "wrench", "sensor")
    intervals = find_stationary_intervals(track, raw_wrenches.stamps)
    poses = track.interpolate_poses(raw_wrenches.stamps[[interval[len(interval) // 2] for interval in intervals]])[0]
    mean_wrenches = np.array([raw_wrenches.values[interval].mean(axis=0) for interval in intervals])
    return poses[:, :3, :3] @ read_sensor_rotation(recording).T, mean_wrenches


def read_gravity_prior(recording: Recording) -> GravityPrior:
    """Return the gravity that the recorded rig was configured with, and the tool's first axis if it ran a `tour`."""
    gravity = get_note(recording, "gravity")
    is_tour = any(component.get("use") == "tour" for component in recording.manifest["scenario"]["components"].values())
    tool_axis = p.head(read_run_track(recording).poses[0, :3, 2].tolist()) if is_tour else None
    return GravityPrior(p.head(gravity) if gravity else None, tool_axis)


def read_run_pivot_poses(recording: Recording) -> Array:
    """Return the pose at the end of each stationary interval in which the tool pressed with more than 1 N."""
    track = read_run_track(recording)
    contact_wrenches = _read_series(recording, "wrench", "tool", "analyzer")
    last_indices = [
        interval[-1]
        for interval in find_stationary_intervals(track, contact_wrenches.stamps)
        if contact_wrenches.values[interval, 2].mean() < -1
    ]
    poses = track.interpolate_poses(contact_wrenches.stamps[last_indices])[0]
    # A tool that creeps into the divot counts as stationary, so keep only the last pose before each rotation.
    rotation_changes = np.abs(np.diff(poses[:, :3, :3], axis=0, append=np.zeros((1, 3, 3))))
    return np.asarray(poses[rotation_changes.max(axis=(1, 2)) > 0.02])


def read_run_motion(recording: Recording) -> tuple[Array, Array, Array]:
    """Return the time of each arm command, the position commanded up to then, and the latest measured position.

    Raises InputError if `recording` has too few commands.
    """
    command_names = (
        name for name, metadata in recording.signals.items() if metadata.get("applied") and metadata["type"] == "twist"
    )
    name = next(command_names, None)
    if name is None or len((commands := recording[name]).times) < _MIN_MOTION_SAMPLES:
        raise InputError(f"{recording.path} contains no commands to an arm.")
    pose_series = _read_series(recording, "pose", "base")
    latest_indices = (np.searchsorted(pose_series.times, commands.times, "right") - 1).clip(0)
    poses = convert_to_matrices(pose_series.values[latest_indices])
    period = 1 / recording.manifest["components"][name.partition(".")[0]]["rate"]
    displacements = (poses[:, :3, :3] @ commands.values[:, :3, None])[..., 0].cumsum(axis=0) * period
    is_running = commands.times < (recording.figures.get("summary", {}).get("stop_s") or np.inf)
    return commands.times[is_running], (poses[0, :3, 3] + displacements)[is_running], poses[is_running, :3, 3]
