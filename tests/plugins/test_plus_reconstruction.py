"""The attributes of PLUS's <VolumeReconstruction> element."""

import math

import numpy as np
import pytest
import SimpleITK

from plus_files import FIXTURES, analyze_volume, make_matrix, read_voxels, write_config, write_sequence


def reconstruct(images, depths, attributes, children=""):
    """Reconstruct parallel frames of 0.5 mm pixels at `depths` in mm."""
    path = write_sequence("sweep.mha", images, {"ImageToReference": [make_matrix((0, 0, z), 0.5) for z in depths]})
    return analyze_volume(path, "output", calibration=write_config(None, attributes, children))


def make_uniform_images(*intensities):
    return np.ones((1, 5, 5)) * np.reshape(intensities, (-1, 1, 1))


def test_fan_excludes_the_annotation():
    result = analyze_volume(FIXTURES / "sweep.igs.mha", "output", calibration=str(FIXTURES / "config.xml"))
    volume = SimpleITK.ReadImage(result["volume"])
    assert volume[volume.TransformPhysicalPointToIndex((16, 16, 0.5))] == 200
    assert read_voxels(result).max() == 200


@pytest.mark.parametrize(
    ("attributes", "inner_radius"),
    [
        ('FanAnglesDeg="-20 40" FanOriginPixel="12.5 -3" FanRadiusStartPixel="6" FanRadiusStopPixel="22"', 6),
        ('FanAngles="40 -20" FanOrigin="12.5 -3" FanDepth="22"', 0),
    ],
)
def test_fan_is_in_pixels_of_the_unclipped_image(attributes, inner_radius):
    attributes += ' ClipRectangleOrigin="4 1" ClipRectangleSize="18 40"'
    result = reconstruct(np.full((1, 24, 30), 9), [0], attributes + ' FillHoles="OFF"')
    expected = [
        [
            math.tan(math.radians(-20)) <= x / y <= math.tan(math.radians(40))
            and inner_radius <= math.hypot(x, y) <= 22
            for x in np.arange(4, 23) - 12.5
        ]
        for y in np.arange(1, 24) + 3
    ]
    assert result["origin_mm"] == [2, 0.5, 0]
    assert (read_voxels(result)[0] == 9).tolist() == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("", 70),
        ('CompoundingMode="MAXIMUM"', 150),
        ('CompoundingMode="LATEST"', 50),
        ('Calculation="MAXIMUM"', 150),
        ('Compounding="Off"', 50),
        ('Compounding="OFF" CompoundingMode="MEAN" Optimization="FULL" NumberOfThreads="2"', 70),
        ('PixelRejectionThreshold="50"', 100),
        ('SkipInterval="2"', 30),
    ],
)
def test_overlapping_frames_are_combined_as_configured(attributes, expected, capsys):
    assert (read_voxels(reconstruct(make_uniform_images(10, 150, 50), [0, 0, 0], attributes)) == expected).all()
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(("interpolation", "expected"), [("LINEAR", [20, 151]), ("NEAREST_NEIGHBOR", [0, 145])])
def test_interpolation_mode_sets_the_voxel_weights(interpolation, expected):
    result = reconstruct(make_uniform_images(0, 100, 190), [0, 0.375, 0.5], f'Interpolation="{interpolation}"')
    # Linear: 0.25 * 100 / 1.25 and (0.75 * 100 + 190) / 1.75. Nearest: 0 and (100 + 190) / 2.
    assert read_voxels(result)[:, 2, 2].tolist() == expected


def test_anisotropic_spacing_is_kept():
    result = reconstruct(make_uniform_images(10, 30), [0, 4], 'OutputSpacing="0.5 1 2"')
    volume = SimpleITK.ReadImage(result["volume"])
    assert (volume.GetSpacing(), volume.GetSize(), result["spacing_mm"]) == ((0.5, 1, 2), (5, 3, 3), [0.5, 1, 2])
    assert read_voxels(result)[:, 1, 2].tolist() == [10, 20, 30]


@pytest.mark.parametrize(("switch", "limit", "expected"), [("ON", 12, 70), ("ON", 11, 0), ("OFF", 12, 0)])
def test_stick_length_limits_hole_filling(switch, limit, expected):
    children = f'<HoleFilling><HoleFillingElement Type="STICK" StickLengthLimit="{limit}"/></HoleFilling>'
    result = reconstruct(make_uniform_images(10, 130), [0, 6], f'FillHoles="{switch}"', children)
    assert read_voxels(result)[6, 2, 2] == expected


def test_each_unsupported_option_is_named_in_a_warning(capsys):
    attributes = (
        'CompoundingMode="IMPORTANCE_MASK" EnableFanAnglesAutoDetect="TRUE" RecomputeOutputSpacing="TRUE" '
        'OutputOrigin="0 0 0" OutputExtent="0 9 0 9 0 9" FanAngelsDeg="-30 30"'
    )
    kernels = '<HoleFillingElement Type="GAUSSIAN"/><HoleFillingElement Type="STICK" NumberOfSticksToUse="3"/>'
    assert "error" not in reconstruct(make_uniform_images(10), [0], attributes, f"<HoleFilling>{kernels}</HoleFilling>")
    warnings = capsys.readouterr().err
    for name in ("IMPORTANCE_MASK", "AutoDetect", "Recompute", "Origin", "Extent", "FanAngels", "GAUSSIAN", "Sticks"):
        assert name in warnings


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ('OutputSpacing="0.5 0 0.5"', "OutputSpacing"),
        ('FanAnglesDeg="30"', 'FanAnglesDeg="30" needs 2'),
        ('FanAnglesDeg="-120 120"', "from -90 to 90"),
        ('Interpolation="CUBIC"', "LINEAR, NEAREST_NEIGHBOR"),
        ('FanAnglesDeg="-30 30" FanOriginPixel="2 50"', "select no pixel"),
        ('ClipRectangleOrigin="9 9" ClipRectangleSize="2 2"', "select no pixel"),
    ],
)
def test_invalid_attribute_is_named(attributes, cause):
    assert cause in reconstruct(make_uniform_images(10), [0], attributes)["error"]
