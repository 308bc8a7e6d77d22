"""Compiles a recording's scenario with its devices and worlds replaced by classes that have only their ports.

No device's class is imported, so a replay needs neither its driver, nor its files, nor its secrets.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rigkit._core.compiler.compiler import Compiler
from rigkit._core.compiler.construction import find_class
from rigkit._core.compiler.plan import ExecutionPlan
from rigkit._core.contract.component import Actuator, Sensor, World
from rigkit._core.contract.errors import InputError
from rigkit._core.contract.joints import Joints
from rigkit._core.contract.ports import Input, Output
from rigkit._core.contract.signal_types import SIGNAL_TYPES, Data, to_json_value
from rigkit._core.plugins.registry import installed
from rigkit._core.recording.reader import Recording
from rigkit._core.scenario.overlays import RUN_KEYS, Overrides, parse_assignments, resolve_scenario

_ROLES = {"world": World, "sensor": Sensor, "actuator": Actuator}


class RecordedDevice:
    """Marks the classes that replace devices and worlds."""


def _create_device_class(name: str, manifest: dict[str, Any]) -> type:
    inputs = {}
    outputs = {}
    for signal, description in manifest["signals"].items():
        owner, _, port = signal.partition(".")
        if owner == name:
            # A third party's type is known only if a policy or analyzer imports it. Its nearest base will do.
            signal_type = next(
                (SIGNAL_TYPES[type_name] for type_name in description["types"] if type_name in SIGNAL_TYPES), Data
            )
            if "joint_units" in description:
                signal_type = Joints.with_names(description["fields"], description["joint_units"])
            port_options = {key: description[key] for key in ("doc", "unit", "frame", "event")}
            if description["applied"]:
                inputs[port.removeprefix("applied_")] = Input(signal_type, optional=True, **port_options)
            else:
                outputs[port] = Output(signal_type, vital=description["consumed"], **port_options)
    recorded = manifest["components"][name]
    members = dict.fromkeys(("advance", "read", "write", "stop"), lambda self: None)
    bases = (RecordedDevice, *(_ROLES[role] for role in recorded["roles"]))
    attributes = {"inputs": inputs, "outputs": outputs, "real": False, "waits": recorded["waits"]}
    return type("recorded", bases, members | attributes | {"notes": recorded["notes"]})


def _relocate_file(settings: Any, key: list[str], old_directory: str, new_directory: Path) -> None:
    """Look for a file that is gone where it would be had it moved together with the run's directory."""
    for step in key[:-1]:
        settings = settings[int(step) if isinstance(settings, list) else step]
    last_key = int(key[-1]) if isinstance(settings, list) else key[-1]
    if not Path(settings[last_key]).exists():
        with contextlib.suppress(ValueError):  # On Windows, another drive.
            moved_path = (new_directory / os.path.relpath(settings[last_key], old_directory)).resolve()
            settings[last_key] = str(moved_path) if moved_path.is_file() else settings[last_key]


def compile_replay_plan(recording: Recording, overrides: Overrides, classes: Iterable[type]) -> ExecutionPlan:
    manifest = recording.manifest
    scenario = to_json_value(manifest["scenario"])
    components = scenario["components"]
    devices = [
        name for name, description in manifest["components"].items() if set(description["roles"]) <= _ROLES.keys()
    ]
    # A run that was built from classes names them, and they are found again by those names.
    claims = installed().components.claims
    loaded = [info.target for providers in claims.values() for _, info in providers if isinstance(info.target, type)]
    by_name = {cls.__name__: cls for cls in [*loaded, *classes]}
    for component in components.values():
        if component["use"] not in claims:
            component["use"] = by_name.get(component["use"], component["use"])
    changes = parse_assignments(overrides)
    for path, _, origin in changes:
        if path[0] in devices or (path[0] in RUN_KEYS and path != ["seed"] and len(path) == 1):
            raise InputError(f"{origin}: {path[0]} is as recorded. A replay can change only policies and analyzers.")
    changed_uses = [
        value.get("use") if isinstance(value, dict) else value
        for path, value, _ in changes
        if path[1:] in ([], ["use"])
    ]
    for use in [*changed_uses, *(components[name]["use"] for name in components if name not in devices)]:
        with contextlib.suppress(InputError):  # The compiler reports it.
            find_class(use)
    for name, description in manifest["components"].items():
        if name in devices:
            retained = {key: value for key, value in components[name].items() if key == "max_age"}
            components[name] = {"use": _create_device_class(name, manifest), "rate": description["rate"], **retained}
        else:
            for key in description["sha256"]:
                _relocate_file(components[name], key.split("."), manifest["folder"], recording.path.parent)
    # Limits are not enforced, but force control does not compile without its own.
    device_outputs = {name: components[name]["use"].outputs for name in devices}
    scenario["limits"] = [
        {"signal": limit["signal"], limit["measure"]: limit["bound"]}
        for limit in manifest["limits"]
        for owner, _, port in [limit["signal"].partition(".")]
        if port not in device_outputs.get(owner, {}) or limit["measure"] in device_outputs[owner][port].type.measures
    ]
    try:
        # The static checks are skipped: a replay enforces no limit and drives no device, and must accept a recording
        # of a scenario that only an earlier version compiled.
        compiler = Compiler(resolve_scenario(scenario, (), overrides))
        compiler.scenario.name = manifest["name"]
        compiler.construct_components()
        compiler.connect_components()
        return compiler.create_plan()
    except InputError as error:
        raise InputError(
            f"{recording.path.parent} cannot be replayed:\n{error}\n"
            "Load a component's file with --plugin (`classes` in Python), or change a setting with --set."
        ) from error
