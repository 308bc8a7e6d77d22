"""Parses and applies injected faults: COMPONENT:KIND[=VALUE]@SECONDS, or @FROM-UNTIL."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.contract.component import Actuator, Analyzer, Policy, Sensor
from rigkit._core.contract.errors import Fault, InputError, format_suggestion
from rigkit._core.contract.ports import Output, Sample
from rigkit._core.contract.signal_types import Wrench
from rigkit._core.engine.signal_store import NOW, SignalStore
from rigkit._core.faults.distortion import DISTORTIONS, Distortion, parse_argument

if TYPE_CHECKING:  # The emulation server imports this module, and needs neither the engine nor the plugin registry.
    from rigkit._core.engine.nodes import Node

ROLES_BY_FAULT = {
    "freeze": (Sensor, Policy, Analyzer),
    "nan": (Sensor, Policy, Analyzer),
    "disconnect": (Sensor, Actuator),
    "crash": (Sensor, Policy, Analyzer, Actuator),
    **dict.fromkeys(DISTORTIONS, (Sensor,)),
}
_SECONDS_PATTERN = r"(\d+\.?\d*|\.\d+)"
_FAULT_PATTERN = re.compile(rf"([^:]+):(\w+)(?:=([^@]+))?@{_SECONDS_PATTERN}(?:-{_SECONDS_PATTERN})?")


def find_wrench_outputs(outputs: dict[str, Output]) -> list[str]:
    """Return the names of the outputs that a distortion applies to."""
    return [name for name, port in outputs.items() if issubclass(port.type, Wrench)]


def _list_supported_faults(spec: ComponentSpec, external_names: list[str] | None) -> list[str]:
    """Return the faults that `spec` supports. `external_names` lists those that another process can inject into it."""
    outputs = spec.component.outputs
    names = external_names
    if names is None:
        names = [name for name, roles in ROLES_BY_FAULT.items() if isinstance(spec.component, roles)]
        if not any(port.type.measures for port in outputs.values()):
            names = [name for name in names if name != "nan"]
    return names if find_wrench_outputs(outputs) else [name for name in names if name not in DISTORTIONS]


class InjectedFault(NamedTuple):
    """The fault `kind` in `component`, from `time` to `until` in seconds. Recordings store the fields in this order."""

    component: str
    kind: str
    time: float
    until: float | None = None
    is_external: bool = False
    """Another process injects it."""
    argument: str | float | None = None

    @classmethod
    def parse(
        cls, text: str, plan: ExecutionPlan, realtime: bool, external_faults: Mapping[str, list[str]]
    ) -> InjectedFault:
        """Return the fault that `text` describes. Raises InputError if it is malformed or `plan` cannot take it.

        `external_faults` lists the faults of each component whose faults another process injects.
        """

        def create_error(cause: str) -> InputError:
            return InputError(f"--fault {text}: {cause}")

        match = _FAULT_PATTERN.fullmatch(text.strip())
        if match is None:
            raise create_error("expected COMPONENT:KIND@SECONDS, as in sensor:freeze@8.")
        name, fault_name, argument_text = match.group(1, 2, 3)
        start_time = float(match[4])
        end_time = float(match[5]) if match[5] else None
        if end_time is not None and end_time <= start_time:
            raise create_error("it must end after it begins.")
        if name not in plan.parts:
            raise create_error(f'there is no component "{name}". {format_suggestion(name, plan.parts)}')
        if plan.real:
            raise create_error(f"faults are never injected into a rig with real devices ({', '.join(plan.real)}).")
        supported = _list_supported_faults(plan.parts[name], external_faults.get(name))
        if fault_name not in supported:
            raise create_error(f'{name} has no fault "{fault_name}". {format_suggestion(fault_name, supported)}')
        if realtime and plan.parts[name].runs_in_worker:
            raise create_error(f"{name} runs in a worker process. Inject this on virtual time.")
        if plan.duration is not None and start_time >= plan.duration:
            raise create_error(f"the run ends at {plan.duration:g} s, before the fault.")
        try:
            argument = parse_argument(fault_name, argument_text)
        except InputError as error:
            raise create_error(str(error)) from None
        return cls(name, fault_name, start_time, end_time, name in external_faults, argument)

    def is_active(self, now: float) -> bool:
        return self.time <= now and (self.until is None or now < self.until)

    def apply(self, node: Node, store: SignalStore) -> None:
        """Wrap the role method of `node` if this fault applies to it. The wrapper reads the time from `store`."""
        if self.is_external or node.name != self.component or node.role not in ROLES_BY_FAULT[self.kind]:
            return
        method = node.method
        values = store.values
        if self.kind in DISTORTIONS:
            names = find_wrench_outputs(node.spec.component.outputs)
            distortions = {name: Distortion(self.kind, self.argument) for name in names}

            def call_with_distortion(*args: object, **kwargs: object) -> object:
                return _distort_result(method(*args, **kwargs), distortions, self.is_active(values[NOW]))

            node.method = call_with_distortion
            return

        def call_with_fault(*args: object, **kwargs: object) -> object:
            if not self.is_active(values[NOW]):
                return method(*args, **kwargs)
            if self.kind == "disconnect":
                raise Fault("disconnected (injected)")
            if self.kind == "crash":
                raise RuntimeError("injected crash")
            return None if self.kind == "freeze" else _replace_with_nan(method(*args, **kwargs))

        node.method = call_with_fault


def _distort_result(result: object, distortions: dict[str, Distortion], is_active: bool) -> object:
    """Return the result of a sensor's `read` with `distortions` applied, by output name."""
    if isinstance(result, Sample):
        return Sample(_distort_result(result.value, distortions, is_active), result.stamp)
    if isinstance(result, dict):
        return {
            name: _distort_result(value, {name: distortions[name]}, is_active) if name in distortions else value
            for name, value in result.items()
        }
    return None if result is None else next(iter(distortions.values())).apply(np.asarray(result), is_active)


def _replace_with_nan(result: object) -> object:
    if isinstance(result, Sample):
        return Sample(_replace_with_nan(result.value), result.stamp)
    if isinstance(result, dict):
        return {name: _replace_with_nan(value) for name, value in result.items()}
    numbers = np.asarray(result)
    return numbers * np.nan if numbers.dtype.kind in "fi" else result
