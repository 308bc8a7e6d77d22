"""Validates a mapping against a settings model, and formats each error with its file, line and likely fix."""

import contextlib
import difflib
import os
import re
import reprlib
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from rigkit._core.contract.errors import InputError, ScenarioError, format_suggestion
from rigkit._core.scenario.nested_data import KeyPath, map_leaves
from rigkit._core.scenario.secrets import (
    HIDDEN,
    Secrets,
    escape_variables,
    expand_variables,
    find_url_password,
    find_variables,
    is_address_name,
    is_credential_name,
    may_hold_password,
    truncate_option,
)
from rigkit._core.scenario.yaml_loader import LocatedDict
from rigkit._core.system.file_digest import compute_file_digest
from rigkit._core.system.path_mapping import find_file, get_absolute_path

_COMMA_HINT = "\n  Write decimals with a point, not a comma."


@dataclass
class ValidatedSettings:
    settings: Any
    saved: dict[str, Any]
    """The raw settings, with absolute paths, unexpanded variables and hidden passwords."""
    files: dict[str, Path] = field(default_factory=dict)
    """The files that the settings name, by dotted key."""
    expansions: dict[KeyPath, str | float] = field(default_factory=dict)
    """The expanded value of each entry of `saved` that refers to a variable."""

    def get_stored_settings(self, secrets: Secrets) -> dict[str, object]:
        """Return `saved` with each entry expanded unless one of its variables is private anywhere in the scenario."""

        def select_value(value: object, path: KeyPath) -> object:
            is_public = path in self.expansions and secrets.variables.isdisjoint(find_variables(value))
            return self.expansions[path] if is_public else value

        return dict(map_leaves(self.saved, select_value))

    def compute_file_digests(self) -> dict[str, str]:
        """Return the SHA-256 digest of each of `files`, by dotted key."""
        return {key: compute_file_digest(path) for key, path in self.files.items()}


def _get_entry(value: Any, path: KeyPath) -> object:
    """Return the entry at `path` in nested data or in a model, or None."""
    for key in path:
        try:
            value = getattr(value, str(key)) if isinstance(value, pydantic.BaseModel) else value[key]
        except LookupError, AttributeError, TypeError:
            return None
    return value


def _flatten_annotation(annotation: object) -> list[object]:
    return [annotation, *(inner for argument in typing.get_args(annotation) for inner in _flatten_annotation(argument))]


def _get_model_fields(annotation: object) -> dict[str, FieldInfo]:
    """Return the fields of every model in `annotation`."""
    classes = [cls for cls in _flatten_annotation(annotation) if isinstance(cls, type)]
    models = [cls for cls in classes if issubclass(cls, pydantic.BaseModel)]
    return {name: info for model in models for name, info in model.model_fields.items()}


def _format_unknown_key(path: KeyPath, fields: dict[str, FieldInfo]) -> str:
    """Describe the unknown key at `path`. YAML can take part of an unquoted password for a key, so none is quoted."""
    key = str(path[-1])
    if any(pydantic.SecretStr in _flatten_annotation(info.annotation) for info in fields.values()):
        name = truncate_option(key)
        if not difflib.get_close_matches(name.lower(), fields, cutoff=0.75):
            return f"has an unknown key. Put a value that holds a comma in quotes. {format_suggestion('', fields)}"
        if name != key:
            return f'has a key that starts with "{name}". Write a colon and a space between a setting and its value.'
    hint = _COMMA_HINT if key.isdecimal() else f" {format_suggestion(key, fields)}"
    return f'has no setting "{".".join(map(str, path))}".{hint}'


def _format_validation_error(error: ErrorDetails, model: type, config: LocatedDict, name: str, owner: str) -> str:
    # Pydantic's location also holds the labels of union members, which are not keys of `config`.
    path: KeyPath = ()
    annotation: object = model
    info = None
    for key in error["loc"]:
        fields = _get_model_fields(annotation)
        parent = _get_entry(config, path)
        if isinstance(key, str) and key in fields:
            info = fields[key]
            annotation = info.annotation
        elif not (key in parent if isinstance(parent, dict) else isinstance(parent, list) and isinstance(key, int)):
            continue
        path += (key,)
    dotted_key = ".".join(map(str, path))
    label = ".".join(filter(None, (name, dotted_key)))
    hint = f"\n  {info.description.splitlines()[0]}" if info is not None and info.description else ""
    value = _get_entry(config, path)

    if error["type"] == "extra_forbidden":
        message = f"{owner} {_format_unknown_key(path, fields)}"
    elif error["type"] == "missing" and isinstance(path[-1], str):
        message = f'{owner} needs the setting "{dotted_key}".{hint}'
    elif error["type"] == "missing":
        message = f"{label.rpartition('.')[0]}: it has too few values.{hint}"
    else:
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
        is_secret = pydantic.SecretStr in _flatten_annotation(annotation)
        is_secret |= isinstance(value, str) and may_hold_password(value)
        value_text = "" if is_secret or isinstance(value, dict) or not path else f" is {reprlib.repr(value)}"
        if error["type"] == "model_type":
            cause = f"it should be a mapping with keys from: {', '.join(_get_model_fields(annotation))}"
        if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
            hint = _COMMA_HINT
        message = f"{label}{value_text}: {cause}.{hint}"
    return f"{config.get_origin(*path)}: {message}"


