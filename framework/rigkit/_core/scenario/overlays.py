"""Merges a scenario's files, profiles and `--set` values."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.plugins.registry import installed
from rigkit._core.scenario import yaml_loader
from rigkit._core.scenario.secrets import truncate_option
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin
from rigkit._core.system.path_mapping import find_file

type ScenarioSource = str | os.PathLike[str] | Mapping[str, object]
type Overrides = Mapping[str, object] | Iterable[str | Mapping[str, object]]

RESERVED_KEYS = ("use", "rate", "inputs", "world", "max_age")
RUN_KEYS = ("version", "rate", "duration", "seed", "settle")
MAX_EXTENDS_DEPTH = 16
_SECTION_FORMS = {
    "components": "{NAME: {use: PLUGIN}}",
    "limits": "[{signal: COMPONENT.PORT, force: 15}]",
    "profiles": "{PROFILE: {COMPONENT: {SETTING: VALUE}}}",
}
_TOP_LEVEL_KEYS = (*RUN_KEYS, "extends", *_SECTION_FORMS)


@dataclass
class Scenario:
    """A scenario before compilation, with the errors found so far."""

    name: str
    run: LocatedDict
    """The values of RUN_KEYS."""
    components: LocatedDict
    limits: list[LocatedDict] = field(default_factory=list)
    profiles: dict[str, list[LocatedDict]] = field(default_factory=dict)
    removed: dict[str, Origin] = field(default_factory=dict)
    previous_configs: dict[str, list[LocatedDict]] = field(default_factory=dict)
    """The configurations that each name had before it was removed or its `use` changed."""
    changes_after_removal: list[tuple[str, Origin]] = field(default_factory=list)
    """Changes to a removed component, which are errors unless it is restored."""
    errors: list[str] = field(default_factory=list)

    def add_error(self, origin: Origin, message: str) -> None:
        self.errors.append(f"{origin}: {message}")

    def apply_overlay(self, changes: LocatedDict) -> None:
        """Add, change or remove each component that `changes` names."""
        for name, change in changes.items():
            origin = changes.origins[name]
            config = self.components.get(name)
            has_use = isinstance(change, LocatedDict) and "use" in change
            if change is None and config is not None:
                self.previous_configs.setdefault(name, []).append(self.components.pop(name))
                self.removed[name] = origin
            elif name in self.removed and not has_use:
                if change is not None:
                    self.changes_after_removal.append((name, origin))
                if isinstance(change, LocatedDict):
                    self.previous_configs[name][-1] = merge_config(self.previous_configs[name][-1], change)
            elif config is not None and isinstance(change, LocatedDict):
                self.components[name] = merge_config(config, change)
                if self.components[name]["use"] != config["use"]:
                    self.previous_configs.setdefault(name, []).append(config)
            elif has_use:
                self.components.put(name, change, origin)
                self.removed.pop(name, None)
            elif config is not None:
                self.add_error(origin, f'"{name}" takes a mapping of settings, or null to remove it.')
            else:
                message = f'The component "{name}" needs a `use`, as in `{name}: {{use: PLUGIN}}`.'
                if self.components:
                    message += f"\n  Or is it a change to another? {format_suggestion(name, self.components)}"
                self.add_error(origin, message)

    def apply_assignment(self, path: list[str], value: object, origin: Origin) -> None:
        """Set the run setting, component or component setting at `path` to `value`."""
        name = path[0]
        if name in RUN_KEYS and len(path) == 1:
            self.run.put(name, value, origin)
        elif name in self.components or name in self.removed or len(path) == 1 or path[1] == "use":
            if len(path) > 1:
                config = self.previous_configs[name][-1] if name in self.removed else self.components.get(name, {})
                change = set_entry(None, [path[1]], config.get(path[1]), origin)
                value = set_entry(change, path[1:], value, origin)
            self.apply_overlay(set_entry(None, [name], value, origin))
        else:
            self.add_error(origin, f'There is no component "{name}". {format_suggestion(name, self.components)}')


def select_keys(config: LocatedDict, keys: Iterable[str]) -> LocatedDict:
    result = LocatedDict(config.origin)
    for key in keys:
        result.put(key, config[key], config.origins[key])
    return result


def merge_config(config: LocatedDict, change: LocatedDict) -> LocatedDict:
    """Return a component's `config` with `change` applied. A new `use` drops its settings and `world`."""
    result = config.clone()
    if change.get("use", config["use"]) != config["use"]:
        retained = select_keys(config, config.keys() & {"rate", "inputs", "max_age"})
        result = LocatedDict(change.origin).update_from(retained)
    result.update_from(change)
    if isinstance(config.get("inputs"), LocatedDict) and isinstance(change.get("inputs"), LocatedDict):
        result["inputs"] = config["inputs"].clone().update_from(change["inputs"])
    return result


