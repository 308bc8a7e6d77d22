"""Marks the settings that restrict a component, and finds those marks in a settings model."""

import typing
from collections.abc import Iterator

import pydantic

type SettingPath = tuple[str, ...]


class Restriction:
    """Marks a setting that must survive a change of `use`, as in `Annotated[float, rigkit.Restriction]`.

    A subclass that declares the setting again inherits the mark.
    """


def _walk_annotation(annotation: object, visited: list[object], enter_models: bool) -> Iterator[object]:
    """Yield `annotation` and its arguments, recursively. With `enter_models`, also the fields of nested models."""
    if any(annotation is other for other in visited):
        return
    visited.append(annotation)
    yield annotation
    children = list(typing.get_args(annotation))
    if isinstance(annotation, typing.TypeAliasType):
        children.append(annotation.__value__)
    elif enter_models and isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        for name in annotation.model_fields:
            children += _get_declarations(annotation, name)
    for child in children:
        yield from _walk_annotation(child, visited, enter_models)


def _get_declarations(model: type[pydantic.BaseModel], name: str) -> list[object]:
    """Return the annotation and metadata of the field `name`, in `model` and in each of its base classes."""
    declarations: list[object] = []
    for base in model.__mro__:
        if issubclass(base, pydantic.BaseModel) and base is not pydantic.BaseModel and name in base.model_fields:
            declarations += [base.model_fields[name].annotation, *base.model_fields[name].metadata]
    return declarations


def _contains_marker(model: type[pydantic.BaseModel], name: str, enter_models: bool) -> bool:
    return any(
        item is Restriction or isinstance(item, Restriction)
        for declaration in _get_declarations(model, name)
        for item in _walk_annotation(declaration, [], enter_models)
    )


def _get_nested_model(model: type[pydantic.BaseModel], name: str) -> type[pydantic.BaseModel] | None:
    """Return the model of the field `name` if its type is `Model` or `Model | None`."""
    annotation = model.model_fields[name].annotation
    members = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Union else (annotation,)
    member, *others = [member for member in members if member is not type(None)] or [None]
    return member if not others and isinstance(member, type) and issubclass(member, pydantic.BaseModel) else None


def find_restrictions(model: type[pydantic.BaseModel], parents: tuple[type, ...] = ()) -> list[SettingPath]:
    """Return the path of each setting of `model` that is marked as a `Restriction`.

    A mark in a nested model gives a nested path. A mark inside a list, dict or union of models marks that whole
    setting. `parents` holds the enclosing models, and ends the recursion in a model that contains itself.
    """
    paths: list[SettingPath] = []
    for name in model.model_fields:
        nested_model = _get_nested_model(model, name)
        if nested_model is None or nested_model in (model, *parents) or _contains_marker(model, name, False):
            if _contains_marker(model, name, True):
                paths.append((name,))
        else:
            paths += [(name, *path) for path in find_restrictions(nested_model, (model, *parents))]
    return paths


def list_restrictions(model: type[pydantic.BaseModel]) -> list[str]:
    """Return the dotted name of each setting of `model`, a component's `Settings`, that is a `Restriction`."""
    return [".".join(path) for path in find_restrictions(model)]


def has_setting(model: type[pydantic.BaseModel], path: SettingPath) -> bool:
    """Return whether `model` declares a setting at `path`."""
    name, *rest = path
    if name not in model.model_fields:
        return False
    if not rest:
        return True
    nested_model = _get_nested_model(model, name)
    return nested_model is not None and has_setting(nested_model, tuple(rest))
