"""Writes CT for the tests: DICOM and NIfTI through their own libraries, and labelled directories."""

import json
from pathlib import Path

import cv2
import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from rigkit_devices.ct import abdomen
from rigkit_plugins.ct import implants
from rigkit_plugins.ct.example import rasterize_regions

NAME = "Zzyzx^Quillon"
NUMBER = "8675309"
IDENTIFIERS = ("Zzyzx", "Quillon", NUMBER)
UPRIGHT = (1, 0, 0, 0, 1, 0)


def write_series(directory, volume, heights, *, axes=UPRIGHT, spacing=(0.75, 0.75), corner=(0, 0), **tags):
    """Write one file per slice, without a suffix, in shuffled order. `spacing` is between rows, then columns."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    series = generate_uid()
    files = []
    for values, z, number in zip(volume, heights, np.random.default_rng(0).permutation(len(volume)), strict=True):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = CTImageStorage
        dataset.SOPInstanceUID = generate_uid()
        dataset.Modality = "CT"
        dataset.StudyInstanceUID = "1.2.3"
        dataset.SeriesInstanceUID = series
        dataset.InstanceNumber = int(number)
        dataset.PatientName = NAME
        dataset.PatientID = NUMBER
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
        dataset.ImageOrientationPatient = list(axes)
        dataset.ImagePositionPatient = [*corner, float(z)]
        dataset.PixelSpacing = list(spacing)
        dataset.SliceThickness = 2
        dataset.RescaleSlope = 1
        dataset.RescaleIntercept = -1024
        dataset.set_pixel_data(np.ascontiguousarray(values.clip(-1024) + 1024, np.uint16), "MONOCHROME2", 16)
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.update(tags)
        files.append(Path(directory, f"Zzyzx{series[-6:]}{number}"))
        dataset.save_as(files[-1], enforce_file_format=True)
    return files


def generate_cyst_slices(seed=5, count=9):
    """Return slices 6 mm apart through one cyst of about 15 mm radius, their heights, and its mask."""
    rng = np.random.default_rng(seed)
    body = abdomen.Abdomen(rng, 1)
    while not 13 < body.cysts[0].radius < 18:
        body = abdomen.Abdomen(rng, 1)
    heights = round(body.cysts[0].centre[2]) + 6.0 * (np.arange(count) - count // 2)
    sections = [body.render_slice(z) for z in heights]
    masks = [section.cysts.get(0, np.zeros(section.hu.shape, bool)) for section in sections]
    return np.array([section.hu for section in sections]), heights, np.array(masks)


def write_labelled(directory, label_format, patients=3, slices=2, side=128):
    """Write small generated slices labelled as `masks`, `voc` or `coco`. Return their boxes by file stem."""
    rng = np.random.default_rng(1)
    directory = Path(directory)
    boxes = {}
    for name in ("images", "masks" if label_format == "masks" else "Annotations"):
        (directory / name).mkdir(parents=True)
    coco = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "Cyst"}]}
    for index in range(patients * slices):
        example = implants.generate_example(rng)
        name = f"p{index // slices}_z{index}"
        resized = [
            cv2.resize(array.view(np.uint8), (side, side), interpolation=cv2.INTER_NEAREST)
            for array in (example.image, example.liver, rasterize_regions(example.image.shape, example.regions))
        ]
        cv2.imwrite(str(directory / f"images/{name}.png"), resized[0])
        rectangles = cv2.connectedComponentsWithStats(resized[2])[2][1:, :4].tolist()
        boxes[name] = [(x, y, x + w, y + h) for x, y, w, h in rectangles]
        coco["images"].append({"id": index, "file_name": f"images\\{name}.png", "width": side, "height": side})
        coco["annotations"] += [{"image_id": index, "category_id": 7, "bbox": bbox} for bbox in rectangles]
        if label_format == "masks":
            cv2.imwrite(str(directory / f"masks/{name}.png"), resized[1] + resized[2])
        elif label_format == "voc":
            box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
            objects = (
                f"<object><name>Cyst</name>{box.format(a + 1, b + 1, c, d)}</object>" for a, b, c, d in boxes[name]
            )
            (directory / f"Annotations/{name}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    if label_format == "coco":
        (directory / "Annotations/instances.json").write_text(json.dumps(coco))
    return boxes
