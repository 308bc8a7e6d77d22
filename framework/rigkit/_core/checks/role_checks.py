"""Refuses a component with ports or role methods that the loop would never serve."""

import inspect
from collections.abc import Iterator
from types import CodeType

from rigkit._core.compiler.plan import ComponentSpec
from rigkit._core.contract.component import (
    CONTEXT_PARAMETERS,
    ROLE_METHODS,
    Actuator,
    Analyzer,
    Component,
    Policy,
    Sensor,
    World,
    get_parameter_names,
)
from rigkit._core.scenario.overlays import Scenario

_ROLE_BY_METHOD = {name: role for role, name in ROLE_METHODS.items()} | {"stop": Actuator}


def _get_referenced_names(code: CodeType) -> set[str]:
    """Return the attribute and global names that `code` and its nested functions use."""
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_get_referenced_names, nested_code))


def _is_helper(cls: type, method_name: str) -> bool:
    """Return whether another method or property of `cls` refers to `method_name`."""
    for base in cls.__mro__:
        for name, member in vars(base).items():
            function = member.fget if isinstance(member, property) else member
            if name != method_name and inspect.isfunction(function):
                code = getattr(inspect.unwrap(function), "__code__", function.__code__)
                if method_name in _get_referenced_names(code):
                    return True
    return False


def _find_uncalled_methods(component: Component) -> Iterator[str]:
    """Yield each method that has the name and parameters of another role's method, and that nothing calls."""
    cls = type(component)
    for name, role in _ROLE_BY_METHOD.items():
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        # A base class that is no component, such as a vendor's client, has its own meaning for these names.
        if isinstance(component, role) or not issubclass(owner, Component) or not inspect.isfunction(vars(owner)[name]):
            continue
        parameter_names = get_parameter_names(getattr(component, name), component.inputs)[0]
        if name == "stop":
            has_role_signature = parameter_names == ["now"]
        else:
            has_role_signature = set(parameter_names) <= {*CONTEXT_PARAMETERS, *component.inputs}
        if has_role_signature and not _is_helper(cls, name):
            yield name


def _find_error(component: Component, use: str) -> str | None:
    if component.outputs and not isinstance(component, Sensor | Policy | Analyzer | World):
        return (
            f"{use} has the outputs {', '.join(component.outputs)}, which would never be produced: read() is called "
            "only on a Sensor.\n  Derive it from both rigkit.Sensor and rigkit.Actuator."
        )
    if component.inputs and not isinstance(component, Actuator | Policy | Analyzer):
        return (
            f"{use} has the inputs {', '.join(component.inputs)}, which would never be delivered: only an Actuator, "
            "Policy or Analyzer receives inputs.\n  Also derive it from one of those, or remove the inputs."
        )
    # A world's devices call its methods, under any names.
    if not isinstance(component, World) and (name := next(_find_uncalled_methods(component), None)):
        return (
            f"{use} defines {name}(), which would never be called: the class does not derive from "
            f"rigkit.{_ROLE_BY_METHOD[name].__name__}.\n  Add that base class, or rename the method."
        )
    return None


def check_roles(scenario: Scenario, specs: dict[str, ComponentSpec]) -> None:
    """Add an error for each component whose base classes do not cover its ports and role methods."""
    for spec in specs.values():
        if error := _find_error(spec.component, spec.use):
            scenario.add_error(spec.raw_config.get_origin("use"), f"{spec.name}: {error}")
