"""The signal type of joint positions, and its variants with named joints."""

import functools
import json
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import ClassVar

from rigkit._core.contract.errors import InputError
from rigkit._core.contract.signal_types import SIGNAL_TYPES, Measure, Vector

SPEED_WINDOW = 0.1
"""Seconds. Over it, one count of a 12-bit encoder is 0.015 rad/s, and 2 ms of stamp jitter is 2% of the speed."""
JOINT_UNITS = ("rad", "m")
"""Of a revolute and of a prismatic joint, in the order of their plot groups."""
_LARGEST_BOUND = 20.0
"""A larger bound on a position or speed is probably in degrees or millimetres."""
_NAMED_TYPE_PREFIX = "Joints_"


def _compute_top_speed(indices: slice, velocities: Sequence[float]) -> float:
    return max(map(abs, velocities[indices]), default=0.0)


def _create_speed_measure(indices: slice, unit: str) -> Measure:
    function = functools.partial(_compute_top_speed, indices)
    return Measure(function, unit, window=SPEED_WINDOW, largest=_LARGEST_BOUND, magnitude=True, derivative=True)


class Joints(Vector):
    """Joint positions, from the base outwards. `with_names` gives the type of particular joints."""

    unit = "rad"
    message = "joints"
    measures = {"speed": _create_speed_measure(slice(None), "rad/s")}
    joint_units: ClassVar[tuple[str, ...]] = ()
    """The unit of each of `fields`. Only the types from `with_names` have them."""

    @classmethod
    def with_names(cls, names: Iterable[str], units: Iterable[str] | None = None) -> type[Joints]:
        """Return the type whose `fields` are the joints `names`. Equal arguments return the same class.

        `units` has "rad" or, for a prismatic joint, "m" for each name, and defaults to "rad". The type has the measures
        `speed`, `min_NAME`, `max_NAME` and `speed_NAME`. Raises InputError if `names` or `units` is invalid.
        """
        if cls is not Joints:
            raise TypeError(f"call with_names on Joints itself, not on its subclass {cls.__name__}")
        fields = () if isinstance(names, str) else tuple(names)
        if not (fields and all(name and isinstance(name, str) for name in fields) and len(set(fields)) == len(fields)):
            raise InputError(f"joint names must be a list of distinct, non-empty strings, not {fields or names!r}.")
        joint_units = ("rad",) * len(fields) if units is None else tuple(units)
        if len(joint_units) != len(fields) or not set(joint_units) <= set(JOINT_UNITS):
            raise InputError(f'each of the {len(fields)} joints needs the unit "rad" or "m", not {joint_units!r}.')
        return _create_named_type(fields, joint_units)


@functools.cache
def _create_named_type(names: tuple[str, ...], units: tuple[str, ...]) -> type[Joints]:
    joints = list(zip(names, units, strict=True))
    used_units = [unit for unit in JOINT_UNITS if unit in units]
    groups = {unit: tuple(name for name, other_unit in joints if other_unit == unit) for unit in used_units}
    measures = {"speed": _create_speed_measure(slice(None), " or ".join(f"{unit}/s" for unit in groups))}
    for index, (name, unit) in enumerate(joints):
        measures[f"max_{name}"] = Measure(itemgetter(index), unit, largest=_LARGEST_BOUND)
        measures[f"min_{name}"] = measures[f"max_{name}"]._replace(lower=True)
        measures[f"speed_{name}"] = _create_speed_measure(slice(index, index + 1), f"{unit}/s")
    attributes = {"name": Joints.name, "fields": names, "joint_units": units, "measures": measures}
    named_type = type("Joints", (Joints,), attributes | {"plot_groups": tuple(groups.values()), "__module__": __name__})
    # Pickle stores a class by its qualified name, from which `__getattr__` recreates this one in another process.
    named_type.__qualname__ = _NAMED_TYPE_PREFIX + json.dumps([names, units]).encode().hex()
    SIGNAL_TYPES[Joints.registered_name] = Joints  # Subclassing has registered `named_type` under the same name.
    return named_type


def __getattr__(name: str) -> type[Joints]:
    if not name.startswith(_NAMED_TYPE_PREFIX):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Joints.with_names(*json.loads(bytes.fromhex(name.removeprefix(_NAMED_TYPE_PREFIX))))
