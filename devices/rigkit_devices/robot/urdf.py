"""Reads URDF and SRDF files. MuJoCo is given a validated copy that holds only the joints and the collision geometry."""

from collections import Counter
from collections.abc import Collection
from math import inf
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from rigkit import InputError
from rigkit.lowlevel import format_suggestion
from rigkit_devices.robot.files import DescriptionFiles, parse_numbers, reject_xacro
from rigkit_devices.robot.tree import Mimic, Tree, compile_tree, create_compiler_element

_MAX_LINKS = 500
_JOINT_TYPES = ("revolute", "continuous", "prismatic", "fixed", "floating", "planar", "spherical")
_GEOMETRY_ATTRIBUTES = {
    "box": {"size": 3},
    "sphere": {"radius": 1},
    "cylinder": {"radius": 1, "length": 1},
    "capsule": {"radius": 1, "length": 1},
    "mesh": {"scale": 3},
}
"""The number of values in each numeric attribute."""


def _get_attribute(parent: Element, tag: str, name: str, default: str = "") -> str:
    child = parent.find(tag)
    return default if child is None else child.get(name, default)


def _get_numbers(parent: Element, tag: str, name: str, default: str, subject: str) -> tuple[float, ...]:
    """Return the numbers in the attribute `name` of the child `tag`, which are as many as in `default`."""
    text = _get_attribute(parent, tag, name, default)
    return parse_numbers(text, len(default.split()), f"<{tag} {name}> of {subject}")


def _format_numbers(numbers: tuple[float, ...]) -> str:
    return " ".join(map(repr, numbers))


def _copy_origin(source: Element, target: Element, subject: str) -> None:
    values = {name: _get_numbers(source, "origin", name, "0 0 0", subject) for name in ("xyz", "rpy")}
    if any(abs(angle) >= 30 and angle == round(angle) for angle in values["rpy"]):
        raise InputError(f"<origin rpy> of {subject} is {list(values['rpy'])}, in degrees. A URDF has radians.")
    SubElement(target, "origin", {name: _format_numbers(numbers) for name, numbers in values.items()})


def _copy_link(source: Element, mesh_names: list[str]) -> Element:
    """Return `source` with its collision geometry alone. A mesh is named by its index in `mesh_names`."""
    link = Element("link", name=source.attrib["name"])
    subject = f'the link "{source.get("name")}"'
    for collision in source.findall("collision"):
        reject_xacro(collision)
        geometry = collision.find("geometry/*")
        if geometry is None or geometry.tag not in _GEOMETRY_ATTRIBUTES:
            raise InputError(f"a <collision> of {subject} needs a <geometry>: {', '.join(_GEOMETRY_ATTRIBUTES)}.")
        copy = SubElement(link, "collision")
        _copy_origin(collision, copy, subject)
        shape = SubElement(SubElement(copy, "geometry"), geometry.tag)
        for name, count in _GEOMETRY_ATTRIBUTES[geometry.tag].items():
            text = geometry.get(name, "1 1 1" if name == "scale" else "")
            numbers = parse_numbers(text, count, f"<{geometry.tag} {name}> of {subject}")
            if name != "scale" and min(numbers) < 0:
                raise InputError(f'<{geometry.tag} {name}> of {subject} is "{text}", which is negative.')
            # MuJoCo rejects a size of zero, which URDFs use for a plane or a marker.
            shape.set(name, _format_numbers(tuple(number or 1e-4 for number in numbers)))
        if geometry.tag == "mesh":
            shape.set("filename", f"{len(mesh_names)}.stl")
            mesh_names.append(geometry.get("filename", ""))
    return link


def _copy_joint(source: Element, link_names: Collection[str]) -> Element:
    """Return `source` without its limits. MuJoCo accepts a spherical joint anywhere, so it stands in for the others."""
    reject_xacro(source)
    subject = f'the joint "{source.get("name")}"'
    joint_type = source.get("type", "")
    if joint_type not in _JOINT_TYPES:
        raise InputError(f'{subject} has the type "{joint_type}". {format_suggestion(joint_type, _JOINT_TYPES)}')
    joint_type = "spherical" if joint_type in ("floating", "planar") else joint_type
    joint = Element("joint", name=source.attrib["name"], type=joint_type)
    for tag in ("parent", "child"):
        name = _get_attribute(source, tag, "link")
        if name not in link_names:
            raise InputError(f'{subject} has the unknown link "{name}" as {tag}. {format_suggestion(name, link_names)}')
        SubElement(joint, tag, link=name)
    _copy_origin(source, joint, subject)
    if joint_type not in ("fixed", "spherical"):
        axis = _get_numbers(source, "axis", "xyz", "1 0 0", subject)
        if not any(axis):
            raise InputError(f"<axis xyz> of {subject} is zero.")
        SubElement(joint, "axis", xyz=_format_numbers(axis))
    return joint


