"""The life cycle of one component, wherever it runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rigkit._core.contract.component import ROLE_METHODS, Actuator, Analyzer, Component, get_parameter_names
from rigkit._core.contract.ports import InputSource
from rigkit._core.contract.signal_types import to_json_value


@dataclass(frozen=True)
class ComponentContext:
    """The attributes of `Component` that its host sets, under the same names."""

    name: str
    period: float
    realtime: bool = False
    real: bool = False
    needed: bool = True
    input_sources: dict[str, InputSource] = field(default_factory=dict)

    @classmethod
    def from_component(cls, component: Component, *, realtime: bool) -> Self:
        """Return the context that the compiler gave `component`, for a run on wall time or virtual time."""
        return cls(
            component.name, component.period, realtime, component.real, component.needed, component.input_sources
        )


def assign_peers(components: Iterable[Component | None]) -> None:
    """Set the `peers` of each actuator in `components` to the others."""
    actuators = [component for component in components if isinstance(component, Actuator)]
    for actuator in actuators:
        actuator.peers = [other for other in actuators if other is not actuator]


class ComponentHost:
    """Gives `component` its `context`, and calls its life cycle methods. Their exceptions propagate unchanged."""

    def __init__(self, component: Component, context: ComponentContext) -> None:
        self.component = component
        self.context = context
        self._is_open = False
        self._parameter_names: dict[type[Component], list[str]] = {}
        for name, value in vars(context).items():
            setattr(component, name, value)

    def start(self) -> None:
        """Begin slow preparation that can overlap with other hosts' `open`."""

    def open(self, *, check: bool = True) -> None:
        """Open the component and, with `check`, verify that it can run. Call `close` even if this raises."""
        self._is_open = True
        self.component.open()
        if check:
            self.component.check()

    def reset(self, seed: int) -> None:
        """Seed the component's generator, and reset it."""
        self.component.rng = np.random.default_rng(seed)
        self.component.reset(seed)

    def engage(self) -> None:
        """Let an actuator take control."""
        if isinstance(self.component, Actuator):
            self.component.engage()

    def call_role(self, role: type[Component], now: float, phase: str, inputs: Mapping[str, object]) -> Any:
        """Return the result of the method of `role`, called with the arguments that it names."""
        method = getattr(self.component, ROLE_METHODS[role])
        if role not in self._parameter_names:
            self._parameter_names[role] = get_parameter_names(method, self.component.inputs)[0]
        arguments = {"now": now, "phase": phase, **inputs}
        return method(**{name: arguments[name] for name in self._parameter_names[role]})

    def get_metrics(self) -> dict[str, Any]:
        """Return an analyzer's metrics in JSON's types."""
        return dict(to_json_value(self.component.metrics()) or {}) if isinstance(self.component, Analyzer) else {}

    def take_warnings(self) -> list[str]:
        """Return and remove the component's warnings. Another thread may add to them meanwhile."""
        warnings = self.component.warnings
        return [warnings.pop(0) for _ in range(len(warnings))]

    def close(self) -> None:
        """Close the component, if `open` has been called since the last `close`."""
        if self._is_open:
            self._is_open = False
            self.component.close()
