"""CT scans as sensors, which give one slice at a time."""

import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, Secret

from rigkit import Data, InputError, Output, find_file
from rigkit.kit.masks import find_bounding_box
from rigkit_devices.ct import abdomen
from rigkit_devices.ct.reader import CtReader
from rigkit_devices.ct.scan import Ct, Slice
from rigkit_devices.files.playback import Item, Playback

_OUTPUTS = {
    "slice": Output(Ct, "CT slices"),
    "place": Output(Data, "The slice's number, its position in the patient, and whether it is in Hounsfield units"),
}


def _make_item(ct_slice: Slice, **outputs: object) -> Item:
    return None, {"slice": ct_slice.values, "place": ct_slice.place, **outputs}


def _redact_path(error: InputError, path: Path, replacement: str) -> str:
    """Return the message of `error` without `path`, which may name the patient."""
    return re.sub(rf"(?<!\w){re.escape(str(path))}(?!\w)", replacement, str(error))


class CtFiles(Playback):
    """Scans come in the order that `rigkit series` lists, or that of their names. An unreadable one is skipped."""

    class Settings(Playback.Settings):
        path: Secret[Path]
        """A file, a directory, or `DIRECTORY#N` for one series. It is not recorded, since it may name a patient."""

    settings: Settings
    outputs = _OUTPUTS

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        path = settings.path.get_secret_value()
        if not path.is_file():
            find_file(path, select_files=lambda: CtReader().list_files(path) or [])

    def open(self) -> None:
        self._reader = CtReader()
        path = self.settings.path.get_secret_value()
        try:
            self._paths = self._reader.group(path)
        except InputError as error:
            raise InputError(_redact_path(error, self._reader.stored(path), "`path`")) from None
        for note in self._reader.notes():
            self.warn(note)

    def items(self) -> Generator[Item]:
        for number, path in enumerate(self._paths, 1):
            try:
                scan = self._reader.load(path)
            except InputError as error:
                self.warn(_redact_path(error, path, f"scan {number}"))
                continue
            for message in scan.warnings:
                self.warn(f"scan {number}: {message}")
            yield from map(_make_item, scan.iter_slices())
            del scan


class SimCt(Playback):
    """Ellipsoids model the organs, from the pelvis to the lungs. Slices are 512 x 512, at 0.75 mm a pixel."""

    class Settings(Playback.Settings):
        scans: int = Field(1, ge=1, le=10_000)
        cysts: int = Field(3, ge=0, le=8)
        """In each liver, if they fit."""
        thickness: float = Field(5.0, ge=0.5, le=20)
        """The slice thickness, mm."""
        noise: float = Field(12.0, ge=0, le=100)
        """The standard deviation of each pixel, HU."""

    settings: Settings
    outputs = _OUTPUTS | {"cysts": Output(Data, "Each true cyst's label, box, slices and volume", truth=True)}

    def items(self) -> Generator[Item]:
        settings = self.settings
        pixel_mm = abdomen.PIXEL_MM
        heights = np.arange(settings.thickness / 2, abdomen.HEIGHT_MM, settings.thickness).tolist()
        for _ in range(settings.scans):
            body = abdomen.Abdomen(self.rng, settings.cysts, settings.noise)
            cysts: dict[int, dict[str, Any]] = {}
            for slice_index, height in enumerate(heights):
                section = body.render_slice(height)
                for cyst_index, mask in section.cysts.items():
                    box = find_bounding_box(mask)
                    initial = {"label": body.cysts[cyst_index].label, "volume_ml": 0.0}
                    previous = cysts.get(cyst_index, initial | {"box": box, "slices": [slice_index]})
                    cysts[cyst_index] = previous | {
                        "box": [*np.minimum(box, previous["box"])[:2], *np.maximum(box, previous["box"])[2:]],
                        "slices": [previous["slices"][0], slice_index + 1],
                        "volume_ml": previous["volume_ml"] + mask.sum() * pixel_mm**2 * settings.thickness / 1000,
                    }
                frame = [[-pixel_mm, 0, 0], [0, -pixel_mm, 0], [0, 0, settings.thickness], [0, 0, height]]
                ct_slice = Slice(section.hu, True, frame, slice_index, len(heights), synthetic=True)
                yield _make_item(ct_slice, cysts=list(cysts.values()))
