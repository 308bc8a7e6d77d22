"""Builds a recording's manifest: the metadata needed to decode its messages and to replay them."""

import contextlib
import inspect
import platform
from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from math import inf
from pathlib import Path
from typing import Any

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan, Limit, Signal
from rigkit._core.contract.component import get_role_names
from rigkit._core.contract.errors import format_error
from rigkit._core.contract.joints import JOINT_UNITS, Joints
from rigkit._core.contract.signal_types import SignalType, to_json_value
from rigkit._core.faults.fault_injection import InjectedFault
from rigkit._core.plugins.registry import installed
from rigkit._core.recording.reader import EVENTS_SIGNAL, FORMAT, TICKS_SIGNAL
from rigkit._core.system.file_digest import compute_file_digest


def get_versions() -> dict[str, str]:
    """Return the versions of Python, rigkit and NumPy by name."""
    return {"python": platform.python_version()} | {name: version(name) for name in ("rigkit", "numpy")}


def describe_component(
    spec: ComponentSpec, plan: ExecutionPlan, realtime: bool, is_emulated: bool = False
) -> dict[str, Any]:
    """Return the manifest entry of the component `spec` of `plan`. `realtime` means that it runs on wall time."""
    component_index = installed().components
    component = spec.component
    source_hash = None
    with contextlib.suppress(OSError, TypeError):  # A class from a notebook has no file.
        source_hash = compute_file_digest(Path(inspect.getfile(type(component))))
    try:
        solids = to_json_value(component.solids())
    except Exception as error:
        solids = []
        component.warn(f"it cannot be drawn: {format_error(error)}")
    return {
        "plugin": component_index.get_plugin_name(spec.use) if spec.use in component_index.claims else None,
        "roles": get_role_names(type(component)),
        "real": component.real,
        "emulated": is_emulated,
        "rate": spec.rate,
        "waits": getattr(component, "waits", False),
        "worker": realtime and spec.runs_in_worker and not spec.is_substitute,
        "seed": spec.derive_seed(plan.seed),
        "sha256": spec.validated.compute_file_digests(),
        "source_sha256": source_hash,
        "notes": plan.secrets.redact(to_json_value(component.notes)),
        "solids": solids,
    }


def _list_signal_types(signal: Signal) -> list[type[SignalType]]:
    """Return the type of `signal` and its bases, the most specific first."""
    return [cls for cls in signal.port.type.__mro__ if issubclass(cls, SignalType) and cls is not SignalType]


def _describe_plot_groups(groups: Sequence[Sequence[str]], unit: str | None) -> list[dict[str, object]]:
    """Return the fields and unit of each of `groups`. `unit` lists one for each, with commas, or applies to all."""
    units = (unit or "").split(", ")
    return [
        {"fields": list(fields), "unit": units[index] if len(units) == len(groups) else unit or ""}
        for index, fields in enumerate(groups)
    ]


def _describe_limit(limit: Limit, signal: Signal) -> dict[str, object]:
    function = signal.port.type.measures[limit.name].of
    # An inherited measure can be plotted through the base that defines it, without the subclass's code.
    defining_type = next(
        cls
        for cls in reversed(_list_signal_types(signal))
        if getattr(cls.measures.get(limit.name), "of", None) is function
    )
    return {
        "signal": limit.signal,
        "measure": limit.name,
        "bound": limit.bound,
        "unit": limit.unit,
        "defined_by": defining_type.registered_name,
    }


def _find_recorded_type(signal: Signal, plan: ExecutionPlan) -> type[SignalType]:
    """Return the type of `signal`. Unnamed joints take that of the named inputs that they feed, if those agree."""
    if signal.required_length is None or signal.port.type is not Joints:
        return signal.port.type
    input_types = {
        spec.component.inputs[name].type
        for spec in plan.parts.values()
        for name, wire in spec.wires.items()
        if wire.signal == signal.name
    }
    named_types = [cls for cls in input_types if issubclass(cls, Joints) and cls.joint_units]
    return named_types[0] if len(named_types) == 1 else Joints


def _describe_signal(signal: Signal, plan: ExecutionPlan) -> dict[str, object]:
    port = replace(signal.port, type=_find_recorded_type(signal, plan))
    joint_units = port.type.joint_units if issubclass(port.type, Joints) else ()
    group_units = ", ".join(unit for unit in JOINT_UNITS if unit in joint_units) or port.unit
    return {
        "type": port.type.name,
        "types": list(dict.fromkeys(cls.registered_name for cls in _list_signal_types(signal))),
        "message": port.type.message,
        "fields": getattr(port.type, "fields", ()),
        "plot_groups": _describe_plot_groups(getattr(port.type, "plot_groups", ()), group_units),
        **({"joint_units": joint_units} if joint_units else {}),
        "unit": port.unit,
        "frame": port.frame,
        "doc": plan.secrets.redact(port.doc),
        "event": port.event,
        "truth": signal.truth,
        "applied": signal.is_applied,
        "consumed": signal.is_consumed,
        "max_age": None if signal.max_age == inf else signal.max_age,
    }


def create_manifest(
    plan: ExecutionPlan,
    output_directory: Path,
    realtime: bool,
    faults: list[InjectedFault],
    emulated: Container[str] = (),
) -> dict[str, Any]:
    """Return the manifest of a run of `plan` in `output_directory`. `emulated` names the emulated components."""
    signals = {name: _describe_signal(signal, plan) for name, signal in plan.signals.items()}
    internal_signal: dict[str, object] = {"frame": None, "consumed": False, "unit": None}
    signals[EVENTS_SIGNAL] = internal_signal | {"message": "json"}
    if realtime:
        signals[TICKS_SIGNAL] = internal_signal | {"message": "scalar"}
    return {
        "format": FORMAT,
        "name": plan.name,
        "folder": plan.secrets.redact(str(output_directory.absolute())),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "clock": "wall" if realtime else "virtual",
        "scenario": plan.resolved,
        "faults": [list(fault) for fault in faults],  # The writer would import pydantic to unpickle their class.
        "versions": get_versions(),
        "components": {
            name: describe_component(spec, plan, realtime, name in emulated) for name, spec in plan.parts.items()
        },
        "signals": signals,
        "limits": [_describe_limit(limit, plan.signals[limit.signal]) for limit in plan.limits],
    }
