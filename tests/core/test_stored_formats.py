"""Files that rigkit 0.1.0 wrote must open in every later version."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import safetensors

import rigkit
from paths import FIXTURE_ROOT
from rigkit_devices.arm.calibration import TimeSection, read_calibration, save_section
from runners import run_cli

FIXTURE_DIRECTORY = FIXTURE_ROOT / "format_1"
SAMPLE_COUNTS = {
    "patient.wrench": 87,
    "arm.pose": 87,
    "arm.joints": 87,
    "arm.applied_twist": 21,
    "wrist.wrench": 69,
    "camera.image": 4,
    "probe.image": 4,
    "contact.wrench": 18,
    "align.wrench": 11,
    "sweep.twist": 11,
    "control.twist": 11,
}
LAST_WRENCH = [
    12.1760453119297,
    -18.901552488608825,
    9.517521301364146,
    0.4498836781507421,
    -0.17218836967042742,
    -0.06797901376095984,
]
LAST_PROBE_ROW = [81, 78, 70, 76, 66, 78, 76, 76, 76, 65, 78, 76, 72, 84, 80, 75, 72, 74, 77, 79, 81, 80, 78, 76, 81]


@pytest.fixture(autouse=True)
def _copy_fixtures(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True)


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_recording_returns_its_samples_and_images():
    recording = rigkit.Recording("recording")
    assert recording.complete
    assert recording.end_time == 0.688
    assert {name: len(recording[name].values) for name in SAMPLE_COUNTS} == SAMPLE_COUNTS
    assert recording.signals["wrist.wrench"]["frame"] == "sensor"
    wrench = recording["wrist.wrench"]
    assert (wrench.ticks[-1], wrench.stamps[-1]) == (85, 0.68)
    assert wrench.values[-1].tolist() == LAST_WRENCH
    assert recording["arm.pose"].values[-1, 2] == 0.14820425481412403
    assert recording["patient.clearance"].values[-1] == 0.05292087045599183
    # JPEG decoders may differ by a few grey levels.
    camera_image = recording["camera.image"].values[0]
    assert camera_image.shape == (8, 8, 3)
    assert camera_image[0, 0].tolist() == pytest.approx([195, 181, 194], abs=3)
    probe_image = recording["probe.image"].values[-1]
    assert probe_image.shape == (5, 25)
    assert probe_image[0].tolist() == pytest.approx(LAST_PROBE_ROW, abs=3)


def test_recording_exports_to_csv():
    run_cli("export", "recording", "--to", "csv", "--out", "exported")
    rows = read_csv("exported/wrist.wrench.csv")
    assert len(rows) == 69
    assert [float(rows[-1][field]) for field in ("fx", "fy", "fz", "tx", "ty", "tz")] == LAST_WRENCH
    image_path = Path("exported", list(read_csv("exported/probe.image.csv")[-1].values())[-1])
    with PIL.Image.open(image_path) as image:
        assert np.asarray(image)[0].tolist() == pytest.approx(LAST_PROBE_ROW, abs=3)


@pytest.mark.slow
def test_recording_gets_a_report():
    run_cli("report", "recording")
    report = Path("recording/report.html").read_text(encoding="utf-8")
    for expected in ("the duration of 0.6 s is over", "contact.wrench", "camera.image", "probe.image"):
        assert expected in report


def test_recording_replays_to_its_last_tick():
    # The outputs need not be identical: a later version may have another control law.
    result = rigkit.replay("recording", out="replayed")
    assert result.ticks == 87
    assert result.samples == 18 + 3 * 11
    assert [note for note in result.notes if "has changed" not in note and "the run used" not in note] == []
    replayed = rigkit.Recording("replayed")
    assert replayed["wrist.wrench"].values[-1].tolist() == LAST_WRENCH
    assert len(replayed["control.twist"].values) > 0


@pytest.mark.slow
def test_saved_scenario_compiles():
    assert "Limit: contact.wrench force 15 N" in run_cli("check", "recording/scenario.yaml").stdout


def test_calibration_returns_all_five_sections():
    calibration = read_calibration(Path("calibration.json"))
    assert calibration.payload.mass == 0.8
    assert calibration.payload.centre == (0.001, -0.002, 0.06)
    assert calibration.payload.bias == (0.5, -0.25, 1.0, 0.01, -0.02, 0.005)
    assert calibration.payload.residuals == {"force": 0.017}
    assert calibration.tip.tool == (0.002, -0.003, 0.19)
    assert calibration.tip.tip == (0.002, -0.003, 0.1525)
    assert calibration.image.matrix[0] == (0.00025, 0, 0, -0.02)
    assert calibration.time.offset == -0.06
    assert (calibration.latency.delay, calibration.latency.lag) == (0.028, 0.02)


def test_calibration_configures_a_scenario_and_accepts_a_new_section():
    settings = {"arm.calibration": "calibration.json", "contact.calibration": "calibration.json"}
    plan = rigkit.load("ultrasound-scan", profiles=["no-images"], settings=settings)
    assert plan.parts["arm"].component.settings.tool == (0.002, -0.003, 0.19)
    save_section(Path("calibration.json"), "time", TimeSection(offset=0.01))
    calibration = read_calibration(Path("calibration.json"))
    assert (calibration.time.offset, calibration.payload.mass) == (0.01, 0.8)


@pytest.mark.slow
@pytest.mark.extended
def test_training_resumes_from_the_checkpoint():
    result = run_cli(
        "train", "training.yaml", "--plugin", "cart.py", "--steps", 48, "--workers", 1, "--out", "training"
    )
    assert "from 32 steps" in result.stderr
    curves = read_csv("training/curves.csv")
    assert [int(row["steps"]) for row in curves] == [16, 32, 48]
    assert [float(row["return"]) for row in curves[:2]] == [-5.293800653144718, -4.778430489699045]
    with safetensors.safe_open("training/checkpoint.safetensors", "np") as file:
        # Adam's step counter continues: 2 epochs of 2 batches in each of 3 updates.
        assert file.get_tensor("optimizer/0/step") == 12


def test_checkpoint_without_its_variables_values_opens():
    import safetensors.numpy

    from rigkit.kit.training import TrainingDirectory

    Path("old").mkdir()
    header = {"format": 1, "recipe": {"cart": {"goal": ["${GOAL}", 1]}}, "state": {}, "curves": []}
    safetensors.numpy.save_file({}, "old/checkpoint.safetensors", {"rigkit": json.dumps(header)})
    TrainingDirectory(Path("old"), {"cart": {"goal": [2.0, 1]}})
    with pytest.raises(rigkit.InputError, match="another training"):
        TrainingDirectory(Path("old"), {"cart": {"goal": [2.0, 3]}})


@pytest.mark.slow
def test_sweep_resumes_from_the_ledger():
    ledger_path = Path("sweep/runs.jsonl")
    stored_lines = ledger_path.read_text(encoding="utf-8").splitlines()
    run_cli("sweep", "sweep.yaml", "--plugin", "cart.py", "--grid", "cart.goal=1,2,3", "--workers", 1, "--out", "sweep")
    lines = ledger_path.read_text(encoding="utf-8").splitlines()
    assert lines[:2] == stored_lines
    assert [json.loads(line)["settings"] for line in lines[2:]] == [{"cart.goal": 3}]
    rows = read_csv("sweep/results.csv")
    assert [(row["status"], float(row["largest_gap"])) for row in rows] == [("completed", goal) for goal in (1, 2, 3)]
