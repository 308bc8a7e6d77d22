"""Reads PLUS sequence files: a MetaImage or NRRD header with per-frame fields, and the frames' pixels.

SimpleITK is unsuitable: it reads a NRRD sequence as one image, rejects a pose-only file, and loads all frames at once.
"""

import zlib
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from rigkit import Array, InputError, Pixels
from rigkit_devices.plus.chains import DEFAULT_REFERENCE_FRAMES, Resolution, resolve_chain
from rigkit_devices.plus.header import parse_dimensions, parse_pixel_storage, read_header
from rigkit_devices.plus.track import Mask, Track
from rigkit_devices.plus.transforms import (
    InvalidMatrixError,
    Provider,
    Transform,
    TransformSamples,
    convert_matrices,
    is_rigid,
    split_transform_name,
)

_READ_BYTES = 2**17


def _decompress_blocks(file: BinaryIO, block_size: int) -> Iterator[bytes]:
    """Yield blocks of `block_size` bytes from consecutive zlib or gzip streams, then any shorter remainder.

    Raises zlib.error if a stream is corrupt or ends before its checksum.
    """
    block = b""
    compressed = file.read(_READ_BYTES)
    while compressed.strip(b"\r\n\0"):
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while not decompressor.eof:
            compressed = compressed or file.read(_READ_BYTES)
            data = decompressor.decompress(compressed, block_size - len(block))
            if not (compressed or data or decompressor.eof):
                raise zlib.error("the compressed stream is incomplete")
            compressed = decompressor.unconsumed_tail
            block += data
            if len(block) == block_size:
                yield block
                block = b""
        compressed = decompressor.unused_data or file.read(_READ_BYTES)
    if block:
        yield block


