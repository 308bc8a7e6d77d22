"""The `ct.segment` analyzer."""

from typing import Any

import numpy as np
from pydantic import Field

from rigkit import Analyzer, Data, Image, InputError, Output
from rigkit_devices.ct.arrays import HuArray
from rigkit_devices.ct.scan import Scan
from rigkit_plugins.ct import ports
from rigkit_plugins.ct.drawing import draw_overlay
from rigkit_plugins.ct.example import Box
from rigkit_plugins.ct.measures import LesionSection, measure_lesion, rasterize_sections
from rigkit_plugins.ct.outline import Method, segment_box


class Segment(Analyzer):
    """A level set (LGDF) starts from each box. Boxes and the mask are in the input's own pixels."""

    class Settings(ports.CtSettings):
        boxes: list[Box] = Field([], max_length=1000)
        """Each is x0, y0, x1, y1, where x1 and y1 are the first column and row outside."""
        method: Method = "guided"
        """`textbook` is the paper's model around the box, and `whole` the same over the whole slice."""
        slice: int | None = Field(None, ge=0)
        """Which slice of a volume, from 0."""

    settings: Settings
    inputs = ports.INPUTS
    outputs = {
        "mask": Output(Image, "255 inside the lesions", event=True),
        "lesions": Output(Data, "Each one's box, size, area and flags", event=True),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        for box in settings.boxes:
            if box[0] >= box[2] or box[1] >= box[3]:
                raise InputError(f"The box {list(box)} is empty. It is x0, y0, x1, y1, not x, y, width, height.")

    def analyze(self, slice: HuArray | Scan, place: dict[str, Any] | None = None) -> dict[str, object] | None:
        settings = self.settings
        ct_slices = list(ports.read_slices(slice, place, self.warn))
        if not settings.boxes and settings.method != "whole":
            raise InputError("ct.segment needs boxes, such as --set 'boxes=[[120,200,160,245]]'.")
        if isinstance(slice, Scan) and (
            len(ct_slices) > 1 if settings.slice is None else settings.slice >= len(ct_slices)
        ):
            raise InputError(
                f"it has {len(ct_slices)} slice(s). Choose one from 0 to {len(ct_slices) - 1} with --set slice=N."
            )
        ct_slice = next((candidate for candidate in ct_slices if settings.slice in (None, candidate.number)), None)
        if ct_slice is None:
            return None
        ct_slice = ct_slice._replace(of=1)
        height, width = ct_slice.values.shape
        image = ct_slice.to_upright(ct_slice.to_image(settings.window))
        sections = []
        # With no box, as in the paper's comparison, the contour starts in the middle of the slice.
        for configured_box in settings.boxes or [(width / 4, height / 4, 3 * width / 4, 3 * height / 4)]:
            x0, y0, x1, y1 = np.clip(configured_box, 0, (width, height) * 2).tolist()
            if x0 == x1 or y0 == y1:
                raise InputError(f"the box {list(configured_box)} lies outside the {width} x {height} slice.")
            box = ct_slice.to_upright_box((x0, y0, x1, y1))
            sections.append(LesionSection(ct_slice, box, segment_box(image, box, settings.method)))
        mask = rasterize_sections(sections, image.shape)
        findings: dict[str, object] = {
            "lesions": [measure_lesion([section]) for section in sections],
            "mask": ct_slice.to_stored(mask) * np.uint8(255),
        }
        if self.illustrates:
            findings["overlay"] = draw_overlay(
                image, ct_slice.upright_spacing, mask, [(section.box, "") for section in sections]
            )
        return findings | ports.get_warning_findings(slice)
