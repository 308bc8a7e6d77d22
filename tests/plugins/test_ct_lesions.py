"""`ct.lesions` with the shipped models, on generated and on real scans."""

import csv
import json
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK

import rigkit
from ct_scans import IDENTIFIERS, generate_cyst_slices, write_series
from rigkit_devices.ct import abdomen
from rigkit_devices.ct.window import apply_window
from rigkit_plugins.ct import evaluation, joining
from runners import run_cli

NOTICE = "Finding nothing does not mean that nothing is there"


@pytest.fixture(scope="module")
def cyst():
    return generate_cyst_slices()


@pytest.mark.slow
def test_series_stored_spine_up_gives_the_cysts_volume_and_a_mask_that_lies_on_it(cyst):
    volume, heights, mask = cyst
    files = write_series("export/Zzyzx", volume[:, ::-1], heights, axes=(1, 0, 0, 0, -1, 0), corner=(-190, 190))
    process = run_cli("analyze", "ct.lesions", "export", "--json", "--out", "out")
    result = json.loads(process.stdout)
    (lesion,) = result["lesions"]
    assert lesion["label"] == "lesion"  # It is a synthetic cyst, but nothing in the file says so.
    assert lesion["volume_ml"] == pytest.approx(mask.sum() * 0.75**2 * 6 / 1000, rel=0.15)
    z, y, x = np.nonzero(mask[:, ::-1])
    assert lesion["box"] == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=4)
    scan = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames("export/Zzyzx"))
    centre = [*SimpleITK.ReadImage(files[0]).TransformContinuousIndexToPhysicalPoint((x.mean(), y.mean(), 0))[:2]]
    assert lesion["centre_mm"] == pytest.approx([-centre[0], -centre[1], heights[z].mean()], abs=4)
    mask_image = SimpleITK.ReadImage(result["mask"])
    assert (mask_image.GetSize(), mask_image.GetOrigin()) == (scan.GetSize(), pytest.approx(scan.GetOrigin()))
    predicted = SimpleITK.GetArrayFromImage(mask_image)[::-1, ::-1] > 0
    assert 2 * (predicted & mask).sum() / (predicted.sum() + mask.sum()) > 0.85
    (row,) = csv.DictReader(Path(result["table"]).read_text().splitlines())
    assert float(row["volume_ml"]) == lesion["volume_ml"]
    assert len(list(Path(result["overlays"]).iterdir())) == np.ptp(lesion["slices"])
    assert NOTICE in result["notice"]
    assert not [word for word in IDENTIFIERS if word in process.stdout + process.stderr]


@pytest.mark.slow
def test_image_saved_in_a_wider_window_gives_the_same_box(cyst):
    hu = cyst[0][4]
    cv2.imwrite("usual.png", apply_window(hu))
    cv2.imwrite("wide.jpg", np.interp(hu, (-160, 240), (0, 255)).astype(np.uint8))
    (default,) = rigkit.analyze("ct.lesions", "usual.png", out="out")
    (wide,) = rigkit.analyze("ct.lesions", "wide.jpg", settings={"window": [-160, 240]})
    assert wide["lesions"][0]["box"] == pytest.approx(default["lesions"][0]["box"], abs=2)
    assert "size_mm" not in default["lesions"][0]
    assert np.count_nonzero(cv2.imread(default["mask"], 0)) == default["lesions"][0]["area"]


def test_lungs_pelvis_and_air_give_nothing():
    body = abdomen.Abdomen(np.random.default_rng(3), 0)
    volume = np.array([body.render_slice(z).hu for z in (5, 20, 40, 275, 290)] + [np.full((512, 512), -1000, np.int16)])
    nibabel.Nifti1Image(volume.T, np.diag([-0.75, -0.75, 5, 1])).to_filename("scan.nii")
    (result,) = rigkit.analyze("ct.lesions", "scan.nii", settings={"min_score": 0.1}, out="out")
    assert result["lesions"] == []
    assert NOTICE in result["notice"]
    assert not nibabel.load(result["mask"]).get_fdata().any()


def test_stray_liver_is_dropped_and_a_missed_slice_does_not_split_the_real_one():
    stack = np.zeros((30, 40, 40), bool)
    stack[2:15, 5:25, 5:25] = True
    stack[4] = False
    stack[24:26, 30:36, 30:36] = True
    kept = joining.select_main_liver(list(stack))
    assert (kept[:20] == stack[:20]).all()
    assert not kept[20:].any()


@pytest.mark.slow
def test_scenario_finds_and_classes_its_synthetic_cysts_and_replays():
    summary = rigkit.run("ct-lesions", settings={"scans.thickness": 8}, seed=1, out="run")
    metrics = summary.metrics
    assert metrics["cysts_classed_right"] == metrics["synthetic_cysts"] == 3
    assert metrics["false_lesions"] == 0
    assert metrics["volume_error"] < 0.2
    assert NOTICE in Path("run/report.html").read_text()
    assert rigkit.replay("run").identical


@pytest.mark.slow
def test_real_unenhanced_volume_and_a_perfusion_map_give_no_lesions(data):
    files = [data / "dicom/real" / name for name in ("example_ct_sm.nii.gz", "eCT_Supplemental.dcm")]
    trunk, head = rigkit.analyze("ct.lesions", files)
    assert (trunk["lesions"], head["lesions"]) == ([], [])
    assert "nothing was searched" in head["text"]


@pytest.mark.slow
def test_scenario_on_files_agrees_with_analyze(cyst):
    write_series("scan", *cyst[:2])
    assert (
        rigkit.run("ct-lesions", profiles=["files"], settings={"scans.path": "scan"}, out="run", report=False).status
        == "completed"
    )
    (played,) = rigkit.Recording("run")["lesions.lesions"].values
    assert played == next(rigkit.analyze("ct.lesions", "scan"))["lesions"] != []


@pytest.mark.slow
@pytest.mark.extended
def test_shipped_detector_meets_its_targets_and_calls_nothing_real_a_cyst(data, monkeypatch):
    monkeypatch.setattr(evaluation, "evaluate_segmentation", lambda *ignored: {})  # test_ct_segment.py scores that.
    sets = evaluation.evaluate([data / "ct/test"], synthetic=24, workers=1)["sets"]
    real, *synthetic = (scores["detection"]["shipped"] for scores in sets.values())
    assert list(real["classes"]) == ["lesion"]
    assert real["map"] >= 0.55
    assert [scores["map"] >= 0.9 for scores in synthetic] == [True, True]
