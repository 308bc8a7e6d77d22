"""Aligns rows of text for a terminal."""

from collections.abc import Sequence


def format_columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Return `rows` as lines that start with `indent`. Each column is padded to its widest cell, at most 40."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join((indent + line).rstrip() for line in lines)
