"""How DICOM series are split into stacks, which are refused, and what their results disclose."""

import json
import shutil
import stat
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid

import rigkit
from ct_scans import IDENTIFIERS, generate_cyst_slices, write_series
from paths import FIXTURE_ROOT
from rigkit_devices.ct.listing import describe
from rigkit_devices.ct.reader import CtReader, read_scan
from rigkit_plugins.ct import joining
from rigkit_plugins.ct.measures import LesionSection
from rigkit_plugins.ct.outline import segment_box
from runners import run_cli

FIXTURES = FIXTURE_ROOT / "ct"
VOLUME = np.random.default_rng(0).integers(-1000, 1000, (3, 6, 8)).astype(np.int16)
SERIES_DIRECTORY = Path("series")


def write_acquisition(number, heights, shape=(2, 2), **attributes):
    """Add slices to one series. Every pixel holds the acquisition's `number`."""
    volume = np.full((len(heights), *shape), number)
    attributes = {"SeriesInstanceUID": "1.2.4", "AcquisitionNumber": number, "SliceThickness": 3} | attributes
    return write_series(SERIES_DIRECTORY, volume, heights, **attributes)


def read_stacks():
    """Return the heights of each stack's slices, and the acquisition numbers in their pixels."""
    reader = CtReader()
    scans = map(reader.load, reader.group(SERIES_DIRECTORY))
    return [(scan.frames[:, 3, 2].round(3).tolist(), scan.values[:, 0, 0].tolist()) for scan in scans]


def edit_files(paths, **attributes):
    for path in paths:
        dataset = pydicom.dcmread(path)
        dataset.update(attributes)
        dataset.save_as(path)


@pytest.mark.slow
def test_series_command_lists_the_stacks_of_each_fixture():
    expected_depths = {
        "ct-repeated-slice": [7],
        "ct-passes-interleaved": [4, 4],
        "ct-one-missing-slice": [6],
        "ct-reference-image": [5],
        "ct-no-preamble": [4],
    }
    for name, depths in expected_depths.items():
        rows = describe(FIXTURES / name)
        assert [(row["size"], row["spacing_mm"]) for row in rows] == [([16, 16, depth], [1, 1, 3]) for depth in depths]
    rows = [json.loads(line) for line in run_cli("series", FIXTURES, "--json").stdout.splitlines()]
    assert sorted(row["size"][2] for row in rows if row["size"]) == [4, 4, 4, 5, 6, 7]
    assert [row["problem"] for row in rows if row["problem"]] == [
        "a map with Rescale Type MGML, not in Hounsfield units"
    ]


def test_analyze_warns_of_a_missing_slice_refuses_a_map_and_keeps_both_nifti_forms():
    scan_path = FIXTURES / "nifti-mask-forms/scan.nii.gz"
    inputs = [FIXTURES / "ct-one-missing-slice", FIXTURES / "ct-iodine-map", scan_path]
    incomplete, iodine_map, volume = rigkit.analyze("ct.lesions", inputs, out="output", workers=1)
    assert "slices are missing in 1 place" in incomplete["warnings"][0]
    assert "not in Hounsfield units" in iodine_map["error"]
    assert SimpleITK.ReadImage(volume["mask"]).GetOrigin() == (8, 8, 0)
    np.testing.assert_array_equal(nibabel.load(volume["mask"]).affine, nibabel.load(scan_path).affine)