class Sequence:
    """The sequence file at `path`. Raises InputError if its header cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                header = read_header(file)
            self.width, self.height, self.frame_count, self._channel_count = parse_dimensions(header)
            self._storage = parse_pixel_storage(header, path) if self.width else None
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error
        except ValueError as error:
            raise InputError(f"{path}: not a PLUS sequence that can be read: {error}.") from error
        self.fields = header.frame_fields
        self.times = self.parse_numbers("Timestamp", list(range(self.frame_count)), 1)[:, 0]

    def parse_numbers(self, field: str, frame_indices: list[int], value_count: int) -> Array:
        """Return a row of `field` for each frame index. Raises InputError unless it has `value_count` finite values."""
        texts = self.fields.get(field, {})
        rows = np.full((len(frame_indices), value_count), np.nan)
        for row, frame_index in zip(rows, frame_indices, strict=True):
            try:
                row[:] = np.array(texts[frame_index].replace(",", ".").split(), float).reshape(value_count)
            except KeyError, ValueError:
                break
        is_finite = np.isfinite(rows).all(axis=1)
        if not is_finite.all():
            frame_index = frame_indices[is_finite.argmin()]
            raise InputError(f"{self.path}: frame {frame_index} needs {value_count} number(s) in its {field}.")
        return rows

    def get_validity(self, status_field: str) -> Mask:
        """Return for each frame whether `status_field` and the frame-wide Status are each OK or absent."""
        valid = np.ones(self.frame_count, bool)
        for field in (status_field, "Status"):
            valid[[index for index, status in self.fields.get(field, {}).items() if status.upper() != "OK"]] = False
        return valid

    def _load_transform(self, field: str, source: str, target: str) -> TransformSamples:
        valid = self.get_validity(f"{field}Status") & [index in self.fields[field] for index in range(self.frame_count)]
        frame_indices = np.flatnonzero(valid).tolist()
        matrices = np.tile(np.eye(4), (self.frame_count, 1, 1))
        try:
            matrices[valid] = convert_matrices(self.parse_numbers(field, frame_indices, 16), source, target)
        except InvalidMatrixError as error:
            raise InputError(
                f"{self.path}: the {field} of frame {frame_indices[error.index]} has status OK, but {error}."
            ) from error
        return TransformSamples(matrices, valid, self.times)

    def list_transforms(self, provider: Provider = Provider.SEQUENCE) -> list[Transform]:
        """Return the per-frame transforms, attributed to `provider`."""
        transforms = []
        for field in self.fields:
            endpoints = split_transform_name(field.removesuffix("Transform"))
            if field.endswith("Transform") and endpoints:
                load = cache(partial(self._load_transform, field, *endpoints))
                transforms.append(Transform(*endpoints, provider, load))
        return transforms

    def resolve_poses(self, transform_name: str | None = None) -> Resolution:
        """Return each frame's pose: `transform_name`, or by default ProbeToReference and else ProbeToTracker.

        Raises MissingChainError if no chain gives it, and InputError if it is ambiguous or not rigid.
        """
        endpoints = split_transform_name(transform_name or "")
        source = endpoints[0] if endpoints else "Probe"
        targets = endpoints[1:] if endpoints else DEFAULT_REFERENCE_FRAMES
        try:
            resolution = resolve_chain(self.list_transforms(), source, targets, lambda transform: transform.load())
        except InputError as error:
            raise type(error)(f"{self.path}: {str(error).removeprefix(f'{self.path}: ')}") from error
        if not is_rigid(resolution.samples.matrices[resolution.samples.valid]).all():
            raise InputError(f"{self.path}: {source}To{resolution.target} is not a rotation and a translation.")
        return resolution

    def read_track(self) -> Track:
        """Return the probe's valid poses. Raises InputError if there are none."""
        if not self.list_transforms():
            raise InputError(f"{self.path} has no transforms. If the poses are in another file, give it as `poses`.")
        resolution = self.resolve_poses()
        if not resolution.samples.valid.any():
            raise InputError(f"{self.path}: ProbeTo{resolution.target} is invalid in every frame.")
        return resolution.samples._replace(times=self.times).convert_to_track()

    def _read_frame_data(self, file: BinaryIO, is_compressed: bool) -> Iterator[bytes]:
        frame_size = self.width * self.height * self._channel_count
        blocks = _decompress_blocks(file, frame_size) if is_compressed else iter(partial(file.read, frame_size), b"")
        frame_index = 0
        try:
            for frame_index in range(self.frame_count):
                block = next(blocks, b"")
                if len(block) < frame_size:
                    raise InputError(f"{self.path}: it is truncated at frame {frame_index} of {self.frame_count}.")
                yield block
            # Reading to the end also verifies a compressed stream's checksum.
            if next(blocks, b"") not in (b"", b"\n", b"\r\n"):
                raise InputError(
                    f"{self.path}: it holds more pixel data than {self.frame_count} frame(s) of {self.width} x "
                    f"{self.height}. Is its size wrong, or was it transferred as text?"
                )
        except zlib.error as error:
            raise InputError(
                f"{self.path}: it is damaged or truncated at or before frame {frame_index} of {self.frame_count}: "
                f"{error}."
            ) from error

    def read_images(self) -> Iterator[Pixels]:
        """Yield each frame in the MF orientation, to which PLUS's calibrations refer.

        Raises InputError if the pixel data is absent, truncated or damaged. A checksum error follows the last frame.
        """
        storage = self._storage
        if storage is None:
            raise InputError(f"{self.path} holds poses, and no frames.")
        shape = (self.height, self.width) if self._channel_count == 1 else (self.height, self.width, 3)
        column_step = 1 if storage.orientation[0] == "M" else -1
        row_step = 1 if storage.orientation[1] == "F" else -1
        try:
            with storage.path.open("rb") as file:
                file.seek(storage.offset)
                for block in self._read_frame_data(file, storage.is_compressed):
                    yield np.frombuffer(block, np.uint8).reshape(shape)[::row_step, ::column_step]
        except OSError as error:
            raise InputError(f"{self.path}: its pixel data, {storage.path.name}: {error.strerror}.") from error
