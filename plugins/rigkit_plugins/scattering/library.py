"""Random scenes and their fields, which initialize Gauss-Newton. They are generated on demand and cached on disk."""

import contextlib
import hashlib
import os
import zipfile
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from rigkit import Array, InputError
from rigkit.kit.directories import open_atomic
from rigkit_devices.scattering.arrays import ComplexArray
from rigkit_plugins.scattering.fitter import Fitter
from rigkit_plugins.scattering.problem import Problem

_CACHE_VERSION = 1
_SCENE_COUNTS = {1: 8_000, 2: 50_000, 3: 30_000, 4: 20_000}
_MAX_VALUES = 64
_MAX_SOURCES = 4
_MAX_CACHED_LIBRARIES = 24
"""Each takes up to 30 MB on disk."""


def sample_scenes(problem: Problem, count: int, size: int, rng: np.random.Generator) -> Array:
    """Return up to `size` scenes of `count` disjoint discs. Raises InputError if the discs do not fit."""
    scenes = np.empty((0, count, 3))
    for _ in range(200):
        centres = problem.extent * np.sqrt(rng.random((size, count))) * np.exp(2j * np.pi * rng.random((size, count)))
        radii = rng.uniform(*problem.radii, (size, count))
        i, j = np.triu_indices(count, 1)
        is_disjoint = (np.abs(centres[:, i] - centres[:, j]) > 1.02 * (radii[:, i] + radii[:, j])).all(axis=1)
        scenes = np.concatenate([scenes, np.stack([centres.real, centres.imag, radii], axis=-1)[is_disjoint]])
        if len(scenes) >= size:
            break
    if not len(scenes):
        raise InputError(f"{count} discs of radius {problem.radii[0]:g} do not fit within {problem.extent:g}.")
    return scenes[:size]


def _get_cache_path(problem: Problem, count: int) -> Path:
    layout = problem.layout
    key = [_CACHE_VERSION, count, problem.radii, problem.extent, problem.material_code, f"{layout.k:.6g}"]
    key += [
        layout.source_distance,
        layout.receiver_distance,
        (np.round([layout.angles, layout.incidences], 3) + 0).tolist(),
    ]
    directory = Path(os.environ.get("RIGKIT_CACHE") or platformdirs.user_cache_dir("rigkit"), "scattering")
    return directory / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.npz"


def _load_or_generate(problem: Problem, count: int) -> tuple[Array, NDArray[np.complex64]]:
    """Return scenes and their fields. If the cache cannot be read or written, they are generated each time."""
    path = _get_cache_path(problem, count)
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        saved = np.load(file)
        arrays = saved["scenes"], saved["fields"]
        os.utime(path)
        return arrays
    scenes = sample_scenes(problem, count, _SCENE_COUNTS[count], np.random.default_rng(count))
    fields = Fitter(problem, count).compute_fields(scenes).astype(np.complex64)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            np.savez(file, scenes=scenes, fields=fields)
        # The cache directory may be one that also holds the user's files.
        cached_paths = path.parent.glob("[0-9a-f]" * len(path.stem) + ".npz")
        for old_path in sorted(cached_paths, key=lambda cached_path: cached_path.stat().st_mtime)[
            :-_MAX_CACHED_LIBRARIES
        ]:
            old_path.unlink()
    return scenes, fields


class Library:
    """Random scenes of `count` discs for `problem`, searchable by their fields."""

    def __init__(self, problem: Problem, count: int) -> None:
        subsampled, self._rows = problem.subsample_values(_MAX_VALUES, _MAX_SOURCES)
        self.scenes, self._fields = _load_or_generate(subsampled, count)
        self._powers = np.square(self._fields.view(np.float32)).sum(axis=1)

    def find_nearest(self, values: ComplexArray, scene_count: int, ignore_gain: bool) -> Array:
        """Return the `scene_count` scenes whose fields are nearest to `values`, nearest first."""
        target = values[self._rows].astype(np.complex64)
        if ignore_gain:
            misfits = -(np.abs(self._fields @ target.conj()) ** 2) / self._powers
        else:
            misfits = self._powers - self._fields.view(np.float32) @ (2 * target.view(np.float32))
        best = np.argpartition(misfits, min(scene_count, len(misfits) - 1))[:scene_count]
        return np.asarray(self.scenes[best[misfits[best].argsort()]])
