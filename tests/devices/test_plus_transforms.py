"""Chains of named transforms in PLUS files, against plain NumPy products."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rigkit
from plus_files import FIXTURES, analyze_volume, make_matrix, write_config, write_sequence
from rigkit_devices.plus.config import read_config
from rigkit_devices.plus.localization import locate_frames
from rigkit_devices.plus.sources import SweepReader
from runners import get_compile_errors

IMAGES = np.full((4, 9, 9), 100)
SWEEP = np.array([make_matrix((10, 20, 30 + 0.5 * index)) for index in range(4)])
HALF_MM_PIXELS = make_matrix(scale=0.5)


def make_random_poses(rng, count):
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.random(count, rng=rng).as_matrix()
    poses[:, :3, 3] = rng.uniform(-200, 200, (count, 3))
    return poses


@pytest.mark.parametrize("seed", range(40))
def test_random_chain_equals_the_numpy_product(seed):
    rng = np.random.default_rng(seed)
    intermediate = rng.permutation(["Probe", "Tracker", "ToolTop", "Marker2", "Table"])[: rng.integers(6)]
    path = ["Image", *intermediate, "Reference"]
    tracked = {}
    static = {}
    statuses = {"Image": {1: "INVALID"}}
    expected = np.eye(4)
    expected_valid = np.arange(8) != 1
    for source, target in itertools.pairwise(path):
        is_static = rng.random() < 0.4
        matrices = make_random_poses(rng, 1 if is_static else 8)
        if source == "Image":
            matrices = matrices @ np.diag([*rng.uniform(0.05, 0.5, 3), 1])
        expected = matrices @ expected
        if rng.random() < 0.5:
            source, target, matrices = target, source, np.linalg.inv(matrices)
        if is_static:
            static[source, target] = matrices[0]
        else:
            invalid_index = rng.integers(7)
            matrices[invalid_index] = np.nan
            expected_valid[invalid_index] = False
            tracked[f"{source}To{target}"] = matrices
            statuses[f"{source}To{target}"] = {invalid_index: rng.choice(["INVALID", "MISSING", "OUT_OF_VIEW"])}
    tracked[f"StylusTo{rng.choice(path)}"] = np.zeros((4, 4))  # Malformed, but outside the chain.
    frames = SweepReader().load(write_sequence("sweep.mha", np.zeros((8, 2, 2)), tracked, statuses))
    samples = locate_frames(frames, read_config(Path(write_config(static)))).samples
    assert samples.valid.tolist() == expected_valid.tolist()
    expected_metres = np.broadcast_to(expected, (8, 4, 4))[expected_valid, :3] / 1000
    np.testing.assert_allclose(samples.matrices[expected_valid, :3], expected_metres, atol=1e-8)


def test_direct_transform_and_static_chain_give_the_same_volume():
    (direct,) = rigkit.analyze("ultrasound.volume", [FIXTURES / "direct.igs.mha"])
    chained = analyze_volume(FIXTURES / "chain.igs.mha", calibration=str(FIXTURES / "chain.xml"))
    for result in (direct, chained):
        assert (result["size"], result["origin_mm"]) == ([16, 16, 8], [10, 20, 30])


def test_invalid_first_image_to_probe_drops_that_frame_and_keeps_the_pixel_size():
    transforms = {"ImageToProbe": [np.eye(4), *[make_matrix(scale=0.25)] * 3], "ProbeToTracker": SWEEP}
    result = analyze_volume(write_sequence("sweep.mha", IMAGES, transforms, {"ImageToProbe": {0: "INVALID"}}))
    assert (result["frames"], result["size"], result["origin_mm"]) == (3, [5, 5, 3], [10, 20, 30.5])


def test_missing_chain_lists_the_transforms_and_can_be_named():
    path = write_sequence("sweep.mha", IMAGES, {"ImageToProbe": HALF_MM_PIXELS, "ProbeToWorld": SWEEP})
    assert "Available transforms: ImageToProbe, ProbeToWorld." in analyze_volume(path)["error"]
    assert analyze_volume(path, transform="ImageToWorld")["origin_mm"] == [10, 20, 30]
    config = write_config({("World", "Phantom"): make_matrix((1, 2, 3))}, 'ReferenceCoordinateFrame="phantom"')
    assert analyze_volume(path, calibration=config)["origin_mm"] == [11, 22, 33]
    config = write_config(attributes='ImageCoordinateFrame="Probe" ReferenceCoordinateFrame="World"')
    assert analyze_volume(path, calibration=config)["size"] == [17, 17, 4]


def test_redundant_chains_must_agree():
    transforms = {"ImageToProbe": HALF_MM_PIXELS, "ProbeToTracker": SWEEP, "ReferenceToTracker": make_matrix((4, 0, 0))}
    consistent = write_sequence("a.mha", IMAGES, transforms | {"ProbeToReference": make_matrix((-4, 0, 0)) @ SWEEP})
    assert analyze_volume(consistent)["origin_mm"] == [6, 20, 30]
    error = analyze_volume(write_sequence("b.mha", IMAGES, transforms | {"ProbeToReference": SWEEP}))["error"]
    assert "ambiguous" in error
    assert "differ by up to 4 mm" in error
    assert "ImageToProbe, ProbeToReference, ProbeToTracker, ReferenceToTracker." in error


def test_densely_connected_transforms_are_refused_quickly():
    names = ["Image", "Reference", *(f"Tool{index}" for index in range(13))]
    transforms = {f"{source}To{target}": np.eye(4) for source, target in itertools.combinations(names, 2)}
    assert "ambiguous" in analyze_volume(write_sequence("sweep.mha", IMAGES, transforms))["error"]


def test_calibration_overrides_the_image_transform_but_not_a_tracked_pose(capsys):
    path = write_sequence("sweep.mha", IMAGES, {"ImageToProbe": np.eye(4), "ProbeToTracker": SWEEP})
    config = write_config({("Image", "Probe"): HALF_MM_PIXELS, ("Probe", "Tracker"): np.eye(4)})
    result = analyze_volume(path, calibration=config)
    assert (result["size"], result["origin_mm"]) == ([9, 9, 4], [10, 20, 30])
    assert "own ImageToProbe is not used" in capsys.readouterr().err


def test_reference_that_is_never_valid_falls_back_with_a_warning_unless_it_is_requested(capsys):
    transforms = {"ImageToProbe": HALF_MM_PIXELS, "ProbeToTracker": SWEEP, "ReferenceToTracker": np.eye(4)}
    path = write_sequence("sweep.mha", IMAGES, transforms, {"ReferenceToTracker": dict.fromkeys(range(4), "MISSING")})
    assert analyze_volume(path)["origin_mm"] == [10, 20, 30]
    assert "ImageToTracker is used" in capsys.readouterr().err
    assert "valid ImageToReference" in analyze_volume(path, transform="ImageToReference")["error"]


def test_separate_poses_replace_the_own_ones_and_are_not_interpolated_across_a_dropout():
    path = write_sequence("video.mha", IMAGES, {"ImageToProbe": HALF_MM_PIXELS, "ProbeToTracker": np.eye(4)})
    times = np.arange(-0.01, 0.2, 0.02)
    poses = {"ProbeToTracker": [make_matrix((10, 20, 30 + 10 * time)) for time in times]}
    write_sequence("poses.mha", len(times), poses, {"ProbeToTracker": {0: "INVALID", 6: "INVALID"}}, times)
    result = analyze_volume(path, poses="poses.mha")
    assert (result["frames"], result["size"], result["origin_mm"]) == (2, [9, 9, 3], [10, 20, 30.5])


def test_time_offset_interpolates_a_scaled_transform():
    matrices = SWEEP @ HALF_MM_PIXELS
    matrices[:, :3, :3] = Rotation.from_euler("z", [[0], [20], [40], [60]], degrees=True).as_matrix() * 0.5
    Path("calibration.json").write_text('{"time": {"offset": 0.025}}')
    frames = SweepReader().load(write_sequence("sweep.mha", IMAGES, {"ImageToReference": matrices}))
    samples = locate_frames(frames, read_config(Path("calibration.json"))).samples
    assert samples.valid.tolist() == [True, True, True, False]
    assert samples.matrices[0, :3, :3] == pytest.approx(Rotation.from_euler("z", 10, degrees=True).as_matrix() / 2000)
    assert samples.matrices[0, :3, 3] == pytest.approx([0.01, 0.02, 0.03025])


@pytest.mark.parametrize(
    ("pose", "cause"),
    [(SWEEP[0].T, "last row"), (HALF_MM_PIXELS, "not a rotation"), (make_matrix(scale=0), "singular")],
)
def test_malformed_pose_with_status_ok_is_named(pose, cause):
    transforms = {"ImageToProbe": HALF_MM_PIXELS, "ProbeToTracker": [*SWEEP[:3], pose]}
    error = analyze_volume(write_sequence("sweep.mha", IMAGES, transforms))["error"]
    assert "ProbeToTrackerTransform of frame 3" in error
    assert cause in error


def test_sensor_plays_a_named_tool_and_lists_the_tools_otherwise():
    write_sequence("stylus.mha", 4, {"TrackerToStylus": np.linalg.inv(SWEEP)}, {"TrackerToStylus": {2: "MISSING"}})
    sensor = {"use": "files.plus", "file": "stylus.mha"}
    assert "Available transforms: TrackerToStylus." in get_compile_errors({"components": {"tool": sensor}})
    rigkit.Rig(rigkit.load({"components": {"tool": sensor | {"transform": "StylusToTracker"}}}), out="run").run()
    recording = rigkit.Recording("run")
    assert recording["tool.pose"].values[:, 2] == pytest.approx([0.03, 0.0305, 0.0315])
    assert np.ravel(recording["tool.tracked"].values).tolist() == [True, True, False, True]
