"""Episodes on wall time. The rig has its own process, so that its loop never waits for the learner."""

import enum
import queue
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

import rigkit
from rigkit import Fault, InputError
from rigkit.kit.agent_spaces import EpisodeSensor
from rigkit.lowlevel import ScheduledService, ServiceClient, format_error
from rigkit.tools.environment.episode_runner import EnvironmentConfig, EpisodeRunner, PortValues, Transition

_MIN_ACTION_TIMEOUT = 0.1
"""Seconds. The learner's timeout for an action is this or one period of its policy, whichever is longer."""
_EVENT_TIMEOUT = 600.0
_STOP_TIMEOUT = 60.0
"""Seconds that the rig's process has for its safe stop once the environment is closed or its process has died."""

type _Event = Transition | rigkit.Summary | Exception | None
"""None says that the rig is at rest, and a summary that its run has ended."""


class _State(enum.Enum):
    IDLE = enum.auto()
    STARTING = enum.auto()
    AWAITING_ACTION = enum.auto()
    APPLYING_ACTION = enum.auto()


class _RigService(ScheduledService):
    """Runs the rig, and takes requests on every tick so that an action has effect as soon as it arrives.

    A request completes on a later tick, so its result is a notification instead of a reply.
    """

    def __init__(self, config: EnvironmentConfig, idle_command: PortValues) -> None:
        plan = config.load_plan()
        self._period = 1 / plan.parts[config.policy].rate
        self._episode_duration = plan.duration or inf
        self._runner = EpisodeRunner(config, replace(plan, duration=None), self._get_command, plan.rate)
        components = self._runner.rig.components.values()
        self._episode_sensors = [component for component in components if isinstance(component, EpisodeSensor)]
        self._rest_duration = max((sensor.settings.rest for sensor in self._episode_sensors), default=0.0)
        self._idle_command = self._command = idle_command
        self._state = _State.IDLE
        self._on_rest: Callable[[], None] | None = None
        self._now = 0.0
        self._rest_deadline = -inf
        self._episode_start_time = self._transition_deadline = self._action_request_time = inf
        self._set_running(False)

    def run(self) -> None:
        self.notify(self._runner.rig.run())

    def request_episode(self) -> None:
        """Bring the rig to rest, start an episode and send its first transition."""
        self._enter_idle()
        self._on_rest = self._enter_starting

    def request_rest(self) -> None:
        """Bring the rig to rest, and then send None."""
        self._enter_idle()
        self._on_rest = partial(self.notify, None)

    def apply_command(self, command: PortValues) -> None:
        """Apply `command` for one period and send the next transition, or a truncated one if the action timed out."""
        if self._state is _State.AWAITING_ACTION:
            self._state = _State.APPLYING_ACTION
            self._command = command
        else:
            reason = "the learner was too slow to answer, so the rig went to rest"
            self.notify(self._runner.take_transition(None)._replace(info={"status": "completed", "reason": reason}))

    def _set_running(self, is_running: bool) -> None:
        for sensor in self._episode_sensors:
            sensor.is_running = is_running

    def _enter_idle(self) -> None:
        if self._state is not _State.IDLE:
            self._state = _State.IDLE
            self._rest_deadline = self._now + self._rest_duration
            self._command = self._idle_command
            self._set_running(False)

    def _enter_starting(self) -> None:
        self._state = _State.STARTING
        self._set_running(True)

    def _send_transition(self, transition: Transition) -> None:
        self.notify(transition)
        self._state = _State.AWAITING_ACTION
        self._action_request_time = self._now
        self._transition_deadline = max(self._transition_deadline + self._period, self._now)
        if transition.ending:
            self._enter_idle()

    def _get_command(self, now: float, inputs: PortValues | None) -> PortValues:
        self._now = now
        self.answer_requests()
        action_timeout = max(self._period, _MIN_ACTION_TIMEOUT)
        if self.is_parent_closed:
            self._runner.rig.stop("the environment was closed")
        elif self._on_rest is not None and now >= self._rest_deadline and self._runner.rig.phase == "run":
            self._on_rest()
            self._on_rest = None
        elif self._state is _State.STARTING and inputs is not None:
            self._episode_start_time = self._transition_deadline = now
            self._send_transition(self._runner.start_episode(inputs))
        elif self._state is _State.APPLYING_ACTION and now >= self._transition_deadline:
            is_time_up = now - self._episode_start_time >= self._episode_duration
            self._send_transition(self._runner.take_transition(inputs, is_time_up))
        elif self._state is _State.AWAITING_ACTION and now - self._action_request_time > action_timeout:
            self._enter_idle()
        return self._idle_command if inputs is None else self._command


def _create_stop_error(summary: rigkit.Summary) -> BaseException:
    if summary.status == "interrupted":
        return KeyboardInterrupt()
    return (rigkit.SafetyStop if summary.status == "safety_stop" else Fault)(summary.reason)


class LiveEpisodes:
    """Runs a rig in a child process. The policy's outputs are `idle_command` outside an episode.

    Once the rig has stopped, each method but `close` raises the cause.
    """

    def __init__(self, config: EnvironmentConfig, idle_command: PortValues) -> None:
        self._events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        self._failure: BaseException | None = None
        self._client = ServiceClient(
            partial(_RigService, config, idle_command),
            on_event=self._events.put,
            on_failure=self._events.put,
            orphan_timeout=_STOP_TIMEOUT,
        )

    def _wait_for_event(self) -> _Event:
        try:
            return self._events.get(timeout=_EVENT_TIMEOUT)
        except queue.Empty:
            self.close()
            return Fault(f"the rig's process sent no transition within timeout={_EVENT_TIMEOUT:g} s")
        except BaseException:
            self._failure = Fault("The environment was interrupted, and has stopped its rig.")
            self.close()
            raise

    def _send_request(self, method: Callable[..., None], *args: object) -> Transition | None:
        if self._failure is None:
            self._client.post(method, *args)
            match event := self._wait_for_event():
                case rigkit.Summary():
                    for warning in event.warnings:
                        print(f"Warning: {warning}", file=sys.stderr)
                    self._failure = _create_stop_error(event)
                case InputError() | Fault():
                    self._failure = event
                case Exception():
                    self._failure = Fault(format_error(event))
                case _:
                    return event
        raise self._failure

    def reset(self, seed: int) -> Transition:
        """Bring the rig to rest, and start an episode. `seed` is ignored, since nothing is reset on wall time."""
        transition = self._send_request(_RigService.request_episode)
        assert transition is not None
        return transition

    def step(self, command: PortValues) -> Transition:
        """Apply `command` for one period of the policy."""
        transition = self._send_request(_RigService.apply_command, command)
        assert transition is not None
        return transition

    def wait_until_idle(self) -> None:
        """End the episode, and wait until the rig is at rest."""
        self._send_request(_RigService.request_rest)

    def close(self) -> None:
        """Stop the rig safely, and end its process."""
        self._failure = self._failure or InputError("The environment is closed.")
        self._client.close(_STOP_TIMEOUT)
