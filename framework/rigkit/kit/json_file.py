"""Parses JSON that may have been edited by hand."""

import json
from collections import Counter
from typing import Any


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        duplicate_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'the key "{duplicate_key[:40]}" is given twice')
    return members


def parse_json(data: bytes) -> Any:
    """Parse `data`. Raises ValueError for invalid JSON, and for a duplicate key, which `json` accepts silently."""
    return json.loads(data, object_pairs_hook=_reject_duplicate_keys)
