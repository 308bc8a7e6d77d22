"""Compiles scenarios from the snapshots of a sweep's files, and turns a plan into a scenario that stands alone."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

import rigkit
from rigkit.kit.pool.snapshots import FileSelection, SnapshotStore

_HIDDEN = "<hidden>"
"""What a stored scenario has in place of a literal password."""


class PinnedPlan(NamedTuple):
    plan: rigkit.Plan
    paths: set[Path]
    """The files and directories that the scenario names, itself included."""
    locations: dict[Path, Path]
    """Where the plan reads each of them."""


def _capture_paths(store: SnapshotStore, mapping: rigkit.lowlevel.PathMapping, paths: Iterable[Path]) -> None:
    for path in paths:
        selectors = mapping.selectors.get(path, [])
        if not selectors:
            store.capture_input(path)
        elif path not in store.snapshots:
            files = []
            with contextlib.suppress(rigkit.InputError):  # The component reports it when it opens.
                files = [file for select_files in selectors for file in select_files()]
            store.capture_input(FileSelection(path, files))


def load_pinned(store: SnapshotStore, load_plan: Callable[[], rigkit.Plan], paths: Iterable[Path] = ()) -> PinnedPlan:
    """Call `load_plan` so that it reads each file as `store` has it, and add the files that are new to `store`.

    `paths` are the files that it is expected to read. It is called again if it reads another, or if one is edited
    meanwhile. Raises InputError.
    """
    expected_paths = set(paths)
    while True:
        locations = store.locate_inputs(expected_paths)
        copies = {path: location for path, location in locations.items() if location != path}
        try:
            with rigkit.lowlevel.PathMapping(copies=copies) as mapping:
                plan = load_plan()
        except rigkit.InputError:
            if store.is_current(locations):
                raise
            continue
        new_paths = mapping.input_paths - expected_paths
        _capture_paths(store, mapping, new_paths)
        if not new_paths and store.is_current(locations):
            return PinnedPlan(
                plan, mapping.input_paths, {path: locations[path] for path in mapping.input_paths & locations.keys()}
            )
        expected_paths |= new_paths


def _get_child(container: Any, key: str | int) -> Any:
    try:
        return getattr(container, str(key)) if isinstance(container, pydantic.BaseModel) else container[key]
    except LookupError, AttributeError, TypeError:
        return None


type ValueConverter = Callable[[Any, Any, Any], Any]
"""Takes a setting's stored, raw and validated values."""


def _map_settings(convert: ValueConverter, stored: Any, raw: Any, validated: Any) -> Any:
    def map_child(key: str | int) -> Any:
        return _map_settings(convert, stored[key], _get_child(raw, key), _get_child(validated, key))

    if isinstance(stored, dict):
        return {key: map_child(key) for key in stored}
    if isinstance(stored, list):
        return [map_child(index) for index in range(len(stored))]
    return convert(stored, raw, validated)


def _build_scenario(plan: rigkit.Plan, seed: int, convert: ValueConverter) -> dict[str, object]:
    """Return `plan.resolved` for `seed`, with `convert` applied to each setting."""
    components = {}
    for name, resolved_config in plan.resolved["components"].items():
        spec = plan.parts[name]
        validated = spec.validated if spec.redraw is None else spec.redraw(seed)
        stored_settings = validated.get_stored_settings(plan.secrets)
        settings = _map_settings(convert, stored_settings, spec.raw_config, validated.settings)
        # From Python, `use` may be a class and a setting any object, which `resolved` has only as text.
        components[name] = resolved_config | settings | {"use": spec.raw_config["use"]}
    return plan.resolved | {"seed": seed, "components": components}


def _get_original_path(validated: object, locations: Mapping[Path, Path]) -> Path | None:
    """Return the path that the user named, if the setting with the value `validated` is a path."""
    value = validated.get_secret_value() if isinstance(validated, pydantic.Secret) else validated
    if not isinstance(value, Path):
        return None
    return next((path for path, location in locations.items() if location == value), value)


def build_run_scenario(pinned: PinnedPlan, seed: int) -> tuple[dict[str, object], set[Path]]:
    """Return the scenario of the run with `seed` for a worker, and the paths that its random components name.

    The scenario has no `extends`, unused profile or overridden value, and so none of their passwords. It has the
    values of all variables but the private ones. Raises InputError if a random setting is invalid for `seed`.
    """

    def reveal_value(stored: Any, raw: Any, validated: Any) -> Any:
        value: object = _get_original_path(validated, pinned.locations)
        if value is None:
            if not (isinstance(stored, str) and _HIDDEN in stored):
                return stored
            if isinstance(raw, str):
                return raw
            value = validated.get_secret_value() if isinstance(validated, pydantic.SecretStr) else validated
        return str(value).replace("${", "$${")

    with rigkit.lowlevel.PathMapping(copies=pinned.locations) as mapping:
        return _build_scenario(pinned.plan, seed, reveal_value), mapping.input_paths


def describe_experiment(pinned: PinnedPlan, store: SnapshotStore) -> dict[str, object]:
    """Return the scenario for seed 0 with the digest of each file in place of its path, and all variables expanded.

    Only a variable in a password setting is left as `${NAME}`, so that a new password is not a new experiment.
    """

    def describe_value(stored: Any, raw: Any, validated: Any) -> Any:
        path = _get_original_path(validated, pinned.locations)
        if path is not None:
            return (store.snapshots[path].digest, path.name.partition("#")[2]) if path in store.snapshots else path.name
        if isinstance(validated, pydantic.SecretStr):
            return stored
        is_private_variable = isinstance(stored, str) and "${" in stored
        return str(validated) if is_private_variable else stored

    # The scenario has only one draw of a random setting, whose other choices may be variables.
    random_settings = {
        name: [os.path.expandvars(repr(value)) for value in spec.raw_config.values() if isinstance(value, dict | list)]
        for name, spec in pinned.plan.parts.items()
        if spec.redraw is not None
    }
    with rigkit.lowlevel.PathMapping(copies=pinned.locations):
        return _build_scenario(pinned.plan, 0, describe_value) | {"random_settings": random_settings}
