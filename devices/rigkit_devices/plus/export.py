"""Exports a run's tracked frames as a PLUS sequence, for 3D Slicer."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rigkit import Recording
from rigkit_devices.plus.sources import Frames, read_run_frames


def _format_numbers(numbers: ArrayLike) -> str:
    return " ".join(f"{number:.12g}" for number in np.ravel(numbers) + 0.0)


def _format_status(is_valid: bool) -> str:
    return "OK" if is_valid else "INVALID"


def _generate_frame_fields(frames: Frames) -> Iterator[dict[str, str]]:
    """Yield each frame's fields, with lengths in mm and the time corrected by the run's calibration."""
    times = frames.times + frames.get_time_offset(frames.config)
    poses, has_pose = frames.read_track().interpolate_poses(times)
    poses[:, :3, 3] *= 1000
    constant_fields = {"ImageStatus": "OK"}
    image_to_probe = frames.get_image_to_probe(frames.config)
    if image_to_probe is not None:  # Otherwise the user gives Slicer the calibration.
        constant_fields["ImageToProbeTransform"] = _format_numbers(image_to_probe * [[1000], [1000], [1000], [1]])
        constant_fields["ImageToProbeTransformStatus"] = "OK"
    contact = frames.interpolate_wrenches(times)
    for index, time in enumerate(times):
        fields = {"FrameNumber": str(index), "Timestamp": f"{time:.9f}", **constant_fields}
        fields["ProbeToTrackerTransform"] = _format_numbers(poses[index])
        fields["ProbeToTrackerTransformStatus"] = _format_status(has_pose[index])
        if contact is not None:
            wrenches, has_wrench = contact
            fields["Wrench"] = _format_numbers(wrenches[index])
            fields["WrenchStatus"] = _format_status(has_wrench[index])
        yield fields


def write(recording: Recording, output_directory: Path) -> None:
    """Write `recording` as scan.igs.mha in `output_directory`. Raises InputError if it has no frames or no poses."""
    frames = read_run_frames(recording)
    frame_fields = {
        f"Seq_Frame{index:04d}_{name}": value
        for index, fields in enumerate(_generate_frame_fields(frames))
        for name, value in fields.items()
    }
    compressor = zlib.compressobj(1)
    channel_count = 1
    # The header states the compressed size, so the pixels are compressed first.
    with tempfile.TemporaryFile(dir=output_directory) as pixel_file:
        for image in frames.pictures(frames.has_image):
            pixel_file.write(compressor.compress(image.tobytes()))
            channel_count = 1 if image.ndim == 2 else 3
        pixel_file.write(compressor.flush())
        header = {
            "ObjectType": "Image",
            "NDims": 3,
            "AnatomicalOrientation": "RAI",
            "BinaryData": True,
            "BinaryDataByteOrderMSB": False,
            "CompressedData": True,
            "CompressedDataSize": pixel_file.tell(),
            "DimSize": _format_numbers([*frames.size, len(frames.times)]),
            "Kinds": "domain domain list",
            "Offset": "0 0 0",
            "ElementSpacing": "1 1 1",
            "ElementNumberOfChannels": channel_count,
            "ElementType": "MET_UCHAR",
            "UltrasoundImageOrientation": "MFA",
            "UltrasoundImageType": "BRIGHTNESS" if channel_count == 1 else "RGB_COLOR",
            **frame_fields,
            "ElementDataFile": "LOCAL",  # Must be last: readers stop here.
        }
        pixel_file.seek(0)
        with (output_directory / "scan.igs.mha").open("wb") as file:
            file.write("".join(f"{name} = {value}\n" for name, value in header.items()).encode())
            shutil.copyfileobj(pixel_file, file)
