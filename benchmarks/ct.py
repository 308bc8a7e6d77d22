"""CT on one core: outlining beside Chan-Vese, reading a series beside SimpleITK, and a whole 500-slice scan."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import SimpleITK

from measuring import RIGKIT, measure_command, measure_interleaved
from rigkit_devices.ct import abdomen
from rigkit_devices.ct.reader import read_scan
from rigkit_plugins.ct import evaluation, implants

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
from ct_scans import write_series


def _read_with_simpleitk(directory: Path) -> object:
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))


def rows() -> Iterator[tuple[str, str, str]]:
    cv2.setNumThreads(1)
    rng = np.random.default_rng(11)
    scores = evaluation.evaluate_segmentation(
        [implants.generate_example(rng) for _ in range(100)], evaluation.create_methods(False), 0
    )
    rigkit_time, peer_time = (
        np.mean([class_scores[name]["ms"] for class_scores in scores.values()]) for name in ("guided", "chan_vese")
    )
    yield (
        "CT: outlining a lesion",
        f"{rigkit_time:.2f} ms",
        f"{peer_time / rigkit_time:.1f} x the speed of scikit-image's Chan-Vese",
    )
    body = abdomen.Abdomen(rng, 3)
    with tempfile.TemporaryDirectory() as directory:
        for count in (50, 500):
            heights = np.linspace(0, abdomen.HEIGHT_MM, count)
            write_series(path := Path(directory, str(count)), [body.render_slice(z).hu for z in heights], heights)
            usage = measure_command(RIGKIT, "analyze", "ct.lesions", path, "--out", f"{path}-out")
            yield f"CT: `rigkit analyze ct.lesions --out`, {count} slices", str(usage), ""
        rigkit_time, peer_time = measure_interleaved(
            lambda: read_scan(path), lambda: _read_with_simpleitk(path), rounds=15
        )
        yield (
            "CT: reading 500 DICOM files",
            f"{rigkit_time:.2f} s",
            f"{peer_time / rigkit_time:.1f} x SimpleITK's speed",
        )
