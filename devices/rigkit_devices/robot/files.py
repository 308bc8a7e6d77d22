"""Reads the files of a robot description, which are data: nothing in them is executed or fetched."""

import re
from collections.abc import Iterable, Sequence
from math import isfinite
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rigkit import InputError

MAX_TEXT_BYTES = 8 << 20
_MAX_XML_DEPTH = 150
_XACRO_HINT = "Expand it first, for example with `xacrodoc`."

type FileStamp = tuple[int, int, int] | None


def get_file_stamp(path: Path) -> FileStamp:
    """Return a value that changes when the file at `path` does, or None if there is no such file."""
    try:
        status = path.stat()
    except OSError, ValueError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def parse_numbers(text: str, count: int, subject: str) -> tuple[float, ...]:
    """Return the `count` finite numbers in `text`. Raises InputError, which names `subject`, for any other text."""
    try:
        numbers = tuple(map(float, text.split()))
    except ValueError:
        numbers = ()
    if len(numbers) != count or not all(map(isfinite, numbers)):
        expected = "a finite number" if count == 1 else f"{count} finite numbers separated by spaces"
        raise InputError(f'{subject} is "{text[:80]}", and must be {expected}.')
    return numbers


def reject_xacro(root: Element) -> None:
    """Raise InputError if an attribute in `root` holds a xacro expression."""
    for element in root.iter():
        for name, value in element.items():
            if "${" in value or "$(" in value:
                raise InputError(f'<{element.tag} {name}="{value[:80]}"> is unexpanded xacro. {_XACRO_HINT}')


def _find_ignoring_case(directory: Path, relative_path: str) -> Path | None:
    """Return the file `relative_path` under `directory`, as a file system that ignores letter case would find it."""
    path = directory / relative_path
    try:
        if path.is_file():
            return path
        parts = path.parts
        path = Path(parts[0])
        for part in parts[1:]:
            if (path / part).exists():
                path /= part
            else:
                (path,) = (entry for entry in path.iterdir() if entry.name.lower() == part.lower())
        return path if path.is_file() else None
    except OSError, ValueError:
        return None


class DescriptionFiles:
    """Finds and reads files. `package_paths` are ROS packages, or directories that contain them."""

    def __init__(self, package_paths: Sequence[Path] = ()) -> None:
        self._package_paths = package_paths
        self.stamps: dict[Path, FileStamp] = {}
        """Every file that the result depends on."""

    def has_file(self, path: Path) -> bool:
        """Return whether there is a file at `path`, and record that the result depends on it."""
        self.stamps[path] = get_file_stamp(path)
        return path.is_file()

    def read_bytes(self, path: Path, max_bytes: int) -> bytes:
        """Return the content of the regular file at `path`. Raises InputError if it is missing or over `max_bytes`."""
        if not self.has_file(path):
            raise InputError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}.")
        try:
            with path.open("rb") as file:
                content = file.read(min(path.stat().st_size, max_bytes) + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        if len(content) > max_bytes:
            raise InputError(f"{path.name} is larger than {max_bytes >> 20} MiB.")
        return content

    def read_text(self, path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
        """Return the text of the file at `path`, which is in UTF-8, or in UTF-16 with a byte order mark."""
        content = self.read_bytes(path, max_bytes)
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")

    def read_xml(self, path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Element:
        """Return the root of the XML file at `path`. Raises InputError for malformed XML, entities and xacro."""
        builder = TreeBuilder()
        depth = 0

        def start_element(tag: str, attributes: dict[str, str]) -> None:
            nonlocal depth
            depth += 1
            if depth > _MAX_XML_DEPTH:
                raise InputError(f"{path.name} nests its elements more than {_MAX_XML_DEPTH} deep.")
            if tag.startswith("xacro:"):
                raise InputError(f"<{tag}> on line {parser.CurrentLineNumber} is unexpanded xacro. {_XACRO_HINT}")
            builder.start(tag, {name: value for name, value in attributes.items() if ":" not in name})

        def end_element(tag: str) -> None:
            nonlocal depth
            depth -= 1
            builder.end(tag)

        def reject_entity(name: str, *_: object) -> None:
            raise InputError(f'{path.name} declares the XML entity "{name}", and entities are not expanded.')

        # Without namespace processing, because descriptions often use prefixes that they do not declare.
        parser = expat.ParserCreate()
        parser.StartElementHandler = start_element
        parser.EndElementHandler = end_element
        parser.CharacterDataHandler = builder.data
        parser.EntityDeclHandler = reject_entity
        parser.buffer_text = True
        parser.specified_attributes = True
        text = self.read_text(path, max_bytes)
        content = text.lstrip()
        try:
            parser.Parse(content, True)
        except expat.ExpatError as error:
            line = error.lineno + text.count("\n", 0, len(text) - len(content))
            raise InputError(f"line {line} of {path.name} is malformed XML: {expat.ErrorString(error.code)}.") from None
        return builder.close()

    def find_file(self, reference: str, directories: Sequence[Path]) -> Path:
        """Return the local file that `reference` names: a path relative to one of `directories`, or a URI.

        Raises InputError if there is none, or if it is on another host.
        """
        name = reference.strip().replace("\\", "/")
        scheme, separator, remainder = name.partition("://")
        hint = ""
        candidates: Iterable[tuple[Path, str]]
        if separator and scheme.lower() in ("package", "model"):
            package, _, name = remainder.partition("/")
            name = name.lstrip("/")
            roots = [*self._package_paths, directories[0], *directories[0].parents]
            # A package's directory is often renamed, so its name is optional in the second pass.
            candidates = [*((root, f"{package}/{name}") for root in roots), *((root, name) for root in roots)]
            hint = f' Add the directory of the package "{package}" to `package_paths`.'
        else:
            is_file_uri = bool(separator) and scheme.lower() == "file"
            if is_file_uri:
                name = re.sub(r"^(localhost(?=/))?(/(?=[A-Za-z]:))?", "", unquote(remainder))
            if (separator and not is_file_uri) or name.startswith("//"):
                raise InputError(f'"{reference}" is not a local file, and nothing is fetched. Use a local copy.')
            candidates = [(directory, name) for directory in directories]
            hint = "" if Path(name).is_absolute() else f" It is relative to {directories[0]}."
        for directory, relative_path in candidates:
            if path := _find_ignoring_case(directory, relative_path):
                return path
        raise InputError(f'the file "{reference}" is missing.{hint}')
