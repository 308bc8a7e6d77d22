"""The forms in which PLUS sequence files are stored, intact and damaged."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest
import SimpleITK

import rigkit
from plus_files import FIXTURES, analyze_volume, make_frame_fields, make_matrix, write_sequence
from rigkit_devices.plus.sequence import Sequence

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 4, 5), np.uint8)
TRANSFORMS = {"ProbeToTracker": np.array([make_matrix((index, 2, 3)) for index in range(3)])}


def read_images(path):
    return np.array(list(Sequence(Path(path)).read_images()))


def assert_is_intact(path, images=IMAGES):
    np.testing.assert_array_equal(read_images(path), images)
    assert Sequence(Path(path)).read_track().poses[:, 0, 3] == pytest.approx([0, 0.001, 0.002])


@pytest.mark.parametrize("suffix", ["mha", "mhd", "nrrd", "nhdr"])
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("images", [IMAGES, np.stack([IMAGES, IMAGES // 2, IMAGES // 3], axis=3)], ids=["grey", "rgb"])
def test_files_written_by_simpleitk(suffix, is_compressed, images):
    volume = SimpleITK.GetImageFromArray(images, isVector=images.ndim == 4)
    for name, value in make_frame_fields(3, TRANSFORMS).items():
        volume.SetMetaData(name, str(value))
    SimpleITK.WriteImage(volume, f"sweep.{suffix}", is_compressed)
    assert_is_intact(f"sweep.{suffix}", images)


def test_header_saved_on_windows():
    header = write_sequence("sweep.mha", IMAGES, TRANSFORMS).read_bytes()[: -IMAGES.size]
    header = b"\xef\xbb\xbf" + header.replace(b"\n", b"\r\n").replace(b"0.", b"0,")
    Path("sweep.mha").write_bytes(header + IMAGES.tobytes())
    assert_is_intact("sweep.mha")
    Path("sweep.mhd").write_bytes(header.replace(b"LOCAL", rb"C:\PlusApp\my sweep.raw"))
    with pytest.raises(rigkit.InputError, match=r"my sweep\.raw: No such file"):
        read_images("sweep.mhd")
    Path("my sweep.raw").write_bytes(IMAGES.tobytes())
    assert_is_intact("sweep.mhd")


def test_nrrd_with_a_unit_depth_axis_and_one_gzip_member_per_frame():
    lines = ["NRRD0004", "type: uint8", "sizes: 5 4 1 3", "kinds: domain domain domain list", "encoding: gz"]
    lines += [f"{name}:={value}" for name, value in make_frame_fields(3, TRANSFORMS).items()]
    pixels = b"".join(gzip.compress(image.tobytes()) for image in IMAGES)
    Path("sweep.nrrd").write_bytes("\r\n".join([*lines, "", ""]).encode() + pixels)
    assert_is_intact("sweep.nrrd")


@pytest.mark.parametrize(("orientation", "flipped_axes"), [("MFA", ()), ("UF", 2), ("MN", 1), ("UNA", (1, 2))])
def test_orientation_is_converted_to_mf(orientation, flipped_axes):
    stored = np.flip(IMAGES, flipped_axes)
    assert_is_intact(write_sequence("sweep.mha", stored, TRANSFORMS, UltrasoundImageOrientation=orientation))


@pytest.mark.slow
def test_pose_only_file_plays_its_poses():
    assert rigkit.run(FIXTURES / "scenario.yaml", out="run").status == "completed"
    assert rigkit.Recording("run")["tracker.pose"].values[:, 0] == pytest.approx(np.arange(10) * 0.002)
    assert "holds poses, and no frames" in analyze_volume(FIXTURES / "tracker.igs.mha")["error"]


@pytest.mark.parametrize("images", [IMAGES, 3], ids=["frames", "poses"])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_every_truncation_is_reported(images, is_compressed):
    data = write_sequence("sweep.mha", images, TRANSFORMS, compressed=is_compressed).read_bytes()
    has_pixels = images is IMAGES
    required_length = len(data) if has_pixels else data.index(b"ElementDataFile =")
    for length in range(required_length - 1, 0, -3):
        Path("cut.mha").write_bytes(data[:length])
        with pytest.raises(rigkit.InputError, match=r"cut\.mha.*(truncated|MetaImage|pixel data)"):
            read_images("cut.mha") if has_pixels else Sequence(Path("cut.mha"))


def test_no_bit_flip_in_compressed_pixels_changes_a_frame_silently():
    data = write_sequence("sweep.mha", IMAGES, TRANSFORMS, compressed=True).read_bytes()
    rng = np.random.default_rng(0)
    for index in range(len(data) - len(zlib.compress(IMAGES.tobytes())), len(data)):
        damaged = bytearray(data)
        damaged[index] ^= 1 << rng.integers(8)
        Path("damaged.mha").write_bytes(damaged)
        try:
            images = read_images("damaged.mha")
        except rigkit.InputError:
            continue
        np.testing.assert_array_equal(images, IMAGES)


@pytest.mark.parametrize(
    ("original", "replacement", "cause"),
    [
        (b"5 4 3", b"99999 4 3", "limit"),
        (b"5 4 3", b"4 4 3", "more pixel data"),
        (b"5 4 3", b"5 4 2", "fields for frame 2"),
        (b"5 4 3", b"5 2 2 3", "3-D frames"),
        (b"UCHAR", b"SHORT", "8-bit"),
        (b"NDims = 3", b"UltrasoundImageOrientation = XX", "Orientation is XX"),
        (b"NDims = 3", b"UltrasoundImageType = RF_REAL", "RF_REAL"),
        (b"NDims = 3", b"BinaryData = False", "encoding"),
        (b"NDims = 3", b"HeaderSize = 16", "headersize"),
        (b"CompressedData = False", b"CompressedData = True", "damaged"),
        (b"Timestamp = 0.05", b"Timestamp = x", "frame 1 needs"),
        (b"1 0 0 2 0 1 0 2", b"1 0 0 9e6 0 1 0 9e6", "larger `spacing`"),
        (b"ImageToProbe", b"StylusToProbe", "Give a calibration"),
        (b"ObjectType = Image", b"hello", "not a PLUS sequence"),
    ],
)
def test_unreadable_sequence_names_the_cause(original, replacement, cause):
    path = write_sequence("sweep.mha", IMAGES, TRANSFORMS | {"ImageToProbe": np.eye(4)})
    path.write_bytes(path.read_bytes().replace(original, replacement))
    assert cause in analyze_volume(path)["error"]
