"""Converts a model's tensors to a component's outputs."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Literal

import numpy as np

import rigkit
from rigkit import InputError, SafetyStop
from rigkit.kit.onnx import Tensor
from rigkit.kit.port_names import get_signal_type
from rigkit_plugins.onnx.encoders import Numbers

type Decoder = Callable[[np.ndarray], object]
"""Returns an output's value from one tensor."""


class OutputSettings(rigkit.Settings):
    """One output: the tensor times `scale` plus `offset`, or else one of `choices`."""

    type: Literal["scalar", "vector", "wrench", "twist", "pose", "joints", "text"] | None = None
    """By default a scalar for one number, a vector for more, and text for choices that are text."""
    tensor: str | None = None
    """The model's output, if it has several."""
    unit: str | None = None
    """The output's unit."""
    frame: str | None = None
    """The output's frame."""
    scale: Numbers = 1.0
    """One number, or one for each element."""
    offset: Numbers = 0.0
    """One number, or one for each element."""
    choices: list[str] | list[float] | list[list[float]] | None = None
    """Labels or discrete actions. The tensor's largest element selects one, or its only element is the index."""


def _create_choice_decoder(name: str, choices: Sequence[object], tensor: Tensor) -> Decoder:
    is_index = tensor.dtype.kind in "iu" and tensor.size in (1, None)
    if not is_index and tensor.size not in (None, len(choices)):
        raise InputError(f"gives.{name} has {len(choices)} choices, but the model scores {tensor.size}.")

    def select_choice(result: np.ndarray) -> object:
        # argmax returns the index of a NaN, whose choice would pass the guard as a valid command.
        if not np.isfinite(result.max()):
            raise SafetyStop(f"the model's scores for {name} are not finite")
        index = int(result.item() if is_index else result.argmax())
        if not (0 <= index < len(choices) and (is_index or result.size == len(choices))):
            raise InputError(f"the model's output does not fit the {len(choices)} choices of {name}")
        return choices[index]

    return select_choice


def create_decoder(name: str, port: OutputSettings, tensor: Tensor) -> tuple[type[rigkit.SignalType], Decoder]:
    """Return the signal type and decoder of the output `name`. Raises InputError if `port` does not fit `tensor`."""
    element_count = tensor.size
    is_text = False
    if port.choices is not None:
        shapes = {np.shape(choice) for choice in port.choices}
        if len(shapes) != 1 or port.model_fields_set & {"scale", "offset"}:
            raise InputError(f"gives.{name}.choices must all be of one size, and take no scale or offset.")
        element_count = prod(shapes.pop())
        is_text = isinstance(port.choices[0], str)
    signal_type = get_signal_type(port.type or ("text" if is_text else "scalar" if element_count == 1 else "vector"))
    size = 1 if signal_type is rigkit.Scalar else len(getattr(signal_type, "fields", ())) or element_count
    if (signal_type is rigkit.Text) != is_text or element_count not in (None, size):
        actual = "text" if is_text else f"{element_count or 'some'} numbers"
        raise InputError(f"gives.{name} is a {signal_type.name}, but the model gives {actual}.")
    if port.choices is not None:
        return signal_type, _create_choice_decoder(name, port.choices, tensor)
    if any(isinstance(value, list) and size is not None and len(value) != size for value in (port.scale, port.offset)):
        raise InputError(f"gives.{name}.scale and offset need one number or {size}.")
    scale = np.array(port.scale, ndmin=1)
    offset = np.array(port.offset, ndmin=1)
    if signal_type is rigkit.Scalar:
        return signal_type, lambda result: result.item() * scale.item() + offset.item()
    return signal_type, lambda result: result.ravel() * scale + offset
