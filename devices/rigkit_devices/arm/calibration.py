"""A rig's calibration file: JSON, with a section for each quantity that `rigkit calibrate` has measured. SI units."""

import os
import shutil
from pathlib import Path
from typing import Literal

import pydantic

from rigkit import InputError
from rigkit.kit.directories import open_atomic
from rigkit.kit.json_file import parse_json
from rigkit.kit.quantities import ToolPosition, Vector6
from rigkit.lowlevel import convert_write_errors
from rigkit_devices.arm.gravity import Gravity

MAX_BYTES = 2**20
Row = tuple[float, float, float, float]


class Section(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    residuals: dict[str, float] = {}
    """Root mean squares, on data that was left out of the fit."""
    samples: int = 0


class PayloadSection(Section):
    mass: float = pydantic.Field(ge=0, le=35)
    centre: ToolPosition
    """In the sensor's frame."""
    bias: Vector6
    gravity: Gravity | None = None
    """In the base frame, m/s^2. Format 1 did not estimate it."""


class TipSection(Section):
    tool: ToolPosition
    """In the flange's frame."""
    tip: ToolPosition | None = None
    """In the force sensor's frame, if the source had one."""


class ImageSection(Section):
    matrix: tuple[Row, Row, Row, Row]
    """From a pixel (column, row, 0, 1) to the frame of the poses."""
    tool: ToolPosition | None = None
    """The arm's `tool` when it was measured, if the source was a run."""


class TimeSection(Section):
    offset: float = pydantic.Field(ge=-5, le=5)
    """Added to a frame's time stamp, it gives the time of its pose."""


class LatencySection(Section):
    delay: float
    lag: float
    """A first-order time constant, after the delay."""


class Calibration(pydantic.BaseModel, extra="forbid"):
    format: Literal[2] = 2
    payload: PayloadSection | None = None
    tip: TipSection | None = None
    image: ImageSection | None = None
    time: TimeSection | None = None
    latency: LatencySection | None = None

    @pydantic.field_validator("format", mode="before")
    @classmethod
    def _migrate_format(cls, version: object) -> object:
        """Format 2 adds the optional `payload.gravity`, so a format 1 document needs only the new number."""
        return 2 if version == 1 else version

    def get_latency_note(self) -> dict[str, float]:
        """Return the component note `latency`, the delay plus the lag in seconds, if it has been measured."""
        return {"latency": self.latency.delay + self.latency.lag} if self.latency else {}


def read_calibration(path: Path | None) -> Calibration:
    """Read the file at `path`, or return an empty calibration for None. Raises InputError if it is not one."""
    if path is None:
        return Calibration()
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError("the file is larger")
        return Calibration.model_validate(parse_json(data))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{path}: not a calibration: {'.'.join(map(str, detail['loc']))}: {detail['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a calibration in JSON, of at most 1 MB: {error}.") from error


def read_output_calibration(path: Path) -> Calibration:
    """Read the calibration that `save_section` would update, or return an empty one if `path` does not exist.

    Raises InputError if `path` must not be replaced: it is not a calibration, or it is read-only.
    """
    if not path.exists():
        return Calibration()
    if not path.is_file():
        raise InputError(f"{path}: not a calibration: it is not a regular file. Give --out a file name.")
    try:
        calibration = read_calibration(path)
    except InputError as error:
        raise InputError(f"{error} The file is unchanged. Correct it, or give --out another file.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only. Give --out another file.")
    return calibration


def save_section(path: Path, name: str, section: Section) -> None:
    """Atomically set the section `name` of the calibration at `path`, keeping its other sections and permissions.

    Raises InputError, with the file unchanged, if it is not a calibration or cannot be written.
    """
    calibration = read_output_calibration(path).model_copy(update={name: section})
    # Replacing a symbolic link itself would leave the file that it shares with other rigs out of date.
    target = path.resolve()
    with convert_write_errors(path), open_atomic(target) as file:
        if target.exists():
            shutil.copymode(target, file.name)
        file.write(calibration.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")
