"""PLUS sequences and volumes, against PLUS's own files and SimpleITK."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from scipy import ndimage
from scipy.spatial.transform import Rotation, Slerp
from skimage.segmentation import watershed

import rigkit
from plus_files import analyze_volume, read_voxels
from rigkit_devices.plus.sequence import Sequence
from rigkit_devices.sim.anatomy import ORGAN_CENTRE, ORGAN_RADII


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """The directory of a run that sweeps across the organ of a stationary body."""
    settings = {"camera": None, "patient.breathing": None, "patient.shape": "block", "patient.stiffness": 3000}
    settings |= {
        "arm.start": [0.315, -0.032, 0.11],
        "control.force": 5,
        "sweep.path": [[0, 0.064]],
        "sweep.repeat": False,
    }
    run_directory = tmp_path_factory.mktemp("sweep")
    assert rigkit.run("ultrasound-scan", settings=settings, out=run_directory).status == "completed"
    return run_directory


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sequence", "config", "reference", "min_correlation"),
    [
        ("SpinePhantomFreehand.igs.mha", "Spine", "SpinePhantomFreehandReconstructed", 0.995),
        ("NwirePhantomFreehand.igs.nrrd", "Nwire", "NwirePhantomFreehandReconstructed", 0.985),
        ("SpinePhantomFreehand.igs.mha", "TRUS", "vtkVolumeReconstructorTestLNMEANvolumeRef", 0.98),
    ],
)
def test_volume_correlates_with_the_plus_reference(data, sequence, config, reference, min_correlation, capsys):
    directory = data / "ultrasound/plus"
    result = analyze_volume(directory / sequence, "output", calibration=str(next(directory.glob(f"*_{config}*.xml"))))
    actual = SimpleITK.ReadImage(result["volume"])
    expected = SimpleITK.ReadImage(directory / f"{reference}.mha")
    assert actual.GetOrigin() == pytest.approx(expected.GetOrigin(), abs=0.001)
    resampled = SimpleITK.Resample(actual, expected, interpolator=SimpleITK.sitkNearestNeighbor)
    voxels = [SimpleITK.GetArrayFromImage(volume).ravel() for volume in (resampled, expected)]
    assert np.corrcoef(voxels)[0, 1] >= min_correlation
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_sweep_recovers_the_organs_volume_and_its_report_shows_it(sweep):
    image = SimpleITK.ReadImage(analyze_volume(sweep, "output")["volume"])
    smoothed = ndimage.gaussian_filter(SimpleITK.GetArrayFromImage(image).astype(float), 1.2)
    centre = image.TransformPhysicalPointToIndex((1000 * np.add(ORGAN_CENTRE, (0.31, 0, 0.1))).tolist())[::-1]
    # The boundary is the gradient's maximum between a seed at the centre and one well outside.
    z, y, x = np.abs(np.indices(smoothed.shape) - np.reshape(centre, (3, 1, 1, 1))) * 0.5
    seeds = 2 * (x**2 / 19**2 + y**2 / 29**2 + z**2 / 15**2 > 1) + (x + y + z < 4)
    organ_volume = (watershed(ndimage.gaussian_gradient_magnitude(smoothed, 0.5), seeds) == 1).sum() * 0.5**3
    assert organ_volume == pytest.approx(4 / 3 * np.pi * np.prod(ORGAN_RADII) * 1e9, rel=0.05)
    assert "x-y plane" in (sweep / "report.html").read_text()


@pytest.mark.slow
def test_export_opens_in_simpleitk_and_plays_back_unchanged(sweep):
    rigkit.export(sweep, "plus", out="export")
    path = Path("export/scan.igs.mha")
    image = SimpleITK.ReadImage(path)
    recording = rigkit.Recording(sweep)
    frames, poses, wrenches = (recording[name] for name in ("probe.image", "arm.pose", "contact.wrench"))
    assert (SimpleITK.GetArrayFromImage(image) == np.array(frames.values)).all()
    assert image.GetMetaData("Seq_Frame0000_WrenchStatus") == "INVALID"  # The sensor was still being zeroed.

    def get_field(name):
        return np.array(image.GetMetaData(f"Seq_Frame0077_{name}").split(), float)

    time = frames.stamps[77]
    matrix = get_field("ProbeToTrackerTransform").reshape(4, 4)
    assert get_field("Timestamp") == pytest.approx(time)
    assert matrix[:3, 3] == pytest.approx([1000 * np.interp(time, poses.stamps, axis) for axis in poses.values.T[:3]])
    assert matrix[:3, :3] == pytest.approx(
        Slerp(poses.stamps, Rotation.from_quat(poses.values[:, 3:]))(time).as_matrix()
    )
    assert get_field("Wrench")[2] == pytest.approx(np.interp(time, wrenches.stamps, wrenches.values[:, 2]))

    scenario = {"rate": 125, "components": {"file": {"use": "files.plus", "file": str(path)}}}
    rigkit.Rig(rigkit.load(scenario), out="playback").run()
    played_poses = rigkit.Recording("playback")["file.pose"]
    assert played_poses.stamps == pytest.approx(frames.stamps, abs=1e-6)
    assert played_poses.values[77, :3] == pytest.approx(matrix[:3, 3] / 1000)
    assert (np.array(list(Sequence(path).read_images())) == np.array(frames.values)).all()
    from_run = analyze_volume(sweep, "from_run", contact=0, spacing=0.002)
    from_export = analyze_volume("export", "from_export", spacing=0.002)
    assert from_export["origin_mm"] == from_run["origin_mm"]
    np.testing.assert_allclose(read_voxels(from_export).astype(int), read_voxels(from_run), atol=1)


def test_frames_equal_simpleitks_in_both_formats(data):
    paths = [data / f"ultrasound/plus/NwirePhantomFreehand.igs.{suffix}" for suffix in ("mha", "nrrd")]
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(paths[0]))
    for path in paths:
        assert (np.array(list(Sequence(path).read_images())) == expected).all()
