"""Compiles a scenario to a plan, or reports all of its errors together."""

import re
from typing import Annotated, Literal

from pydantic import Field

from rigkit._core.compiler import limits, wiring
from rigkit._core.compiler.construction import construct_component, find_class, format_use
from rigkit._core.compiler.input_sources import bind_input_sources, describe_signals, sort_signals
from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.compiler.restrictions import carry_restrictions
from rigkit._core.contract.component import Actuator, Analyzer, Sensor, Settings, World
from rigkit._core.contract.errors import InputError, ScenarioError, format_suggestion
from rigkit._core.scenario.nested_data import KeyPath, map_leaves
from rigkit._core.scenario.overlays import RESERVED_KEYS, Scenario, select_keys
from rigkit._core.scenario.random_settings import draw_settings, iterate_extremes
from rigkit._core.scenario.secrets import Secrets, find_variables
from rigkit._core.scenario.validation import ValidatedSettings, validate_settings
from rigkit._core.scenario.yaml_loader import LocatedDict

MAX_RATE = 10_000
MAX_COMPONENTS = 2000
Rate = Annotated[float, Field(ge=0.001, le=MAX_RATE)]


class RunSettings(Settings):
    version: Literal[1] = 1
    """The version of the scenario format."""
    rate: Rate = 100.0
    """The loop's rate, in Hz."""
    duration: Annotated[float, Field(gt=0, le=1e7)] | None = None
    """Seconds until the stop begins."""
    seed: int = Field(0, ge=0)
    """The seed from which each component's seed is derived."""
    settle: float = Field(10.0, gt=0, le=3600)
    """The timeout for the first samples, in seconds."""


class TimingSettings(Settings):
    rate: Rate | None = None
    """The component's call rate, in Hz."""
    max_age: Annotated[float, Field(gt=0, le=3600)] | None = None
    """The maximum age of the component's samples, in seconds."""


def attach_world(scenario: Scenario, spec: ComponentSpec, specs: dict[str, ComponentSpec]) -> None:
    """Attach the simulated device `spec` to the world that it names, or else to the only one of its `world_type`."""
    world_type = spec.component.world_type
    world_name = spec.raw_config.get("world")
    origin = spec.raw_config.get_origin("world")
    if world_type is None or not isinstance(spec.component, Sensor | Actuator):
        if world_name is not None or world_type is not None:
            scenario.add_error(origin, f"{spec.use} is not a simulated device, so it takes no `world`.")
        return
    candidates = [name for name, other in specs.items() if isinstance(other.component, world_type)]
    if world_name is None and not (candidates or spec.component.requires_world):
        return
    if world_name is None and len(candidates) == 1:
        world_name = candidates[0]
    if world_name in candidates:
        spec.world_name = world_name
        spec.component.world = specs[world_name].component
    elif str(world_name) in scenario.removed:
        scenario.add_error(
            origin,
            f"{spec.name} is simulated in {world_name}, which is removed at {scenario.removed[str(world_name)]}.\n"
            f"  Replace or remove {spec.name} too.",
        )
    elif candidates or len(specs) == len(scenario.components):
        hint = format_suggestion(world_name or "", candidates) if candidates else "Add one to `components`."
        scenario.add_error(origin, f"{spec.name} needs a `world` of the class {world_type.__name__}. {hint}")


def _convert_to_scalar(value: object, path: KeyPath) -> object:
    """Return `value` as a YAML scalar. A setting that is passed from Python can be any object."""
    return value if type(value) in (str, int, float, bool, type(None)) else str(value)


def _build_stored_config(spec: ComponentSpec, secrets: Secrets) -> dict[str, object]:
    reserved = {key: spec.raw_config[key] for key in ("rate", "world", "max_age") if key in spec.raw_config}
    timing = {"rate": spec.rate, "max_age": spec.max_age}
    reserved |= {key: value for key, value in timing.items() if find_variables(reserved.get(key))}
    inputs = {
        name: {"signal": wire.signal, "delayed": True} if wire.delayed else wire.signal
        for name, wire in spec.wires.items()
    }
    config = {"use": spec.use, **reserved, **spec.validated.get_stored_settings(secrets)}
    return config | {"inputs": inputs} if inputs else config


