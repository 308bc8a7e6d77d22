"""Snapshots of input files, from which a job reads the same bytes on any machine and after any edit."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import NamedTuple

from rigkit import InputError
from rigkit.kit.outputs import open_private
from rigkit.lowlevel import compute_file_digest, convert_write_errors

MAX_BYTES = 256 * 2**20
"""A snapshot of a larger file or directory has only a digest, so a worker must find it at the same path."""
_SMALL_BYTES = 256 * 2**10
"""Contents up to this size, such as a scenario, are kept even if a store is full."""

type Contents = dict[str, bytes]
"""By POSIX path relative to a directory. A single file has the name "."."""


class FileSelection(NamedTuple):
    """The `files` that are read from the directory `path`.

    A `path` of the form `DIRECTORY#N` names one of several inputs in a directory. Its copy is a directory that holds
    this input alone.
    """

    path: Path
    files: Sequence[Path]


def list_files(path: Path, excluded_directory: Path | None = None) -> Iterator[Path]:
    """Yield `path` if it is a file, or else every file below it that is not in `excluded_directory`."""
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        yield path
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = sorted(
            name for name in subdirectories if Path(directory, name).resolve() != excluded_directory
        )
        yield from filter(Path.is_file, (Path(directory, name) for name in sorted(names)))


def read_contents(directory: Path) -> Contents:
    """Return every file below `directory`."""
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in list_files(directory)}


def create_private_file(path: Path, content: bytes) -> None:
    """Write `content` with mode 0600, and create missing parents with mode 0700. Raises FileExistsError."""
    for parent in reversed(path.parents):
        if not parent.is_dir():
            parent.mkdir(0o700, exist_ok=True)
    with open_private(path, "xb") as file:
        file.write(content)


def _hash_value(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


class _Signature(NamedTuple):
    """Changes with every write to a path, and is cheaper to read than the path's contents."""

    listing_digest: str
    """Of the names of all files below the path, since a file that is not selected may still renumber the inputs."""
    status_digest: str
    """Of the inode, size and timestamps of the selected files."""


