"""Checks for optional libraries, and reports how to install a missing one."""

import platform
from importlib.util import find_spec

from rigkit import InputError


def require_extra(extra: str, *modules: str, wheels: str = "") -> None:
    """Raise InputError unless `modules`, which rigkit's optional dependency group `extra` installs, can be imported.

    `wheels` names the platforms for which the extra installs them, if it does not on all.
    """
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        host = f"Python {platform.python_version()} on {platform.machine()} {platform.system()}"
        restriction = f"\n  The extra installs it only for {wheels}. This is {host}." if wheels else ""
        # Install by path: the name "rigkit" on a package index would be someone else's package.
        raise InputError(
            f'{missing[0]} is not installed. In your clone of rigkit, run: pip install ".[{extra}]"{restriction}'
        )
