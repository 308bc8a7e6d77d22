"""Ports: the typed inputs and outputs that a component declares."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from rigkit._core.contract.signal_types import SignalType


class Sample(NamedTuple):
    """A signal's `value` with its acquisition time `stamp`, in seconds since the start of the run."""

    value: Any
    stamp: float


@dataclass(frozen=True)
class InputSource:
    """What the compiler knows about the signal that is wired to an input."""

    signal: str
    """Its name, as COMPONENT.PORT."""
    origin: str
    """The first signal of the same type that it is computed from, such as a sensor's; otherwise `signal`."""
    limits: dict[str, float]
    """By measure, the tightest limit on it or on a signal of the same type that it is computed from."""
    notes: dict[str, Any]
    """The `notes` of its producer, over those of the components upstream."""
    frame: str | None = None
    """Its coordinate frame."""


@dataclass(frozen=True)
class Port:
    """The fields that `Input` and `Output` share."""

    type: type[SignalType]
    doc: str = ""
    _: KW_ONLY
    unit: str | None = None
    """Defaults to the unit of `type`. On an input, None accepts any unit."""
    frame: str | None = None
    """The coordinate frame. On an input, None accepts any frame."""
    event: bool = False
    """Queued, delivered once and never stale. Otherwise a stream: the latest value, which ages."""

    def __post_init__(self) -> None:
        if self.unit is None:
            object.__setattr__(self, "unit", self.type.unit)


@dataclass(frozen=True, kw_only=True)
class Input(Port):
    """An input port, described by `doc`. The compiler checks a wired signal against `type`, `unit` and `frame`."""

    optional: bool = False
    """It may be left unwired, and is None until it has a sample."""
    alternative: bool = False
    """It may be left unwired, and is then None, if another alternative is wired. A wired one is required."""
    other_frames: tuple[str, ...] = ()
    """The frames that it accepts besides `frame`. `InputSource.frame` tells which is wired."""
    stamped: bool = False
    """It arrives as a `Sample`."""
    needs_limit: str | None = None
    """The measure, such as "force", that needs a limit on this signal or upstream, if the signal type has it."""
    hint: str = ""
    """Appended to the error message if the wired signal does not match."""


@dataclass(frozen=True, kw_only=True)
class Output(Port):
    """An output port, described by `doc`: a stream or `event` of values of `type`, in `unit` and `frame`."""

    vital: bool = False
    """The component itself relies on it, so it is awaited and must stay fresh even if nothing is wired to it."""
    truth: bool = False
    """It is a simulator's true state, as every output of a world is. Only analyzers may receive it."""
    bounds: tuple[tuple[str, float], ...] = ()
    """The (measure name, bound) pairs that the component keeps it within. A limit that contradicts one is refused."""


@dataclass(frozen=True)
class GuardedSignal:
    """A measured signal under a limit, which an actuator may read without an input for it."""

    port: Output
    source: InputSource
    read: Callable[[float], Sample | None]
    """Takes `now` in seconds, and returns the latest sample, or None if it is stale or its sensor has failed."""
