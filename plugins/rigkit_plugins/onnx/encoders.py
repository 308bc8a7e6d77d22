"""Converts a component's inputs to a model's tensors."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import rigkit
from rigkit import InputError
from rigkit.kit.onnx import Tensor
from rigkit.kit.port_names import get_signal_type

Numbers = float | list[float]
type Encoder = Callable[[Mapping[str, ArrayLike]], np.ndarray]
"""Returns one tensor from all of the component's inputs by name."""


class InputSettings(rigkit.Settings):
    """One input. The model receives (value - mean) / std."""

    type: Literal["scalar", "vector", "wrench", "twist", "pose", "joints", "flag", "image"] = "vector"
    """A vector input also accepts a wrench, twist, pose or joints."""
    tensor: str | None = None
    """The model's input, if it has several. Inputs that share one are concatenated in the order written."""
    unit: str | None = None
    """The unit that the signal must have."""
    frame: str | None = None
    """The frame that the signal must be in."""
    mean: Numbers = 0.0
    """One number, or one for each element or channel. Pixels range from 0 to 1, or to 255 for a tensor of integers."""
    std: Numbers = 1.0
    """One number, or one for each element or channel."""

    @property
    def size(self) -> int | None:
        """The number of elements, or None if the type does not fix it."""
        return 1 if self.type in ("scalar", "flag") else len(getattr(get_signal_type(self.type), "fields", ())) or None


class ImageLayout(NamedTuple):
    """The channel axis of a tensor that holds an image."""

    is_channels_first: bool
    channel_count: int


def get_image_layout(tensor: Tensor) -> ImageLayout | None:
    """Return the layout of `tensor`, or None unless it has four axes of which the second or last has size 1 or 3."""
    if len(tensor.shape) == 4:
        for is_channels_first, channel_count in ((True, tensor.shape[1]), (False, tensor.shape[3])):
            if channel_count in (1, 3):
                return ImageLayout(is_channels_first, channel_count)
    return None


def _check_normalization(name: str, port: InputSettings, size: int | None) -> None:
    for key, value in (("mean", port.mean), ("std", port.std)):
        if isinstance(value, list) and size is not None and len(value) != size:
            raise InputError(f"takes.{name}.{key} needs one number or {size}.")
    if not np.all(port.std):
        raise InputError(f"takes.{name}.std cannot be zero.")


def _create_image_encoder(name: str, port: InputSettings, tensor: Tensor) -> Encoder:
    import cv2

    layout = get_image_layout(tensor)
    if layout is None:
        raise InputError(f"takes.{name} is an image, but its tensor has the shape {tensor.shape}.")
    is_channels_first, channel_count = layout
    _check_normalization(name, port, channel_count)
    height, width = tensor.shape[2:] if is_channels_first else tensor.shape[1:3]
    pixel_scale = 255.0 if tensor.dtype.kind == "f" else 1.0
    channel_shape = (-1, 1, 1) if is_channels_first else (-1,)
    mean = np.reshape(port.mean, channel_shape).astype(np.float32) * pixel_scale
    std = np.reshape(port.std, channel_shape).astype(np.float32) * pixel_scale

    def encode_image(inputs: Mapping[str, ArrayLike]) -> np.ndarray:
        image = np.asarray(inputs[name])
        size = (width or image.shape[1], height or image.shape[0])
        if size != image.shape[1::-1]:
            interpolation = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
            image = cv2.resize(image, size, interpolation=interpolation)
        if (image.ndim == 3) != (channel_count == 3):
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if channel_count == 3 else cv2.COLOR_RGB2GRAY)
        pixels = np.atleast_3d(image)
        if is_channels_first:
            pixels = np.ascontiguousarray(pixels.transpose(2, 0, 1))
        return np.asarray((pixels - mean) / std, tensor.dtype)[None]

    return encode_image


def _create_vector_encoder(tensor_name: str, ports: dict[str, InputSettings], tensor: Tensor) -> Encoder:
    shape = tensor.layout
    expected_size = tensor.size
    port_sizes = [port.size for port in ports.values()]

    def check_size(size: int) -> None:
        if expected_size not in (None, size):
            raise InputError(
                f'the model\'s "{tensor_name}" takes {expected_size} numbers, not the {size} of {" and ".join(ports)}.'
            )

    if None not in port_sizes:
        check_size(sum(size or 0 for size in port_sizes))
    for name, port in ports.items():
        _check_normalization(name, port, port.size or (expected_size if len(ports) == 1 else None))
    is_identity = all(port.mean == 0 and port.std == 1 for port in ports.values())
    normalizations = {name: (np.array(port.mean), np.array(port.std)) for name, port in ports.items()}

    def encode_vector(inputs: Mapping[str, ArrayLike]) -> np.ndarray:
        values = [
            inputs[name] if is_identity else np.subtract(inputs[name], mean) / std
            for name, (mean, std) in normalizations.items()
        ]
        vector = np.concatenate(values, axis=None, dtype=tensor.dtype, casting="unsafe")
        check_size(len(vector))
        return vector.reshape(shape)

    return encode_vector


def create_encoder(tensor_name: str, ports: dict[str, InputSettings], tensor: Tensor) -> Encoder:
    """Return the encoder that fills `tensor` from `ports`. Raises InputError if they do not fit it."""
    if not ports:
        raise InputError(f'nothing in `takes` feeds the model\'s "{tensor_name}".')
    if not any(port.type == "image" for port in ports.values()):
        return _create_vector_encoder(tensor_name, ports, tensor)
    if len(ports) > 1:
        raise InputError(f'an image cannot share the tensor "{tensor_name}".')
    return _create_image_encoder(*next(iter(ports.items())), tensor)