class Compiler:
    """Compiles `scenario` in stages, between which a caller may edit or check it. Errors collect in the scenario."""

    def __init__(self, scenario: Scenario) -> None:
        if len(scenario.components) > MAX_COMPONENTS:
            raise InputError(f"{scenario.run.origin}: more than the limit of {MAX_COMPONENTS} components.")
        if not scenario.components and not scenario.errors:
            scenario.add_error(scenario.run.origin, "The scenario has no `components`.")
        self.scenario = scenario
        self.specs: dict[str, ComponentSpec] = {}
        self.warnings: list[str] = []
        self._secrets = Secrets()
        self._run = self._validate_model(RunSettings, scenario.run, "") or RunSettings(rate=MAX_RATE)
        self.restrictions = carry_restrictions(scenario)

    def _validate_model[Model: Settings](self, model: type[Model], config: LocatedDict, name: str) -> Model | None:
        """Return `config` as a `model`, or add its errors to the scenario and return None."""
        try:
            settings: Model = validate_settings(model, config, name, name or "A scenario", self._secrets).settings
        except ScenarioError as error:
            self.scenario.errors += error.problems
            return None
        return settings

    def create_spec(self, name: str, config: LocatedDict) -> ComponentSpec | None:
        """Return the spec for `config`, or None if not even its ports are known."""
        scenario = self.scenario
        secrets = self._secrets
        loop_rate = self._run.rate
        if not re.fullmatch(r"(?!\d)\w[\w-]*", name) or name == "rigkit":
            scenario.add_error(config.origin, f'"{name}" cannot name a component. Use letters, digits, _ and -.')
            return None
        timing_config = select_keys(config, config.keys() & TimingSettings.model_fields)
        timing = self._validate_model(TimingSettings, timing_config, name) or TimingSettings()
        if timing.rate is not None and timing.rate > loop_rate:
            message = f"{name}.rate is {timing.rate:g} Hz, above the loop's {loop_rate:g} Hz."
            scenario.add_error(config.get_origin("rate"), f"{message} Raise the top-level `rate`.")
        use = format_use(config["use"])
        try:
            cls = find_class(config["use"])
        except InputError as error:
            scenario.add_error(config.get_origin("use"), str(error))
            return None
        settings = select_keys(config, [key for key in config if key not in RESERVED_KEYS])

        def validate_draw(drawn_settings: LocatedDict) -> ValidatedSettings:
            return validate_settings(cls.Settings, drawn_settings, name, use, secrets)

        try:
            # Validate the bounds of every range, so that whether a scenario compiles does not depend on the seed.
            extremes = list(map(validate_draw, iterate_extremes(settings, name)))
            drawn_settings = draw_settings(settings, name, self._run.seed)
            component, validated = construct_component(cls, drawn_settings, name, use, secrets)
        except InputError as error:
            scenario.errors += error.problems if isinstance(error, ScenarioError) else [str(error)]
            # The ports that the class declares still let the wiring be checked, unless they depend on its settings.
            if not (cls.inputs or cls.outputs):
                return None
            return ComponentSpec(name, use, cls.__new__(cls), ValidatedSettings(None, {}), config, loop_rate, None)
        rate = timing.rate or min(component.default_rate or loop_rate, loop_rate)
        if isinstance(component, World) and rate != loop_rate:
            scenario.add_error(config.get_origin("rate"), f"{name} is a world, which advances on every tick.")
        component.period = 1 / rate
        redraw = (lambda seed: validate_draw(draw_settings(settings, name, seed))) if extremes else None
        return ComponentSpec(name, use, component, validated, config, rate, timing.max_age, redraw=redraw)

    def construct_components(self) -> None:
        """Fill `specs`."""
        for name, config in self.scenario.components.items():
            if spec := self.create_spec(name, config):
                self.specs[name] = spec

    def connect_components(self) -> None:
        """Attach the worlds, wire the inputs, sort `specs`, and set `signals`, `limits` and `input_sources`."""
        scenario = self.scenario
        for name, origin in scenario.changes_after_removal:
            if name in scenario.removed:
                scenario.add_error(origin, f'"{name}" was removed at {scenario.removed[name]}.')
        self.signals = {signal.name: signal for spec in self.specs.values() for signal in wiring.create_signals(spec)}
        # Actuators first: an applied signal takes the frame of the signal that is wired to its input.
        for spec in sorted(self.specs.values(), key=lambda spec: not isinstance(spec.component, Actuator)):
            attach_world(scenario, spec, self.specs)
            wiring.connect_inputs(spec, scenario, self.specs, self.signals)
            ports = list(spec.component.inputs.values())
            if isinstance(spec.component, Analyzer) and (not ports or ports[0].optional or ports[0].alternative):
                message = f"{spec.use} is an analyzer, so its first input is required."
                scenario.add_error(spec.raw_config.origin, message)
        self.limits = limits.compile_limits(scenario, self.specs, self.signals)
        self.specs = wiring.sort_components(scenario, self.specs, self.signals)
        wiring.propagate_truth(scenario, self.specs, self.signals)
        limits.check_limits(scenario, self.specs, self.signals, self.limits)
        components = {name: spec.component for name, spec in self.specs.items()}
        self.input_sources = describe_signals(self.specs, self.signals, self.limits, components)
        bind_input_sources(self.specs, self.signals, self.limits, self.input_sources)

    def create_plan(self) -> ExecutionPlan:
        """Return the plan. Raises ScenarioError with every error so far."""
        if self.scenario.errors:
            raise ScenarioError(self._secrets.redact(self.scenario.errors))
        warnings = self.warnings + limits.find_ineffective_limits(self.limits)
        needed_names = {signal.owner for signal in self.signals.values() if signal.is_consumed}
        for spec in self.specs.values():
            warnings += [f"{spec.name}: {text}" for text in spec.component.warnings]
            spec.component.warnings.clear()
            spec.component.needed = spec.name in needed_names
            wiring.derive_timing(spec, self._run.rate, self.signals)
        configs = {name: _build_stored_config(self.specs[name], self._secrets) for name in self.scenario.components}
        resolved = {**self._run.model_dump(exclude_none=True), "components": configs, "limits": self.scenario.limits}
        return ExecutionPlan(
            name=self.scenario.name,
            **self._run.model_dump(exclude={"version"}),
            parts=self.specs,
            signals={signal.name: signal for signal in sort_signals(self.specs, self.signals)},
            limits=tuple(self.limits),
            resolved=map_leaves(resolved, _convert_to_scalar),
            secrets=self._secrets,
            warnings=self._secrets.redact(warnings),
        )
