"""Compares the lesions found in a simulated scan with its cysts."""

from typing import Any

import numpy as np

from rigkit import Analyzer, Data, Input
from rigkit_plugins.ct.scoring import compute_iou


def _get_box_3d(lesion: dict[str, Any]) -> list[float]:
    x0, y0, x1, y1 = lesion["box"]
    first, end = lesion.get("slices", (0, 1))
    return [x0, y0, first, x1, y1, end]


class LesionScore(Analyzer):
    """A cyst is found if a lesion's 3-D box overlaps its own by an IoU of 0.3 or more."""

    inputs = {
        "lesions": Input(Data, "A scan's lesions", event=True),
        "cysts": Input(Data, "Its true cysts"),
    }
    quick = True

    def reset(self, seed: int) -> None:
        self._cyst_count = self._correct_label_count = self._false_count = 0
        self._volume_errors: list[float] = []

    def analyze(self, lesions: list[dict[str, Any]], cysts: list[dict[str, Any]]) -> None:
        self._cyst_count += len(cysts)
        unmatched = list(cysts)
        for lesion in lesions:
            ious = [compute_iou(_get_box_3d(lesion), _get_box_3d(cyst)) for cyst in unmatched]
            if max(ious, default=0) < 0.3:
                self._false_count += 1
                continue
            cyst = unmatched.pop(int(np.argmax(ious)))
            self._correct_label_count += cyst["label"] == lesion["label"]
            self._volume_errors.append(abs(lesion["volume_ml"] / cyst["volume_ml"] - 1))

    def metrics(self) -> dict[str, float | None]:
        return {
            "synthetic_cysts": self._cyst_count,
            "cysts_found": len(self._volume_errors),
            "cysts_classed_right": self._correct_label_count,
            "false_lesions": self._false_count,
            "volume_error": float(np.mean(self._volume_errors)) if self._volume_errors else None,
        }
