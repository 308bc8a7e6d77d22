"""The immutable result of compiling a scenario."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import FrozenInstanceError, dataclass, field, replace
from math import inf
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from rigkit._core.contract.component import Actuator, Analyzer, Component, Policy
from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.contract.ports import Output
from rigkit._core.contract.signal_types import Measure
from rigkit._core.scenario.secrets import Secrets
from rigkit._core.scenario.validation import ValidatedSettings
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin


class _Freezable:
    """Mutable during compilation, and frozen by the plan."""

    is_frozen = False

    def __setattr__(self, name: str, value: object) -> None:
        if self.is_frozen:
            raise FrozenInstanceError(f'"{name}" belongs to a plan, which cannot be changed. Use replace_component.')
        self.__dict__[name] = value


class Wire(NamedTuple):
    """The connection of an input to `signal`. A delayed one carries the previous tick's value."""

    signal: str
    delayed: bool
    origin: Origin


@dataclass
class ComponentSpec(_Freezable):
    """How to construct, schedule and wire one component."""

    name: str
    use: str
    component: Component
    """The instance that the compiler checked. The first rig uses it, so that a constructor usually runs once."""
    validated: ValidatedSettings
    """Its `settings` are None, and `component` is uninitialized, if the component failed to compile."""
    raw_config: LocatedDict
    rate: float
    max_age: float | None
    wires: Mapping[str, Wire] = field(default_factory=dict)
    """By input name."""
    redraw: Callable[[int], ValidatedSettings] | None = None
    """Returns the settings for a seed, if any of them is random."""
    world_name: str | None = None
    is_substitute: bool = False
    """`component` came from `replace_component`, so every rig uses that instance."""
    _acquisitions: list[bool] = field(default_factory=list, repr=False)
    """Non-empty once a rig has `component`. A list, so that it can change when frozen and copies share it."""

    @property
    def runs_in_worker(self) -> bool:
        return isinstance(self.component, Analyzer) and not self.component.quick

    @property
    def trigger(self) -> Wire | None:
        """The wire of an analyzer's first input."""
        if isinstance(self.component, Analyzer):
            return self.wires.get(next(iter(self.component.inputs), ""))
        return None

    def derive_seed(self, run_seed: int) -> int:
        """Return a seed that depends only on `run_seed` and `name`, so that other components do not affect it."""
        return int.from_bytes(hashlib.sha256(f"{run_seed}:{self.name}".encode()).digest()[:4])

    def acquire_component(self) -> Component:
        """Return an instance that no other rig has used."""
        if self.is_substitute or not self._acquisitions:
            self._acquisitions[:] = [True]
            return self.component
        return self.construct_component(self.validated.settings)

    def construct_component(self, settings: object) -> Component:
        """Return a new instance with `settings`. Raises InputError if they change its ports."""
        component = type(self.component)(settings)
        component.warnings.clear()  # The compiler has reported them.
        if (component.inputs, component.outputs) != (self.component.inputs, self.component.outputs):
            raise InputError("its ports differ from the compiled ones. Give a setting that changes them a fixed value.")
        return component


@dataclass
class Signal(_Freezable):
    """An output `port` of the component `owner`, with its `rate` in Hz and `max_age` in seconds."""

    name: str
    owner: str
    port: Output
    rate: float
    max_age: float = inf
    truth: bool = False
    is_applied: bool = False
    """It is an actuator's applied command, so it has no sample before the run phase."""
    is_consumed: bool = False
    """An input or a limit depends on it."""
    has_listeners: bool = False
    """A limit or a queue needs every one of its samples."""
    awaited: bool = False
    """The settle phase lasts until it has a sample."""
    is_health_checked: bool = False
    """It is a force sensor's reading that is in use, so the guard checks it for stuck channels."""
    required_length: tuple[int, str] | None = None
    """For unnamed joints that feed a named input: the number of joints, and that input."""


class Limit(NamedTuple):
    """A `bound`, in `unit`, on the measure `name` of `signal`."""

    signal: str
    name: str
    measure: Measure
    bound: float
    unit: str
    origin: Origin


@dataclass(frozen=True)
class ExecutionPlan:
    """What the engine executes. `rate` is in Hz, and `duration` and `settle` are in seconds."""

    name: str
    rate: float
    duration: float | None
    settle: float
    seed: int
    parts: Mapping[str, ComponentSpec]
    """Worlds, then sensors, then policies and analyzers in the order of their wiring, then actuators."""
    signals: Mapping[str, Signal]
    """Each after those that it is derived from."""
    limits: tuple[Limit, ...]
    resolved: dict[str, Any]
    """The scenario with every overlay applied and its variables expanded, except passwords and addresses."""
    secrets: Secrets
    warnings: list[str]

    def __post_init__(self) -> None:
        for entry in (*self.parts.values(), *self.signals.values()):
            vars(entry)["is_frozen"] = True
        vars(self).update(parts=MappingProxyType(dict(self.parts)), signals=MappingProxyType(dict(self.signals)))

    @property
    def real(self) -> list[str]:
        """The names of the components that access hardware."""
        return [name for name, spec in self.parts.items() if spec.component.real]

    @property
    def real_actuators(self) -> list[str]:
        return [name for name in self.real if isinstance(self.parts[name].component, Actuator)]

    def replace_component(self, name: str, component: Component, *, rate: float | None = None) -> Self:
        """Return a plan in which `component` replaces the policy or analyzer `name`, at `rate` in Hz if given.

        It runs after everything that does not depend on it. Raises InputError unless its role and ports are the same.
        """
        if name not in self.parts:
            raise InputError(f'{self.name} has no component "{name}". {format_suggestion(name, self.parts)}')
        spec = self.parts[name]
        has_role = any(isinstance(spec.component, role) and isinstance(component, role) for role in (Policy, Analyzer))
        if not has_role or (component.inputs, component.outputs) != (spec.component.inputs, spec.component.outputs):
            raise InputError(f"Only a policy or analyzer with the same role and ports can replace {name}.")
        spec = replace(spec, component=component, rate=rate or spec.rate, redraw=None, is_substitute=True)
        component.name = name
        component.period = 1 / spec.rate
        component.input_sources = self.parts[name].component.input_sources
        dependents = {name}
        for other in self.parts.values():
            owners = {self.signals[wire.signal].owner for wire in other.wires.values() if not wire.delayed}
            if isinstance(other.component, Policy | Analyzer) and owners & dependents:
                dependents.add(other.name)
        specs = {**self.parts, name: spec}
        return replace(self, parts=dict(sorted(specs.items(), key=lambda item: item[0] in dependents)))
