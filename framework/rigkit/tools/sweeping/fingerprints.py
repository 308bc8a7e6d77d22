"""Hashes everything that decides a combination's results, apart from the seed."""

import hashlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import rigkit
from rigkit.kit.pool.snapshots import SnapshotStore, list_files
from rigkit.tools.sweeping.grid import GridPoint, SweepConfig
from rigkit.tools.sweeping.pinning import PinnedPlan, describe_experiment


def _hash_fields(config: SweepConfig, point: GridPoint, digests: Iterable[str], scenario: object) -> str:
    fields = (version("rigkit"), config[1:], sorted(point.items()), sorted(digests), scenario)
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:24]


def compute_fingerprint(config: SweepConfig, point: GridPoint, pinned: PinnedPlan, store: SnapshotStore) -> str:
    """Return the fingerprint of `point`, whose plan is `pinned` and whose files `store` holds."""
    paths = [*pinned.paths, *rigkit.installed().files]
    digests = [store.snapshots[path].digest for path in paths if path in store.snapshots]
    return _hash_fields(config, point, digests, describe_experiment(pinned, store))


def _get_format_1_digest(path: Path, store: SnapshotStore) -> str:
    snapshot = store.snapshots.get(path)
    if snapshot is not None and snapshot.root == path and "." in snapshot.digests:
        return snapshot.digest
    files = list_files(path, store.output_directory)
    return repr(sorted((str(file.relative_to(path)), file.stat().st_size) for file in files))


def compute_format_1_fingerprint(config: SweepConfig, point: GridPoint, paths: set[Path], store: SnapshotStore) -> str:
    """Return the fingerprint that a run log of format 1 has for `point`, whose scenario names `paths`.

    It covers neither variables nor the contents of the files in a directory.
    """
    digests = [_get_format_1_digest(path, store) for path in [*paths, *rigkit.installed().files]]
    scenario = None if isinstance(config.scenario, str) else config.load_plan(point, 0).resolved
    return _hash_fields(config, point, digests, scenario)
