"""Shared by the commands that need an operator at the rig: finding its components, and reading their signals."""

import numpy as np

import rigkit
from rigkit import Array, Fault, InputError

_SAMPLE_TIMEOUT = 2.0
"""How long `listen` waits beyond its duration for the first two samples, s."""


def find_component_name(plan: rigkit.Plan, component_class: type, description: str) -> str:
    """Return the name of the only `component_class` in `plan`.

    Raises InputError, which names it by `description`, if there is none or more than one.
    """
    matches = [name for name, spec in plan.parts.items() if isinstance(spec.component, component_class)]
    if len(matches) != 1:
        raise InputError(f"{plan.name} must have one {description}, and has {len(matches)}.")
    return matches[0]


def require_real_device(plan: rigkit.Plan) -> None:
    """Raise InputError unless `plan` has a real or emulated device."""
    if not plan.live:
        raise InputError(f"{plan.name} has no real device, which this command needs. Is a --profile missing?")


def listen(monitor: rigkit.Monitor, signal: str, duration: float) -> Array:
    """Return the samples of `signal` over the next `duration` seconds, one per row, and at least two.

    Raises Fault if a device has failed, or if the samples do not arrive.
    """
    monitor.step()
    start_time = monitor.now
    rows: list[Array] = []
    while not monitor.failures:
        if monitor.now >= start_time + duration + (0 if len(rows) > 1 else _SAMPLE_TIMEOUT):
            break
        sample = monitor.step().get(signal)
        if sample is not None and sample.stamp >= start_time:
            rows.append(sample.value)
    if monitor.failures or len(rows) < 2:
        timeout_message = f"{signal} gave fewer than two samples in {duration + _SAMPLE_TIMEOUT:g} s"
        raise Fault("\n".join(monitor.failures.values()) or timeout_message)
    return np.array(rows)
