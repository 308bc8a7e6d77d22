"""The `ct.lesions` analyzer."""

from pathlib import Path
from typing import Any

from pydantic import Field

from rigkit import Analyzer, Data, Image, Output, Text
from rigkit.kit.optional_dependencies import require_extra
from rigkit.kit.progress import Bar
from rigkit_devices.ct.arrays import HuArray, Mask
from rigkit_devices.ct.scan import Scan, Slice
from rigkit_plugins.ct import files, ports
from rigkit_plugins.ct.joining import LIVER_MASK_STRIDE, Lesion, join_sections, select_main_liver
from rigkit_plugins.ct.liver import LiverFinder
from rigkit_plugins.ct.measures import LesionSection, measure_lesion
from rigkit_plugins.ct.outline import segment_box

_MAX_PIXEL_RATIO = 1.6
"""Pixels that are this many times the training size, or larger, cause a warning."""


def _format_findings(measurements: list[dict[str, Any]], has_liver: bool, is_anatomy: bool) -> str:
    if not is_anatomy:
        return "The scan is not in Hounsfield units, and so nothing was searched."
    if not measurements:
        return "No lesion was found." if has_liver else "No liver was found, and so nothing was searched."
    return "; ".join(
        f"{lesion['label']} ({lesion['score']:.2f})"
        + (f", {lesion['volume_ml']:.3g} ml" if "volume_ml" in lesion else "")
        for lesion in measurements
    )


class Lesions(Analyzer):
    """Faster R-CNN detects lesions and a level set outlines them.

    Finding nothing does not mean that nothing is there.
    """

    class Settings(ports.CtSettings):
        model: Path | None = None
        """A detector from `rigkit train ct`. Default: the shipped one."""
        min_score: float | None = Field(None, ge=0, le=1)
        """Default: the model's own, which is 0.5 for the shipped one."""
        liver: bool | Path = Field(True, union_mode="left_to_right")
        """Search only the liver. A path names your own network for finding it."""

    settings: Settings
    inputs = ports.INPUTS
    outputs = {
        "lesions": Output(Data, "A scan's lesions, after its last slice", event=True),
        "text": Output(Text, "The same as one line", event=True),
        "overlay": Output(Image, "Slices with detections", event=True),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        require_extra("ct", "torch", "torchvision", "safetensors")

    def open(self) -> None:
        from rigkit_plugins.ct.detector import Detector

        settings = self.settings
        self.detector = Detector.load(settings.model)
        self.find_liver = LiverFinder(settings.liver if isinstance(settings.liver, Path) else None)
        self.min_score = self.detector.card.recipe.min_score if settings.min_score is None else settings.min_score

    def reset(self, seed: int) -> None:
        self._sections: list[LesionSection] = []
        self._liver_masks: list[Mask] = []
        self._scan_count = 0
        self._lesion_count = 0

    def _search_slice(self, ct_slice: Slice) -> list[LesionSection]:
        image = ct_slice.to_upright(ct_slice.to_image(self.settings.window))
        spacing = ct_slice.upright_spacing
        liver_mask = self.find_liver(image, spacing) & ct_slice.anatomy
        if ct_slice.number == 0 and spacing and max(spacing) > _MAX_PIXEL_RATIO * self.detector.card.recipe.pixel:
            self.warn(f"its pixels are {max(spacing):.2g} mm, coarser than the detector knows. Expect false lesions.")
        # A slice that is not anatomy has an empty liver mask, which excludes every detection.
        only_in_liver = bool(self.settings.liver) or not ct_slice.anatomy
        detections = self.detector.detect(
            image, spacing, liver_mask, within=only_in_liver, synthetic=ct_slice.synthetic
        )
        # In a volume, detections with lower scores continue a lesion through the slices where it tapers.
        min_score = self.min_score / (2 if ct_slice.of > 1 else 1)
        metadata = ct_slice.drop_values()
        sections = [
            LesionSection(metadata, detection.box, segment_box(image, detection.box), detection.label, detection.score)
            for detection in detections
            if detection.score >= min_score
        ]
        if ct_slice.number == 0:
            self._sections = []
            self._liver_masks = []
        self._sections += sections
        self._liver_masks.append(liver_mask[::LIVER_MASK_STRIDE, ::LIVER_MASK_STRIDE].copy())
        return sections

    def _finish_scan(self, slice_count: int, is_anatomy: bool) -> tuple[list[Lesion], dict[str, Any]]:
        if len(self._liver_masks) != slice_count:
            raise ValueError(
                f"it got {len(self._liver_masks)} of a scan's {slice_count} slices. Leave the sensor's `wait` on"
            )
        liver_mask = select_main_liver(self._liver_masks)
        candidates = join_sections(self._sections, liver_mask if self.settings.liver else None)
        lesions = [lesion for lesion in candidates if lesion.score >= self.min_score]
        lesions.sort(key=lambda lesion: -lesion.score)
        self._scan_count += 1
        self._lesion_count += len(lesions)
        measurements = [
            {"label": lesion.label, "score": round(lesion.score, 4), **measure_lesion(lesion.sections)}
            for lesion in lesions
        ]
        text = _format_findings(measurements, bool(liver_mask.any()) or not self.settings.liver, is_anatomy)
        return lesions, {"lesions": measurements, "text": text}

    def analyze(self, slice: HuArray | Scan, place: dict[str, Any] | None = None) -> dict[str, Any]:
        ct_slices = ports.read_slices(slice, place, self.warn)
        notice = self.detector.card.notice
        if isinstance(slice, Scan):
            with Bar("Searching", len(slice.values), "slices", shown=len(slice.values) > 1) as bar:
                for ct_slice in ct_slices:
                    self._search_slice(ct_slice)
                    bar.update(ct_slice.number + 1)
            lesions, findings = self._finish_scan(len(slice.values), slice.anatomy)
            if self.illustrates:
                findings |= files.build_attachments(slice, lesions, findings["lesions"], self.settings.window, notice)
            return findings | ports.get_warning_findings(slice) | {"notice": notice}
        (ct_slice,) = ct_slices
        if not (self._scan_count or self._liver_masks):
            self.warn(notice)
        sections = [section for section in self._search_slice(ct_slice) if section.score >= self.min_score]
        findings = self._finish_scan(ct_slice.of, ct_slice.anatomy)[1] if ct_slice.number == ct_slice.of - 1 else {}
        if sections:
            image = ct_slice.to_upright(ct_slice.to_image(self.settings.window))
            findings["overlay"] = files.draw_sections(image, ct_slice.upright_spacing, sections, "")
        return findings

    def metrics(self) -> dict[str, int]:
        return {"scans": self._scan_count, "lesions": self._lesion_count}
