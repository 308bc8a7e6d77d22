"""Converts a policy's inputs to a learner's observations, and the learner's actions to the policy's commands."""

from collections.abc import Mapping
from math import hypot
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

import rigkit
from rigkit import Array, Flag, InputError, Output, Pixels, Scalar, Sensor, Twist, Vector, Wrench

Numbers = float | list[float]
_Levels = Annotated[list[Annotated[float, Field(ge=-1, le=1)]], Field(min_length=2, max_length=101)]
type Observation = NDArray[np.float32] | Pixels

_DEFAULT_UPPER_BOUNDS: dict[type[rigkit.SignalType], Numbers] = {
    Wrench: [10.0] * 3 + [0.2] * 3,
    Twist: [0.03] * 3 + [0.2] * 3,
    Scalar: 1.0,
    Flag: 1.0,
}
"""`Span.high` for an output that has no span, in the type's units. The manual documents these values."""


class Span(rigkit.Settings):
    """The range of one output. An element whose two bounds are equal is constant, and is not part of the action."""

    high: Numbers
    """One number, or one for each element."""
    low: Numbers | None = None
    """By default, minus `high`."""
    levels: Annotated[int, Field(ge=2, le=101)] | _Levels | None = None
    """Makes the actions discrete: the number of equal steps, or the steps themselves, from -1 (low) to 1 (high)."""
    resultant: float | None = Field(None, gt=0)
    """The maximum norm, to which a command is scaled down. For a wrench or twist, that of the first three elements."""


class _OutputDecoder:
    """Converts the elements of an action that belong to the output `name`."""

    def __init__(self, name: str, port: Output, span: Span | None) -> None:
        if not issubclass(port.type, Vector | Scalar | Flag):
            raise InputError(f"its output {name} is of the type {port.type.name}, which cannot be an action.")
        if span is None:
            defaults = [high for base, high in _DEFAULT_UPPER_BOUNDS.items() if issubclass(port.type, base)]
            if not defaults:
                raise InputError(f'give the range of its output {name}: actions={{"{name}": {{"high": [...]}}}}.')
            span = Span(high=defaults[0])
        self._signal_type = port.type
        self._max_norm = span.resultant
        high = np.atleast_1d(span.high)
        low = -high if span.low is None else np.atleast_1d(span.low)
        size = len(getattr(port.type, "fields", "1")) or max(len(low), len(high))
        if {len(low), len(high)} - {1, size} or (low > high).any():
            raise InputError(f"{name} needs one number or {size} for each of `low` and `high`, with low at most high.")
        self._center = np.broadcast_to((high + low) / 2, size)
        self._half_range = np.broadcast_to((high - low) / 2, size)
        self._variable_indices = np.flatnonzero(self._half_range)
        self.size = len(self._variable_indices)
        levels = np.linspace(-1, 1, span.levels) if isinstance(span.levels, int) else span.levels
        self.levels = None if levels is None else np.array(levels)

    def decode_elements(self, elements: np.ndarray) -> Array | float | bool:
        value = self._center.copy()
        normalized = elements.clip(-1, 1) if self.levels is None else self.levels[elements]
        value[self._variable_indices] += self._half_range[self._variable_indices] * normalized
        bounded = value[:3] if issubclass(self._signal_type, Wrench | Twist) else value
        if self._max_norm is not None and (norm := hypot(*bounded)) > self._max_norm:
            bounded *= self._max_norm / norm
        if issubclass(self._signal_type, Vector):
            return value
        return bool(value[0] > 0) if issubclass(self._signal_type, Flag) else float(value[0])


class ActionDecoder:
    """Converts an action to a command for each of `outputs`, within its entry in `spans` or its type's default.

    An action holds either a level's index or a number from -1 to 1 for each variable element. Raises InputError if a
    span names no output or does not fit it, or if no element can vary.
    """

    def __init__(self, outputs: Mapping[str, Output], spans: Mapping[str, Span]) -> None:
        for name in spans.keys() - outputs.keys():
            raise InputError(f'it has no output "{name}". {rigkit.lowlevel.format_suggestion(name, outputs)}')
        self._decoders = {name: _OutputDecoder(name, port, spans.get(name)) for name, port in outputs.items()}
        decoders = self._decoders.values()
        self.size = sum(decoder.size for decoder in decoders)
        """The number of elements in an action."""
        self.level_counts = [
            len(decoder.levels) for decoder in decoders if decoder.levels is not None for _ in range(decoder.size)
        ]
        """The number of levels of each element. Empty for continuous actions."""
        if not self.size or len(self.level_counts) not in (0, self.size):
            raise InputError("it needs an output that can vary, and `levels` for all of its outputs or for none.")
        self.idle_command: dict[str, object] = {name: port.type.initial for name, port in outputs.items()}
        """The command while no learner acts: zero, or None for a type that has no zero."""

    def decode_action(self, action: ArrayLike) -> dict[str, object]:
        """Return the commands by output name. Raises InputError if `action` has the wrong size or an invalid index."""
        elements = np.ravel(action)
        if len(elements) != self.size:
            raise InputError(f"An action has {self.size} numbers, not {len(elements)}.")
        counts = self.level_counts
        if counts and not (elements.dtype.kind in "iu" and (elements >= 0).all() and (elements < counts).all()):
            raise InputError(f"An action holds integers from 0 to below {counts}, not {elements.tolist()}.")
        commands: dict[str, object] = {}
        for name, decoder in self._decoders.items():
            commands[name] = decoder.decode_elements(elements[: decoder.size])
            elements = elements[decoder.size :]
        return commands


def crop_and_resize(image: Pixels, size: tuple[int, int]) -> Pixels:
    """Return the center of `image`, cropped to the aspect ratio of `size` (width, height) and resized to it."""
    import cv2

    height, width = image.shape[:2]
    scale = min(width / size[0], height / size[1])
    left = round((width - scale * size[0]) / 2)
    top = round((height - scale * size[1]) / 2)
    cropped = image[top : height - top, left : width - left]
    return np.asarray(cv2.resize(cropped, size, interpolation=cv2.INTER_AREA), np.uint8)


def convert_to_observation(value: object, image_size: tuple[int, int] | None) -> Observation:
    """Return `value` as a new float32 vector, or as a uint8 image of (height, width, channels).

    An image is cropped and resized to `image_size` (width, height), unless that is None.
    """
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return np.atleast_3d(value.copy() if image_size is None else crop_and_resize(value, image_size))
    return np.array(value, np.float32, ndmin=1)


class EpisodeSensor(Sensor):
    """For a scenario that learns on wall time. Wire it to a `handover` that takes the rig to rest and back.

    `running` is false between episodes, and whenever the learner is busy. In any other run it is always true.
    """

    class Settings(rigkit.Settings):
        rest: float = Field(2.0, ge=0, le=600)
        """Seconds that the rig needs to come to rest once `running` is false."""

    settings: Settings
    outputs = {"running": Output(Flag, "The learner is ready to act")}
    default_rate = 25.0
    real = False
    is_running = True

    def read(self) -> bool:
        return self.is_running