@pytest.mark.parametrize(
    ("acquisitions", "expected_numbers"),
    [
        pytest.param([[0, 3], [6, 9], [12]], [[1, 1, 2, 2, 3]], id="consecutive"),
        pytest.param([[6], [0], [9], [3]], [[2, 4, 1, 3]], id="single slices in any order"),
        pytest.param([[12, 15, 18], [6, 9, 12], [0, 3, 6]], [[3, 3, 2, 2, 1, 1, 1]], id="shared ends, head first"),
        pytest.param([[0, 3, 6, 9, 12], [9, 12, 15, 18, 21]], [[1] * 5 + [2] * 3], id="short overlap"),
        pytest.param([[0, 3, 6, 9], [8, 11, 14]], [[1] * 4 + [2] * 2], id="short overlap off the grid"),
        pytest.param([[0, 3, 9, 12], [6]], [[1, 1, 2, 1, 1]], id="missing slice rescanned"),
        pytest.param([[0, 3, 6], [6], [9, 12]], [[1, 1, 1, 3, 3]], id="slice scanned twice"),
        pytest.param([[0, 3, 6], [0, 3, 6]], [[1] * 3, [2] * 3], id="identical passes"),
        pytest.param([[0, 3], [1.5, 4.5]], [[1] * 2, [2] * 2], id="interleaved passes"),
        pytest.param([[0, 3, 6], [1, 4, 7], [2, 5, 8]], [[1] * 3, [2] * 3, [3] * 3], id="three interleaved passes"),
        pytest.param([[0, 3, 6, 9], [3, 6, 9, 12]], [[1] * 4, [2] * 4], id="overlapping passes"),
        pytest.param([[0, 3, 6, 9, 12], [3, 6]], [[1] * 5, [2] * 2], id="pass within another"),
        pytest.param([[0, 3], [6, 9], [0, 3], [6, 9]], [[1, 1, 2, 2], [3, 3, 4, 4]], id="two passes in blocks"),
        pytest.param([[0], [3], [0], [3], [6]], [[1, 2], [3, 4, 5]], id="two passes in single slices"),
    ],
)
def test_acquisitions_form_one_stack_for_each_pass(acquisitions, expected_numbers):
    for number, heights in enumerate(acquisitions, 1):
        write_acquisition(number, heights)
    stacks = read_stacks()
    assert [numbers for _, numbers in stacks] == expected_numbers
    assert all(heights == sorted(set(heights)) for heights, _ in stacks)


@pytest.mark.parametrize("seed", range(12))
def test_random_passes_in_random_blocks_are_recovered(seed):
    rng = np.random.default_rng(seed)
    interval = rng.choice([0.625, 2.5, 5])
    direction = rng.choice([-1, 1])
    slice_count = rng.integers(6, 11)
    expected_heights = []
    number = 0
    for _ in range(rng.integers(1, 4)):
        heights = ((np.arange(slice_count) + rng.choice([0, 0.25, 0.5])) * interval).round(3)
        expected_heights.append(heights.tolist())
        boundary = rng.integers(3, slice_count - 2)
        for block in (heights[: boundary + rng.integers(2)], heights[boundary:])[::direction]:
            number += 1
            write_acquisition(number, block, SliceThickness=interval)
    stacks = read_stacks()
    assert [heights for heights, _ in stacks] == expected_heights
    assert [set(numbers) for _, numbers in stacks] == [{first, first + 1} for first in range(1, number, 2)]


def test_passes_of_one_acquisition_are_split_by_instance_number_or_refused():
    paths = write_acquisition(1, [0, 3, 6]) + write_acquisition(2, [6, 3, 0])
    for number, path in enumerate(paths):
        edit_files([path], AcquisitionNumber=None, InstanceNumber=number)
    assert read_stacks() == [([0, 3, 6], [1, 1, 1]), ([0, 3, 6], [2, 2, 2])]
    edit_files(paths, InstanceNumber=1)
    assert "several slices at one position" in describe(SERIES_DIRECTORY)[0]["problem"]


def test_acquisition_with_another_field_of_view_is_its_own_stack():
    write_acquisition(1, [0, 3, 6, 9])
    write_acquisition(2, [12, 15], corner=(20, 0))
    write_acquisition(3, [18, 21], spacing=(0.5, 0.5))
    assert [numbers for _, numbers in read_stacks()] == [[1] * 4, [2] * 2, [3] * 2]


@pytest.mark.parametrize(
    "attributes",
    [
        {"axes": (0, 1, 0, 0, 0, -1)},
        {"shape": (4, 4)},
        {"spacing": (2, 2)},
        {"PixelSpacing": None},
        {"ImagePositionPatient": None},
        {"ImageType": ["DERIVED", "SECONDARY", "MPR"]},
    ],
)
def test_reference_image_is_excluded(attributes):
    write_acquisition(1, [3], **attributes)
    write_acquisition(2, [0, 3, 6])
    assert read_stacks() == [([0, 3, 6], [2, 2, 2])]
    assert "1 image(s) of another" in read_scan(SERIES_DIRECTORY).warnings[0]


def test_axial_reference_image_of_a_coronal_series_is_not_a_scan():
    write_acquisition(1, [0])
    write_acquisition(2, [0, 3], axes=(1, 0, 0, 0, 0, -1))
    assert [row["problem"] for row in describe(SERIES_DIRECTORY)] == ["coronal or sagittal slices, not axial ones"]


