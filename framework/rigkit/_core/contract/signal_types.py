"""Signal types: what a port carries, in which unit, and which measures a limit can bound."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import hypot
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Pixels = NDArray[np.uint8]

STAMP_TOLERANCE = 1e-7
"""Seconds. Stamps that differ by less are equal, so that rounding does not lengthen a window by a sample."""


class Measure(NamedTuple):
    """A quantity that a limit can bound. `of` computes it from a sample's elements."""

    of: Callable[[Sequence[float]], float]
    unit: str | None = None
    """None for the port's own unit."""
    lower: bool = False
    """The limit is a floor, not a ceiling."""
    window: float = 0.0
    """Seconds over which the measure is averaged before it is compared."""
    largest: float = float("inf")
    """A limit above this is refused as a probable unit error."""
    magnitude: bool = False
    """The measure is never negative, so a negative ceiling is refused."""
    derivative: bool = False
    """`of` receives each element's mean rate of change per second over `window`, by the samples' stamps."""

    def differentiate_rows(self, rows: Array, stamps: Array) -> Array:
        """Return the rates of change that a `derivative` measure receives for `rows`, at `stamps` in seconds."""
        starts = np.searchsorted(stamps, stamps - self.window + STAMP_TOLERANCE, "right") - 1
        starts = np.minimum(starts, np.arange(len(rows)) - 1).clip(0)
        durations = np.maximum(stamps - stamps[starts], max(self.window, STAMP_TOLERANCE))
        rates: Array = (rows - rows[starts]) / durations[:, np.newaxis]
        return rates

    def evaluate_rows(self, rows: Array) -> Array:
        """Return the measure of each row of `rows`, with NaN where its function raises."""
        if self.of in _ELEMENT_GETTERS:
            return rows[:, _ELEMENT_GETTERS.index(self.of)]
        for function, elements in _NORM_ELEMENTS.items():
            if function is self.of:
                return np.linalg.norm(rows[:, elements], axis=1)
        values = np.full(len(rows), np.nan)
        for index, row in enumerate(rows.tolist()):
            with suppress(Exception):
                values[index] = self.of(tuple(row))
        return values


_ELEMENT_GETTERS = [lambda values: values[0], lambda values: values[1], lambda values: values[2]]
_NORM_ELEMENTS: dict[Callable[[Sequence[float]], float], slice] = {
    (_norm := lambda values: hypot(*values)): slice(None),
    (_planar_norm := lambda values: hypot(values[0], values[1])): slice(0, 2),
    (_linear_norm := lambda values: hypot(values[0], values[1], values[2])): slice(0, 3),
    (_angular_norm := lambda values: hypot(values[3], values[4], values[5])): slice(3, 6),
}
"""The built-in measures' functions, with the elements from which NumPy computes each for many samples at once."""


SIGNAL_TYPES: dict[str, type[SignalType]] = {}
"""Every type that has been imported, by registered name."""


def format_registered_name(module: str, name: str) -> str:
    """Return the registered name of the type `name` in `module`."""
    package = module.partition(".")[0]
    return name if package == "rigkit" else f"{package}.{name}"


class SignalType:
    """The base of all signal types. To add a type, subclass a built-in one."""

    name: ClassVar[str]
    registered_name: ClassVar[str]
    """Identifies the type in stored files: `name`, after its top-level package unless that is rigkit."""
    unit: ClassVar[str | None] = None
    message: ClassVar[str] = "json"
    """The entry of `cdr_codecs.CODECS` that records it."""
    measures: ClassVar[dict[str, Measure]] = {}
    initial: ClassVar[Any] = None
    """What a delayed input holds before the first sample."""

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        cls.registered_name = format_registered_name(cls.__module__, cls.name)
        SIGNAL_TYPES[cls.registered_name] = cls

    @classmethod
    def clean(cls, value: Any) -> object:
        """Return a copy of `value` that its producer cannot change. Raises ValueError if it is not of this type."""
        return to_json_value(value)


class Vector(SignalType):
    """A read-only 1-D float64 array. `fields` names its elements and fixes its length."""

    message = "vector"
    fields: ClassVar[tuple[str, ...]] = ()
    plot_groups: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """The fields of each panel of its plot, by default all in one. `unit` may list a unit for each, as "N, N m"."""
    measures = {"norm": Measure(_norm, magnitude=True)}

    def __init_subclass__(cls) -> None:
        if "plot_groups" not in vars(cls):  # A subclass that renames its base's fields keeps their groups.
            base = next(base for base in cls.__mro__[1:] if issubclass(base, Vector))
            names = dict(zip(base.fields, cls.fields, strict=False))
            groups = base.plot_groups if len(base.fields) == len(cls.fields) else ()
            cls.plot_groups = tuple(tuple(names[field] for field in group) for group in groups)
        for group in cls.plot_groups:
            if isinstance(group, str) or not group or not set(group) <= set(cls.fields):
                raise TypeError(f"{cls.__name__}.plot_groups has {group!r}, not a tuple of fields from {cls.fields}")
        super().__init_subclass__()

    @classmethod
    def clean(cls, value: object) -> Array:
        array = np.array(value, np.float64)
        if array.ndim != 1 or len(cls.fields) not in (0, len(array)):
            raise ValueError(f"it has the shape {array.shape}, not ({len(cls.fields) or 'n'},)")
        return array


