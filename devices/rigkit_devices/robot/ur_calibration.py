"""Applies a UR's factory calibration, in the YAML format that the ROS package `ur_calibration` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rigkit import InputError
from rigkit.kit import pose as p
from rigkit_devices.robot.dh import create_pose
from rigkit_devices.robot.files import DescriptionFiles, parse_numbers
from rigkit_devices.robot.model import IDENTITY, Chain, PoseTuple, compose_poses, invert_pose
from rigkit_devices.robot.universal_robots import get_ur_table

_LINK_NAMES = ("shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3")
_KEYS = ("x", "y", "z", "roll", "pitch", "yaw")
_MAX_FILE_BYTES = 1 << 20
_MAX_SHIFT = 0.008
_MAX_ANGLE = 0.05
"""A calibration that differs from the nominal geometry by more than these, in m and rad, is another model's."""


def read_origins(files: DescriptionFiles, path: Path, nominal_origins: Sequence[PoseTuple]) -> list[PoseTuple]:
    """Return the six joint origins in the file at `path`, in the frames of a UR's URDF.

    Raises InputError if the file is invalid, or if they are far from `nominal_origins`.
    """
    try:
        node = YAML(typ="safe", pure=True).load(files.read_text(path, _MAX_FILE_BYTES))
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path.name} is malformed YAML: {' '.join(str(error).split())[:200]}") from None
    origins = []
    for name, nominal in zip(_LINK_NAMES, nominal_origins, strict=True):
        values: list[float] = []
        for key in _KEYS:
            value = node
            for part in ("kinematics", name, key):
                value = value.get(part) if isinstance(value, dict) else None
            if not isinstance(value, int | float | str):
                raise InputError(f"{path.name} has no number at kinematics.{name}.{key}, as a UR's calibration does.")
            values += parse_numbers(str(value), 1, f"kinematics.{name}.{key} in {path.name}")
        origin = create_pose(values[:3], values[3:])
        shift = p.norm(p.sub(p.head(origin), p.head(nominal)))
        angle = p.norm(p.turn_between(p.orientation(nominal), p.orientation(origin)))
        if shift > _MAX_SHIFT or angle > _MAX_ANGLE:
            raise InputError(
                f"{name} in {path.name} is {shift * 1000:.1f} mm and {angle:.3f} rad from the nominal geometry. "
                "It is the calibration of another model, or not in metres and radians."
            )
        origins.append(origin)
    return origins


def calibrate_chain(chain: Chain, model: str, files: DescriptionFiles, path: Path) -> Chain:
    """Return `chain`, the Denavit-Hartenberg chain of the UR `model`, with the calibration at `path`."""
    # A link's frame in the URDF is its segment's frame, shifted along the joint's axis by the link offset.
    shifts = [IDENTITY, *((0.0, 0.0, row.d, *IDENTITY[3:]) for row in get_ur_table(model))]
    nominal_origins = [
        compose_poses(compose_poses(invert_pose(shifts[index]), segment.origin), shifts[index + 1])
        for index, segment in enumerate(chain.segments)
    ]
    origins = [
        compose_poses(compose_poses(shifts[index], origin), invert_pose(shifts[index + 1]))
        for index, origin in enumerate(read_origins(files, path, nominal_origins))
    ]
    segments = (replace(segment, origin=origin) for segment, origin in zip(chain.segments, origins, strict=True))
    return replace(chain, segments=tuple(segments))
