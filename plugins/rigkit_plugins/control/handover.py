"""A state machine that selects which policies are in control."""

from collections.abc import Callable
from math import inf
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import Array, Flag, Input, InputError, Joints, Output, Policy, Pose, Scalar, Text, Twist, Vector, Wrench
from rigkit.kit.port_names import PortName, get_signal_type
from rigkit.lowlevel import format_suggestion

_TYPES_BY_MEASURE = {
    name: vector_type for vector_type in (Vector, Wrench, Twist, Pose) for name in vector_type.measures
}
_MAX_CONSTANT = {"force": 100.0, "torque": 10.0, "speed": 1.0, "spin": 3.2}
"""By measure, in SI units: the largest that `admittance` and an arm accept as a setting."""
_SELECTED_TYPES = ("joints", "pose")
"""The types whose commands cannot be summed."""
_RESERVED_INPUTS = ("now", "phase")
type Predicate = Callable[[Any], bool]
"""Takes an input's value, whose type depends on the settings."""


class Range(rigkit.Settings):
    """An open interval for a scalar input, or for a measure of a vector input."""

    above: float | None = None
    """The exclusive lower bound."""
    below: float | None = None
    """The exclusive upper bound."""
    measure: str | None = None
    """For an input that is not a scalar: one of the measures that `limits` accept, such as force."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give `above`, `below` or both")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"no number is above {self.above:g} and below {self.below:g}")
        if self.measure not in (None, *_TYPES_BY_MEASURE):
            suggestion = format_suggestion(self.measure, _TYPES_BY_MEASURE)
            raise ValueError(f'there is no measure "{self.measure}". {suggestion}')
        return self


class Transition(rigkit.Settings):
    """A condition under which the state machine enters another phase."""

    to: PortName
    """The next phase."""
    when: dict[PortName, bool | Range] = {}
    """A condition for each named input: true or false for a flag, and otherwise a range."""
    after: float = Field(0.0, ge=0)
    """How long the conditions must hold without interruption, s."""


class Phase(rigkit.Settings):
    """A state of the state machine."""

    follow: list[PortName] = []
    """The inputs whose commands are summed. For joints or a pose: one input, or none to keep the last command."""
    add: float | list[float] = 0.0
    """A constant that is added to that sum: six numbers for a wrench or a twist."""
    mode: Literal["twist", "joint_target", "pose_target"] | None = None
    """The arm's input that is in control. If the phases state it, wire the output `mode` to the arm's."""
    next: list[Transition] = []
    """The transitions. The first whose conditions are met is taken."""


class Handover(Policy):
    """A state machine that starts in the first phase. It has an input for each name in `phases`, and a flag per phase.

    Policies that are not followed keep running. To pause one, wire a flag to its `active` input, `delayed`.
    """

    class Settings(rigkit.Settings):
        phases: dict[PortName, Phase] = Field(min_length=1, max_length=100)
        """The phases, by name."""
        type: Literal["wrench", "twist", "scalar", "joints", "pose"] = "wrench"
        """The signal type of the commands."""
        frame: str | None = "tool"
        """The frame of the commands. For a pose the default is `base`. A scalar and joints have none."""
        unit: str | None = None
        """The unit of the commands, if they are scalars."""

        @model_validator(mode="before")
        @classmethod
        def _set_default_frame(cls, values: object) -> object:
            return {"frame": "base"} | values if isinstance(values, dict) and values.get("type") == "pose" else values

    settings: Settings

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        command_type = get_signal_type(settings.type)
        frame = None if command_type in (Scalar, Joints) else settings.frame
        command_input = Input(command_type, "A command", unit=settings.unit, frame=frame)
        phases = settings.phases
        self._is_selecting = settings.type in _SELECTED_TYPES
        self.inputs = {}
        self.outputs = {
            "command": Output(command_type, "The command of the current phase", unit=settings.unit, frame=frame),
            "phase": Output(Text, "The phase that has begun", event=True),
        }
        has_mode = any(phase.mode for phase in phases.values())
        if has_mode:
            self.outputs["mode"] = Output(Text, "The arm's input that is in control")
        self._constants: dict[str, Array] = {}
        for name, phase in phases.items():
            if name in self.outputs:
                raise InputError(f'a phase cannot be called "{name}", which is one of its outputs.')
            if has_mode and phase.mode is None:
                raise InputError(f"phases.{name} has no `mode`. State it in every phase, or in none.")
            if self._is_selecting:
                _check_selection(settings, name)
            else:
                self._constants[name] = _parse_constant(command_type, phase.add, f"phases.{name}.add")
            for input_name in phase.follow:
                self._declare_input(input_name, command_input)
                # An input that is also a condition keeps the unit and frame of a command.
                self.inputs[input_name] = command_input
            for transition in phase.next:
                if transition.to not in phases:
                    suggestion = format_suggestion(transition.to, phases)
                    raise InputError(f'phases.{name} leads to "{transition.to}", which is not a phase. {suggestion}')
                for input_name, condition in transition.when.items():
                    self._declare_input(input_name, Input(_get_input_type(condition), "A condition"))
        self.outputs |= {name: Output(Flag, f"The phase is {name}") for name in phases}
        if command_type is Wrench:
            self.notes = {"constant_wrenches": [constant.tolist() for constant in self._constants.values()]}
        self._transitions = {
            name: [(transition, _make_predicates(transition)) for transition in phase.next]
            for name, phase in phases.items()
        }

    def _declare_input(self, name: str, port: Input) -> None:
        """Add the input `name` if it is new. Raises InputError if it is reserved or has another type."""
        if name in _RESERVED_INPUTS:
            raise InputError(f'an input cannot be called "{name}".')
        existing = self.inputs.setdefault(name, port)
        if existing.type is not port.type:
            raise InputError(f'"{name}" is used both as a {existing.type.name} and as a {port.type.name}.')

    def reset(self, seed: int) -> None:
        self._selected_command: Array | None = None
        self._enter_phase(next(iter(self.settings.phases)))

    def _enter_phase(self, phase: str) -> None:
        self._phase = phase
        self._phase_event: str | None = phase
        self._condition_start_times = [inf] * len(self._transitions[phase])
        self._state_outputs: dict[str, bool | str] = {name: name == phase for name in self._transitions}
        if mode := self.settings.phases[phase].mode:
            self._state_outputs["mode"] = mode

    def act(self, now: float, phase: str, **inputs: Array) -> dict[str, object]:
        if self._is_selecting:
            self._select_command(inputs)  # The next phase may keep this one's command.
        start_times = self._condition_start_times
        for index, (transition, predicates) in enumerate(self._transitions[self._phase] if phase == "run" else ()):
            is_met = all(predicate(inputs[name]) for name, predicate in predicates)
            start_times[index] = min(start_times[index], now) if is_met else inf
            if now - start_times[index] >= transition.after:
                self._enter_phase(transition.to)
                break
        command = self._select_command(inputs) if self._is_selecting else self._sum_commands(inputs)
        phase_event = self._phase_event
        self._phase_event = None
        return {"command": command, "phase": phase_event, **self._state_outputs}

    def _sum_commands(self, inputs: dict[str, Array]) -> Array:
        command = self._constants[self._phase]
        for name in self.settings.phases[self._phase].follow:
            command = command + inputs[name]
        return command

    def _select_command(self, inputs: dict[str, Array]) -> Array | None:
        for name in self.settings.phases[self._phase].follow:
            self._selected_command = inputs[name]
        return self._selected_command


def _check_selection(settings: Handover.Settings, name: str) -> None:
    """Raise InputError if the phase `name` does not select one command of a type that cannot be summed."""
    phase = settings.phases[name]
    if len(phase.follow) > 1 or phase.add != 0:
        raise InputError(
            f"phases.{name}: commands of type {settings.type} cannot be summed. Follow one, without `add`."
        )
    if not phase.follow and name == next(iter(settings.phases)):
        raise InputError(f"phases.{name} is the first phase, so it has no command to keep. Give it `follow`.")


def _parse_constant(signal_type: type[rigkit.SignalType], value: float | list[float], setting: str) -> Array:
    """Return `value` as a command of `signal_type`.

    Raises InputError, which names `setting`, if its shape is wrong or it is so large that it must be in another unit.
    """
    if value != 0 and np.shape(value) != np.shape(signal_type.initial):
        fields = ", ".join(getattr(signal_type, "fields", ()))
        expected = f"{np.size(signal_type.initial)} numbers: [{fields}]" if fields else "one number"
        raise InputError(f"{setting} is {value}, and a {signal_type.name} needs {expected}.")
    constant: Array = np.add(signal_type.initial, value)
    for name, measure in signal_type.measures.items():
        size = measure.of(np.atleast_1d(constant).tolist())
        maximum = _MAX_CONSTANT.get(name, inf)
        if size > maximum:
            raise InputError(f"{setting} has a {name} of {size:g} {measure.unit}, above the maximum of {maximum:g}.")
    return constant


def _get_input_type(condition: bool | Range) -> type[rigkit.SignalType]:
    if not isinstance(condition, Range):
        return Flag
    return Scalar if condition.measure is None else _TYPES_BY_MEASURE[condition.measure]


def _make_predicate(condition: bool | Range) -> Predicate:
    if not isinstance(condition, Range):
        return lambda value: value is condition
    lower_bound = -inf if condition.above is None else condition.above
    upper_bound = inf if condition.below is None else condition.below
    name = condition.measure
    measure = float if name is None else _TYPES_BY_MEASURE[name].measures[name].of
    return lambda value: lower_bound < measure(value) < upper_bound


def _make_predicates(transition: Transition) -> list[tuple[str, Predicate]]:
    """Return the input name and the predicate of each condition of `transition`."""
    return [(name, _make_predicate(condition)) for name, condition in transition.when.items()]
