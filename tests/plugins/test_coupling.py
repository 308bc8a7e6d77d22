"""`ultrasound.contact`, on real frames and against the simulator's true coupling."""

import json
from typing import NamedTuple

import cv2
import numpy as np
import pytest

import rigkit
from runners import run_cli

TISSUE_FILES = ["confidence/neck_input.png", "confidence/femur_input.png"]
LINEAR_REGION = np.s_[102:666, 72:784]
TRANSFORMS = {
    "as saved": lambda frame: frame,
    "half the size": lambda frame: cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "another gamma": lambda frame: (255 * (frame / 255) ** 0.8).astype(np.uint8),
    "mirrored": lambda frame: frame[:, ::-1].copy(),
    "JPEG": lambda frame: cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 80])[1], 1),
}


class Frames(NamedTuple):
    air: list[rigkit.Pixels]
    tissue: list[rigkit.Pixels]


def measure_coupling(frame, **settings):
    return rigkit.lowlevel.create_component("ultrasound.contact", settings).analyze(frame)["fraction"]


@pytest.fixture(scope="module")
def frames(data):
    import SimpleITK

    directory = data / "ultrasound"
    air = [cv2.imread(directory / f"in_air/{name}.png", 0) for name in ("linear", "convex")]
    tissue = [cv2.imread(directory / name, 0) for name in TISSUE_FILES]
    for name in ("BoneUltrasound_L14", "SpinePhantomFreehand"):
        tissue += list(SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(directory / f"plus/{name}.igs.mha")))
    return Frames(air, tissue)


@pytest.mark.slow
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_real_air_and_tissue_frames_are_classified_after_a_change_of_format(frames, transform):
    air, tissue = frames
    assert max(measure_coupling(transform(frame)) for frame in air) < 0.1
    assert min(measure_coupling(transform(frame)) for frame in tissue) >= 0.9


@pytest.mark.slow
def test_command_line_classifies_files_and_directories(data):
    directory = data / "ultrasound"
    files = [directory / "in_air", *(directory / name for name in TISSUE_FILES)]
    lines = run_cli("analyze", "ultrasound.contact", *files, "--json").stdout.splitlines()
    assert [json.loads(line)["coupled"] for line in lines] == [False, False, True, True]


def test_region_selects_the_frame_and_must_fit_in_the_image(frames):
    screen = frames.air[0]
    assert measure_coupling(screen, region=[72, 102, 784, 666]) == 0
    with pytest.raises(rigkit.InputError, match="does not fit in an image of 960 x 720"):
        measure_coupling(screen, region=[72, 102, 1784, 666])


@pytest.mark.parametrize("tissue_fraction", [0.25, 0.5, 0.75])
@pytest.mark.parametrize("is_air_black", [False, True])
def test_real_tissue_spliced_into_real_air_gives_its_fraction(frames, tissue_fraction, is_air_black):
    air = frames.air[0][LINEAR_REGION] * (not is_air_black)
    for tissue in frames.tissue[:2]:
        spliced = np.where(np.arange(712) < tissue_fraction * 712, cv2.resize(tissue, (712, 564)), air)
        assert measure_coupling(spliced) == pytest.approx(tissue_fraction, abs=0.08)


@pytest.mark.parametrize("radius", [0, 200], ids=["sector", "convex"])
def test_fan_shaped_frames_are_classified(frames, radius):
    rows, columns = np.indices((720, 960), np.float32)
    x = columns - 480
    y = rows - 90 + radius
    source_coordinates = (np.arctan2(x, y) / 1.2 + 0.5) * 500, np.hypot(x, y) - radius
    air, tissue = (cv2.resize(frame, (500, 500)) for frame in (frames.air[0][LINEAR_REGION], frames.tissue[1]))
    assert measure_coupling(cv2.remap(air, *source_coordinates, cv2.INTER_LINEAR)) < 0.1
    assert measure_coupling(cv2.remap(tissue, *source_coordinates, cv2.INTER_LINEAR)) > 0.8


@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_frame_is_not_coupled(level):
    assert measure_coupling(np.full((200, 200, 3), level, np.uint8)) == 0


def test_fraction_follows_the_true_coupling_of_a_tilted_landing():
    components = {
        "truth": {"use": "sim.truth"},
        "echo": {"use": "ultrasound.contact", "inputs": {"image": "probe.image"}},
    }
    landing = {
        "arm.start_rotation": [0, 0.3, 0],
        "control.rotary_damping": 10,
        "camera": None,
        "patient.breathing": None,
    }
    rig = rigkit.Rig(rigkit.load("ultrasound-scan", settings=components | landing, duration=6))
    pairs = []
    rig.listen("echo.fraction", lambda measured: pairs.append((rig["truth.coupling"], measured)))
    rig.run()
    expected, measured = np.array(pairs).T
    assert ((expected > 0.2) & (expected < 0.8)).sum() > 3
    assert np.abs(measured - expected).max() < 0.2
    assert np.abs(measured - expected).mean() < 0.02
