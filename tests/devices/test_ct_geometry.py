"""Stacking, geometry and voxel values of seeded DICOM and NIfTI variants, against SimpleITK and nibabel."""

import itertools
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from scipy.spatial.transform import Rotation

from rigkit_devices.ct.reader import read_scan

RAS_TO_LPS = np.array([-1, -1, 1])
MASK_PATH = Path("mask.nii.gz")
FUNCTIONAL_GROUPS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept", "RescaleType"],
}


@pytest.fixture(autouse=True)
def _suppress_itk_warnings():
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    yield
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(True)


def make_dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def make_groups(attributes, names):
    return make_dataset(
        **{name: [make_dataset(**{key: attributes[key] for key in FUNCTIONAL_GROUPS[name]})] for name in names}
    )


def save_image(rng, path, stored, encoding, **attributes):
    syntax, bits_stored, has_preamble = encoding
    dataset = make_dataset(Modality="CT", StudyInstanceUID="1.2", SeriesInstanceUID="1.2.3", **attributes)
    dataset.set_pixel_data(stored, "MONOCHROME2", bits_stored)
    dataset.InstanceNumber = int(rng.integers(1000))
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    dataset.file_meta.TransferSyntaxUID = syntax
    if has_preamble or syntax.is_deflated:
        dataset.save_as(path, enforce_file_format=True)
    else:
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=syntax.is_implicit_VR, little_endian=True)


def generate_slice_attributes(rng, slice_count, is_multi_frame):
    """Return the attributes of each slice, from the feet up."""
    axes = np.eye(3)[rng.permutation(2)] * rng.choice([-1, 1], (2, 1))
    step = np.array([0, 0, rng.choice([0.625, 1, 2.5, 5])])
    layout = rng.choice(["straight", "oblique"] if is_multi_frame else ["straight", "oblique", "tilted"])
    if layout == "oblique":
        rotation = Rotation.from_rotvec(rng.uniform(-0.4, 0.4, 3))
        axes = rotation.apply(axes)
        step = rotation.apply(step)
    elif layout == "tilted":
        axes = Rotation.from_euler("x", rng.uniform(-30, 30), degrees=True).apply(axes)
    origin = rng.uniform(-300, 300, 3)
    common = {
        "ImageOrientationPatient": axes.ravel().round(8).tolist(),
        "PixelSpacing": rng.uniform(0.4, 1, 2).round(4).tolist(),
        "SliceThickness": round(np.linalg.norm(step) * rng.choice([0.5, 1, 2]), 4),
        "RescaleType": "HU",
    }
    # GDCM applies the first frame's rescale to the whole of a multi-frame file.
    rescales = [(rng.choice([1, 1, 2, 0.5]), rng.choice([0, -1024, -1000.25])) for _ in range(slice_count)]
    if is_multi_frame or rng.integers(2):
        rescales = rescales[:1] * slice_count
    return [
        common
        | {"ImagePositionPatient": (origin + index * step).round(6).tolist()}
        | {"RescaleSlope": slope, "RescaleIntercept": intercept}
        for index, (slope, intercept) in enumerate(rescales)
    ]


