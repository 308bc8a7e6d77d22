"""Runs independent jobs on every core, or on a Dask cluster."""

from rigkit.kit.pool.jobs import CrashedJob, Pool, map_jobs
from rigkit.kit.pool.local import count_cores
from rigkit.kit.pool.plugins import add_plugins
from rigkit.kit.pool.snapshots import FileSelection

__all__ = ["CrashedJob", "FileSelection", "Pool", "add_plugins", "count_cores", "map_jobs"]