@pytest.mark.parametrize(
    ("heights", "thickness", "gap_count"),
    [
        ([0, 3, 9], 3, 1),
        ([0, 6, 9, 12], None, 1),
        ([0, 3, 9, 15], 3, 2),
        ([0, 2.5, 5, 10, 12.5], 5, 1),
        ([0, 10, 20, 40, 50], 1, 1),
        ([0, 10, 20, 30], 1, 0),
        ([0, 0.6, 1.3, 1.9, 2.5], 0.625, 0),
        ([0, 2, 4, 6, 8, 13, 18, 23], 2, 0),
    ],
)
def test_missing_slices_are_counted_and_other_intervals_are_not(heights, thickness, gap_count):
    write_acquisition(1, heights, SliceThickness=thickness)
    expected = (
        [f"slices are missing in {gap_count} place(s), and nothing is measured across them."] if gap_count else []
    )
    assert read_scan(SERIES_DIRECTORY).warnings == expected


def test_lesion_is_not_joined_across_a_missing_slice():
    write_acquisition(1, [0, 3, 6, 12, 15], shape=(20, 20))
    box = (4, 4, 16, 16)
    ellipse = segment_box(np.zeros((20, 20), np.uint8), box, "ellipse")
    sections = [LesionSection(ct_slice, box, ellipse) for ct_slice in read_scan(SERIES_DIRECTORY).iter_slices()]
    assert [len(lesion.sections) for lesion in joining.join_sections(sections, None)] == [3, 2]


def test_real_tilted_series_with_two_thicknesses_is_complete_and_its_mask_opens(data):
    scan = read_scan(data / "ct/volumes/head")
    assert (len(scan.values), scan.warnings) == (28, [])
    first_slice = SimpleITK.ReadImage(data / "ct/volumes/head/01.dcm")
    stored = SimpleITK.GetArrayFromImage(first_slice)[0]
    np.testing.assert_array_equal(scan.values[0], np.where(stored == -1500, -1024, stored))
    scan.write_mask(np.zeros((28, 4, 4), np.uint8), Path("mask.nii"))
    assert SimpleITK.ReadImage("mask.nii").GetOrigin() == pytest.approx(first_slice.GetOrigin())


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"RescaleType": "Z_EFF"}, "Rescale Type Z_EFF"),
        ({"RescaleType": "mg/cm3 Zzyzx"}, "a map with another unit, not in Hounsfield units"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"], "RescaleType": "HU"}, "a derived map"),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]}, "a projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, "a projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIN IP"]}, "a projection"),
        ({"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "MAXIMUM"]}, "a projection"),
        ({"VolumeBasedCalculationTechnique": "MIN_IP"}, "a projection"),
        ({"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "Lung_MinIP10"}, "a projection"),
        ({"Modality": "PT"}, "PET"),
    ],
)
def test_maps_and_projections_are_refused_with_the_cause(attributes, cause):
    write_series(SERIES_DIRECTORY, VOLUME[:2], [0, 2], **attributes)
    with pytest.raises(rigkit.InputError, match=cause):
        read_scan(SERIES_DIRECTORY)


@pytest.mark.parametrize(
    "attributes",
    [
        {"RescaleType": "US"},
        {"RescaleType": "Hounsfield Units"},
        {"RescaleType": "US", "ImageType": ["DERIVED", "SECONDARY"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"], "RescaleType": "HU"},
        {"SeriesDescription": "Thin slices for MIP"},
    ],
)
def test_cross_sections_in_hounsfield_units_are_anatomy(attributes):
    write_series(SERIES_DIRECTORY, VOLUME[:2], [0, 2], **attributes)
    scan = read_scan(SERIES_DIRECTORY)
    assert (scan.anatomy, scan.warnings) == (True, [])


def test_map_without_a_unit_is_not_searched_even_without_the_liver_restriction():
    volume, heights, _ = generate_cyst_slices(count=1)
    write_series(SERIES_DIRECTORY, volume.clip(0), heights, ImageType=["DERIVED", "SECONDARY"], RescaleType="US")
    (result,) = rigkit.analyze("ct.lesions", SERIES_DIRECTORY, settings={"liver": False, "min_score": 0})
    assert result["lesions"] == []
    assert "not in Hounsfield units" in result["text"]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("dtype", "padding_values", "vr", "limits"),
    [
        (np.int16, [-2000], "SS", [-2000]),
        (np.int16, [-2000], "US", [63536]),
        (np.int16, [-2000, -1990, -1980], "SS", [-2000, -1980]),
        (np.uint16, [63536], "US", [63536]),
        (np.uint16, [63536], "SS", [-2000]),
        (np.uint16, [4000, 4050, 4095], "US", [4095, 4000]),
    ],
)
def test_padding_becomes_air(syntax, dtype, padding_values, vr, limits):
    (path,) = write_series(SERIES_DIRECTORY, VOLUME[:1], [0])
    stored = (VOLUME[0] + 1024).astype(dtype)
    expected = VOLUME[0].copy()
    stored[2, 1 : 1 + len(padding_values)] = padding_values
    expected[2, 1 : 1 + len(padding_values)] = -1024
    dataset = pydicom.dcmread(path)
    dataset.set_pixel_data(stored, "MONOCHROME2", 16)
    for keyword, limit in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), limits, strict=False):
        dataset.add_new(keyword, vr, limit)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    np.testing.assert_array_equal(read_scan(path).values[0], expected)


def test_tissue_that_equals_the_padding_value_is_kept():
    values = np.full((1, 6, 6), 40)
    values[0, 0, :3] = 0
    values[0, 3, 3] = 0
    (path,) = write_series(SERIES_DIRECTORY, values, [0])
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 1024)
    dataset.save_as(path)
    values[0, 0, :3] = -1024
    np.testing.assert_array_equal(read_scan(path).values, values)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.RLELossless])
