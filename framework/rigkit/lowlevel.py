"""The core's building blocks for plugin commands, tools and drivers. Each is imported on first use."""

from rigkit import _core

__all__ = _core.__all__


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(_core, name))
