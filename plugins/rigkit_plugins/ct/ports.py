"""What the CT analyzers share: their inputs, and the window of image files."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from pydantic import model_validator

import rigkit
from rigkit import Data, Input
from rigkit_devices.ct.arrays import HuArray
from rigkit_devices.ct.scan import Ct, Scan, Slice
from rigkit_devices.ct.window import SOFT_TISSUE

INPUTS = {
    "slice": Input(Ct, "A CT slice"),
    "place": Input(
        Data, "Its position in its scan. Without it, each slice is a scan, upright and in HU", optional=True
    ),
}


class CtSettings(rigkit.Settings):
    window: tuple[float, float] = SOFT_TISSUE
    """The HU of black and of white in PNG and JPEG slices."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window[0] >= self.window[1]:
            raise ValueError("window is the HU of black and then of white, such as [-160, 240], not a width and level")
        return self


def read_slices(source: HuArray | Scan, place: dict[str, Any] | None, warn: Callable[[str], None]) -> Iterable[Slice]:
    """Return the slices of a whole scan from `rigkit analyze`, or the single slice that a sensor sent."""
    if not isinstance(source, Scan):
        return [Slice(source, **place or {})]
    for message in source.warnings:
        warn(message)
    return source.iter_slices()


def get_warning_findings(source: object) -> dict[str, list[str]]:
    """Return the finding `warnings` if `source` is a scan with any, so that they are stored with its results."""
    return {"warnings": source.warnings} if isinstance(source, Scan) and source.warnings else {}
