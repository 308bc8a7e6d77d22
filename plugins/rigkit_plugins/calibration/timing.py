"""Temporal calibration: between frames and poses, and between commands and motion."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, signal

from rigkit import Array, InputError
from rigkit_devices.arm.calibration import LatencySection, TimeSection
from rigkit_devices.plus.track import Track
from rigkit_plugins.calibration.validation import Rows, compute_held_out_errors, compute_rms

MAX_OFFSET = 0.5
"""The largest offset or delay that is searched, s."""
_MIN_MOTION = 0.002
_MIN_FRAMES = 12


def _project_on_main_axis(positions: Array) -> Array:
    """Return `positions` along their principal axis. Raises InputError unless they oscillate along it."""
    centred = positions - positions.mean(axis=0)
    projected: Array = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    is_moving = np.ptp(projected) > 2 * _MIN_MOTION and projected.std() > _MIN_MOTION
    steps = np.diff(projected)
    if not is_moving or min(steps.clip(0).sum(), -steps.clip(max=0).sum()) < 1.5 * np.ptp(projected):
        raise InputError(
            "the poses are too alike to determine a time offset. Move back and forth by a centimetre or more, at "
            "least twice."
        )
    return projected


def _find_minimum(cost: Callable[[float], float], lower_bound: float, upper_bound: float) -> float:
    grid, step = np.linspace(lower_bound, upper_bound, 101, retstep=True)
    coarse = grid[np.argmin([cost(value) for value in grid])]
    return float(optimize.minimize_scalar(cost, bounds=(coarse - step, coarse + step), method="bounded").x)


def fit_time_offset(frame_times: Array, depths: Array, track: Track) -> TimeSection:
    """Fit the offset at which the floor's `depths`, in any unit, best follow the probe's position in `track`.

    Raises InputError if the two do not overlap in time, the motion is too small, or no offset explains the depths.
    """
    is_covered = (frame_times > track.times[0] + MAX_OFFSET) & (frame_times < track.times[-1] - MAX_OFFSET)
    if is_covered.sum() < _MIN_FRAMES:
        raise InputError("the frames and the poses do not cover the same time.")
    times = frame_times[is_covered]
    is_relevant = (track.times > times[0] - MAX_OFFSET) & (track.times < times[-1] + MAX_OFFSET)
    if not is_relevant.any():
        raise InputError("the poses have no valid sample during the frames.")
    pose_times = track.times[is_relevant]
    positions = _project_on_main_axis(track.poses[is_relevant, :3, 3])
    design = np.column_stack([depths[is_covered], np.ones_like(times)])

    def compute_errors(model: tuple[float, Array], rows: Rows) -> Array:
        offset, coefficients = model
        return np.asarray(design[rows] @ coefficients - np.interp(times[rows] + offset, pose_times, positions))

    def fit_model(rows: Rows) -> tuple[float, Array]:
        inverse = np.linalg.pinv(design[rows])

        def fit_scale(offset: float) -> tuple[float, Array]:
            return offset, inverse @ np.interp(times[rows] + offset, pose_times, positions)

        def compute_cost(offset: float) -> float:
            return float(np.square(compute_errors(fit_scale(offset), rows)).mean())

        return fit_scale(_find_minimum(compute_cost, -MAX_OFFSET, MAX_OFFSET))

    # Which frames fall in a tracking dropout depends on the offset, so a first estimate selects them.
    is_tracked = track.interpolate_poses(times + fit_model(slice(None))[0])[1]
    if is_tracked.sum() < _MIN_FRAMES:
        raise InputError(f"only {is_tracked.sum()} frame(s) have a valid pose, and {_MIN_FRAMES} are required.")
    times = times[is_tracked]
    design = design[is_tracked]
    offset = fit_model(slice(None))[0]
    residual = compute_rms(compute_held_out_errors(len(times), fit_model, compute_errors, fold_count=5))
    if residual > 0.3 * positions.std() or abs(offset) > 0.98 * MAX_OFFSET:
        raise InputError(
            f"the floor's depth follows the probe at no offset up to {MAX_OFFSET} s. Move it straight up and down."
        )
    return TimeSection(offset=round(offset, 5), residuals={"position_m": residual}, samples=len(times))


def fit_latency(times: Array, commanded: Array, measured: Array) -> LatencySection:
    """Fit a delay and a first-order lag from the `commanded` to the `measured` positions (m) at increasing `times` (s).

    Raises InputError if the motion is too small or does not follow the commands.
    """
    projected = _project_on_main_axis(np.concatenate([commanded, measured]))
    step = float(np.median(np.diff(times)))
    uniform_times = np.arange(times[0], times[-1], step)[:200_000]
    setpoints, positions = (np.interp(uniform_times, times, series) for series in np.split(projected, 2))
    _project_on_main_axis(positions[:, None])

    def compute_errors(model: Array, rows: Rows) -> Array:
        delay, lag = model
        pole = max(lag, 0) / (max(lag, 0) + step)
        filtered = signal.lfilter([1 - pole], [1, -pole], setpoints - setpoints[0])
        return np.asarray(np.interp(uniform_times - delay, uniform_times, filtered) - (positions - positions[0]))[rows]

    def fit_model(rows: Rows) -> Array:
        def compute_cost(delay: float) -> float:
            return float(np.square(compute_errors(np.array([delay, 0]), rows)).mean())

        initial = [_find_minimum(compute_cost, 0.01, MAX_OFFSET) / 2] * 2
        solution = optimize.least_squares(compute_errors, initial, bounds=(0, 1), args=(rows,), x_scale=0.01, gtol=None)
        return np.asarray(solution.x)

    delay, lag = fit_model(slice(None))
    residual = compute_rms(compute_held_out_errors(len(uniform_times), fit_model, compute_errors, fold_count=5))
    if residual > 0.2 * positions.std():
        raise InputError("the motion does not follow the commands with any delay and lag.")
    return LatencySection(
        delay=round(delay, 5), lag=round(lag, 5), residuals={"position_m": residual}, samples=len(uniform_times)
    )
