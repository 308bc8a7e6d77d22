"""The Gymnasium interface."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
import pydantic
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from numpy.typing import ArrayLike

import rigkit
from rigkit import InputError
from rigkit.kit.agent_spaces import ActionDecoder, Observation, Span, convert_to_observation
from rigkit.tools.environment.episode_runner import (
    EnvironmentConfig,
    LoadOptions,
    ScenarioSource,
    Transition,
    get_observed_signals,
)
from rigkit.tools.environment.live import LiveEpisodes
from rigkit.tools.environment.simulated import SimulatedEpisodes

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def _create_decoder(policy: rigkit.Component, raw_spans: Mapping[str, object] | None) -> ActionDecoder:
    policy_decoder = getattr(policy, "action_decoder", None)
    if raw_spans is None and isinstance(policy_decoder, ActionDecoder):
        return policy_decoder
    try:
        spans = {name: Span.model_validate(span) for name, span in (raw_spans or {}).items()}
        return ActionDecoder(policy.outputs, spans)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"actions: {'.'.join(map(str, first_error['loc'][:1]))}: {first_error['msg']}.") from None
    except InputError as error:
        raise InputError(f"{policy.name}: {error}") from None


def _to_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


# The observation is an array or a dict of arrays, depending on the scenario.
class Environment(gymnasium.Env[Any, ArrayLike]):
    """A scenario in which a learner replaces one policy, in the same loop and under the same guard.

    The observation is the policy's inputs, as a dict if there are several. The action is its outputs. The reward is the
    sum of the scenario's `Reward` signals.

    Args:
        scenario: A file, an installed scenario's name or a mapping, as for `rigkit.load`.
        policy: The name of the policy to replace.
        profiles: The profiles to apply, in order.
        settings: Values such as {"control.force": 8} or ["control.force=8"].
        duration: Replaces the scenario's duration, in seconds.
        actions: The range of each output, with the keys of `Span`. By default the policy's own, or else its type's.
        picture: The width and height in pixels to which images are cropped and resized.
        penalty: Subtracted from the reward at a safety stop.
        watch: The signals whose values each `info` holds.
        emulate: Connect each driver to an emulator instead of its device.
        faults: Faults to inject, such as "sensor:freeze@8".
        yes: Move real actuators without asking.

    Raises:
        InputError: If the scenario or an argument is invalid, or a port cannot be an observation or an action.
    """

    metadata = {"render_modes": []}
    TRAINING_SEED_RANGE = (2**32, 2**62)
    """The range from which an episode without a seed draws one. Smaller seeds are reserved for evaluation."""

    def __init__(
        self,
        scenario: ScenarioSource,
        policy: str,
        *,
        profiles: Iterable[str] = (),
        settings: Mapping[str, object] | Iterable[str] = (),
        duration: float | None = None,
        actions: Mapping[str, object] | None = None,
        picture: tuple[int, int] | None = None,
        penalty: float = 1.0,
        watch: Iterable[str] = (),
        emulate: bool = False,
        faults: Iterable[str] = (),
        yes: bool = False,
    ) -> None:
        profiles = _to_list(profiles)
        faults = _to_list(faults)
        watch = _to_list(watch)
        settings = settings if isinstance(settings, Mapping | str) else list(settings)
        arguments = {name: value for name, value in locals().items() if name != "self"}
        self.spec = EnvSpec("rigkit/Scenario-v0", entry_point=lambda **kwargs: type(self)(**kwargs), kwargs=arguments)
        options = LoadOptions(profiles=profiles, settings=settings, duration=duration, emulate=emulate)
        config = EnvironmentConfig(scenario, policy, options, faults, watch, rigkit.installed().files)
        plan = config.load_plan()
        replaced = plan.parts[policy].component
        signals = get_observed_signals(plan, policy)
        self._decoder = _create_decoder(replaced, actions)
        self._penalty = penalty
        self._image_size = picture or getattr(replaced, "image_size", None)
        self._zero_inputs = {name: plan.signals[signal].port.type.initial for name, signal in signals.items()}
        self._is_episode_running = False
        self.is_live = plan.live
        """It runs on wall time."""
        if plan.real_actuators and not yes:
            rigkit.lowlevel.confirm_motion(plan)
        idle_command = self._decoder.idle_command
        self._episodes = (
            LiveEpisodes(config, idle_command) if self.is_live else SimulatedEpisodes(config, plan, idle_command)
        )
        try:
            self._set_spaces()
        except BaseException:
            self.close()
            raise

    def _set_spaces(self) -> None:
        if any(value is None for value in self._zero_inputs.values()):
            # Only a sample gives the size of an image or of a plain vector.
            first_inputs = self._episodes.reset(0).inputs
            self._episodes.wait_until_idle()
            self._zero_inputs |= {
                name: np.zeros_like(value) for name, value in first_inputs.items() if value is not None
            }
        boxes: dict[str, spaces.Space[Observation]] = {}
        for name, value in self._zero_inputs.items():
            if value is None:
                raise InputError(f"The optional input {name} has no sample when an episode begins, so no known size.")
            shape = convert_to_observation(value, self._image_size).shape
            is_image = len(shape) > 1
            boxes[name] = (
                spaces.Box(0, 255, shape, np.uint8) if is_image else spaces.Box(-_MAX_FLOAT32, _MAX_FLOAT32, shape)
            )
        self.input_spaces = spaces.Dict(dict(boxes), sort_keys=False)
        """The space of each input by name, even if there is only one."""
        self.observation_space = self.input_spaces if len(boxes) > 1 else boxes[name]
        counts = self._decoder.level_counts
        self.action_space = spaces.MultiDiscrete(counts) if counts else spaces.Box(-1, 1, (self._decoder.size,))

    def _create_observation(self, transition: Transition) -> Observation | dict[str, Observation]:
        arrays = {
            name: convert_to_observation(self._zero_inputs[name] if value is None else value, self._image_size)
            for name, value in transition.inputs.items()
        }
        return arrays if len(arrays) > 1 else arrays.popitem()[1]

    def reset(self, *, seed: int | None = None, options: dict[str, object] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and `info`. `options` is ignored.

        In simulation, the episode is the run that `rigkit run --seed` gives with `seed`.
        """
        super().reset(seed=seed)
        seed = int(self.np_random.integers(*self.TRAINING_SEED_RANGE)) if seed is None else seed
        transition = self._episodes.reset(seed)
        self._is_episode_running = transition.ending is None
        return self._create_observation(transition), {"seed": seed, **transition.watched_values}

    def step(self, action: ArrayLike) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply `action`, and return the observation, the reward, `terminated`, `truncated` and `info`.

        Raises ResetNeeded outside an episode, and Fault if a component fails. On wall time a safety stop is raised too,
        after the rig has stopped, since only the operator may clear it.
        """
        if not self._is_episode_running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() first.")
        transition = self._episodes.step(self._decoder.decode_action(action))
        self._is_episode_running = transition.ending is None
        return (
            self._create_observation(transition),
            transition.reward - self._penalty * (transition.info.get("status") == "safety_stop"),
            transition.ending == "terminated",
            transition.ending == "truncated",
            transition.info | transition.watched_values,
        )

    def rest(self) -> None:
        """On wall time, end the episode and wait until the rig is at rest. Call it before any slow work."""
        self._is_episode_running &= not self.is_live
        self._episodes.wait_until_idle()

    def close(self) -> None:
        """Stop the rig safely, and release its devices and processes."""
        self._is_episode_running = False
        self._episodes.close()
