"""Reading CT, against recorded statistics and against SimpleITK."""

import itertools
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK

import rigkit
from ct_scans import IDENTIFIERS, write_series
from rigkit_devices.ct import dicom_file
from rigkit_devices.ct.reader import CtReader, read_scan
from runners import run_cli

VOLUME = np.random.default_rng(0).integers(-1000, 1000, (5, 12, 16)).astype(np.int16)
REFUSED = {"real/CT2N": "a scout", "real/JPEG-LL.dcm": "nuclear medicine", "real/RG3_J2KI.dcm": "a radiograph"}


def get_read_error(path):
    with pytest.raises(rigkit.InputError) as caught:
        read_scan(Path(path))
    return str(caught.value)


def test_every_real_sample_has_its_hounsfield_units_and_order_or_is_refused_by_name(data):
    for name, expected in json.loads((data / "dicom/expected.json").read_text()).items():
        if name in REFUSED:
            assert REFUSED[name] in get_read_error(data / "dicom" / name)
            continue
        values = read_scan(data / "dicom" / name).values
        assert sorted(values.squeeze().shape) == sorted(expected["shape"]), name
        assert (values.min(), values.max(), round(values.mean(), 3)) == tuple(map(expected.get, ("min", "max", "mean")))
        for actual, file in zip(values, expected.get("files_by_increasing_z", ()), strict=False):
            assert (actual == SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(data / "dicom" / name / file))).all()


def test_real_scans_come_upright_however_they_were_stored(data):
    series, volume = (
        read_scan(data / "dicom" / name) for name in ("derived/shuffled_series", "real/example_ct_sm.nii.gz")
    )
    for a, b in zip(series.iter_slices(), volume.iter_slices(), strict=True):
        assert (a.to_upright(a.values) == b.to_upright(b.values)).all()
        assert a.spacing == b.spacing == pytest.approx((3, 3))
    (ct_slice,) = read_scan(data / "dicom/real/explicit_VR-UN.dcm").iter_slices()
    assert (ct_slice.to_upright(ct_slice.values) == ct_slice.values[::-1]).all()


def test_nifti_in_any_axis_order_gives_the_same_upright_slices_and_a_mask_in_its_own_geometry():
    plain = nibabel.Nifti1Image(VOLUME.T, np.diag([-0.7, -0.9, 3, 1]))
    for order, signs in itertools.product(itertools.permutations(range(3)), [(1, 1, 1), (-1, 1, -1), (1, -1, 1)]):
        image = plain.as_reoriented(np.column_stack([order, signs]))
        image.to_filename("v.nii.gz")
        scan = read_scan(Path("v.nii.gz"))
        ct_slices = sorted(scan.iter_slices(), key=lambda ct_slice: ct_slice.frame[3][2])
        assert (np.array([ct_slice.to_upright(ct_slice.values) for ct_slice in ct_slices]) == VOLUME).all()
        ct_slice = ct_slices[0]
        assert ct_slice.upright_spacing == pytest.approx((0.7, 0.9))
        x0, y0, x1, y1 = ct_slice.to_stored_box((2, 3, 9, 7))
        assert ct_slice.values[y0:y1, x0:x1].sum() == VOLUME[0, 3:7, 2:9].sum()
        assert ct_slice.to_upright_box((x0, y0, x1, y1)) == (2, 3, 9, 7)
        assert (ct_slice.to_stored(VOLUME[0]) == ct_slice.values).all()
        scan.write_mask((scan.values > 0).astype(np.uint8), Path("mask.nii"))
        assert (nibabel.load("mask.nii").get_fdata() == (image.get_fdata() > 0)).all()
        assert nibabel.load("mask.nii").affine == pytest.approx(image.affine)


def test_missing_slices_add_no_volume_and_leave_a_gap_in_the_mask():
    write_series("s", VOLUME, [0, 2, 4, 14, 16])
    scan = read_scan(Path("s"))
    assert scan.frames[:, 2, 2].tolist() == [2] * 5
    assert "missing in 1 place" in scan.warnings[0]
    scan.write_mask(np.ones(VOLUME.shape, np.uint8), Path("mask.nii"))
    assert nibabel.load("mask.nii").get_fdata()[0, 0].tolist() == [1, 1, 1, 0, 0, 0, 0, 1, 1]