def _index_by_name(root: Element, tag: str) -> dict[str, Element]:
    elements = root.findall(tag)
    for name, count in Counter(element.get("name") for element in elements).items():
        if not name or count > 1:
            raise InputError(f'the {tag} "{name}" is defined {count} times.' if name else f"a <{tag}> has no name.")
    return {element.attrib["name"]: element for element in elements}


def _check_topology(link_names: Collection[str], joints: list[Element]) -> None:
    """Raise InputError unless `joints` join the links into one tree."""
    parents: dict[str, str] = {}
    for joint in joints:
        child = _get_attribute(joint, "child", "link")
        ancestor = parent = _get_attribute(joint, "parent", "link")
        while ancestor in parents:
            ancestor = parents[ancestor]
        if child in parents or ancestor == child:
            raise InputError(f'the joint "{joint.get("name")}" makes a closed loop at the link "{child}".')
        parents[child] = parent
    roots = [name for name in link_names if name not in parents]
    if len(roots) > 1:
        raise InputError(f"no joint connects the root links {', '.join(roots[:10])}.")


def _apply_joint_properties(tree: Tree, name: str, source: Element) -> None:
    """Set the type, limits and mimic relation of the moving joint `name` from its element `source`."""
    joint = tree.joints[name]
    subject = f'the joint "{name}"'
    joint_type = source.attrib["type"]
    joint.type = "revolute" if joint_type == "continuous" else joint_type
    joint.lower = -inf
    joint.upper = inf
    if joint_type in ("revolute", "prismatic"):
        (joint.lower,) = _get_numbers(source, "limit", "lower", "0", subject)
        (joint.upper,) = _get_numbers(source, "limit", "upper", "0", subject)
    joint.max_speed = abs(_get_numbers(source, "limit", "velocity", "0", subject)[0]) or None
    if leader := _get_attribute(source, "mimic", "joint"):
        if leader not in tree.joints:
            suggestion = format_suggestion(leader, tree.joints)
            raise InputError(f'{subject} mimics "{leader}", which is no moving joint. {suggestion}')
        (multiplier,) = _get_numbers(source, "mimic", "multiplier", "1", subject)
        (offset,) = _get_numbers(source, "mimic", "offset", "0", subject)
        joint.mimic = Mimic(tree.joints[leader], multiplier, offset)


def read_urdf(files: DescriptionFiles, path: Path) -> Tree:
    """Return the tree of the URDF file at `path`. Raises InputError with the cause if it is invalid."""
    root = files.read_xml(path)
    if root.tag != "robot":
        hint = " Give an MJCF file as `mjcf`." if root.tag == "mujoco" else ""
        raise InputError(f"its root element is <{root.tag}>, and a URDF's is <robot>.{hint}")
    links = _index_by_name(root, "link")
    joints = _index_by_name(root, "joint")
    if not 0 < len(links) <= _MAX_LINKS:
        raise InputError(f"it has {len(links)} links, and must have 1 to {_MAX_LINKS}.")
    document = Element("robot", name=root.get("name") or path.stem)
    SubElement(document, "mujoco").append(create_compiler_element())
    mesh_names: list[str] = []
    document.extend([_copy_link(link, mesh_names) for link in links.values()])
    document.extend([_copy_joint(joint, links) for joint in joints.values()])
    _check_topology(links, document.findall("joint"))
    tree = compile_tree(document, lambda file: (mesh_names[int(Path(file).stem)], (path.parent,)))
    for name in tree.joints:
        _apply_joint_properties(tree, name, joints[name])
    return tree


def apply_srdf(tree: Tree, files: DescriptionFiles, path: Path) -> None:
    """Add the exclusions, group states and chain tips of the SRDF file at `path` to `tree`."""
    root = files.read_xml(path)
    reject_xacro(root)
    if root.tag != "robot" or root.find("link") is not None:
        raise InputError(f"{path.name} is not an SRDF file.")
    link_names = {link.name for link in tree.links}
    pairs = {
        frozenset(element.get(name, "") for name in ("link1", "link2")) for element in root.iter("disable_collisions")
    }
    if pairs and not any(pair <= link_names for pair in pairs):
        unknown_link = min(frozenset().union(*pairs) - link_names)
        raise InputError(f'{path.name} is for another robot: it names the unknown link "{unknown_link}".')
    tree.excluded_pairs |= pairs
    tree.group_tips = [name for chain in root.iter("chain") if (name := chain.get("tip_link", "")) in link_names]
    for state in root.iter("group_state"):
        positions = tree.states.setdefault(state.get("name", ""), {})
        for element in state.iter("joint"):
            joint = tree.joints.get(element.get("name", ""))
            if joint and joint.type in ("revolute", "prismatic"):
                subject = f'"{joint.name}" in a <group_state> of {path.name}'
                (positions[joint.name],) = parse_numbers(element.get("value", ""), 1, subject)
