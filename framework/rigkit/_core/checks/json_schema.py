"""JSON Schema for scenarios, with the settings and inputs of every installed component."""

import sys

from pydantic.json_schema import JsonSchemaValue

from rigkit._core.compiler.compiler import RunSettings, TimingSettings
from rigkit._core.compiler.construction import find_class
from rigkit._core.contract.component import Component
from rigkit._core.contract.errors import InputError, format_error
from rigkit._core.plugins.registry import installed
from rigkit._core.scenario.random_settings import DISTRIBUTIONS

_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_DISTRIBUTION = {
    "type": "object",
    "propertyNames": {"enum": list(DISTRIBUTIONS)},
    "additionalProperties": {"type": "array"},
    "minProperties": 1,
    "maxProperties": 1,
}
_SIGNAL = {"type": "string", "pattern": r"^[^.]+\..+$"}
_WIRE = {
    "anyOf": [
        {"type": "null"},
        _SIGNAL,
        {"type": "array", "items": _SIGNAL, "minItems": 1},
        {
            "type": "object",
            "properties": {"signal": {}, "delayed": {"type": "boolean"}},
            "required": ["signal"],
            "additionalProperties": False,
        },
    ]
}
_LIMIT = {
    "type": "object",
    "properties": {"signal": _SIGNAL},
    "required": ["signal"],
    "minProperties": 2,
    "additionalProperties": {"type": "number"},
}


def _allow_variables(model: JsonSchemaValue) -> None:
    """Let each property of `model` also be a `${VARIABLE}` or a distribution."""
    for name, field in model.get("properties", {}).items():
        annotations = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
        model["properties"][name] = annotations | {"anyOf": [field, _VARIABLE, _DISTRIBUTION]}


def _build_component_schema(index: int, cls: type[Component], reserved_keys: list[str]) -> JsonSchemaValue:
    model = cls.Settings.model_json_schema(ref_template=f"#/$defs/use{index}/$defs/{{model}}")
    for definition in (model, *model.get("$defs", {}).values()):
        _allow_variables(definition)
    model["properties"] = model.get("properties", {}) | dict.fromkeys(reserved_keys, True)
    if cls.inputs:
        ports = {name: {"description": f"{port.type.name}: {port.doc}"} for name, port in cls.inputs.items()}
        model["properties"]["inputs"] = {"properties": ports, "additionalProperties": {"type": "null"}}
    return model


def schema() -> JsonSchemaValue:
    """Return the JSON Schema of a scenario file, with the settings and inputs of every installed component.

    A component that cannot be imported is named in a warning on stderr, and its settings are left unchecked.
    """
    claims = installed().components.claims
    names = sorted(claims)
    reserved = {
        "use": {"anyOf": [{"const": name, "description": claims[name][0][1].summary} for name in names]},
        "inputs": {"type": ["object", "null"], "additionalProperties": _WIRE},
        "world": {"type": "string", "description": "The world of a simulated device."},
        **TimingSettings.model_json_schema()["properties"],
    }
    definitions = {}
    cases = []
    for index, name in enumerate(names):
        try:
            definitions[f"use{index}"] = _build_component_schema(index, find_class(name), list(reserved))
        except Exception as error:
            cause = error if isinstance(error, InputError) else f"{name}: {format_error(error)}"
            print(f"Warning: {cause}", file=sys.stderr)
            continue
        condition = {"type": "object", "properties": {"use": {"const": name}}, "required": ["use"]}
        cases.append({"if": condition, "then": {"$ref": f"#/$defs/use{index}"}})
    component = {"type": ["object", "null"], "properties": reserved} | ({"allOf": cases} if cases else {})
    components = {"$ref": "#/$defs/components"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A rigkit scenario",
        "type": "object",
        "properties": RunSettings.model_json_schema()["properties"]
        | {
            "extends": {"type": "string", "description": "A file, or an installed scenario's name, to extend."},
            "components": components,
            "limits": {"type": ["array", "null"], "items": _LIMIT},
            "profiles": {"type": ["object", "null"], "additionalProperties": components},
        },
        "additionalProperties": False,
        "$defs": definitions | {"components": {"type": ["object", "null"], "additionalProperties": component}},
    }
