"""Hashes a file's content."""

import hashlib
from pathlib import Path


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file `path` in hexadecimal. Raises OSError if it cannot be read."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
