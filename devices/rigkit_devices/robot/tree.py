"""The kinematic tree of a description, as MuJoCo compiles it, before a chain is selected from it."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, tostring

import mujoco
import numpy as np

from rigkit import Array, InputError
from rigkit.kit import pose as p
from rigkit_devices.robot.model import PoseTuple, Shape, invert_pose

_JOINT_TYPES = ("floating", "ball", "prismatic", "revolute")
"""In the order of `mjtJoint`."""
_SHAPE_TYPES: dict[int, Literal["sphere", "capsule", "ellipsoid", "cylinder", "box"]] = {
    2: "sphere",
    3: "capsule",
    4: "ellipsoid",
    5: "cylinder",
    6: "box",
}
"""By `mjtGeom`."""
_PLACEHOLDER_SIZE = (0.001, 0.001, 0.001)


class Mimic(NamedTuple):
    """A joint's position is `multiplier` times that of `leader`, plus `offset`."""

    leader: TreeJoint
    multiplier: float
    offset: float


@dataclass(eq=False)
class TreeJoint:
    """A joint at `position` in its link's frame. The link has its `pose` when the joint is at `reference`."""

    name: str
    type: str
    position: p.Vec
    axis: p.Vec
    lower: float
    upper: float
    reference: float
    key_index: int
    """The joint's index in the `qpos` of an MJCF key."""
    max_speed: float | None = None
    mimic: Mimic | None = None
    constraint: str | None = None
    """The description of a constraint on the joint that a serial chain cannot express."""


class MeshReference(NamedTuple):
    """A mesh that is read only if its link is part of the robot. Its vertices are moved by `pose`, then scaled."""

    source: tuple[str, tuple[Path, ...]] | Array
    """A file name with the directories that it may be relative to, or the vertices."""
    pose: PoseTuple
    scale: p.Vec


class Geom(NamedTuple):
    """A collision shape in its link's frame, with MuJoCo's collision masks."""

    shape: Shape
    mesh: MeshReference | None
    contype: int
    conaffinity: int


@dataclass(eq=False)
class Link:
    """A body, or an MJCF site, at `pose` in its parent's frame."""

    name: str
    parent: Link | None
    pose: PoseTuple
    joints: list[TreeJoint] = field(default_factory=list)
    geoms: list[Geom] = field(default_factory=list)
    is_site: bool = False
    is_mocap: bool = False

    def list_path(self) -> list[Link]:
        """Return the links from the root to this one."""
        path = [self]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        return path[::-1]

    def list_path_joints(self) -> list[TreeJoint]:
        """Return the joints from the root to this link."""
        return [joint for link in self.list_path() for joint in link.joints]


@dataclass(eq=False)
class Tree:
    """The links of a description. The root is first, and a parent precedes its children."""

    name: str
    links: list[Link]
    joints: dict[str, TreeJoint]
    excluded_pairs: set[frozenset[str]] = field(default_factory=set)
    explicit_pairs: set[frozenset[str]] = field(default_factory=set)
    """The pairs of links that an MJCF `<pair>` checks, whatever their collision masks."""
    states: dict[str, dict[str, float]] = field(default_factory=dict)
    """By name, the joint positions of each MJCF key or SRDF group state."""
    group_tips: list[str] = field(default_factory=list)
    """The tips of the SRDF's chains."""


@contextlib.contextmanager
def silence_mujoco() -> Iterator[None]:
    """Discard MuJoCo's warnings, which it would print and write to MUJOCO_LOG.TXT, and raise errors as InputError."""
    previous_handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, mujoco.FatalError) as error:
        # MuJoCo's line numbers are not those of the original file.
        message = " ".join(re.sub(r"(XML )?Error: |,? line \d+", "", str(error)).split())
        raise InputError(f"MuJoCo rejects it: {message[:300]}") from None
    finally:
        mujoco.set_mju_user_warning(previous_handler)


def _to_pose(position: Array, quaternion: Array) -> PoseTuple:
    """Return the pose for one of MuJoCo's quaternions, whose scalar is first."""
    w, x, y, z = quaternion.tolist()
    if not any((w, x, y, z)):
        raise InputError("a quaternion in it is zero.")
    return (*position.tolist(), *p.normalize((x, y, z, w)))


def _create_joint(model: mujoco.MjModel, index: int) -> TreeJoint:
    joint = model.joint(index)
    lower, upper = joint.range.tolist() if joint.limited[0] else (-inf, inf)
    return TreeJoint(
        joint.name or f"joint_{index + 1}",
        _JOINT_TYPES[joint.type[0]],
        p.head(joint.pos.tolist()),
        p.head(joint.axis.tolist()),
        lower,
        upper,
        float(model.qpos0[joint.qposadr[0]]),
        int(joint.qposadr[0]),
    )


