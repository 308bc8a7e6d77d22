"""The simulated camera, against OpenCV's projection, and the probe, against geometry and real frames."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation

import rigkit
from patient_support import DOWN, TOP, create_patient
from rigkit.kit.picture import read_image
from rigkit_devices.sim import anatomy
from runners import create_scan_rig

PIXEL = 0.00025


def render_view(settings, seed=0):
    defaults = {"camera.noise": 0, "camera.occluders": 0, "camera.clutter": 0, "patient.breathing": None, "probe": None}
    with create_scan_rig(defaults | settings, profiles=[], seed=seed) as rig:
        rig.step()
        return rig["camera.image"].astype(int)


def project_points(points, eye=(0.85, -0.55, 0.52), target=(0.24, 0, 0.18)):
    forward = np.subtract(target, eye)
    to_camera = Rotation.align_vectors([[0, 0, 1], [0, -1, 0]], [forward, [0, 0, 1]], weights=[np.inf, 1])[0]
    focal = 120 / np.tan(0.35)
    intrinsics = np.array([[focal, 0, 159.5], [0, focal, 119.5], [0, 0, 1]])
    return cv2.projectPoints(np.array(points), to_camera.as_rotvec(), -to_camera.apply(eye), intrinsics, None)[
        0
    ].reshape(-1, 2)


@pytest.mark.slow
def test_body_covers_the_pixels_that_a_pinhole_camera_gives():
    image = render_view({"patient.shape": "dome", "patient.position": [0.35, -0.2], "camera.skin_colour": [1, 0, 0]})
    red = (image[..., 0] > 50) & (image[..., 1] == 0)
    points = Rotation.random(200_000, rng=0).apply([0, 0, 0.15]) + np.array([0.35, -0.2, -0.05])
    outline = Delaunay(project_points(points[points[:, 2] > 0]))
    expected = outline.find_simplex(np.stack(np.meshgrid(range(320), range(240)), axis=-1)) >= 0
    assert (red & expected).sum() / (red | expected).sum() > 0.98


def test_probe_and_arm_are_drawn_where_they_are():
    for start in ([0.31, 0.0, 0.145], [0.25, -0.15, 0.12]):
        image = render_view({"arm.start": start, "camera.table_colour": [0, 0.5, 0], "camera.skin_colour": [1, 0, 0]})
        for column, row in np.rint(project_points([np.add(start, [0, 0, 0.04]), [0, 0, 0.07]])).astype(int):
            assert np.ptp(image[row, column]) < 15 < image[row, column].min()


def test_seed_changes_the_appearance_only_when_asked_and_occluders_hide_the_body():
    assert (render_view({}, 1) == render_view({}, 2)).all()
    images = [render_view({"camera.randomise": 1}, seed) for seed in (1, 1, 2)]
    assert (images[0] == images[1]).all()
    assert np.abs(images[0] - images[2]).mean() > 15
    red = {"camera.skin_colour": [1, 0, 0]}
    assert (render_view(red | {"camera.occluders": 10})[..., 1] == 0).sum() < 0.97 * (
        render_view(red)[..., 1] == 0
    ).sum()


def render_frame(offset=(0, 0, 0), depth=0.001, orientation=DOWN, now=0.0, **settings):
    probe = rigkit.lowlevel.create_component("sim.probe")
    probe.world = create_patient(**settings)
    probe.rng = np.random.default_rng(abs(hash((*offset, depth, now))))
    probe.world.tool[:] = [*(TOP + offset - [0, 0, depth]), *orientation.as_quat()]
    probe.world.advance(now)
    probe.reset(0)
    return probe.read().astype(float)


def correlate_speckle(first, second):
    """Return the correlation of two frames' speckle in homogeneous tissue."""
    first, second = (frame[110:] - ndimage.gaussian_filter(frame[110:], 5) for frame in (first, second))
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def test_speckle_is_fixed_in_the_body():
    reference = render_frame((0, 0.05, 0))
    shifted = render_frame((20 * PIXEL, 0.05, 0))
    assert correlate_speckle(reference[:, 80:], shifted[:, 60:-20]) > 0.95
    assert correlate_speckle(reference[:, 80:], shifted[:, 80:]) < 0.2
    assert correlate_speckle(reference[:, 80:], render_frame((0, 0.054, 0))[:, 80:]) < 0.2
    moved_with_body = render_frame((0.01, 0.055, 0.008), now=10.0, drift=[0.001, 0.0005, 0.0008])
    assert correlate_speckle(reference[:, 80:], moved_with_body[:, 80:]) > 0.9


def test_speckle_is_rayleigh():
    envelope = 10 ** (anatomy.generate_speckle(np.random.default_rng(1)) / 20)
    assert envelope.mean() / envelope.std() == pytest.approx(np.sqrt(np.pi / (4 - np.pi)), rel=0.03)


def test_frame_shows_skin_an_organ_of_its_true_size_and_a_bone_shadow():
    image = render_frame()
    dark = ndimage.label(ndimage.gaussian_filter(image, 1.5) < 19)[0]
    organ = dark == dark[round(0.036 / PIXEL), round(0.033 / PIXEL)]
    rib = round(0.008 / PIXEL)
    assert organ.sum() * PIXEL**2 == pytest.approx(np.pi * 0.015 * 0.011, rel=0.12)
    assert image[:3].mean() > 1.8 * image[16:24].mean()
    assert image[:, rib].argmax() * PIXEL == pytest.approx(0.0124, abs=0.001)
    assert image[80:, rib - 12 : rib + 12].mean() < 13


def test_frame_in_air_is_like_a_real_one(data):
    real = read_image(data / "ultrasound/in_air/linear.png")[102:666, 72:784]
    real = (real if real.ndim == 2 else real[..., 0]).astype(float)
    simulated = render_frame(depth=-0.02)[:160]  # The real one is 40 mm deep.
    profiles = [frame.reshape(20, -1).mean(axis=1) for frame in (simulated, real[:560])]
    assert profiles[0] == pytest.approx(profiles[1], rel=0.25)
    assert simulated[100:].std() == pytest.approx(real[350:].std(), rel=0.2)


def test_brightness_does_not_indicate_contact_but_bands_and_texture_do():
    air = render_frame(depth=-0.02)
    tissue = render_frame()
    assert tissue.mean() == pytest.approx(air.mean(), rel=0.25)
    assert air[:12].std(axis=1).mean() < 0.3 * air[:12].mean(axis=1).std()
    assert correlate_speckle(air, render_frame(depth=-0.021)) < 0.1


def test_tilted_probe_is_coupled_on_its_low_side_only():
    image = render_frame((0, 0.05, 0), 0.0, DOWN * Rotation.from_euler("y", -0.15))
    air = render_frame(depth=-0.02)
    differences = np.abs(image - air.mean(axis=1, keepdims=True)).mean(axis=0)
    assert differences[:70].max() < 5
    assert differences[110:].min() > 8