def set_entry(mapping: object, path: list[str], value: object, origin: Origin) -> LocatedDict:
    """Return a copy of `mapping` with `value` at `path`. Anything but a LocatedDict counts as empty."""
    result = mapping.clone() if isinstance(mapping, LocatedDict) else LocatedDict(origin)
    key, *rest = path
    result.put(key, set_entry(result.get(key), rest, value, origin) if rest else value, origin)
    return result


def parse_assignments(overrides: Overrides) -> list[tuple[list[str], object, Origin]]:
    """Return the path, value and origin of each entry in mappings by dotted key, or in "KEY=YAML" strings."""
    if isinstance(overrides, Mapping):
        return [
            (key.split("."), yaml_loader.convert_to_located(value, Origin(key)), Origin(key))
            for key, value in overrides.items()
        ]
    assignments = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        if not isinstance(override, str):
            assignments += parse_assignments(override)
            continue
        key, separator, value = map(str.strip, override.partition("="))
        origin = Origin(f"--set {truncate_option(key)}")
        if not (separator and value and ":" not in key and all(key.split("."))):
            raise InputError(f"{origin}: expected NAME=VALUE, as in --set control.force=8.")
        assignments.append((key.split("."), yaml_loader.parse_yaml(value, origin), origin))
    return assignments


def find_scenario_file(source: str | os.PathLike[str], directory: Path = Path()) -> Path:
    """Return the file `source` in `directory`, or else that of the installed scenario. Raises InputError."""
    path = directory / source
    if os.path.isfile(find_file(path, note=False)):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        return path
    if path.suffix or path.name != str(source):
        raise InputError(f"{path}: there is no such scenario file.")
    return installed().scenarios[str(source)].path


def _load_document(document: object, origin: Origin, extends_chain: tuple[Path, ...]) -> Scenario:
    """Return the scenario that `document` extends, with `document` applied to it."""
    if not isinstance(document, LocatedDict):
        raise InputError(f"{origin}: a scenario is a mapping with `components`. `rigkit init` writes one.")
    if document.get("extends") is None:
        scenario = Scenario("", LocatedDict(origin), LocatedDict(origin))
    else:
        try:
            path = find_scenario_file(str(document["extends"]), origin.directory)
            if path.resolve() in extends_chain:
                raise InputError(f"`extends` forms a cycle, with {path} extending itself.")
            if len(extends_chain) > MAX_EXTENDS_DEPTH:
                raise InputError(f"`extends` goes deeper than the limit of {MAX_EXTENDS_DEPTH} files.")
        except InputError as error:
            raise InputError(f"{document.get_origin('extends')}: {error}") from error
        scenario = _load_file(path, extends_chain)

    for key, value in document.items():
        key_origin = document.origins[key]
        if key in RUN_KEYS:
            scenario.run.put(key, value, key_origin)
        elif key not in _TOP_LEVEL_KEYS:
            scenario.add_error(key_origin, f'A scenario has no key "{key}". {format_suggestion(key, _TOP_LEVEL_KEYS)}')
        elif value is None or key == "extends":
            continue
        elif key == "components" and isinstance(value, LocatedDict):
            scenario.apply_overlay(value)
        elif key == "limits" and isinstance(value, list) and all(isinstance(entry, LocatedDict) for entry in value):
            scenario.limits += value
        elif (
            key == "profiles"
            and isinstance(value, LocatedDict)
            and all(isinstance(changes, LocatedDict | None) for changes in value.values())
        ):
            for name, changes in value.items():
                scenario.profiles.setdefault(name, []).append(changes)
                if changes is None:
                    del scenario.profiles[name]
        else:
            scenario.add_error(key_origin, f"`{key}` must have the form {_SECTION_FORMS[key]}.")
    return scenario


def _load_file(path: Path, extends_chain: tuple[Path, ...] = ()) -> Scenario:
    origin = Origin(str(path), 1, path.parent)
    scenario = _load_document(yaml_loader.read_yaml(path), origin, (*extends_chain, path.resolve()))
    scenario.name = path.stem
    return scenario


def resolve_scenario(source: ScenarioSource, profiles: Iterable[str], overrides: Overrides) -> Scenario:
    """Return the scenario `source` after applying `extends`, then each of `profiles`, then `overrides`."""
    if isinstance(source, Mapping):
        origin = Origin("scenario")
        scenario = _load_document(yaml_loader.convert_to_located(source, origin), origin, ())
        scenario.name = "scenario"
    else:
        scenario = _load_file(find_scenario_file(source))
    for profile in [profiles] if isinstance(profiles, str) else profiles:
        if profile not in scenario.profiles:
            message = f'{scenario.name} has no profile "{profile}". {format_suggestion(profile, scenario.profiles)}'
            scenario.add_error(Origin(f"--profile {profile}"), message)
        for changes in scenario.profiles.get(profile, []):
            if "duration" in changes and "duration" not in scenario.components:
                scenario.run.update_from(select_keys(changes, ["duration"]))
                changes = select_keys(changes, [name for name in changes if name != "duration"])
            scenario.apply_overlay(changes)
    for path, value, origin in parse_assignments(overrides):
        scenario.apply_assignment(path, value, origin)
    return scenario
