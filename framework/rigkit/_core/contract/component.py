"""The component contract: the four roles, and the world that simulated devices share."""

import functools
import inspect
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable
from types import MethodType
from typing import Any, ClassVar

import numpy as np
import pydantic

from rigkit._core.contract.ports import GuardedSignal, Input, InputSource, Output

CONTEXT_PARAMETERS = ("now", "phase")
"""The parameters that a role method may declare in addition to its inputs."""


class Settings(pydantic.BaseModel):
    """The base of a component's immutable settings. Validation rejects unknown keys and non-finite numbers."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


_Settings = Settings


class Component(ABC):
    """The base of every role: ports, settings and the lifecycle `open`, `check`, `reset`, `close`.

    A role method (`read`, `act`, `analyze`, `write` or `advance`) names its parameters after its inputs, and may also
    take `now` (seconds since the start of the run) and `phase` ("settle", "run" or "stop"). It returns None for no new
    sample, a dict by output name, or the value of its only output. It may raise Finished, SafetyStop or Fault to end
    the run; any other exception counts as a Fault. It never reads the wall clock, sleeps or uses a global generator.
    """

    class Settings(_Settings):
        pass

    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}
    default_rate: float | None = None
    """The call rate in Hz if the scenario sets none. None means every tick."""
    real: bool = False
    """It accesses hardware, so the run uses wall time and asks for confirmation before an actuator moves."""
    finishes: bool = False
    """It raises Finished, so the scenario needs no `duration`."""
    notes: dict[str, Any] = {}
    """JSON values from `__init__`, for the recording and for downstream components. Assign it; do not mutate it."""
    world_type: ClassVar[type[World] | None] = None
    """The class of world that a simulated device attaches to."""
    requires_world: ClassVar[bool] = True
    """If False, the device also runs in a scenario that has no such world, and `world` is then None."""

    # The rig sets these before `open`, and `rng` before each `reset`.
    name: str = ""
    period: float
    """The mean interval between calls, in seconds."""
    realtime: bool = False
    needed: bool = True
    """An input or a limit depends on its outputs. Otherwise they are only recorded."""
    input_sources: dict[str, InputSource] = {}
    """The source of each wired input, by input name. Set before `check_wiring`."""
    world: Any = None
    rng: np.random.Generator

    def __init__(self, settings: Any) -> None:
        """Store `settings` at compile time. It may read files, set ports and raise InputError; it opens no device."""
        self.settings = settings
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        """Show the warning `text` on the terminal and in the run's summary. Never blocks."""
        self.warnings.append(text)

    def solids(self) -> list[dict[str, Any]]:
        """Return the shapes from `rigkit.kit.solids` that the viewer draws in 3-D. Called before `open`."""
        return []

    def check_wiring(self) -> None:  # noqa: B027
        """Raise InputError if the settings cannot work with `input_sources`. Called at compile time."""

    def open(self) -> None:  # noqa: B027
        """Connect to the device and load resources, without changing the device's state."""

    def check(self) -> None:  # noqa: B027
        """Raise Fault or InputError if the device cannot run, without changing its state. Called after `open`."""

    def reset(self, seed: int) -> None:  # noqa: B027
        """Restore the initial state of a run. `self.rng` has already been seeded with `seed`."""

    def close(self) -> None:  # noqa: B027
        """Release all resources. Also called after `open` has raised."""


class Sensor(Component):
    """A source of samples. It has outputs only, and is read at the start of a tick."""

    real = True
    waits: bool = False
    """It is read only after its consumers have processed its previous sample, which never becomes stale."""

    @abstractmethod
    def read(self, *args: Any, **kwargs: Any) -> Any:
        """Return the newest value or None, without blocking. Wrap a value acquired before `now` in a `Sample`."""


class Actuator(Component):
    """A sink of commands. For each input X it also has the output `applied_X`, which `write` returns."""

    real = True
    stop_deadline: float = 2.0
    """The timeout of `stop`, in seconds. If the safe state is unreachable, `stop` sets this to 0 and raises."""
    stop_hazard: str = ""
    """What remains unsafe or unverified when `stop` returns True. Setting it makes the run a `safety_stop`."""
    stop_cause: BaseException | None = None
    """The exception that caused the stop, if any. Set before the first call of `stop`."""
    guarded_signals: list[GuardedSignal] = []
    """The limited signals that feed it or depend on it. Set before the first tick."""
    peers: list[Actuator] = []
    """The rig's other actuators, for those that share a workspace. Set before `reset`."""

    def engage(self) -> None:
        """Take control of the device, after every device has opened. A read-only rig never calls it."""

    @abstractmethod
    def write(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the inputs, and return the command that was actually applied: its value, or a dict by input name."""

    @abstractmethod
    def stop(self, now: float) -> Any:
        """Return True in a safe state, otherwise False or the applied command. Called each tick, `now` in seconds."""


class Policy(Component):
    """A controller, which runs in the loop between the sensors and the actuators. It never receives true state."""

    @abstractmethod
    def act(self, *args: Any, **kwargs: Any) -> Any:
        """Compute commands from the inputs. Called at the component's rate, once its required inputs have samples."""


class Analyzer(Component):
    """Computes results from samples, in a worker process on wall time. It may receive true state."""

    quick: bool = False
    """A call takes microseconds, so it runs in the loop instead of a worker process."""
    illustrates: bool = False
    """Set by `rigkit analyze --out`, which saves the images among the results. Otherwise they can be skipped."""

    @abstractmethod
    def analyze(self, *args: Any, **kwargs: Any) -> Any:
        """Compute results from the inputs. Called for each new sample of the first input, also during the stop.

        Results that are not outputs are shown by `rigkit analyze` and ignored in a run.
        """

    def metrics(self) -> dict[str, Any]:
        """Return the metrics of the whole run, by name. Called at its end."""
        return {}


class World(Component):
    """Simulated physics. Its outputs are true state, which the compiler keeps from policies and actuators."""

    exclusive_types: ClassVar[tuple[type[Component], ...]] = ()
    """The compiler attaches at most one device of each of these classes to this world."""

    @abstractmethod
    def advance(self, *args: Any, **kwargs: Any) -> Any:
        """Advance the simulation to `now`, in seconds. Called on every tick, before any sensor is read."""


ROLE_METHODS: dict[type[Component], str] = {
    World: "advance",
    Sensor: "read",
    Policy: "act",
    Analyzer: "analyze",
    Actuator: "write",
}


def get_role_names(cls: type) -> list[str]:
    return [role.__name__.lower() for role in ROLE_METHODS if issubclass(cls, role)]


@functools.lru_cache(maxsize=1024)
def _list_method_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Return the parameters after `self`. Inspection would take a quarter of the time of a rig's reset."""
    return list(inspect.signature(MethodType(function, 0), annotation_format=Format.STRING).parameters.values())


def get_parameter_names(method: Callable[..., object], inputs: dict[str, Input]) -> tuple[list[str], bool]:
    """Return the parameter names of `method`, and whether they are positional. `**kwargs` expands to `inputs`."""
    if inspect.ismethod(method):
        parameters = _list_method_parameters(method.__func__)
    else:
        parameters = list(inspect.signature(method, annotation_format=Format.STRING).parameters.values())
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    names = [parameter.name for parameter in parameters if parameter.kind not in variadic_kinds]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return names + [name for name in inputs if name not in names], False
    return names, all(parameter.kind is not parameter.KEYWORD_ONLY for parameter in parameters)