def _register_private_variables(text: str, path: KeyPath, validated: object, secrets: Secrets) -> None:
    """Add the variables in `text` to `secrets` if the setting at `path` is a password or a network address."""
    variables = find_variables(text)
    names = [*variables, *(key for key in path if isinstance(key, str))]
    expanded = expand_variables(text)
    has_secret_type = isinstance(validated, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret)
    if has_secret_type or any(map(is_credential_name, names)):
        secrets.add_variables(variables, is_password=True)
    elif "://" in expanded or (not isinstance(validated, Path | int | float) and any(map(is_address_name, names))):
        secrets.add_variables(variables, is_password=False)
    secrets.add_value(find_url_password(expanded))


def _convert_expansion(expanded: str, validated: object) -> str | float:
    """Return the value to store for the text `expanded`, which the model converted to `validated`."""
    with contextlib.suppress(ValueError):
        if isinstance(validated, int | float) and float(expanded) == validated:
            return validated
    return escape_variables(expanded)


def validate_settings(
    model: type[pydantic.BaseModel], config: LocatedDict, name: str, owner: str, secrets: Secrets
) -> ValidatedSettings:
    """Build `model` from `config`. A relative `Path` is resolved against the directory of its origin.

    Raises ScenarioError. Its messages call a value `name.key`, and the object that has the settings `owner`.
    """
    errors: list[str] = []

    def expand_value(value: object, path: KeyPath) -> object:
        try:
            secrets.add_value(find_url_password(value) if isinstance(value, str) else "")
            return expand_variables(value) if isinstance(value, str) else value
        except InputError as error:
            errors.append(f"{config.get_origin(*path)}: {error}")
            return None

    def mask_variables(value: object, path: KeyPath) -> None:
        secrets.add_variables(find_variables(value) if isinstance(value, str) else (), is_password=False)

    def build_model(data: object) -> pydantic.BaseModel:
        try:
            return model.model_validate(data)
        except pydantic.ValidationError as error:
            # An invalid value has no type that would show whether it is a password.
            map_leaves(config, mask_variables)
            messages = [_format_validation_error(details, model, config, name, owner) for details in error.errors()]
            raise ScenarioError(secrets.redact(list(dict.fromkeys(messages)))) from None

    expanded_config = map_leaves(config, expand_value)
    if errors:
        raise ScenarioError(errors)
    result = ValidatedSettings(build_model(expanded_config), {})
    file_paths: dict[KeyPath, Path] = {}

    def resolve_file(path: KeyPath, file_name: Path) -> Path:
        # Path.expanduser raises for "~x.csv".
        resolved = get_absolute_path(config.get_origin(*path).directory) / os.path.expanduser(file_name)  # noqa: PTH111
        file_paths[path] = find_file(resolved)
        return resolved

    def convert_for_saving(value: object, path: KeyPath) -> object:
        validated = _get_entry(result.settings, path)
        text = value if isinstance(value, str) else ""
        has_variable = bool(text and find_variables(text))
        if has_variable:
            _register_private_variables(text, path, validated, secrets)
            result.expansions[path] = _convert_expansion(expand_variables(text), validated)
        if isinstance(validated, pydantic.SecretStr) and not has_variable:
            secrets.add_value(validated.get_secret_value())
            return HIDDEN
        if isinstance(validated, pydantic.Secret) and isinstance(private_path := validated.get_secret_value(), Path):
            resolve_file(path, private_path)
            secrets.add_value(str(file_paths[path]).partition("#")[0])
            return value if has_variable else HIDDEN
        if text and (password := find_url_password(text)):
            return re.sub(rf"(?<=[:=]){re.escape(password)}(?![^@&\s])", HIDDEN, text)
        if isinstance(validated, Path):
            stored_path = escape_variables(str(resolve_file(path, validated)))
            if os.path.isfile(file_paths[path]):  # noqa: PTH113
                result.files[".".join(map(str, path))] = file_paths[path]
            if not has_variable:
                return stored_path
            result.expansions[path] = stored_path
            if not validated.is_absolute():
                return str(get_absolute_path(config.get_origin(*path).directory) / text)
        return value

    result.saved = map_leaves(config, convert_for_saving)
    if file_paths:
        result.settings = build_model(map_leaves(expanded_config, lambda value, path: file_paths.get(path, value)))
    return result
