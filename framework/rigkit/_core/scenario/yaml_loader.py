"""Parses YAML to plain data that keeps the file and line of each entry."""

import functools
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from rigkit._core.contract.errors import InputError
from rigkit._core.system.path_mapping import find_file

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_EXPANDED_VALUES = 100_000

_QUOTING_HINT = "\n  Put text that starts with *, ! or & in quotes."
_TAG_PREFIX = "tag:yaml.org,2002:"
_CONVERTED_TAGS = {_TAG_PREFIX + name for name in ("null", "bool", "int", "float")}
_ALLOWED_TAGS = _CONVERTED_TAGS | {_TAG_PREFIX + name for name in ("str", "timestamp", "value", "merge", "map", "seq")}


class Origin(NamedTuple):
    """The file and line, or the option, that sets a value. `directory` is the base of its relative paths."""

    source: str
    line: int | None = None
    directory: Path = Path()

    def __str__(self) -> str:
        return self.source if self.line is None else f"{self.source}:{self.line}"


class LocatedDict(dict[str, Any]):
    """A dict that stores the origin of each key."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.origins: dict[str, Origin] = {}

    def put(self, key: str, value: object, origin: Origin) -> None:
        self[key] = value
        self.origins[key] = origin

    def update_from(self, other: LocatedDict) -> LocatedDict:
        self.update(other)
        self.origins.update(other.origins)
        return self

    def clone(self) -> LocatedDict:
        return LocatedDict(self.origin).update_from(self)

    def get_origin(self, *path: str | int) -> Origin:
        """Return the origin of the deepest existing entry along `path`."""
        origin = self.origin
        value: object = self
        for key in path:
            if isinstance(value, LocatedDict) and isinstance(key, str) and key in value:
                origin = value.origins[key]
                value = value[key]
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
                origin = value.origin if isinstance(value, LocatedDict) else origin
        return origin


def convert_to_located(value: object, origin: Origin) -> Any:
    """Return the Python data `value` in the form that `parse_yaml` returns."""
    if isinstance(value, Mapping):
        result = LocatedDict(origin)
        for key, item in value.items():
            result.put(str(key), convert_to_located(item, origin), origin)
        return result
    if isinstance(value, list | tuple):
        return [convert_to_located(item, origin) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value


def parse_yaml(text: str | bytes, start: Origin) -> object:
    """Return `text` as LocatedDicts, lists and scalars, with line numbers if `start` has one. Raises InputError."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{start.source}: larger than the limit of {MAX_BYTES // 1024} KB.")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    value_count = 0

    def get_origin(mark: StreamMark | None) -> Origin:
        return start if start.line is None or mark is None else start._replace(line=mark.line + 1)

    def convert_node(node: Node, depth: int) -> object:
        nonlocal value_count
        value_count += 1
        origin = get_origin(node.start_mark)
        if value_count > MAX_EXPANDED_VALUES:
            raise InputError(f"{origin}: aliases expand to more than the limit of {MAX_EXPANDED_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise InputError(f"{origin}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if node.tag not in _ALLOWED_TAGS:
            # The tag is not quoted, since it may be a password that starts with "!".
            raise InputError(f"{origin}: a YAML tag is not allowed. A scenario holds only data.{_QUOTING_HINT}")
        if isinstance(node, SequenceNode):
            return [convert_node(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return convert_mapping(node, origin, depth)
        try:
            return yaml.constructor.construct_object(node) if node.tag in _CONVERTED_TAGS else node.value
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"{origin}: this value is not a valid {node.tag.removeprefix(_TAG_PREFIX)}.") from error

    def convert_mapping(node: MappingNode, mapping_origin: Origin, depth: int) -> LocatedDict:
        inherited = LocatedDict(mapping_origin)
        entries = LocatedDict(mapping_origin)
        for key, item in node.value:
            origin = get_origin(key.start_mark)
            value = convert_node(item, depth + 1)
            if not isinstance(key.value, str):
                raise InputError(f"{origin}: a key must be a name, not a list or mapping.")
            if key.tag == _TAG_PREFIX + "merge":
                for base in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(base, LocatedDict):
                        raise InputError(f"{origin}: `<<` merges only mappings.")
                    inherited.update_from(base)
            elif key.value in entries and value is None and entries[key.value] is None:
                # Keys without values may be the parts of a password, so they are not quoted.
                raise InputError(f"{origin}: a key without a value is duplicated. Put text with a comma in quotes.")
            elif key.value in entries:
                raise InputError(f'{origin}: "{key.value}" is given twice; first at {entries.origins[key.value]}.')
            else:
                entries.put(key.value, value, origin)
        return inherited.update_from(entries)

    try:
        root = yaml.compose(text)
    except MaxDepthExceededError as error:
        raise InputError(f"{start.source}: nested deeper than the limit of {MAX_DEPTH} levels.") from error
    except MarkedYAMLError as error:
        # Only the position is quoted, not the text around it, which may hold a password.
        cause = " ".join(filter(None, (error.context, error.problem)))
        hint = "\n  Indent with spaces: YAML does not allow tabs." if "'\\t'" in cause else ""
        if match := re.match(r".*?\b(undefined alias|undefined tag handle|duplicate anchor)", cause):
            cause = match[0]
            hint = _QUOTING_HINT
        if isinstance(text, bytes) and "\u00a0".encode() in text:
            hint += "\n  It holds no-break spaces, which YAML does not count as spaces."
        raise InputError(f"{get_origin(error.problem_mark)}: not valid YAML: {cause}.{hint}") from error
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise InputError(f"{start.source}: not YAML text in UTF-8: {str(error).splitlines()[0]}.") from error
    return None if root is None else convert_node(root, 0)


# Parsing dominates the cost of reloading a scenario for another seed. Overlays copy what they change.
_parse_cached = functools.lru_cache(maxsize=32)(parse_yaml)


def read_yaml(path: Path) -> object:
    """Parse the file `path`. The result is cached, and must not be mutated. Raises InputError."""
    try:
        with find_file(path).open("rb") as file:
            return _parse_cached(file.read(MAX_BYTES + 1), Origin(str(path), 1, path.parent))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error


def parse_value(text: str, option: str) -> Any:
    """Parse the YAML value `text`, as `--set` does. Raises InputError with a message that starts with `option`."""
    return parse_yaml(text, Origin(option))


def dump_yaml(data: object) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 110
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()