def write_dicom_variant(rng, directory):
    """Write a series. Return SimpleITK's image of it, and the position of each of that image's slices."""
    directory.mkdir()
    shape = rng.integers(2, 7, 3)
    is_multi_frame = rng.random() < 0.25
    bits_stored = int(rng.choice([12, 16]))
    is_signed = rng.integers(2)
    stored = (rng.integers(0, 4096, shape) - 2048 * is_signed).astype(np.int16 if is_signed else np.uint16)
    syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
    encoding = (syntaxes[rng.integers(3)], bits_stored, rng.random() < 0.8)
    slices = generate_slice_attributes(rng, len(stored), is_multi_frame)
    normal = np.cross(*np.reshape(slices[0]["ImageOrientationPatient"], (2, 3)))
    slices.sort(key=lambda attributes: normal @ attributes["ImagePositionPatient"])
    if is_multi_frame:
        paths = [str(directory / "volume")]
        per_frame_names = ["PlanePositionSequence"]
        groups = {
            "SharedFunctionalGroupsSequence": [make_groups(slices[0], FUNCTIONAL_GROUPS.keys() - per_frame_names)],
            "PerFrameFunctionalGroupsSequence": [make_groups(attributes, per_frame_names) for attributes in slices],
        }
        save_image(rng, paths[0], stored, encoding, SOPClassUID=uid.EnhancedCTImageStorage, **groups)
        image = SimpleITK.ReadImage(paths[0], SimpleITK.sitkFloat64, "GDCMImageIO")
    else:
        block_size = rng.integers(1, 8)
        for index, name in enumerate(rng.permutation(len(stored))):
            attributes = slices[index] | {"SOPClassUID": uid.CTImageStorage, "AcquisitionNumber": index // block_size}
            save_image(rng, directory / str(name), stored[index], encoding, **attributes)
        paths = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))
        image = SimpleITK.ReadImage(paths, SimpleITK.sitkFloat64, "GDCMImageIO")
    return image, np.array([attributes["ImagePositionPatient"] for attributes in slices])


def assert_same_grid(actual, expected):
    assert actual.GetSize() == expected.GetSize()
    assert actual.GetOrigin() == pytest.approx(expected.GetOrigin(), abs=1e-3)
    assert actual.GetSpacing() == pytest.approx(expected.GetSpacing(), abs=1e-4)
    assert actual.GetDirection() == pytest.approx(expected.GetDirection(), abs=1e-3)


def check_dicom_variant(seed):
    directory = Path(f"series{seed}")
    expected, positions = write_dicom_variant(np.random.default_rng(seed), directory)
    scan = read_scan(directory)
    assert scan.warnings == []
    feet_first = np.argsort(positions[:, 2])
    expected_values = np.rint(SimpleITK.GetArrayFromImage(expected))
    np.testing.assert_array_equal(scan.values, expected_values[feet_first])
    expected_steps = (np.reshape(expected.GetDirection(), (3, 3)) * expected.GetSpacing()).T[:2]
    np.testing.assert_allclose(scan.frames[:, :2] * RAS_TO_LPS, [expected_steps] * len(positions), atol=1e-5)
    np.testing.assert_allclose(scan.frames[:, 3] * RAS_TO_LPS, positions[feet_first], atol=1e-5)

    scan.write_mask((scan.values % 251).astype(np.uint8), MASK_PATH)
    mask = SimpleITK.ReadImage(MASK_PATH)
    assert_same_grid(mask, expected)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), expected_values % 251)
    # Unlike SimpleITK, nibabel keeps the shear of a tilted gantry.
    indices = [(0, 0, index) for index in range(len(positions))]
    mask_positions = nibabel.affines.apply_affine(nibabel.load(MASK_PATH).affine, indices)
    np.testing.assert_allclose(mask_positions * RAS_TO_LPS, positions, atol=1e-3)


def generate_affine(rng, spacing):
    axes = np.eye(3)[rng.permutation(3)] * rng.choice([-1, 1], 3)
    rotation = Rotation.from_rotvec(rng.uniform(-0.3, 0.3, 3) * rng.integers(2)).as_matrix()
    return nibabel.affines.from_matvec(rotation @ axes * spacing, rng.uniform(-200, 200, 3))


