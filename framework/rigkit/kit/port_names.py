"""Helpers for components whose settings declare their ports."""

import re
from typing import Annotated

from pydantic import Field

import rigkit

PortName = Annotated[str, Field(pattern=r"^\w+$")]
ACTIVE_INPUT = rigkit.Input(rigkit.Flag, "While this is false, the policy is idle", optional=True)
"""The input `active`, by which a `handover` switches a policy on and off."""


def get_signal_type(name: str) -> type[rigkit.SignalType]:
    """Return the built-in signal type with the lower-case `name`, such as "wrench"."""
    signal_type: type[rigkit.SignalType] = getattr(rigkit, name.title())
    return signal_type


def make_port_name(text: str) -> str:
    """Derive a port name from the column or tensor name `text`: "Force (N)" gives "force_n"."""
    return "_".join(re.findall(r"\w+", text.lower())) or "value"
