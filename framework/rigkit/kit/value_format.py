"""Formats the value of any sample as one short line."""

import json

import numpy as np


def escape_control_characters(text: str) -> str:
    """Replace the unprintable characters of `text` with escape sequences, so that a terminal does not execute them."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_brief(value: object, max_length: int = 80, unit: str | None = None) -> str:
    """Format `value`, truncated to `max_length` characters. Numbers are followed by `unit`; an image gives its size."""
    if value is None:
        return "-"
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return f"{value.shape[1]} x {value.shape[0]} pixels"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.ndarray):
        numbers = ", ".join(f"{number:.3g}" for number in np.atleast_1d(value)[:max_length])
        text = f"{f'[{numbers}]' if np.ndim(value) else numbers} {unit if unit and unit != '1' else ''}".rstrip()
    else:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return escape_control_characters(text if len(text) <= max_length else f"{text[: max_length - 3]}...")
