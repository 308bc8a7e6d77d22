"""Confidence maps, image-guided contact, and the search for a template."""

import numpy as np
import pytest

import rigkit
from rigkit_plugins.ultrasound import random_walk

STIFF_DOME = {"camera": None, "patient.shape": "dome", "patient.stiffness": 3000, "patient.breathing": None}
STIFF_DOME |= {"arm.start": [0.31, 0, 0.115], "arm.start_rotation": [0, 0.07, 0], "probe.pixel": 0.0004}
LOW_RESOLUTION = {"camera.width": 192, "camera.height": 144, "camera.rate": 3, "probe.rate": 8}


def run_unrecorded(scenario, settings, duration, profiles=()):
    return rigkit.run(scenario, settings=settings, profiles=profiles, duration=duration, record=False)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gamma"), [("neck", 0.03), ("femur", 0.06)])
def test_confidence_matches_the_reference_map(data, name, gamma):
    directory = data / "ultrasound/confidence"
    (result,) = rigkit.analyze(
        "ultrasound.confidence", directory / f"{name}_input.png", settings={"gamma": gamma}, out="out"
    )
    assert np.abs(np.load(result["values"]) - np.load(directory / f"{name}_result.npy")).max() < 1e-6


def test_both_solvers_agree_and_a_blank_frame_falls_linearly(monkeypatch):
    image = np.random.default_rng(0).integers(0, 256, (30, 21), np.uint8)
    banded = random_walk.compute_confidence_map(image)
    monkeypatch.setattr(random_walk, "_MAX_BANDED_WIDTH", 0)
    assert random_walk.compute_confidence_map(image) == pytest.approx(banded, abs=1e-9)
    assert random_walk.compute_confidence_map(0 * image)[:, 7] == pytest.approx(np.linspace(1, 0, 30))


@pytest.mark.slow
def test_guidance_halves_the_tilt_where_nulling_at_the_sensor_settles_at_a_wrong_angle():
    measurement = {"truth": {"use": "sim.truth"}, "imaging.use": "ultrasound.imaging"}
    measurement["imaging.inputs"] = {"coupling": "truth.coupling", "in_plane": "truth.in_plane"}
    nulling = run_unrecorded(
        "ultrasound-scan", STIFF_DOME | measurement | {"control.force": 5, "align.lever": -0.15}, 15, ["standing"]
    ).metrics
    guided = run_unrecorded(
        "ultrasound-guided", STIFF_DOME | {"guide.most": 5, "align.lever": -0.15}, 15, ["standing"]
    ).metrics
    assert nulling["in_plane_deg"] > 3
    assert guided["in_plane_deg"] < nulling["in_plane_deg"] / 2


def test_guidance_by_a_mirrored_frame_stops_before_the_probe_tips_over():
    summary = run_unrecorded(
        "ultrasound-guided", STIFF_DOME | {"guide.most": 5, "guide.mirrored": True}, 15, ["standing"]
    )
    assert "`mirrored`" in summary.reason
    assert summary.metrics["force_peak_n"] < 10
    assert summary.metrics["force_final_n"] == 0


@pytest.mark.slow
def test_guidance_presses_only_as_hard_as_the_surface_needs():
    settings = STIFF_DOME | {"arm.start_rotation": [0, 0, 0], "metrics.after": 9}
    flat, curved = (
        run_unrecorded("ultrasound-guided", settings | {"patient.shape": shape}, 14, ["standing"]).metrics
        for shape in ("block", "dome")
    )
    assert flat["force_mean_n"] == pytest.approx(2.5, abs=0.3)
    assert 3 < curved["force_mean_n"] < 7
    assert curved["force_peak_n"] < 10


@pytest.mark.slow
@pytest.mark.parametrize("spine", [[0.025, 1.0], [-0.03, 0.88]])
def test_robot_reaches_a_back_and_holds_the_spine_centred(spine):
    metrics = run_unrecorded("ultrasound-spine", LOW_RESOLUTION | {"patient.spine": spine}, 36).metrics
    assert metrics["held_s"] > 3
    assert metrics["aside_mm"] < 3


def test_an_abdomen_never_matches_and_the_search_ends_safely():
    summary = run_unrecorded(
        "ultrasound-spine", LOW_RESOLUTION | {"patient.anatomy": "abdomen", "sweep.reach": 0.03}, 40
    )
    assert "nothing matched the template" in summary.reason
    assert (summary.metrics["force_mean_n"], summary.metrics["force_final_n"]) == (None, 0)