def _apply_equalities(model: mujoco.MjModel, links: list[Link], joints: list[TreeJoint]) -> None:
    """Record each active equality constraint as a mimic relation or as a constraint on the joints concerned."""
    for index in np.flatnonzero(model.eq_active0):
        first, second = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
        if model.eq_type[index] == mujoco.mjtEq.mjEQ_JOINT:
            joint = joints[first]
            constant, multiplier, *higher_terms = model.eq_data[index, :5].tolist()
            if second < 0 or any(higher_terms) or joint.mimic:
                joint.constraint = "has an equality constraint other than one linear relation to another joint"
            else:
                leader = joints[second]
                joint.mimic = Mimic(leader, multiplier, joint.reference + constant - multiplier * leader.reference)
            continue
        if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
            first, second = model.site_bodyid[[first, second]]
        if not any(link.is_mocap for link in links[first].list_path() + links[second].list_path()):
            for joint in set(links[first].list_path_joints()) ^ set(links[second].list_path_joints()):
                joint.constraint = f'is in a closed loop, which joins "{links[first].name}" and "{links[second].name}"'


def _detach_meshes(
    spec: mujoco.MjSpec, get_source: Callable[[str], tuple[str, tuple[Path, ...]]]
) -> list[tuple[mujoco.MjsGeom, MeshReference]]:
    """Remove the meshes from `spec`, so that MuJoCo opens no file, and return each geom that had one."""
    references = {}
    for mesh in spec.meshes:
        source = get_source(mesh.file) if mesh.file else np.array(mesh.uservert, float).reshape(-1, 3)
        pose = invert_pose(_to_pose(mesh.refpos, mesh.refquat))
        references[mesh.name] = MeshReference(source, pose, p.head(mesh.scale.tolist()))
    mesh_geoms = []
    for geom in spec.geoms:
        if geom.meshname:
            if geom.meshname not in references:
                raise InputError(f'a geom refers to the mesh "{geom.meshname}", which is missing from <asset>.')
            mesh_geoms.append((geom, references[geom.meshname]))
            geom.meshname = ""
            geom.type = mujoco.mjtGeom.mjGEOM_SPHERE
            geom.size = _PLACEHOLDER_SIZE
    for mesh in spec.meshes:
        spec.delete(mesh)
    return mesh_geoms


def _compile_spec(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile `spec` for its geometry alone, so that the shapes of a large scene need no memory for contacts."""
    spec.memory = 1 << 22
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    return spec.compile()


def create_compiler_element() -> Element:
    """Return the MJCF `<compiler>` settings that keep every link and need no inertia."""
    return Element("compiler", fusestatic="false", discardvisual="false", boundmass="0.01", boundinertia="0.0001")


def compile_tree(
    root: Element,
    get_source: Callable[[str], tuple[str, tuple[Path, ...]]],
    submodels: Mapping[str, bytes] | None = None,
) -> Tree:
    """Return the tree of the URDF or MJCF document `root`, which includes no files but `submodels`.

    `get_source` maps the `file` of a mesh to `MeshReference.source`. Raises InputError if MuJoCo rejects the document.
    """
    with silence_mujoco():
        spec = mujoco.MjSpec.from_string(tostring(root, "unicode"), include=dict(submodels or {}))
        mesh_geoms = _detach_meshes(spec, get_source)
        model = _compile_spec(spec)
    meshes = {geom.id: reference for geom, reference in mesh_geoms}
    numbers = [model.body_pos, model.body_quat, model.jnt_pos, model.jnt_axis, model.qpos0, model.eq_data]
    numbers += [model.geom_pos, model.geom_quat, model.geom_size, model.site_pos, model.site_quat]
    if not all(np.isfinite(array).all() for array in numbers) or np.isnan(model.jnt_range).any():
        raise InputError("a position, orientation, size or limit in it is not a finite number.")

    links: list[Link] = []
    for index in range(model.nbody):
        body = model.body(index)
        parent = links[body.parentid[0]] if index else None
        pose = _to_pose(body.pos, body.quat)
        links.append(Link(body.name or f"body_{index}", parent, pose, is_mocap=bool(body.mocapid[0] >= 0)))
    joints = [_create_joint(model, index) for index in range(model.njnt)]
    for joint, body_index in zip(joints, model.jnt_bodyid, strict=True):
        links[body_index].joints.append(joint)
    _apply_equalities(model, links, joints)

    paired_geoms = {*model.pair_geom1, *model.pair_geom2}
    for index in range(model.ngeom):
        geom = model.geom(index)
        masks = int(geom.contype[0]), int(geom.conaffinity[0])
        shape_type = "mesh" if index in meshes else _SHAPE_TYPES.get(int(geom.type[0]))
        if shape_type and (any(masks) or index in paired_geoms):
            link = links[geom.bodyid[0]]
            shape = Shape(link.name, 0, shape_type, _to_pose(geom.pos, geom.quat), p.head(geom.size.tolist()))
            link.geoms.append(Geom(shape, meshes.get(index), *masks))

    tree = Tree(spec.modelname, links, {joint.name: joint for joint in joints})
    for signatures, pairs in (
        (model.exclude_signature, tree.excluded_pairs),
        (model.pair_signature, tree.explicit_pairs),
    ):
        pairs.update(frozenset((links[value >> 16].name, links[value & 0xFFFF].name)) for value in signatures.tolist())
    for site in map(model.site, range(model.nsite)):
        if site.name:
            links.append(Link(site.name, links[site.bodyid[0]], _to_pose(site.pos, site.quat), is_site=True))
    return tree
