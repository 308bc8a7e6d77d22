"""Runs a trained agent from its ONNX file."""

import numpy as np

from rigkit import Input, InputError, Output, Policy
from rigkit.kit.agent_spaces import ActionDecoder, convert_to_observation
from rigkit.kit.onnx import Model
from rigkit.kit.port_names import ACTIVE_INPUT, get_signal_type
from rigkit_plugins.ppo.settings import AgentSettings

OUTPUT_NAME = "action"
"""The model's output: a score for each level of each element, or a number from -1 to 1 for each element."""


class Agent(Policy):
    """It always takes its most probable action. While `active` is false its outputs are zero."""

    Settings = AgentSettings  # type: ignore[assignment]
    settings: AgentSettings

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self.inputs = {
            name: Input(get_signal_type(port.type), unit=port.unit, frame=port.frame, needs_limit="force")
            for name, port in settings.takes.items()
        } | {"active": ACTIVE_INPUT}
        self.outputs = {
            name: Output(get_signal_type(port.type), "The agent's command", unit=port.unit, frame=port.frame)
            for name, port in settings.gives.items()
        }
        # An `Environment` that replaces this policy reads these two.
        self.action_decoder = ActionDecoder(self.outputs, settings.gives)
        self.image_size = settings.picture
        self._split_indices = np.cumsum(self.action_decoder.level_counts)[:-1]

    def open(self) -> None:
        path = self.settings.model
        if path is None:
            raise InputError("it has no `model`. `rigkit train` makes one.")
        self._model = model = Model(path)
        self._shapes = {name: tensor.layout for name, tensor in model.inputs.items()}
        image_sizes = [tuple(shape[2:0:-1]) for shape in self._shapes.values() if len(shape) == 4]
        output_size = model.outputs[OUTPUT_NAME].size if OUTPUT_NAME in model.outputs else None
        for setting, trained, configured in (
            ("takes", sorted(model.inputs), sorted(self.settings.takes)),
            ("picture", image_sizes, [self.image_size] * len(image_sizes)),
            ("gives", output_size, sum(self.action_decoder.level_counts) or self.action_decoder.size),
        ):
            if trained != configured:
                raise InputError(f"{path} was trained with another `{setting}`. Restore that setting, or train again.")
        # Warm up, since the first call of each library is slow.
        self.act(True, **{name: np.zeros(shape[1:], model.inputs[name].dtype) for name, shape in self._shapes.items()})

    def act(self, active: bool | None, **inputs: object) -> dict[str, object]:
        if active is False:
            return self.action_decoder.idle_command
        tensors = {name: convert_to_observation(value, self.image_size)[None] for name, value in inputs.items()}
        for name, tensor in tensors.items():
            shape = self._shapes[name]
            if list(tensor.shape) != shape:
                raise InputError(f"its model takes {name} of the shape {shape[1:]}, not {tensor.shape[1:]}")
        (action,) = self._model.run([OUTPUT_NAME], tensors)[0]
        if not np.isfinite(action).all():
            raise InputError("its model gave numbers that are not finite")
        if self.action_decoder.level_counts:
            action = [scores.argmax() for scores in np.split(action, self._split_indices)]
        return self.action_decoder.decode_action(action)
