"""The injected faults under which a force sensor returns fresh samples with wrong values."""

import numpy as np
from numpy.typing import ArrayLike

from rigkit._core.contract.errors import InputError, format_suggestion
from rigkit._core.contract.signal_types import Array, Wrench

DISTORTIONS = ("stuck", "saturate", "scale")
_DEFAULT_RANGE = 5.0
"""The saturation range around the first reading, in N."""
_DEFAULT_SCALE = 0.1


def parse_argument(fault_name: str, text: str | None) -> str | float | None:
    """Return the argument that `text` gives to the fault `fault_name`. Raises InputError if it is not valid."""
    if text is None:
        return None
    if fault_name not in DISTORTIONS:
        raise InputError(f"{fault_name} takes no value.")
    if fault_name == "stuck":
        if text not in Wrench.fields:
            raise InputError(f'a wrench has no channel "{text}". {format_suggestion(text, Wrench.fields)}')
        return text
    try:
        number = float(text)
    except ValueError:
        number = float("nan")
    if not (0 if fault_name == "saturate" else -1000) <= number <= 1000:
        expected = "a range from 0 to 1000 N" if fault_name == "saturate" else "a factor from -1000 to 1000"
        raise InputError(f"{fault_name} takes {expected}, not {text}.")
    return number


class Distortion:
    """The state of one fault on one wrench. Pass it every reading, also while the fault is inactive."""

    def __init__(self, fault_name: str, argument: str | float | None) -> None:
        self._fault_name = fault_name
        self._argument = argument
        self._first_reading: Array | None = None
        self._held_reading: Array | None = None

    def apply(self, wrench: ArrayLike, is_active: bool) -> Array:
        """Return a copy of `wrench`, distorted if `is_active`."""
        reading = np.array(wrench, np.float64)
        if self._first_reading is None:
            self._first_reading = reading.copy()
        if not is_active or self._held_reading is None:
            self._held_reading = reading.copy()
        if not is_active:
            return reading
        if self._fault_name == "scale":
            return reading * (_DEFAULT_SCALE if self._argument is None else float(self._argument))
        if self._fault_name == "saturate":
            span = _DEFAULT_RANGE if self._argument is None else float(self._argument)
            reading[:3] = np.clip(reading[:3], self._first_reading[:3] - span, self._first_reading[:3] + span)
            return reading
        channels = slice(None) if self._argument is None else Wrench.fields.index(str(self._argument))
        reading[channels] = self._held_reading[channels]
        return reading