def check_nifti_variant(seed, qform_code, sform_code):
    rng = np.random.default_rng([seed, qform_code, sform_code])
    shape = tuple(rng.integers(2, 7, 3))
    values = rng.permutation(np.linspace(-1000, 1000, np.prod(shape)).astype(np.int16)).reshape(shape)
    slope, intercept = [(1, 0), (1, -1024), (0.5, 7)][rng.integers(3)]
    image = nibabel.Nifti1Image(((values - intercept) / slope).astype(rng.choice(["i2", "f4", "i4"])), None)
    image.header.set_slope_inter(slope, intercept)
    image.header.set_xyzt_units(rng.choice(["mm", "mm", "unknown", "micron"]))
    spacing = rng.uniform(0.5, 5, 3)
    qform = generate_affine(rng, spacing)
    image.header.set_sform(generate_affine(rng, spacing) if rng.random() < 0.7 else qform, sform_code)
    image.header.set_qform(qform, qform_code)
    image.header["descrip"] = b"Zzyzx"
    path = Path(rng.choice(["scan.nii", "compressed.nii.gz"]))
    image.to_filename(path)

    expected = SimpleITK.ReadImage(path)
    scan = read_scan(path)
    assert scan.values.size == values.size
    for index, row, column in itertools.product(*((0, size - 1) for size in scan.values.shape)):
        point = (column, row, 0, 1) @ scan.frames[index] * RAS_TO_LPS
        voxel = np.array(expected.TransformPhysicalPointToContinuousIndex(point.tolist()))
        assert voxel == pytest.approx(voxel.round(), abs=0.02)
        assert scan.values[index, row, column] == expected[voxel.round().astype(int).tolist()]

    scan.write_mask((scan.values % 251).astype(np.uint8), MASK_PATH)
    assert_same_grid(SimpleITK.ReadImage(MASK_PATH), expected)
    mask = nibabel.load(MASK_PATH)
    np.testing.assert_array_equal(mask.affine, nibabel.load(path).affine)
    np.testing.assert_array_equal(mask.get_fdata(), values % 251)
    assert b"Zzyzx" not in mask.header.binaryblock


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_dicom_scan_and_mask_match_simpleitk(seed):
    check_dicom_variant(seed)


@pytest.mark.parametrize(("qform_code", "sform_code"), list(itertools.product(range(3), range(5))))
def test_nifti_scan_and_mask_match_simpleitk_and_nibabel(qform_code, sform_code):
    for seed in range(3):
        check_nifti_variant(seed, qform_code, sform_code)


@pytest.mark.parametrize(
    ("image_type", "shape", "pixdim"),
    [
        (nibabel.Nifti1Image, (4, 5, 6), (0, -0.7, 0.8, 3)),
        (nibabel.Nifti1Image, (4, 5, 6, 1), (1, 0.7, 0.8, 3)),
        (nibabel.Nifti1Image, (4, 5), (1, 0.7, 0.8, 1)),
        (nibabel.Nifti2Image, (4, 5, 6), (1, 0.7, 0.8, 3)),
    ],
)
def test_mask_keeps_unusual_dimensions_and_pixdim(image_type, shape, pixdim):
    image = image_type(np.random.default_rng(0).integers(-1000, 1000, shape, np.int16), None)
    image.header["pixdim"][:4] = pixdim
    image.to_filename("scan.nii")
    scan = read_scan(Path("scan.nii"))
    scan.write_mask((scan.values > 0).astype(np.uint8), MASK_PATH)
    np.testing.assert_array_equal(nibabel.load(MASK_PATH).get_fdata(), image.get_fdata() > 0)
    np.testing.assert_array_equal(nibabel.load(MASK_PATH).affine, nibabel.load("scan.nii").affine)
    if image_type is nibabel.Nifti1Image:
        assert_same_grid(SimpleITK.ReadImage(MASK_PATH), SimpleITK.ReadImage("scan.nii"))


def test_multi_frame_file_applies_the_position_and_rescale_of_each_frame():
    rng = np.random.default_rng(0)
    stored = rng.integers(0, 2000, (4, 3, 5), np.uint16)
    slices = generate_slice_attributes(rng, 4, is_multi_frame=True)
    order = [2, 0, 3, 1]
    groups = [
        make_groups(slices[index] | {"RescaleSlope": index + 1, "RescaleIntercept": -1000}, FUNCTIONAL_GROUPS)
        for index in order
    ]
    attributes = {"SOPClassUID": uid.EnhancedCTImageStorage, "PerFrameFunctionalGroupsSequence": groups}
    save_image(rng, "volume", stored[order], (uid.ExplicitVRLittleEndian, 16, True), **attributes)
    np.testing.assert_array_equal(read_scan(Path("volume")).values, stored * np.arange(1, 5)[:, None, None] - 1000)
