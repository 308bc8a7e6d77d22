"""Asks the operator before real actuators move."""

import sys

from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.contract.errors import InputError


def confirm_motion(plan: ExecutionPlan) -> None:
    """Ask on the terminal whether the real actuators of `plan` may move. Raises InputError unless the answer is yes."""
    notice = f"This run moves real hardware: {', '.join(plan.real_actuators)}."
    if sys.stdin is None or not sys.stdin.isatty():
        raise InputError(f"{notice} There is no terminal to confirm on, so pass --yes (yes=True in Python).")
    print(f"{notice} Is the area clear, and an emergency stop in reach? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Not confirmed. Nothing was opened.")
