"""The settings that name a robot's description, and the function that loads it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

import rigkit
from rigkit_devices.robot.dh import DhRow, create_dh_chain
from rigkit_devices.robot.files import DescriptionFiles, FileStamp, get_file_stamp
from rigkit_devices.robot.model import MAX_JOINTS, RobotModel
from rigkit_devices.robot.so101 import SO101, create_so101
from rigkit_devices.robot.universal_robots import JOINT_NAMES, UR_MODELS, get_ur_table
from rigkit_devices.robot.ur_calibration import calibrate_chain
from rigkit_devices.robot.ur_shapes import create_ur_shapes

if TYPE_CHECKING:
    BuiltInModel = str
else:
    BuiltInModel = Annotated[Literal[(*UR_MODELS, SO101)], BeforeValidator(lambda name: str(name).lower())]

_MAX_CACHED_MODELS = 64
_cache: dict[tuple[object, ...], tuple[RobotModel, dict[Path, FileStamp]]] = {}


class RobotSettings(rigkit.Settings):
    """A robot's description. `urdf`, `mjcf` or `dh` replaces the geometry that `model` would give."""

    model: BuiltInModel | None = None
    """A built-in model: a UR, or `so101`."""
    urdf: Path | None = None
    """A URDF file."""
    mjcf: Path | None = None
    """A MuJoCo XML file."""
    dh: Annotated[list[DhRow], Field(min_length=1, max_length=MAX_JOINTS)] | None = None
    """A Denavit-Hartenberg table, which has no collision geometry."""
    tip_link: str | None = None
    """The link, or the MJCF site, that carries the tool. By default a conventional one, such as `tool0`."""
    base_link: str | None = None
    """The link whose frame is the base frame. By default the description's root."""
    srdf: Path | None = None
    """An SRDF file with the link pairs that are not checked. By default the one that is named like the URDF."""
    package_paths: list[Path] = []
    """Directories that are or contain the packages of `package://` paths, besides those above the description."""
    kinematics: Path | None = None
    """A UR's factory calibration, as the YAML file that `ur_calibration` writes."""

    @model_validator(mode="after")
    def _validate_description(self) -> Self:
        names = [name for name in ("urdf", "mjcf", "dh") if getattr(self, name) is not None]
        if len(names) > 1:
            raise ValueError(f"give only one of `{'` and `'.join(names)}`")
        return self


def _create_robot(settings: RobotSettings, files: DescriptionFiles) -> RobotModel:
    if settings.kinematics and not (
        settings.urdf or (settings.model in UR_MODELS and not (settings.mjcf or settings.dh))
    ):
        raise rigkit.InputError("`kinematics` is a UR's calibration, and needs a UR's `model` or `urdf`.")
    if path := settings.urdf or settings.mjcf:
        # A built-in model needs neither MuJoCo's parser nor SciPy.
        from rigkit_devices.robot.description import load_description

        try:
            return load_description(path.absolute(), settings, files)
        except rigkit.InputError as error:
            raise rigkit.InputError(f"{path.name}: {error}") from None
    for name in ("tip_link", "base_link", "srdf", "package_paths"):
        if getattr(settings, name):
            raise rigkit.InputError(f"`{name}` needs `urdf` or `mjcf`.")
    if settings.dh:
        return RobotModel("the DH table", create_dh_chain(settings.dh))
    if settings.model is None:
        raise rigkit.InputError("give one of `model`, `urdf`, `mjcf` and `dh`.")
    if settings.model == SO101:
        return create_so101()
    chain = create_dh_chain(get_ur_table(settings.model), JOINT_NAMES)
    robot = RobotModel(settings.model, chain, create_ur_shapes(settings.model))
    if settings.kinematics:
        return replace(robot, chain=calibrate_chain(chain, settings.model, files, settings.kinematics))
    return robot


def _make_hashable(value: object) -> object:
    if isinstance(value, list):
        return tuple(map(_make_hashable, value))
    return value.absolute() if isinstance(value, Path) else value


def load_robot(settings: RobotSettings) -> RobotModel:
    """Return the model that `settings` describe: the same object for as long as its files are unchanged.

    Raises InputError with the cause if the description is invalid.
    """
    key = tuple(_make_hashable(getattr(settings, name)) for name in RobotSettings.model_fields)
    if key in _cache:
        robot, stamps = _cache[key]
        if all(get_file_stamp(path) == stamp for path, stamp in stamps.items()):
            return robot
    files = DescriptionFiles([path.absolute() for path in settings.package_paths])
    robot = _create_robot(settings, files)
    if len(_cache) >= _MAX_CACHED_MODELS:
        _cache.pop(next(iter(_cache)), None)
    _cache[key] = robot, files.stamps
    return robot
