"""Loads the command's plugin files in a worker process."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import rigkit


def add_plugins(files: Sequence[Path]) -> None:
    """In another process, add the `files` that `rigkit.installed().files` lists in the command's process."""
    for file in files:
        if file not in rigkit.installed().files:
            rigkit.add_plugin(file)


def activate_plugins(locations: Mapping[Path, Path]) -> None:
    """Load each plugin file from its location, which is a copy if the original is missing or has been edited."""
    files = [location.resolve() for location in locations.values()]
    if not set(rigkit.installed().files).isdisjoint(path for path, location in locations.items() if location != path):
        rigkit.installed.cache_clear()  # An original and its copy would claim the same component names.
    # A copy still imports the modules beside its original.
    sys.path += {str(path.parent) for path in locations} - set(sys.path)
    add_plugins(files)
