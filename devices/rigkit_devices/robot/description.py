"""Builds a robot model from a URDF or an MJCF file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rigkit import InputError
from rigkit_devices.robot.files import DescriptionFiles
from rigkit_devices.robot.mjcf import read_mjcf
from rigkit_devices.robot.model import RobotModel
from rigkit_devices.robot.overlaps import list_permanent_overlaps
from rigkit_devices.robot.selection import find_default_tip, find_home, find_link, select_chain
from rigkit_devices.robot.shapes import create_shapes, list_masked_pairs
from rigkit_devices.robot.tree import Link
from rigkit_devices.robot.universal_robots import JOINT_NAMES
from rigkit_devices.robot.ur_calibration import read_origins
from rigkit_devices.robot.urdf import apply_srdf, read_urdf

if TYPE_CHECKING:
    from rigkit_devices.robot.loading import RobotSettings


def _apply_calibration(tip: Link, files: DescriptionFiles, path: Path) -> None:
    """Replace the poses of the UR's links on the way to `tip` with those in the calibration file at `path`."""
    links = [link for link in tip.list_path() if any(joint.name.endswith(JOINT_NAMES) for joint in link.joints)]
    if len(links) != len(JOINT_NAMES):
        raise InputError(f"`kinematics` is a UR's calibration, and needs the joints {', '.join(JOINT_NAMES)}.")
    for link, pose in zip(links, read_origins(files, path, [link.pose for link in links]), strict=True):
        link.pose = pose


def load_description(path: Path, settings: RobotSettings, files: DescriptionFiles) -> RobotModel:
    """Return the model in the file at `path`, which is the `urdf` or `mjcf` of `settings`."""
    tree = read_urdf(files, path) if settings.urdf else read_mjcf(files, path)
    if settings.srdf or (settings.urdf and files.has_file(path.with_suffix(".srdf"))):
        apply_srdf(tree, files, (settings.srdf or path.with_suffix(".srdf")).absolute())
    base = find_link(tree, settings.base_link, "base_link") if settings.base_link else tree.links[0]
    tip = find_link(tree, settings.tip_link, "tip_link") if settings.tip_link else find_default_tip(tree, base)
    if settings.kinematics:
        _apply_calibration(tip, files, settings.kinematics.absolute())
    chain, placements = select_chain(base, tip)
    shapes = create_shapes(tree, files, chain, placements)
    excluded_pairs = frozenset(tree.excluded_pairs | list_masked_pairs(tree, shapes))
    robot = RobotModel(tree.name, chain, shapes, excluded_pairs, find_home(tree, chain))
    return replace(robot, excluded_pairs=excluded_pairs | list_permanent_overlaps(robot))
