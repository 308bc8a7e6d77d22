"""Describes a component's settings and ports, for the terminal and for the manual."""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import rigkit

Row = tuple[str, str, str]
HEADINGS = {
    "Settings": ("Setting", "Default", "Meaning"),
    "Inputs": ("Input", "Type", "Meaning"),
    "Outputs": ("Output", "Type", "Meaning"),
}
_MAX_NESTING_DEPTH = 6


class Reference(NamedTuple):
    """A component's reference page. `tables` has the rows under each key of HEADINGS, unless there are none."""

    title: str
    description: str
    tables: dict[str, list[Row]]


def _format_range(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return f" One of: {', '.join(json.dumps(value) for value in schema['enum'])}."
    exclusive_minimum = schema.get("exclusiveMinimum")
    maximum = schema.get("maximum")
    if maximum is not None and exclusive_minimum is not None:
        return f" Above {exclusive_minimum:g}, up to {maximum:g}."
    if maximum is not None and "minimum" in schema:
        return f" From {schema['minimum']:g} to {maximum:g}."
    return ""


def _describe_settings(schema: dict[str, Any], definitions: dict[str, Any], prefix: str) -> Iterator[Row]:
    for name, field in schema.get("properties", {}).items():
        # Each schema that the value can match, with the separator before the names of its nested settings.
        variants = [(variant, ".") for variant in (field, *field.get("anyOf", []))]
        for variant, _ in variants.copy():
            value_schemas = [variant.get("additionalProperties"), *variant.get("patternProperties", {}).values()]
            variants += [(variant["items"], "[].")] if isinstance(variant.get("items"), dict) else []
            variants += [(value_schema, ".NAME.") for value_schema in value_schemas if isinstance(value_schema, dict)]
        nested_models = [
            (definitions[variant["$ref"].rpartition("/")[2]], separator)
            for variant, separator in variants
            if "$ref" in variant
        ]
        default = "required" if name in schema.get("required", ()) else json.dumps(field.get("default"))
        ranges = "".join(dict.fromkeys(_format_range(variant) for variant, _ in variants))
        meaning = " ".join(field.get("description", "").split()) + ranges
        yield prefix + name, "" if nested_models and default.startswith("{") else default, meaning.strip()
        if nested_models and prefix.count(".") < _MAX_NESTING_DEPTH:
            nested_schema, separator = nested_models[0]
            yield from _describe_settings(nested_schema, definitions, prefix + name + separator)


def _describe_ports(ports: Mapping[str, rigkit.Input | rigkit.Output]) -> list[Row]:
    rows = []
    for name, port in ports.items():
        frames = (port.frame, *port.other_frames) if isinstance(port, rigkit.Input) else (port.frame,)
        notes = [f"[{port.unit}]"] * bool(port.unit) + [f"frame {' or '.join(map(str, frames))}"] * bool(port.frame)
        notes += ["event"] * port.event
        if isinstance(port, rigkit.Input):
            notes += ["optional"] * port.optional + ["alternative"] * port.alternative
        rows.append((name, " ".join([port.type.name, *notes]), port.doc))
    return rows


def describe_component(name: str) -> Reference:
    """Return the reference page of the installed component `name`. Raises InputError if it cannot be loaded."""
    components = rigkit.installed().components
    info = components[name]
    cls = components.load(name)
    try:
        schema = cls.Settings.model_json_schema()
    except Exception as error:
        raise rigkit.InputError(
            f"The settings of {name} cannot be shown: {rigkit.lowlevel.format_error(error)}"
        ) from error
    applied_inputs = _describe_ports(cls.inputs) if issubclass(cls, rigkit.Actuator) else []
    restrictions = rigkit.list_restrictions(cls.Settings)
    settings = [
        (setting, default, f"{meaning} Restriction.".lstrip() if setting in restrictions else meaning)
        for setting, default, meaning in _describe_settings(schema, schema.get("$defs", {}), "")
    ]
    tables = {
        "Settings": settings,
        "Inputs": _describe_ports(cls.inputs),
        "Outputs": _describe_ports(cls.outputs)
        + [
            (f"applied_{port}", port_type.removesuffix(" alternative"), "What was applied")
            for port, port_type, _ in applied_inputs
        ],
    }
    description = inspect.cleandoc(cls.__doc__ or "")
    if not (cls.inputs or cls.outputs):
        description += "\n\nIts ports follow from its settings."
    if any(port.alternative for port in cls.inputs.values()):
        description += "\n\nWire at least one of the inputs marked alternative."
    if cls.default_rate:
        description += f"\n\nIts default `rate` is {cls.default_rate:g} Hz."
    if restrictions:
        description += "\n\nA setting marked Restriction, once set, is carried to a component that replaces this one."
    title = f"{info.role.title()}: {info.summary}."
    return Reference(title, description.strip(), {heading: rows for heading, rows in tables.items() if rows})


def format_markdown(names: list[str]) -> str:
    """Return the reference pages of the components `names` as one Markdown document."""

    def format_row(cells: Row, is_code: bool) -> str:
        first, *rest = (cell.replace("|", "\\|").replace("<", "&lt;") for cell in cells)
        return f"| {f'`{first}`' if is_code else first} | {' | '.join(rest)} |"

    blocks = ["# Components", "`rigkit plugins --markdown` writes this page from the components themselves."]
    for name in names:
        page = describe_component(name)
        blocks += [f"## `{name}`", page.title, page.description]
        for heading, rows in page.tables.items():
            blocks.append(
                "\n".join(
                    [format_row(HEADINGS[heading], False), "|---|---|---|", *(format_row(row, True) for row in rows)]
                )
            )
    return "\n\n".join(filter(None, blocks))
