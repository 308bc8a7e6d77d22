"""`rigkit calibrate`."""

import os
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
from typer import Argument, Option

from rigkit import InputError, Recording
from rigkit.kit import pose as p
from rigkit.kit.options import AsJson
from rigkit.kit.text_columns import format_columns
from rigkit.lowlevel import format_suggestion
from rigkit_devices.arm.calibration import (
    ImageSection,
    PayloadSection,
    Section,
    TimeSection,
    TipSection,
    read_output_calibration,
    save_section,
)
from rigkit_devices.arm.gravity import STANDARD_GRAVITY, compute_angle, validate_gravity
from rigkit_devices.plus.config import convert_calibration
from rigkit_devices.plus.sequence import Sequence
from rigkit_devices.plus.sources import SUFFIXES, Frames, SweepReader, ToolMount, get_note, read_tool_mount
from rigkit_plugins.calibration import CALIBRATION_TYPES, floor, logs, statics, timing, wall
from rigkit_plugins.calibration.gravity_fit import GravityPrior

_MAX_FRAMES = 1500
_MIN_STATIONARY_POSES = 10


def _calibrate_payload(source: Path, run: Recording | None, gravity: p.Vec | None) -> PayloadSection:
    rotations, wrenches = logs.read_run_wrenches(run) if run else logs.read_table_wrenches(source)
    prior = logs.read_gravity_prior(run) if run and gravity is None else GravityPrior(gravity)
    return statics.fit_payload(rotations, wrenches, prior)


def _check_gravity_option(calibration_type: str, gravity: p.Vec) -> None:
    if calibration_type != "payload":
        raise InputError(f"--gravity applies only to the payload calibration, not to {calibration_type}. Remove it.")
    try:
        validate_gravity(gravity)
    except ValueError as error:
        raise InputError(f"--gravity: {error}.") from None


def _calibrate_tip(source: Path, run: Recording | None) -> TipSection:
    if run is not None:
        poses = logs.read_run_pivot_poses(run)
    elif source.suffix.lower() in SUFFIXES:
        poses = Sequence(source).read_track().poses
    else:
        poses = logs.read_table_poses(source)
    offset, residual = statics.fit_pivot(poses)
    mount = read_tool_mount(run) if run else ToolMount(np.zeros(3), np.eye(3))
    tool = (mount.position + mount.rotation @ offset).round(5).tolist()
    tip = None
    if run and (configured_tip := get_note(run, "tip")):
        tip = (configured_tip + logs.read_sensor_rotation(run) @ offset).round(5).tolist()
    return TipSection(tool=tool, tip=tip, residuals={"position_m": residual}, samples=len(poses))


def _calibrate_time(frames: Frames) -> TimeSection:
    track = frames.read_track()
    times, endpoints = floor.detect_lines(frames, frames.has_image)
    (x0, y0), (x1, y1) = endpoints.transpose(1, 2, 0)
    # The depth is taken at the centre column, which is least affected by an unintended tilt.
    depths = y0 + (y1 - y0) * ((x0.min() + x1.max()) / 2 - x0) / (x1 - x0)
    return timing.fit_time_offset(times, depths, track)


def _calibrate_image(frames: Frames, time_offset: float) -> ImageSection:
    track = frames.read_track()
    pose_times = frames.times + time_offset
    selected = frames.has_image & track.interpolate_poses(pose_times)[1]
    if len(logs.find_stationary_intervals(track, pose_times)) >= _MIN_STATIONARY_POSES:
        # Stationary frames are unaffected by an error in `time_offset`.
        selected &= track.find_stationary(pose_times)
    selected &= selected.cumsum() % (selected.sum() // _MAX_FRAMES + 1) == 0
    times, endpoints = floor.detect_lines(frames, selected)
    matrix, residual = wall.fit_image_matrix(track.interpolate_poses(times + time_offset)[0], endpoints, frames.size)
    tool = frames.tool.position.tolist() if frames.tool else None
    return ImageSection(matrix=matrix.round(9).tolist(), tool=tool, residuals={"plane_m": residual}, samples=len(times))


def calibrate(
    kind: str,
    source: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] = "calibration.json",
    poses: str | os.PathLike[str] | None = None,
    gravity: p.Vec | None = None,
) -> Section:
    """Fit the calibration `kind` to `source`, save it as a section of the file `out`, and return the section.

    `poses` is a PLUS file with the probe's poses, for `time` and `image`. `gravity` is the approximate vector in the
    base frame, m/s^2, which distinguishes a wall or ceiling mount from a negated sensor.
    Raises InputError, with `out` unchanged, if the fit is refused or `out` exists and is not a calibration.
    """
    kind = kind.lower()
    if kind not in CALIBRATION_TYPES:
        raise InputError(f'There is no calibration "{kind}". {format_suggestion(kind, CALIBRATION_TYPES)}')
    if gravity is not None:
        _check_gravity_option(kind, gravity)
    if poses is not None and kind not in ("time", "image"):
        raise InputError(f"--poses applies only to the time and image calibrations, not to {kind}. Remove it.")
    path = Path(source)
    time_offset = convert_calibration(read_output_calibration(Path(out))).time_offset or 0.0
    run = Recording(path) if path.is_dir() or path.suffix.lower() == ".mcap" else None
    section: Section
    try:
        if kind == "payload":
            section = _calibrate_payload(path, run, gravity)
        elif kind == "tip":
            section = _calibrate_tip(path, run)
        elif kind == "latency":
            section = timing.fit_latency(*logs.read_run_motion(run) if run else logs.read_table_motion(path))
        else:
            frames = SweepReader().load(path).attach_poses(None if poses is None else Path(poses))
            section = _calibrate_time(frames) if kind == "time" else _calibrate_image(frames, time_offset)
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{path} gives a {detail['loc'][0]} of {detail['input']}. Is it in SI units?") from None
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error
    save_section(Path(out), kind, section)
    return section


def run_command(
    kind: Annotated[
        str,
        Argument(metavar="KIND", help=" ".join(f"{name}: {summary}" for name, summary in CALIBRATION_TYPES.items())),
    ],
    source: Annotated[Path, Argument(metavar="SOURCE", help="A run's directory, a table, or a PLUS sequence.")],
    poses: Annotated[Path | None, Option(metavar="FILE", help="A separate PLUS file with the poses.")] = None,
    gravity: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="X Y Z", help="For payload: approximate gravity in the base frame, m/s^2. A ceiling: 0 0 9.81."),
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="Its other sections are kept.")] = Path("calibration.json"),
    as_json: AsJson = False,
) -> None:
    """Fit one calibration, and add it to a file that scenarios refer to. The calibrate-* scenarios record runs."""
    section = calibrate(kind, source, out=out, poses=poses, gravity=gravity)
    rows = [(name, str(value)) for name, value in section.model_dump(mode="json", exclude_none=True).items()]
    if isinstance(section, PayloadSection):
        tilt = "not determined by these poses; assumed level"
        if section.gravity is not None:
            tilt = f"{compute_angle(section.gravity, STANDARD_GRAVITY):.1f} degrees from level"
        rows.append(("base tilt", tilt))
    print(
        section.model_dump_json(exclude_none=True)
        if as_json
        else f"{format_columns(rows[2:] + rows[:2], '  ')}\nWrote {out}"
    )
