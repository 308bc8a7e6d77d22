"""The autonomous ultrasound robot with its shipped agents, and its evaluation."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from matplotlib.figure import Figure

import rigkit
from emulation_support import format_set_options, get_relaxed_settings, needs_ur
from rigkit_plugins.ultrasound import evaluation
from rigkit_plugins.ultrasound.experiments import list_experiments
from rigkit_plugins.ultrasound.tables import build_sections
from runners import get_compile_errors, run_cli, run_cli_scenario

SCENARIO = "ultrasound-autonomous"
LOW_RESOLUTION = {"camera.width": 192, "camera.height": 144, "camera.rate": 3, "probe.pixel": 0.0005}


@pytest.mark.slow
@pytest.mark.parametrize("profiles", [[], ["classical"]], ids=["agents", "classical"])
def test_robot_finds_the_body_again_after_a_push_and_after_it_moves(profiles):
    rig = rigkit.Rig(rigkit.load(SCENARIO, profiles=profiles, settings=LOW_RESOLUTION, duration=50))
    sweep_starts = []
    rig.listen("handover.phase", lambda phase: phase == "sweep" and sweep_starts.append((rig.now, rig["truth.offset"])))
    summary = rig.run()
    assert summary.status == "completed"
    assert np.digitize([now for now, _ in sweep_starts], [15, 30]).tolist() == [0, 1, 2]
    assert max(np.hypot(*offset[:2]) for _, offset in sweep_starts) < 0.025
    assert summary.metrics["force_mean_n"] == pytest.approx(10, abs=0.3)
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.slow
def test_copy_runs_without_torch_replays_and_animates():
    rigkit.init(SCENARIO, "copy.yaml")
    run_call = f"rigkit.run('copy.yaml', duration=12, out='run', settings={LOW_RESOLUTION})"
    code = f"import rigkit, sys; assert {run_call}.metrics['reached'] and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert rigkit.replay("run").identical
    with PIL.Image.open(rigkit.export("run", "animation") / "run.webp") as animation:
        assert animation.n_frames > 100
        assert animation.width == 384 + 240
    Path(SCENARIO, "align.onnx").write_text("retrained")
    with pytest.raises(rigkit.InputError, match=r"align\.onnx exists already"):
        rigkit.init(SCENARIO, "second.yaml")


def test_agents_cannot_be_given_true_state_or_a_model_of_other_actions():
    assert "true state" in get_compile_errors(SCENARIO, settings={"align.inputs.wrench": "patient.wrench"})
    assert "true state" in get_compile_errors(SCENARIO, settings={"handover.inputs.coupling": "truth.coupling"})
    with pytest.raises(rigkit.InputError, match="trained with another `gives`"):
        rigkit.run(SCENARIO, settings={"approach.gives.wrench.levels": 3}, record=False)


@pytest.mark.slow
def test_success_needs_the_target_and_not_only_skin():
    settings = {
        "approach.model": rigkit.load(SCENARIO).parts["approach"].component.settings.model,
        "success.radius": 1e-4,
    }
    metrics = rigkit.run("ultrasound-trial", settings=settings, duration=10, record=False).metrics
    assert metrics["reached"] is False
    assert metrics["force_peak_n"] > 5


def test_path_efficiency_is_the_straight_distance_over_the_path_length():
    success = rigkit.lowlevel.create_component("ultrasound.success")
    success.reset(0)
    for now, tip in enumerate([(0.3, 0, 0.4), (0, 0, 0.4), (0, 0, 0), (0.01, 0, 0), (0, 0, 0)]):
        success.analyze(now, "run", np.array(tip), np.zeros(3), float(tip[2] == 0), None)
    assert success.metrics() == {"reached": True, "time_to_image_s": 2, "path_efficiency": pytest.approx(5 / 7)}


def shorten_other_experiments(monkeypatch, *full_length_keys):
    """End each experiment after 1 s unless its row and method are in `full_length_keys`."""

    def list_shortened_experiments(*arguments):
        experiments = list_experiments(*arguments)
        assert set(full_length_keys) <= {(experiment.row, experiment.method) for experiment in experiments}
        return [
            experiment
            if (experiment.row, experiment.method) in full_length_keys
            else experiment._replace(settings=[*experiment.settings, "duration=1"])
            for experiment in experiments
        ]

    monkeypatch.setattr(evaluation, "list_experiments", list_shortened_experiments)


@pytest.mark.slow
@pytest.mark.extended
def test_evaluation_gives_every_table_and_a_trial_can_be_run_again(monkeypatch, capsys):
    approaches = [("still", "agents"), ("occluded", "agents"), ("still", "planned_once")]
    scans = [("standing", "agents"), ("sweeping", "nulling"), ("friction 0.2", "nulling")]
    shorten_other_experiments(monkeypatch, *approaches, *scans)
    evaluation.run_command(episodes=1, seed=5, workers=1, settings=["duration=13"], out=Path("out"), as_json=True)
    results = json.loads(capsys.readouterr().out)
    assert list(results["success"]) == ["still", "moving", "occluded", "pushed", "restyled"]
    assert results["success"]["still"] == results["success"]["occluded"] == 1
    repeated = rigkit.run("ultrasound-trial", seed=50_000, record=False).metrics
    assert results["path_efficiency"] == repeated["path_efficiency"] > 0.85
    assert results["approach"]["still"]["planned_once"]["success"] == 1
    assert results["scan"]["standing"]["agents"]["tilt_mean_deg"] < 1.5
    assert results["untrained"]["friction 0.2"]["nulling"]["tilt_mean_deg"] < 3
    assert Path("out/report.html").read_text(encoding="utf-8").count("<img") == 2
    scan_section = next(section for section in build_sections(results) if section.title == "Scanning")
    tilt_axes, force_axes = Figure().subplots(1, 2)
    scan_section.draw(tilt_axes, force_axes)
    for axes, metric in ((tilt_axes, "tilt_mean_deg"), (force_axes, "force_sd_n")):
        rows = results["scan"].values()
        expected = [row[method].get(metric, np.nan) for method in ("agents", "nulling") for row in rows]
        assert np.isfinite(expected).sum() == 2
        np.testing.assert_array_equal([bar.get_height() for bar in axes.patches], expected)
    assert "not empty" in run_cli("evaluate", SCENARIO, "--out", "out", code=2).stderr


@pytest.mark.slow
@pytest.mark.extended
def test_evaluation_fails_a_blind_agent(monkeypatch):
    shorten_other_experiments(monkeypatch, ("still", "agents"))
    results = evaluation.evaluate(1, settings=["camera.tint=[0, 0, 0]", "duration=8"], scans=False, workers=2)
    assert results["success"]["still"] == 0
    assert list(results["approach"]["still"]["agents"]["failures"]) == ["0"]


@pytest.mark.slow
@needs_ur
@pytest.mark.extended
def test_agents_find_and_sweep_the_body_through_the_real_drivers():
    max_ages = get_relaxed_settings("arm", "wrist") | {"echo.max_age": 2, "probe.max_age": 1, "camera.max_age": 2}
    summary = run_cli_scenario(
        SCENARIO, "--profile", "hardware", "--emulate", "--duration", 18, *format_set_options(max_ages), "--no-record"
    )
    assert summary["emulated"] == ["arm", "wrist", "camera", "probe"]
    assert summary["metrics"]["force_mean_n"] == pytest.approx(10, abs=0.5)
    assert summary["metrics"]["tilt_mean_deg"] < 3


@pytest.mark.slow
def test_overlay_outlines_match_only_from_the_same_viewpoint():
    def measure_mismatch(**overrides):
        settings = {"camera.clutter": 0, "camera.width": 1280, "camera.height": 720} | overrides
        with rigkit.Rig(rigkit.load(SCENARIO, settings=settings)) as rig:
            rig.step()
            PIL.Image.fromarray(rig["camera.image"]).save("photo.png")
        run_cli("overlay", SCENARIO, "--picture", "photo.png")
        real, simulated, outlines = np.hsplit(np.asarray(PIL.Image.open("overlay.png"), int), 3)
        assert 0.005 < (outlines != real).any(axis=2).mean() < 0.1
        return np.abs(real - simulated).mean()

    assert measure_mismatch() < 2
    assert measure_mismatch(**{"camera.position": [0.64, 0.1, 0.74]}) > 4
    assert "not a real camera" in run_cli("overlay", SCENARIO, code=2).stderr


@pytest.mark.slow
@needs_ur
@pytest.mark.extended
def test_overlay_reads_the_emulated_camera_and_arm():
    run_cli("overlay", SCENARIO, "--profile", "hardware", "--emulate")
    real, simulated, _ = np.hsplit(np.asarray(PIL.Image.open("overlay.png"), int), 3)
    assert np.abs(real - simulated).mean() < 8
