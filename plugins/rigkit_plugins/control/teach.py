"""`rigkit teach`: records a scan's start, ends and workspace while an operator guides the arm by hand."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from ruamel.yaml import YAML
from scipy.spatial.transform import Rotation
from typer import Option

import rigkit
from rigkit import Array, InputError
from rigkit.kit import options
from rigkit_devices.arm import Arm
from rigkit_devices.arm.gravity import compute_level_rotation, get_gravity
from rigkit_plugins.control import by_hand
from rigkit_plugins.control.admittance import Admittance
from rigkit_plugins.control.sweep import Sweep

_MAX_STATIONARY_MOTION = 0.001
_MIN_SWEEP_LENGTH = 0.005
_CLEARANCE = 0.01
_SIDE_MARGIN = 0.03
"""The workspace beside and above the taught points, unless its corners are taught, m."""
_DEPTH_MARGIN = 0.04
"""The allowance below the taught points for breathing and indentation, m."""
type PoseValidator = Callable[[Array], str | None]
"""Returns the reason to reject a pose, or None to accept it."""


class _PoseReader:
    """Prompts the operator with `ask`, and reads the pose that they guide the arm to from `signal`."""

    def __init__(self, monitor: rigkit.Monitor, signal: str, ask: Callable[[str], str]) -> None:
        self._monitor = monitor
        self._signal = signal
        self._ask = ask

    def read_optional_pose(self, destination: str, validate: PoseValidator, can_skip: bool = True) -> Array | None:
        """Prompt until the arm is stationary at a pose that `validate` accepts. Return None if it is skipped."""
        prefix = ""
        while True:
            answer = self._ask(f"{prefix}Guide the probe's tip {destination}, let go, and press Enter. ")
            if can_skip and answer.strip().lower() in ("s", "skip"):
                return None
            poses = by_hand.listen(self._monitor, self._signal, 0.3)
            is_moving = np.ptp(poses[:, :3], axis=0).max() > _MAX_STATIONARY_MOTION
            error = "The arm is still moving" if is_moving else validate(poses[-1])
            if error is None:
                return np.asarray(poses[-1])
            prefix = f"{error}. "

    def read_pose(self, destination: str, validate: PoseValidator) -> Array:
        """Like `read_optional_pose`, for a pose that cannot be skipped."""
        pose = self.read_optional_pose(destination, validate, can_skip=False)
        assert pose is not None
        return pose


def _compute_bounds(points: Array) -> Array:
    """Return the lowest and highest corner of the axis-aligned box around `points`."""
    return np.array([points.min(axis=0), points.max(axis=0)])


def _read_scan_geometry(reader: _PoseReader, back_off: float, to_level: Array) -> tuple[Array, Array, Array]:
    """Return the start's pose, the two ends' positions and the workspace's corners, all in the base frame.

    `back_off` is the arm's retraction distance, m. `to_level` is the rotation matrix from the base to the level frame.
    """
    start = reader.read_pose("to the start: about 4 cm above the body, facing it", lambda pose: None)
    up = to_level[2]

    def validate_depth(pose: Array) -> str | None:
        depth = up @ (start - pose)[:3]
        return f"That is not {_CLEARANCE * 100:g} cm below the start" if depth < _CLEARANCE else None

    def validate_second_end(pose: Array) -> str | None:
        distance = np.linalg.norm(to_level[:2] @ (pose - first_end)[:3])
        return "That is the first end" if distance < _MIN_SWEEP_LENGTH else validate_depth(pose)

    first_end = reader.read_pose("onto the skin at one end of the sweep", validate_depth)
    second_end = reader.read_pose("onto the skin at its other end", validate_second_end)
    ends = np.array([first_end[:3], second_end[:3]])
    points = np.array([start[:3], *ends])
    side_range = (-_SIDE_MARGIN, _SIDE_MARGIN)
    margins = np.array(list(product(side_range, side_range, (-_DEPTH_MARGIN, _SIDE_MARGIN)))) @ to_level
    box = _compute_bounds(points) + _compute_bounds(margins)

    def validate_high_corner(pose: Array) -> str | None:
        assert low_corner is not None
        lowest, highest = _compute_bounds(np.array([low_corner[:3], pose[:3]]))
        is_inside = np.array([lowest < points, points < highest])
        # The top face is exempt, because it is raised for the back-off afterwards.
        vertical_axis = np.abs(up).argmax()
        is_inside[int(up[vertical_axis] > 0), :, vertical_axis] = True
        return None if is_inside.all() else "That box does not contain the start and both ends"

    while True:
        low_corner = reader.read_optional_pose("to a low corner of the workspace (s: choose it for me)", validate_depth)
        if low_corner is None:
            break
        destination = "to the opposite, high corner (s: first corner again)"
        high_corner = reader.read_optional_pose(destination, validate_high_corner)
        if high_corner is not None:
            box = _compute_bounds(np.array([low_corner[:3], high_corner[:3]]))
            break
    # The next run begins at the end of this one's back-off, which must be inside. So must the path from there.
    retracted_position = start[:3] + up * (back_off + _CLEARANCE)
    above_ends = ends + np.outer((retracted_position - ends) @ up, up)
    return start, ends, _compute_bounds(np.array([*box, *points, retracted_position, *above_ends]))


def _round_values(values: ArrayLike) -> object:
    """Return `values` as a float or nested lists, with four decimals and no negative zero."""
    return (np.round(np.asarray(values), 4) + 0.0).tolist()


def teach(
    scenario: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    profiles: Iterable[str] = (),
    settings: Mapping[str, object] | Iterable[str] = (),
    emulate: bool = False,
    ask: Callable[[str], str] = input,
) -> Path:
    """Write a scenario that extends `scenario` with the taught poses to the new file `out`, and return its path.

    The arm is only read, never commanded. `scenario`, `profiles`, `settings` and `emulate` are passed to `rigkit.load`.
    `ask` displays a prompt and returns the operator's answer.

    Raises:
        InputError: `out` exists or is not writable, the scenario lacks a single real arm, `admittance` or `sweep`, or
            the input ends early.
        Fault: The arm cannot be read.
    """
    path = Path(out)
    profiles = list(profiles)
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"{path} cannot be written.")
    plan = rigkit.load(scenario, profiles=profiles, settings=settings, emulate=emulate)
    by_hand.require_real_device(plan)
    arm_name = by_hand.find_component_name(plan, Arm, "real arm")
    control_name = by_hand.find_component_name(plan, Admittance, "`admittance`")
    sweep_name = by_hand.find_component_name(plan, Sweep, "`sweep`")
    arm = plan.parts[arm_name].component
    back_off = arm.settings.back_off
    to_level = Rotation.from_quat(compute_level_rotation(get_gravity(plan.parts[sweep_name].component))).as_matrix()
    pose_signal = f"{arm_name}.pose"
    with rigkit.Monitor(plan, [arm_name]) as monitor:
        by_hand.listen(monitor, pose_signal, 0.0)
        try:
            start, ends, box = _read_scan_geometry(_PoseReader(monitor, pose_signal, ask), back_off, to_level)
        except EOFError:
            raise InputError("The input ended before every pose was taught. Nothing was saved.") from None

    points = np.array([start[:3], *ends])
    required_travel = np.linalg.norm(points[:, None] - points, axis=2).max() + back_off + _DEPTH_MARGIN
    level_start = to_level @ start[:3]
    offsets = ends @ to_level.T - level_start
    overrides: dict[str, dict[str, object]] = {
        arm_name: {
            "tool": list(arm.settings.tool),
            "tool_rotation": list(arm.settings.tool_rotation),
            "workspace": _round_values(box),
            "max_travel": _round_values(max(arm.settings.max_travel, required_travel)),
        },
        control_name: {
            "start": _round_values(start),
            "max_descent": _round_values(_DEPTH_MARGIN - offsets[:, 2].min()),
        },
        sweep_name: {"origin": _round_values(level_start[:2]), "path": _round_values(offsets[:, :2])},
    }
    if "gravity" in arm.notes:
        overrides[arm_name]["gravity"] = _round_values(arm.notes["gravity"])
    parent = os.path.relpath(scenario, path.parent) if Path(scenario).is_file() else str(scenario)
    overlay = {"profiles": {profiles[-1]: overrides}} if profiles else {"components": overrides}
    yaml = YAML(typ="safe", pure=True)
    with rigkit.lowlevel.convert_write_errors(path), path.open("x", encoding="utf-8") as file:
        file.write("# Taught by hand. The positions are valid for this `tool`, until the robot or the body is moved.\n")
        yaml.dump({"extends": parent, **overlay}, file)
    return path


def run_command(
    scenario: options.Scenario,
    profiles: options.Profiles = None,
    settings: options.Settings = None,
    out: Annotated[Path, Option(metavar="FILE", help="The new scenario file.")] = Path("taught.yaml"),
    emulate: options.Emulate = False,
    plugin: options.Plugins = None,
) -> None:
    """Teach a scan's start, ends and workspace by guiding the arm with the pendant's Freedrive button."""
    teach(scenario, out, profiles=profiles or (), settings=settings or (), emulate=emulate)
    profile_options = [argument for profile in profiles or () for argument in ("--profile", profile)]
    reminder = ", with the same --set options" if settings else ""
    print(f"\nWrote {out}. Guide the probe clear of the body. Next{reminder}:")
    for subcommand in ("check-force", "run"):
        print(" ", shlex.join(["rigkit", subcommand, str(out), *profile_options]))
