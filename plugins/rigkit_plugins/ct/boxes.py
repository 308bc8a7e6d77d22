"""Reads boxes in the Pascal VOC and COCO formats."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from rigkit import InputError
from rigkit.kit.json_file import parse_json
from rigkit_plugins.ct.example import Region
from rigkit_plugins.ct.names import normalize_name

MAX_BYTES = 256 * 2**20


class ImageAnnotation(NamedTuple):
    source: Path
    names: tuple[str, ...]
    """The candidate file names of the image, most likely first."""
    size: tuple[float, float]
    """The image's width and height, or zeros if they are not stated."""
    regions: list[Region]


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MB.")
    return path.read_bytes()


def _make_region(path: Path, label: object, x0: float, y0: float, x1: float, y1: float) -> Region:
    if not (name := normalize_name(str(label or ""))):
        raise InputError(f"{path}: a box has no class.")
    if not math.isfinite(x0 + y0 + x1 + y1):
        raise InputError(f'{path}: a box of "{name}" has a coordinate that is NaN or infinite.')
    if not (x0 < x1 and y0 < y1):
        raise InputError(f'{path}: a box of "{name}" is empty or inverted.')
    return Region(name, (x0, y0, x1, y1))


def read_voc(path: Path) -> list[ImageAnnotation]:
    """Read the VOC file `path`, whose pixel indices are 1-based and inclusive. Raises InputError if it is invalid."""
    try:
        root = ElementTree.fromstring(_read_bytes(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not XML that can be read: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.lower()
    if root.tag != "annotation":
        return []

    def read_number(element: ElementTree.Element, name: str, default: str = "") -> float:
        if len(element.findall(name)) > 1:
            raise InputError(f"{path}: {name} is given twice.")
        try:
            return float((text := element.findtext(name) or default).replace(",", "."))
        except ValueError:
            raise InputError(f'{path}: {name} is "{text}", not a number.') from None

    regions = []
    for element in root.iterfind("object"):
        x0, y0, x1, y1 = (read_number(element, f"bndbox/{name}") for name in ("xmin", "ymin", "xmax", "ymax"))
        regions.append(_make_region(path, element.findtext("name"), x0 - 1, y0 - 1, x1, y1))
    size = read_number(root, "size/width", "0"), read_number(root, "size/height", "0")
    return [ImageAnnotation(path, (path.name, (root.findtext("filename") or "").strip()), size, regions)]


def read_coco(path: Path) -> list[ImageAnnotation]:
    """Read the COCO file `path`. Other JSON gives no annotations. Raises InputError if it is invalid."""
    try:
        data = parse_json(_read_bytes(path))
        if not (isinstance(data, dict) and "images" in data):
            return []
        classes = {entry["id"]: entry["name"] for entry in data["categories"]}
        images = {
            entry["id"]: ImageAnnotation(
                path, (str(entry["file_name"]),), (float(entry.get("width") or 0), float(entry.get("height") or 0)), []
            )
            for entry in data["images"]
        }
        if (len(classes), len(images)) != (len(data["categories"]), len(data["images"])):
            raise ValueError("two categories or two images have one id")
        for entry in data["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            region = _make_region(path, classes[entry["category_id"]], x, y, x + width, y + height)
            images[entry["image_id"]].regions.append(region)
    except KeyError as error:
        raise InputError(f"{path}: not COCO labels: the key or id {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not COCO labels: {error}.") from error
    return list(images.values())
