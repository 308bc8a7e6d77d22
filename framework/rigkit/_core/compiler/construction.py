"""Constructs a component from a plugin's name and settings, and checks it against the contract."""

import inspect
from typing import Any

from rigkit._core.contract.component import (
    CONTEXT_PARAMETERS,
    ROLE_METHODS,
    Component,
    Sensor,
    Settings,
    World,
    get_parameter_names,
)
from rigkit._core.contract.errors import InputError, ScenarioError, format_error, format_suggestion
from rigkit._core.plugins.registry import installed
from rigkit._core.scenario.overlays import RESERVED_KEYS, Overrides, parse_assignments, set_entry
from rigkit._core.scenario.secrets import Secrets
from rigkit._core.scenario.validation import ValidatedSettings, validate_settings
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin


def format_use(use: object) -> str:
    return use.__name__ if isinstance(use, type) else str(use)


def find_class(use: object) -> type[Component]:
    """Return the class for `use`, a plugin's name or a class. Raises InputError unless it is a valid component."""
    cls: type[Component] = use if isinstance(use, type) else installed().components.load(str(use))
    if not ROLE_METHODS.keys() & getattr(cls, "__mro__", ()):
        raise InputError(f"{format_use(use)} is not a Sensor, Actuator, Policy, Analyzer or World.")
    if inspect.isabstract(cls):
        raise InputError(f"{format_use(use)} does not define {', '.join(sorted(cls.__abstractmethods__))}.")
    if conflicts := [key for key in RESERVED_KEYS if key in cls.Settings.model_fields]:
        raise InputError(f'{format_use(use)} has a setting "{conflicts[0]}", which scenarios reserve.')
    return cls


def find_optional_class(config: LocatedDict) -> type[Component] | None:
    """Return the class that `config` uses, or None. The compiler reports the error if the component is in use."""
    try:
        return find_class(config["use"])
    except InputError:
        return None


def _check_role_methods(component: Component, use: str) -> None:
    for role, name in ROLE_METHODS.items():
        if isinstance(component, role):
            inputs = {} if role in (Sensor, World) else component.inputs
            for parameter in get_parameter_names(getattr(component, name), inputs)[0]:
                if parameter not in inputs and parameter not in CONTEXT_PARAMETERS:
                    hint = format_suggestion(parameter, [*inputs, *CONTEXT_PARAMETERS])
                    raise InputError(f'{use}: {name}() takes "{parameter}", which is not one of its inputs. {hint}')


def construct_component(
    cls: type[Component], config: LocatedDict, name: str, use: str, secrets: Secrets
) -> tuple[Component, ValidatedSettings]:
    """Return an instance of `cls` and its settings from `config`. Raises ScenarioError."""
    validated = validate_settings(cls.Settings, config, name, use, secrets)
    try:
        component = cls(validated.settings)
        if not hasattr(component, "warnings"):
            raise InputError(f"{use}: __init__ must call super().__init__(settings).")
        _check_role_methods(component, use)
    except Exception as error:
        label = f"{config.origin}: {name}" if name else use
        raise ScenarioError([secrets.redact(f"{label}: {format_error(error)}")]) from error
    component.name = name or use
    return component, validated


def _merge_overrides(*layers: Overrides) -> LocatedDict:
    config = LocatedDict(Origin("--set"))
    for layer in layers:
        for path, value, origin in parse_assignments(layer):
            config = set_entry(config, path, value, origin)
    return config


def create_component(use: str | type[Component], settings: Overrides = ()) -> Any:
    """Return an unopened component of the plugin or class `use`, with `settings`. Raises InputError."""
    return construct_component(find_class(use), _merge_overrides(settings), "", format_use(use), Secrets())[0]


def parse_settings[Model: Settings](model: type[Model], *layers: Overrides) -> Model:
    """Return a `model` from `layers` of mappings or `--set` values, of which later ones win. Raises InputError."""
    settings: Model = validate_settings(model, _merge_overrides(*layers), "", "it", Secrets()).settings
    return settings