def test_files_without_a_preamble_are_read_beside_other_files(syntax):
    for path in write_series(SERIES_DIRECTORY, VOLUME, [0, 2, 4]):
        dataset = pydicom.dcmread(path)
        if syntax.is_compressed:  # Only the file meta information can state a compression.
            dataset.compress(syntax)
            dataset.save_as(path)
            path.write_bytes(path.read_bytes()[132:])
            continue
        dataset.PixelData = dataset.pixel_array.astype("<u2" if syntax.is_little_endian else ">u2").tobytes()
        dataset.preamble = None
        del dataset.file_meta
        encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
        pydicom.dcmwrite(path, dataset, force_encoding=True, **encoding)
    (SERIES_DIRECTORY / "viewer.bin").write_bytes(np.random.default_rng(0).bytes(500))
    (SERIES_DIRECTORY / "empty").touch()
    scan = read_scan(SERIES_DIRECTORY)
    np.testing.assert_array_equal(scan.values, VOLUME)
    assert scan.warnings == []


@pytest.fixture
def patient_directory():
    """An export that gives every warning: a scout, a damaged file, a missing slice and an undecodable series."""
    directory = Path("Zzyzx Quillon 8675309")
    write_series(directory, VOLUME[:1], [0], SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(directory, VOLUME, [0, 2, 6], SeriesNumber=2, SeriesDescription="Quillon_Zzyzx")
    path = write_series(directory, VOLUME, [0, 2, 4], SeriesNumber=3)[0]
    path.write_bytes(path.read_bytes()[:-20])
    (directory / "damaged").write_bytes(bytes(128) + b"DICM\x02Zzyzx")
    return directory


def find_identifiers(content):
    return [word for word in IDENTIFIERS if word.encode() in content]


def test_analysis_results_do_not_name_the_patient_and_are_private(patient_directory, capsys):
    result, _ = rigkit.analyze("ct.lesions", patient_directory, out="output", workers=1)
    assert len(result["warnings"]) == 2
    del result["input"]
    printed = capsys.readouterr().err
    assert "a scout" in printed
    assert find_identifiers((json.dumps(result) + printed).encode()) == []
    with nibabel.openers.ImageOpener(result["mask"]) as stream:
        content = stream.read() + Path(result["mask"]).read_bytes() + Path(result["table"]).read_bytes()
    assert find_identifiers(content) == []
    assert [path for path in Path("output").rglob("*") if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", "#9"])
def test_recording_does_not_name_the_patient(patient_directory, suffix, capsys):
    Path("scenario.yaml").write_text("{rate: 10, components: {scans: {use: files.ct}}}")
    try:
        summary = str(rigkit.run("scenario.yaml", settings={"scans.path": f"{patient_directory}{suffix}"}, out="run"))
    except rigkit.InputError as error:
        summary = str(error)
    shutil.rmtree(patient_directory)
    text = summary + "".join(capsys.readouterr())
    if suffix:
        assert "holds series 1 to 3" in text
    else:
        text += str(rigkit.Recording("run")["rigkit.events"].values)
        assert all(cause in text for cause in ("a scout", "slices are missing", "scan 2: the pixels"))
    assert find_identifiers(text.encode() + b"".join(map(Path.read_bytes, Path().glob("run/*.*")))) == []
