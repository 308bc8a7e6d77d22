"""MNIST, by Yann LeCun, Corinna Cortes and Christopher J. C. Burges, in its four IDX files."""

import gzip
import hashlib
import http.client
import sys
import urllib.request
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rigkit import InputError, Pixels
from rigkit.kit.directories import open_atomic
from rigkit.lowlevel import convert_write_errors

type LabelledImages = tuple[Pixels, NDArray[np.integer]]
"""Images, (n, 28, 28), and their n labels."""

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
_CHECKSUMS = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
"""The MD5 of each file after decompression, because copies differ in how they are compressed."""
_MAX_FILE_BYTES = 48_000_000


def _find_file(directory: Path, name: str) -> Path | None:
    """Return the file `name` as it is published, or as torchvision and Kaggle store it."""
    pattern = f"{name.replace('-idx', '[-.]idx')}*"
    paths = (path for prefix in ("", "*/", "*/*/") for path in sorted(directory.glob(prefix + pattern)))
    return next((path for path in paths if path.is_file() and path.suffix != ".partial"), None)


def has_files(directory: Path) -> bool:
    """Return whether `directory` holds any of MNIST's files, up to two levels down."""
    return any(_find_file(directory, name) for name in _CHECKSUMS)


def _read_verified(path: Path, name: str) -> bytes:
    try:
        with (gzip.open if ".gz" in path.suffixes else open)(path, "rb") as file:
            data: bytes = file.read(_MAX_FILE_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if hashlib.md5(data, usedforsecurity=False).hexdigest() != _CHECKSUMS[name]:
        raise InputError(f"{path} is not MNIST's {name}: its checksum differs. Is it truncated?")
    return data


def read_split(directory: Path, split: Literal["train", "t10k"]) -> LabelledImages:
    """Return the images of `split`, with bright ink, and their labels.

    Raises InputError if a file in `directory` is missing or has the wrong checksum.
    """
    arrays = []
    for name, header_size in ((f"{split}-images-idx3-ubyte", 16), (f"{split}-labels-idx1-ubyte", 8)):
        path = _find_file(directory, name)
        if path is None:
            raise InputError(f"{directory} lacks MNIST's {name}.")
        arrays.append(np.frombuffer(_read_verified(path, name), np.uint8, offset=header_size))
    return arrays[0].reshape(-1, 28, 28), arrays[1]


def download_files(directory: Path, mirror: str = MIRROR) -> None:
    """Download the files that `directory` lacks from the URL `mirror`. Raises InputError if one fails or is corrupt."""
    for name in (name for name in _CHECKSUMS if _find_file(directory, name) is None):
        url = f"{mirror.rstrip('/')}/{name}.gz"
        print(f"Downloading {url}", file=sys.stderr)
        try:
            with urllib.request.urlopen(url, timeout=30) as response:
                data = response.read(_MAX_FILE_BYTES)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise InputError(
                f"{url} cannot be fetched: {error}. Put the four files in {directory} yourself."
            ) from error
        with convert_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            with open_atomic(directory / f"{name}.gz") as file:
                file.write(data)
                file.flush()
                _read_verified(Path(file.name), name)