class Wrench(Vector):
    """The force and torque that the surroundings exert on the tool.

    Both are in the axes of the port's frame, and the torque is about that frame's origin. A tool's z axis
    points out of its tip, so pressing on something gives a negative fz.
    """

    unit = "N, N m"
    message = "wrench"
    fields = ("fx", "fy", "fz", "tx", "ty", "tz")
    plot_groups = (fields[:3], fields[3:])
    initial = (0.0,) * 6
    measures = {
        "force": Measure(_linear_norm, "N", window=0.025, largest=5000.0, magnitude=True),
        "sideways": Measure(_planar_norm, "N", window=0.025, largest=5000.0, magnitude=True),
        "torque": Measure(_angular_norm, "N m", window=0.025, largest=500.0, magnitude=True),
    }


class Twist(Vector):
    """The velocity of the port's frame's origin, then the angular velocity, in that frame's axes."""

    unit = "m/s, rad/s"
    message = "twist"
    fields = ("vx", "vy", "vz", "wx", "wy", "wz")
    plot_groups = (fields[:3], fields[3:])
    initial = (0.0,) * 6
    measures = {
        "speed": Measure(_linear_norm, "m/s", largest=5.0, magnitude=True),
        "spin": Measure(_angular_norm, "rad/s", largest=10.0, magnitude=True),
    }


class Pose(Vector):
    """A position and a unit quaternion (scalar last), in the port's frame."""

    unit = "m, quaternion"
    message = "pose"
    fields = ("x", "y", "z", "qx", "qy", "qz", "qw")
    plot_groups = (fields[:3], fields[3:])
    measures = {
        f"{side}_{axis}": Measure(get_element, "m", lower=side == "min", largest=10.0)
        for axis, get_element in zip("xyz", _ELEMENT_GETTERS, strict=True)
        for side in ("min", "max")
    }


class Scalar(SignalType):
    """One float. The port states its unit."""

    message = "scalar"
    initial = 0.0
    measures = {"min": Measure(_ELEMENT_GETTERS[0], lower=True), "max": Measure(_ELEMENT_GETTERS[0])}

    @classmethod
    def clean(cls, value: Any) -> float:
        return float(value)


class Reward(Scalar):
    """The reward since the last sample. An `Environment` adds up every reward in its scenario."""


class Flag(SignalType):
    """True or false."""

    message = "flag"
    initial = False

    @classmethod
    def clean(cls, value: object) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"a flag is True or False, not {type(value).__name__}")
        return bool(value)


class Done(Flag):
    """True ends an `Environment`'s episode. It does not stop an ordinary run."""


class Text(SignalType):
    """A string."""

    message = "text"
    initial = ""

    @classmethod
    def clean(cls, value: object) -> str:
        if not isinstance(value, str):
            raise ValueError(f"text is a str, not {type(value).__name__}")
        return value


class Image(SignalType):
    """A read-only uint8 array: (height, width) grey, or (height, width, 3) RGB."""

    message = "image"

    @classmethod
    def clean(cls, value: object) -> Pixels:
        image = np.array(value, order="C")
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
            raise ValueError(f"an image is uint8 (h, w) or (h, w, 3), not {image.dtype} {image.shape}")
        image.setflags(write=False)
        return image


class Grid(SignalType):
    """A read-only int16 array (height, width) of measurements, such as depths. It is always recorded without loss."""

    message = "image"

    @classmethod
    def clean(cls, value: object) -> NDArray[np.int16]:
        grid = np.array(value, order="C")
        if grid.dtype != np.int16 or grid.ndim != 2 or not grid.size:
            raise ValueError(f"a grid is int16 (h, w), not {grid.dtype} {grid.shape}")
        grid.setflags(write=False)
        return grid


class Data(SignalType):
    """Anything that JSON can hold."""


def to_json_value(value: object) -> Any:
    """Return a deep copy in JSON's types: arrays become lists, and non-finite numbers None. Raises ValueError."""

    def convert_array(item: object) -> object:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        raise ValueError(f"{type(item).__name__} cannot be stored as JSON")

    return json.loads(json.dumps(value, default=convert_array), parse_constant=lambda _: None)
