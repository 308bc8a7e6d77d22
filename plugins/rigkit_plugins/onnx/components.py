"""The policy and the analyzer, whose ports follow from the model and the settings."""

from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

import rigkit
from rigkit import Analyzer, Component, Input, InputError, Output, Policy
from rigkit.kit.onnx import Model, Tensor
from rigkit.kit.port_names import PortName, get_signal_type, make_port_name
from rigkit.lowlevel import format_suggestion
from rigkit_plugins.onnx.decoders import Decoder, OutputSettings, create_decoder
from rigkit_plugins.onnx.encoders import InputSettings, create_encoder, get_image_layout


def _find_tensor_name(setting: str, port: InputSettings | OutputSettings, tensors: Mapping[str, Tensor]) -> str:
    """Return the tensor that `port` names, or else the only one, or else the one with the port's name."""
    name = port.tensor or (setting.partition(".")[2] if len(tensors) > 1 else next(iter(tensors), ""))
    if name not in tensors:
        raise InputError(f'{setting}: the model has no such tensor as "{name}". {format_suggestion(name, tensors)}')
    return name


def _infer_input_settings(tensor_name: str, tensor: Tensor) -> InputSettings:
    if get_image_layout(tensor):
        return InputSettings(type="image", tensor=tensor_name)
    return InputSettings(type="scalar" if tensor.size == 1 else "vector", tensor=tensor_name)


class _OnnxComponent(Component):
    class Settings(rigkit.Settings):
        model: Path
        """An .onnx file. Its hash is recorded."""
        takes: dict[PortName, InputSettings] | None = None
        """The inputs, by name. By default one for each of the model's, named after it in lower case."""
        gives: dict[PortName, OutputSettings] | None = None
        """The outputs, by name. By default one for each of the model's, named after it in lower case."""

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._model = model = Model(settings.model)
        input_ports = settings.takes or {
            make_port_name(name): _infer_input_settings(name, tensor) for name, tensor in model.inputs.items()
        }
        output_ports = settings.gives or {make_port_name(name): OutputSettings(tensor=name) for name in model.outputs}
        ports_by_tensor: dict[str, dict[str, InputSettings]] = {name: {} for name in model.inputs}
        for name, input_port in input_ports.items():
            ports_by_tensor[_find_tensor_name(f"takes.{name}", input_port, model.inputs)][name] = input_port
        self._encoders = {
            name: create_encoder(name, ports_by_tensor[name], tensor) for name, tensor in model.inputs.items()
        }
        # A policy with a wrench input probably controls force.
        limit = "force" if isinstance(self, Policy) else None
        self.inputs = {
            name: Input(get_signal_type(port.type), unit=port.unit, frame=port.frame, needs_limit=limit)
            for name, port in input_ports.items()
        }
        self.outputs = {}
        self._output_tensor_names: list[str] = []
        self._decoders: dict[str, tuple[int, Decoder]] = {}
        """For each output, its index in `_output_tensor_names` and its decoder."""
        for name, port in output_ports.items():
            tensor_name = _find_tensor_name(f"gives.{name}", port, model.outputs)
            signal_type, decode = create_decoder(name, port, model.outputs[tensor_name])
            self.outputs[name] = Output(signal_type, f"From {settings.model.name}", unit=port.unit, frame=port.frame)
            if tensor_name not in self._output_tensor_names:
                self._output_tensor_names.append(tensor_name)
            self._decoders[name] = self._output_tensor_names.index(tensor_name), decode

    def _run_model(self, inputs: Mapping[str, ArrayLike]) -> dict[str, object]:
        input_tensors = {name: encode(inputs) for name, encode in self._encoders.items()}
        output_tensors = self._model.run(self._output_tensor_names, input_tensors)
        return {name: decode(output_tensors[index]) for name, (index, decode) in self._decoders.items()}


class OnnxPolicy(_OnnxComponent, Policy):
    """It runs on the loop's thread. Give a model that takes milliseconds to `onnx.analyzer`, whose outputs can
    drive an actuator too.
    """

    def act(self, **inputs: ArrayLike) -> dict[str, object]:
        return self._run_model(inputs)


class OnnxAnalyzer(_OnnxComponent, Analyzer):
    """It runs for each new sample of its first input. Images are resized to fit the model."""

    def analyze(self, **inputs: ArrayLike) -> dict[str, object]:
        return self._run_model(inputs)
