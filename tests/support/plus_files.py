"""Writes small PLUS sequence and configuration files, independently of the exporter."""

import zlib
from pathlib import Path

import numpy as np
import SimpleITK

import rigkit
from paths import FIXTURE_ROOT

FIXTURES = FIXTURE_ROOT / "plus"


def format_matrix(matrix):
    return " ".join(f"{value:.12g}" for value in np.ravel(matrix))


def make_matrix(translation=(0, 0, 0), scale=1.0):
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[:3, 3] = translation
    return matrix


def make_frame_fields(frame_count, transforms, statuses=None, times=None):
    """`transforms` maps a name to one matrix or one per frame. `statuses` maps a name, or Image, to {index: status}."""
    statuses = statuses or {}
    fields = {}
    for index in range(frame_count):
        prefix = f"Seq_Frame{index:04d}_"
        for name, matrices in transforms.items():
            fields[f"{prefix}{name}Transform"] = format_matrix(np.broadcast_to(matrices, (frame_count, 4, 4))[index])
            fields[f"{prefix}{name}TransformStatus"] = statuses.get(name, {}).get(index, "OK")
        fields[f"{prefix}Timestamp"] = index / 20 if times is None else times[index]
        fields[f"{prefix}ImageStatus"] = statuses.get("Image", {}).get(index, "OK")
    return fields


def write_sequence(name, images, transforms, statuses=None, times=None, compressed=False, **attributes):
    """Write a MetaImage sequence. `images` is (frame, row, column), or a frame count for a pose-only file."""
    images = np.zeros((images, 0, 0)) if isinstance(images, int) else images
    header = {
        "ObjectType": "Image",
        "NDims": 3,
        "CompressedData": compressed,
        "DimSize": " ".join(map(str, images.shape[2::-1])),
        "ElementType": "MET_UCHAR",
        **attributes,
        **make_frame_fields(len(images), transforms, statuses, times),
        "ElementDataFile": "LOCAL",
    }
    pixels = images.astype(np.uint8).tobytes()
    text = "".join(f"{key} = {value}\n" for key, value in header.items())
    Path(name).write_bytes(text.encode() + (zlib.compress(pixels) if compressed else pixels))
    return Path(name)


def write_config(transforms=None, attributes="", children=""):
    """Write config.xml. `transforms` maps (source, target) to a matrix."""
    elements = "".join(
        f'<Transform From="{source}" To="{target}" Matrix="{format_matrix(matrix)}"/>'
        for (source, target), matrix in (transforms or {}).items()
    )
    Path("config.xml").write_text(
        f"<PlusConfiguration><CoordinateDefinitions>{elements}</CoordinateDefinitions>"
        f"<VolumeReconstruction {attributes}>{children}</VolumeReconstruction></PlusConfiguration>"
    )
    return "config.xml"


def analyze_volume(path, output_directory=None, **settings):
    (result,) = rigkit.analyze("ultrasound.volume", path, settings=settings, out=output_directory)
    return result


def read_voxels(result):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(result["volume"]))
