"""Normalises the names in label files, so that spellings that look identical compare equal."""

import unicodedata


def normalize_name(name: str) -> str:
    """Return `name` in NFC and lower case, with single spaces and no control characters."""
    words = ("".join(filter(str.isprintable, word)) for word in name.split())
    return unicodedata.normalize("NFC", " ".join(filter(None, words)).casefold())
