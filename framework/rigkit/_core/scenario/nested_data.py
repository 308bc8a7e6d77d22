"""Traverses nested dicts and lists."""

from collections.abc import Callable
from typing import Any

type KeyPath = tuple[str | int, ...]


def map_leaves(value: object, convert: Callable[[object, KeyPath], object], path: KeyPath = ()) -> Any:
    """Return a copy of `value` in which `convert(leaf, path)` replaces each leaf."""
    if isinstance(value, dict):
        return {key: map_leaves(item, convert, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, convert, (*path, index)) for index, item in enumerate(value)]
    return convert(value, path)