@pytest.fixture
def export():
    root = Path("export/Zzyzx Quillon 8675309")
    write_series(root / "a", VOLUME[:1], [0], SeriesNumber=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(root / "b", VOLUME, range(5), SeriesNumber=2, SeriesDescription="Venous for ZZYZX")
    write_series(root / "b", VOLUME[:3] + 1, range(3), SeriesNumber=3)
    write_series(root / "c/d", VOLUME[:1], [0], SeriesNumber=4, axes=(1, 0, 0, 0, 0, -1))
    write_series(root / "c/d", VOLUME[:2], range(2), SeriesNumber=5, Modality="MR")
    shutil.copytree(root / "b", root / "b - Copy")
    (root / "README.txt").write_text("Zzyzx")
    PIL.Image.new("L", (9, 9)).save("export/viewer.png")
    return Path("export")


@pytest.mark.slow
def test_hospital_export_is_listed_by_series_and_one_can_be_chosen(export):
    listed = [json.loads(line) for line in run_cli("series", export, "--json").stdout.splitlines()]
    assert [row["size"] for row in listed] == [None, [16, 12, 5], [16, 12, 3], None, None]
    assert listed[1]["description"] == "Venous for *"
    for index, word in ((0, "scout"), (3, "coronal"), (4, "MRI")):
        assert word in listed[index]["problem"]
        assert word in get_read_error(listed[index]["input"])
    assert CtReader().group(export) == [Path("export#2"), Path("export#3")]
    assert (read_scan(Path("export#3")).values == VOLUME[:3] + 1).all()
    assert "holds series 1 to 5" in get_read_error("export#6")


def test_phases_in_one_series_are_split_by_acquisition():
    for number in (1, 2):
        write_series("s", VOLUME + number, range(5), SeriesInstanceUID="1.2.4", AcquisitionNumber=number)
    assert [(read_scan(Path(f"s#{number}")).values - VOLUME).mean() for number in (1, 2)] == [1, 2]


@pytest.mark.slow
def test_sensor_records_hounsfield_units_and_nothing_that_names_the_patient(export):
    directory = next(export.glob("Z*"))
    directory.joinpath("broken").write_bytes(bytes(128) + b"DICM\x02Zzyzx")
    Path("s.yaml").write_text("{rate: 10, components: {scans: {use: files.ct}}}")
    process = run_cli("run", "s.yaml", "--set", f"scans.path={directory}", "--out", "run")
    assert "1 DICOM file(s) cannot be read" in process.stderr + process.stdout
    recording = rigkit.Recording("run")
    assert (np.array(recording["scans.slice"].values) == np.concatenate([VOLUME, VOLUME[:3] + 1])).all()
    texts = [process.stdout, process.stderr, json.dumps([recording.manifest, recording.figures])]
    texts += [str(recording[name].values) for name in ("scans.place", "rigkit.events")]
    texts += [file.read_text(errors="replace") for file in Path("run").iterdir()]
    assert not [word for word in IDENTIFIERS for text in texts if word in text]


def test_damaged_and_foreign_files_are_refused_with_the_cause():
    file = write_series("s", VOLUME, range(5))[3]
    file.write_bytes(file.read_bytes()[:-50])
    assert "slice 4 of 5" in get_read_error("s")
    assert "Zzyzx" not in get_read_error("s")
    nibabel.Nifti1Image(np.abs(VOLUME), np.eye(4)).to_filename("mri.nii.gz")
    assert "not CT in Hounsfield units" in get_read_error("mri.nii.gz")
    Path("cut.nii.gz").write_bytes(Path("mri.nii.gz").read_bytes()[:-600])
    assert "cannot be read" in get_read_error("cut.nii.gz")
    nibabel.Nifti1Image(np.stack([VOLUME] * 2, -1), np.eye(4)).to_filename("timed.nii")
    assert "not one CT volume" in get_read_error("timed.nii")
    header = nibabel.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    Path("huge.nii").write_bytes(header.binaryblock + bytes(100))
    assert "past the limit" in get_read_error("huge.nii")
    PIL.Image.new("RGB", (20, 20), "red").save("photo.jpg")
    assert "a colour image" in get_read_error("photo.jpg")
    PIL.Image.new("I;16", (20, 20), 1024).save("deep.png")
    assert "16 bits" in get_read_error("deep.png")
    assert "No such file" in get_read_error("absent")


@pytest.mark.parametrize("syntax", [pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(("signed", "bits", "intercept"), [(0, 12, -1024), (1, 12, 0), (1, 16, -1024), (0, 16, 0.5)])
def test_plain_pixels_are_pydicoms_whatever_their_unused_bits_hold(syntax, signed, bits, intercept):
    (file,) = write_series("s", VOLUME[:1], [0], PixelRepresentation=signed, BitsStored=bits, HighBit=bits - 1)
    dataset = pydicom.dcmread(file)
    dataset.PixelData = np.random.default_rng(1).bytes(len(dataset.PixelData))
    dataset.RescaleIntercept = intercept
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file, enforce_file_format=True)
    expected = np.rint(pydicom.pixels.pixel_array(file) + float(intercept)).clip(-32768, 32767)
    assert (read_scan(file).values[0] == expected).all()


def test_truncated_download_is_refused_without_reading_all_of_it(monkeypatch):
    monkeypatch.setattr(dicom_file, "_MAX_READ_COUNT", 10_000)
    with Path("broken.dcm").open("wb") as file:
        file.write(bytes(128) + b"DICM")
        file.truncate(2**30)
    assert "damaged or truncated" in get_read_error("broken.dcm")
