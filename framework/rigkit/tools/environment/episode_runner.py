"""A rig in which a learner replaces one policy, with the rewards and episode ends that its signals give."""

import os
from collections.abc import Callable, Iterable, Mapping
from math import isfinite
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

import rigkit
from rigkit import Done, Fault, Flag, Image, InputError, Policy, Reward, Scalar, Vector
from rigkit.kit.pool import add_plugins
from rigkit.lowlevel import format_suggestion

type ScenarioSource = str | os.PathLike[str] | Mapping[str, object]
type PortValues = dict[str, object]
"""A policy's inputs or commands by port name."""
type Ending = Literal["truncated", "terminated"]


class LoadOptions(TypedDict):
    """The keyword arguments of `rigkit.load`."""

    profiles: list[str]
    settings: Mapping[str, object] | Iterable[str]
    duration: float | None
    emulate: bool


class EnvironmentConfig(NamedTuple):
    """What a process needs to construct its `EpisodeRunner`."""

    scenario: ScenarioSource
    policy: str
    load_options: LoadOptions
    faults: list[str]
    watched_signals: list[str]
    plugin_files: list[Path]

    def load_plan(self) -> rigkit.Plan:
        """Compile `scenario`. Raises InputError if it is invalid, or lacks `policy` or one of `watched_signals`."""
        add_plugins(self.plugin_files)
        plan = rigkit.load(self.scenario, **self.load_options)
        policies = [name for name, spec in plan.parts.items() if isinstance(spec.component, Policy)]
        if self.policy not in policies:
            raise InputError(f'{plan.name} has no policy "{self.policy}". {format_suggestion(self.policy, policies)}')
        for name in set(self.watched_signals) - plan.signals.keys():
            raise InputError(f'{plan.name} has no signal "{name}". {format_suggestion(name, plan.signals)}')
        return plan


class Transition(NamedTuple):
    """What the learner receives before each action."""

    inputs: PortValues
    reward: float
    ending: Ending | None
    """None while the episode continues, "truncated" if it only ran out of time, and otherwise "terminated"."""
    info: dict[str, object]
    watched_values: dict[str, object]


class AgentAdapter(Policy):
    """A policy with the ports of `replaced`, whose commands are the result of `get_command(now, inputs)`."""

    def __init__(self, replaced: rigkit.Component, get_command: Callable[[float, PortValues], PortValues]) -> None:
        super().__init__(replaced.settings)
        self.inputs = replaced.inputs
        self.outputs = replaced.outputs
        self._get_command = get_command

    def act(self, now: float, **inputs: object) -> PortValues:
        return self._get_command(now, inputs)


def get_observed_signals(plan: rigkit.Plan, policy: str) -> dict[str, str]:
    """Return the signal that is wired to each input of `policy`, except `active`.

    Raises InputError if there is none, or if one has a type that cannot be an observation.
    """
    signals = {name: wire.signal for name, wire in plan.parts[policy].wires.items() if name != "active"}
    for name, signal in signals.items():
        signal_type = plan.signals[signal].port.type
        if not issubclass(signal_type, Vector | Scalar | Flag | Image):
            raise InputError(
                f"{policy}.inputs.{name} is of the type {signal_type.name}, which cannot be an observation."
            )
    if not signals:
        raise InputError(f"{policy} has no input, so a learner that replaces it would have no observation.")
    return signals


class EpisodeRunner:
    """Owns a rig of `plan` in which `get_command(now, inputs)` replaces the policy, at `rate` in Hz if given.

    `inputs` is None while the policy's `active` input is false.
    """

    def __init__(
        self,
        config: EnvironmentConfig,
        plan: rigkit.Plan,
        get_command: Callable[[float, PortValues | None], PortValues],
        rate: float | None = None,
    ) -> None:
        spec = plan.parts[config.policy]
        self._watched_signals = config.watched_signals
        self._observed_signals = get_observed_signals(plan, config.policy)
        has_active_input = "active" in spec.wires
        stamped_names = [name for name in self._observed_signals if spec.component.inputs[name].stamped]

        def forward_inputs(now: float, inputs: PortValues) -> PortValues:
            if has_active_input and not inputs["active"]:
                return get_command(now, None)
            for name in stamped_names:
                sample = inputs[name]
                if isinstance(sample, rigkit.Sample):
                    inputs[name] = sample.value
            return get_command(now, {name: inputs[name] for name in self._observed_signals})

        # The substitute runs after all that does not depend on it, so this tick's reward goes to the previous action.
        plan = plan.replace_component(config.policy, AgentAdapter(spec.component, forward_inputs), rate=rate)
        self.rig = rigkit.Rig(plan, faults=config.faults, yes=True)
        self._reward = 0.0
        self._is_done = False
        for name, signal in plan.signals.items():
            if issubclass(signal.port.type, Reward):
                self.rig.listen(name, self._on_reward)
            elif issubclass(signal.port.type, Done):
                self.rig.listen(name, self._on_done)

    def _on_reward(self, reward: float) -> None:
        if not isfinite(reward):
            raise Fault(f"its reward is {reward}")
        self._reward += reward

    def _on_done(self, is_done: bool) -> None:
        self._is_done |= is_done

    def start_episode(self, inputs: PortValues) -> Transition:
        """Return the first transition. Rewards and `Done` samples from before the first action are discarded."""
        self._reward = 0.0
        self._is_done = False
        return self.take_transition(inputs)

    def take_transition(self, inputs: PortValues | None, is_time_up: bool = False) -> Transition:
        """Return a transition with the reward since the last one.

        `inputs` is None if the learner has been deactivated, which like `is_time_up` truncates the episode.
        """
        reward = self._reward
        self._reward = 0.0
        ending: Ending | None = None
        if self._is_done:
            ending = "terminated"
        elif is_time_up or inputs is None:
            ending = "truncated"
        if inputs is None:
            inputs = {name: self.rig[signal] for name, signal in self._observed_signals.items()}
        watched_values = {name: self.rig[name] for name in self._watched_signals}
        return Transition(inputs, reward, ending, {"status": "completed"} if ending else {}, watched_values)