def _read_signature(root: Path, names: Iterable[str], excluded_directory: Path | None) -> _Signature | None:
    """Return None if one of the files `names` below `root` is missing."""
    try:
        listing = [file.relative_to(root).as_posix() for file in list_files(root, excluded_directory)]
        statuses = [(root / name).stat() for name in names]
    except OSError:
        return None
    fields = [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    return _Signature(_hash_value(listing), _hash_value(fields))


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A file or directory as it was when a command began."""

    path: Path
    root: Path
    """`path` without a suffix such as "#2"."""
    digests: dict[str, str]
    """The SHA-256 of each selected file, by name relative to `root`."""
    contents: Contents | None
    """None if they are too large to keep."""
    signature: _Signature
    excluded_directory: Path | None

    @property
    def digest(self) -> str:
        return self.digests.get(".") or _hash_value(sorted(self.digests.items()))

    def read_signature(self) -> _Signature | None:
        return _read_signature(self.root, self.digests, self.excluded_directory)

    def matches_disk(self, signature: _Signature | None) -> bool:
        """Return whether this machine has the same files at `root`, whose current signature is `signature`."""
        if signature is None or signature.listing_digest != self.signature.listing_digest:
            return False
        with contextlib.suppress(OSError):
            return signature == self.signature or all(
                compute_file_digest(self.root / name) == digest for name, digest in self.digests.items()
            )
        return False


def capture_snapshot(
    source: Path | FileSelection,
    excluded_directory: Path | None = None,
    max_bytes: float = MAX_BYTES,
    *,
    skip_large: bool = False,
) -> Snapshot | None:
    """Return a snapshot of `source`, or None if it has no files.

    Args:
        source: A file, a directory, or some of a directory's files.
        excluded_directory: The command's resolved output directory, which is no input even if it is below `source`.
        max_bytes: Larger contents are hashed but not kept.
        skip_large: Return None instead of hashing such contents.

    Raises:
        InputError: A file cannot be read.
    """
    if isinstance(source, FileSelection):
        path = source.path.absolute()
        root = path if path.exists() else path.with_name(path.name.rpartition("#")[0] or path.name)
        files = sorted({file.absolute() for file in source.files})
    else:
        path = root = source.absolute()
        files = list(list_files(root, excluded_directory))
    files_by_name = {file.relative_to(root).as_posix(): file for file in files}
    # The signature is read first, so that a write during the capture is detected later.
    signature = _read_signature(root, files_by_name, excluded_directory)
    if not files or signature is None:
        return None
    try:
        if sum(file.stat().st_size for file in files) <= max_bytes:
            contents = {name: file.read_bytes() for name, file in files_by_name.items()}
            digests = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        elif skip_large:
            return None
        else:
            contents = None
            digests = {name: compute_file_digest(file) for name, file in files_by_name.items()}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from error
    return Snapshot(path, root, digests, contents, signature, excluded_directory)


class SnapshotStore:
    """Holds snapshots in memory, and writes a private copy of one only if the original is missing or differs.

    Reading the original where possible keeps its sibling files in reach, such as a model's external weights.

    Args:
        output_directory: Is left out of every snapshot.
        max_total_bytes: Once the contents reach this size, further snapshots have only a digest.
    """

    def __init__(self, output_directory: Path | None = None, max_total_bytes: float = inf) -> None:
        self.snapshots: dict[Path, Snapshot] = {}
        self.copies: dict[Path, Path] = {}
        """The copies that have been written, by original path."""
        self.output_directory = output_directory and output_directory.resolve()
        self._remaining_bytes = max_total_bytes
        self._verified_signatures: dict[Path, _Signature | None] = {}
        self._copy_directories: list[Path] = []

    def capture_input(self, source: Path | FileSelection, *, skip_large: bool = False) -> None:
        """Take a snapshot of `source`, as `capture_snapshot` does, unless the store has one of its path."""
        if (source.path if isinstance(source, FileSelection) else source).absolute() in self.snapshots:
            return
        max_bytes = min(MAX_BYTES, max(self._remaining_bytes, _SMALL_BYTES))
        snapshot = capture_snapshot(source, self.output_directory, max_bytes, skip_large=skip_large)
        if snapshot is not None:
            self.add_snapshot(snapshot)

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self.snapshots[snapshot.path] = snapshot
        self._remaining_bytes -= sum(map(len, (snapshot.contents or {}).values()))

    def locate_inputs(self, paths: Iterable[Path]) -> dict[Path, Path]:
        """Return, for each of `paths` that has a snapshot, the path at which its contents can be read now.

        Raises InputError if an original differs from a snapshot that is too large to be restored.
        """
        return {path: self._locate_snapshot(self.snapshots[path]) for path in paths if path in self.snapshots}

    def is_current(self, locations: Mapping[Path, Path]) -> bool:
        """Return whether the originals among `locations` are unchanged since `locate_inputs` returned them."""
        originals = [path for path, location in locations.items() if location == path]
        return all(self.snapshots[path].read_signature() == self._verified_signatures[path] for path in originals)

    def _locate_snapshot(self, snapshot: Snapshot) -> Path:
        path = snapshot.path
        if path in self.copies:
            return self.copies[path]
        signature = snapshot.read_signature()
        if path not in self._verified_signatures and snapshot.matches_disk(signature):
            self._verified_signatures[path] = signature
        if path in self._verified_signatures and self._verified_signatures[path] == signature:
            return path
        if snapshot.contents is None:
            raise InputError(
                f"{path} has changed since the command began, or a worker does not have it, and it is too large to "
                "be kept in memory. Restore it at that path on every machine, and repeat the command."
            )
        with convert_write_errors(Path(tempfile.gettempdir())):
            directory = Path(tempfile.mkdtemp(prefix="rigkit-"))
            self._copy_directories.append(directory)
            for name, content in snapshot.contents.items():
                create_private_file(directory / path.name / name, content)
        self.copies[path] = directory / path.name
        return self.copies[path]

    def close(self) -> None:
        """Delete the copies."""
        for directory in self._copy_directories:
            shutil.rmtree(directory, ignore_errors=True)
