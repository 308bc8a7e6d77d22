"""Reads the vertices of STL, OBJ and COLLADA meshes. Faces are ignored, because only the convex hull is used."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from rigkit import Array, InputError
from rigkit_devices.robot.files import DescriptionFiles

_MAX_MESH_BYTES = 128 << 20
_MAX_COLLADA_NODES = 10_000
_MAX_VERTICES = 10_000_000
_MAX_COORDINATE = 1e9
_STL_HEADER_BYTES = 84
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])


def _parse_vertex_lines(content: bytes, keyword: bytes) -> Array:
    pattern = rb"^[ \t]*" + keyword + rb"[ \t]+(\S+)[ \t]+(\S+)[ \t]+(\S+)"
    return np.array(re.findall(pattern, content, re.MULTILINE | re.IGNORECASE)).astype(float)


def _read_stl(files: DescriptionFiles, path: Path) -> Array:
    content = files.read_bytes(path, _MAX_MESH_BYTES)
    triangle_count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    # A binary file's header may begin with "solid" too, so its length decides.
    if len(content) >= _STL_HEADER_BYTES + triangle_count * _STL_TRIANGLE.itemsize:
        return np.frombuffer(content, _STL_TRIANGLE, triangle_count, _STL_HEADER_BYTES)["vertices"].astype(float)
    if b"endsolid" not in content[-1000:].lower():
        raise ValueError("it is truncated, or not an STL file")
    return _parse_vertex_lines(content, b"vertex")


def _read_obj(files: DescriptionFiles, path: Path) -> Array:
    return _parse_vertex_lines(files.read_text(path, _MAX_MESH_BYTES).encode(), b"v")


def _parse_element_numbers(element: Element) -> Array:
    return np.array((element.text or "").split(), float)


def _compute_node_transform(node: Element) -> Array:
    transform = np.eye(4)
    for child in node:
        step = np.eye(4)
        match child.tag:
            case "matrix":
                step = _parse_element_numbers(child).reshape(4, 4)
            case "translate":
                step[:3, 3] = _parse_element_numbers(child)
            case "scale":
                step[:3, :3] *= _parse_element_numbers(child)
            case "rotate":
                *axis, degrees = _parse_element_numbers(child)
                step[:3, :3] = Rotation.from_rotvec(np.multiply(axis, np.radians(degrees))).as_matrix()
            case "lookat" | "skew" | "instance_controller":
                raise ValueError(f"<{child.tag}> is not supported")
        transform = transform @ step
    return transform


def _read_collada(files: DescriptionFiles, path: Path) -> Array:
    """Apply the node transforms and the unit. `up_axis` is ignored, as it is in ROS."""
    root = files.read_xml(path, _MAX_MESH_BYTES)
    elements = {f"#{element.get('id')}": element for element in root.iter() if element.get("id")}

    def find_referenced(parent: Element, query: str, attribute: str) -> Element:
        element = parent.find(query)
        target = None if element is None else elements.get(element.get(attribute, ""))
        if target is None:
            raise ValueError(f"<{parent.tag}> has no {query} that refers to an element of the file")
        return target

    parts = [np.zeros((0, 3))]
    vertex_count = 0
    pending = [(find_referenced(root, "scene/instance_visual_scene", "url"), np.eye(4))]
    for node, parent_transform in pending:
        if len(pending) > _MAX_COLLADA_NODES or vertex_count > _MAX_VERTICES:
            raise ValueError(f"it has more than {_MAX_COLLADA_NODES} nodes or {_MAX_VERTICES} vertices")
        transform = parent_transform @ _compute_node_transform(node)
        if node.tag == "geometry":
            source = find_referenced(node, "*/vertices/input[@semantic='POSITION']", "source")
            array = find_referenced(source, "technique_common/accessor", "source")
            parts.append(_parse_element_numbers(array).reshape(-1, 3) @ transform[:3, :3].T + transform[:3, 3])
            vertex_count += len(parts[-1])
        for child in node:
            if child.tag in ("instance_node", "instance_geometry"):
                pending.append((find_referenced(child, ".", "url"), transform))
            elif child.tag == "node":
                pending.append((child, transform))
    unit = root.find("asset/unit")
    return np.vstack(parts) * (1.0 if unit is None else float(unit.get("meter", 1)))


_READERS: dict[str, Callable[[DescriptionFiles, Path], Array]] = {
    ".stl": _read_stl,
    ".obj": _read_obj,
    ".dae": _read_collada,
}


def read_vertices(files: DescriptionFiles, path: Path) -> Array:
    """Return the (n, 3) vertices of the mesh at `path`. Raises InputError if it cannot be read."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"the mesh {path.name} has an unsupported format. Convert it to STL, OBJ or COLLADA (.dae).")
    try:
        with np.errstate(all="ignore"):
            vertices = reader(files, path).reshape(-1, 3)
    except ValueError as error:
        raise InputError(f"the mesh {path.name} cannot be read: {str(error)[:200]}.") from None
    if not len(vertices) or not np.abs(vertices).max() < _MAX_COORDINATE:
        raise InputError(
            f"the mesh {path.name} has no vertices, or a coordinate that is not below {_MAX_COORDINATE:g}."
        )
    return vertices
