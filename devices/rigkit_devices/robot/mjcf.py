"""Reads MJCF files. MuJoCo is given a copy without plugins and file names, so it runs no code and opens no file."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, tostring

from rigkit import InputError
from rigkit_devices.robot.files import DescriptionFiles, parse_numbers, reject_xacro
from rigkit_devices.robot.tree import Tree, compile_tree, create_compiler_element

_MAX_ELEMENTS = 20_000
_MAX_FILES = 100
_MAX_DEPTH = 200
_BODY_CHILDREN = {"body", "frame", "replicate", "attach", "joint", "freejoint", "geom", "site"}
_KEPT_CHILDREN = {
    "mujoco": {"compiler", "default", "asset", "worldbody", "contact", "equality"},
    "default": {"default", "mesh", "joint", "geom", "site", "equality"},
    "asset": {"mesh", "model"},
    "contact": {"exclude", "pair"},
    "equality": {"connect", "weld", "joint"},
    **dict.fromkeys(("worldbody", "body", "frame", "replicate"), _BODY_CHILDREN),
}
"""The elements that determine the kinematics and the collision geometry."""
_KEPT_COMPILER_ATTRIBUTES = ("angle", "eulerseq", "autolimits", "coordinate")
_IGNORED_ATTRIBUTES = ("material", "user", "content_type", "mass", "density", "xmlns")


class _MjcfReader:
    """Collects the meshes and the attached models of one description."""

    def __init__(self, files: DescriptionFiles) -> None:
        self._files = files
        self._file_count = 0
        self._largest_size = 1.0
        """The number of elements in the largest document so far, once it is expanded."""
        self._directories: dict[Element, Path] = {}
        """The directory of the file that each element is in."""
        self.mesh_sources: list[tuple[str, tuple[Path, ...]]] = []
        self.submodels: dict[str, bytes] = {}

    def read_document(self, path: Path, parents: tuple[Path, ...] = ()) -> Element:
        """Return the document at `path` with its includes expanded. `parents` are the files that led to it."""
        paths = (*parents, path.resolve())
        if paths[-1] in parents:
            raise InputError(f"its includes form a cycle: {' -> '.join(path.name for path in paths)}.")
        self._file_count += 1
        root = self._files.read_xml(path)
        self._directories |= dict.fromkeys(root.iter(), path.parent)
        if self._file_count > _MAX_FILES or len(self._directories) > _MAX_ELEMENTS:
            raise InputError(f"with its includes it has more than {_MAX_FILES} files or {_MAX_ELEMENTS} elements.")
        for element in list(root.iter()):
            element[:] = list(self._expand_children(element, paths))
        return root

    def _expand_children(self, element: Element, paths: tuple[Path, ...]) -> Iterator[Element]:
        for child in element:
            if child.tag == "include":
                path = self._files.find_file(child.get("file", ""), (paths[0].parent, paths[-1].parent))
                yield from self.read_document(path, paths)
            else:
                yield child

    def reduce_document(self, root: Element, paths: tuple[Path, ...]) -> None:
        """Reduce `root`, the expanded document at the last of `paths`, to its kinematics and collision geometry."""
        if root.tag != "mujoco":
            hint = " Give a URDF file as `urdf`." if root.tag == "robot" else ""
            raise InputError(f"the root element of {paths[-1].name} is <{root.tag}>, and MJCF's is <mujoco>.{hint}")
        for element in (*root.findall("asset/mesh"), *root.iter("geom")):
            if element.find("plugin") is not None or element.get("type") == "sdf":
                raise InputError(f"a <{element.tag}> needs a plugin or an SDF, and a description runs no code.")
        _prune_element(root)
        reject_xacro(root)
        settings = {name: value for element in root.findall("compiler") for name, value in element.items()}
        compiler = create_compiler_element()
        compiler.attrib |= {name: settings[name] for name in _KEPT_COMPILER_ATTRIBUTES if name in settings}
        root[:] = [compiler, *(child for child in root if child.tag != "compiler")]
        mesh_directory = settings.get("meshdir", settings.get("assetdir", "")).replace("\\", "/")
        if "://" in mesh_directory or mesh_directory.startswith("//"):
            raise InputError(f'meshdir="{mesh_directory}" is not a local directory, and nothing is fetched.')
        for element in root.findall("asset/*[@file]"):
            file = PurePosixPath(element.attrib["file"].replace("\\", "/"))
            directories = (paths[-1].parent, self._directories[element])
            if element.tag == "mesh":
                name = file.name if settings.get("strippath") == "true" else element.attrib["file"]
                element.attrib = {"name": file.stem} | element.attrib | {"file": f"{len(self.mesh_sources)}.stl"}
                self.mesh_sources.append((name, (*(parent / mesh_directory for parent in directories), directories[1])))
            else:
                path = self._files.find_file(element.attrib["file"], directories)
                submodel = self.read_document(path, paths)
                self.reduce_document(submodel, (*paths, path.resolve()))
                element.set("file", f"submodel_{len(self.submodels)}.xml")
                self.submodels[element.attrib["file"]] = tostring(submodel)
        self._largest_size = max(self._largest_size, _count_elements(root, self._largest_size))
        if self._largest_size > _MAX_ELEMENTS:
            raise InputError(f"with <replicate> and <attach> it expands to more than {_MAX_ELEMENTS} elements.")


def _prune_element(element: Element, depth: int = 0) -> None:
    """Remove from `element` what does not affect the kinematics or the collision geometry."""
    if depth > _MAX_DEPTH:
        raise InputError(f"with its includes it nests its elements more than {_MAX_DEPTH} deep.")
    kept_tags = _KEPT_CHILDREN.get(element.tag, ())
    element[:] = [child for child in element if child.tag in kept_tags and not child.get("hfield")]
    element.text = element.tail = None
    for name in _IGNORED_ATTRIBUTES:
        element.attrib.pop(name, None)
    for child in element:
        _prune_element(child, depth + 1)


def _count_elements(element: Element, submodel_size: float) -> float:
    """Return the size of `element` once it is replicated, with `submodel_size` elements for each `<attach>`."""
    count = submodel_size if element.tag == "attach" else 1.0
    count += sum(_count_elements(child, submodel_size) for child in element)
    if element.tag == "replicate":
        count *= max(1.0, *parse_numbers(element.get("count", "1"), 1, "<replicate count>"))
    return count


def _list_tendon_joints(root: Element) -> list[str]:
    """Return the joints of the fixed tendons that have an equality constraint."""
    constraints = [element for element in root.findall("equality/tendon") if element.get("active") != "false"]
    tendon_names = {element.get(name) for element in constraints for name in ("tendon1", "tendon2")} - {None}
    tendons = [tendon for tendon in root.findall("tendon/fixed") if tendon.get("name") in tendon_names]
    return [joint.get("joint", "") for tendon in tendons for joint in tendon]


def read_mjcf(files: DescriptionFiles, path: Path) -> Tree:
    """Return the tree of the MJCF file at `path`. Raises InputError with the cause if it is invalid."""
    reader = _MjcfReader(files)
    root = reader.read_document(path)
    root.attrib.setdefault("model", path.stem)
    keys = root.findall("keyframe/key[@qpos]")
    tendon_joints = _list_tendon_joints(root)
    reader.reduce_document(root, (path.resolve(),))
    tree = compile_tree(root, lambda file: reader.mesh_sources[int(Path(file).stem)], reader.submodels)
    for name in tree.joints.keys() & tendon_joints:
        tree.joints[name].constraint = "is in a closed loop through an equality constraint on a tendon"
    for key in keys:
        text = key.attrib["qpos"]
        values = parse_numbers(text, len(text.split()), "<key qpos>")
        positions = {
            name: values[joint.key_index] for name, joint in tree.joints.items() if joint.key_index < len(values)
        }
        tree.states.setdefault(key.get("name", ""), positions)
    # MuJoCo never checks a body against its parent, however many joints are between them.
    tree.excluded_pairs |= {
        frozenset((link.name, link.parent.name)) for link in tree.links if link.parent and len(link.joints) > 1
    }
    return tree
