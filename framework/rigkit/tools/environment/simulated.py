"""Episodes on virtual time. The loop is suspended in the middle of its tick while the learner computes an action."""

from math import inf

from greenlet import greenlet

import rigkit
from rigkit import Fault, InputError
from rigkit.tools.environment.episode_runner import EnvironmentConfig, EpisodeRunner, PortValues, Transition

_POLICY_CALL_TIMEOUT = 3600.0
"""Simulated seconds without a call of the policy after which the run ends with a fault."""


class SimulatedEpisodes:
    """Steps a rig of `plan` in a greenlet. The policy's outputs are `idle_command` outside an episode."""

    def __init__(self, config: EnvironmentConfig, plan: rigkit.Plan, idle_command: PortValues) -> None:
        self._runner = EpisodeRunner(config, plan, self._get_command)
        self._policy = config.policy
        self._idle_command = idle_command
        self._loop_greenlet: greenlet | None = None
        self._has_started = False
        self._last_call_time = 0.0
        self._runner.rig.open()

    def _get_command(self, now: float, inputs: PortValues | None) -> PortValues:
        if self._loop_greenlet is None or (inputs is None and not self._has_started):
            return self._idle_command
        if self._has_started or inputs is None:
            transition = self._runner.take_transition(inputs)
        else:
            transition = self._runner.start_episode(inputs)
        self._has_started = True
        self._last_call_time = now
        learner_greenlet = self._loop_greenlet.parent
        assert learner_greenlet is not None
        command: PortValues = learner_greenlet.switch(transition)
        return command

    def _run_loop(self) -> None:
        rig = self._runner.rig
        step = rig.step
        while step() and self._loop_greenlet is not None and rig.phase != "stop":
            if rig.now - self._last_call_time > _POLICY_CALL_TIMEOUT:
                rig.stop(f"{self._policy} was not called for {_POLICY_CALL_TIMEOUT:g} s", "fault")

    def _resume_loop(self, *command: PortValues) -> Transition:
        assert self._loop_greenlet is not None
        self._loop_greenlet.parent = greenlet.getcurrent()
        transition: Transition | None = self._loop_greenlet.switch(*command)
        if transition is not None and transition.ending is None:
            return transition
        rig = self._runner.rig
        summary = rig.so_far()
        if summary.status == "interrupted":
            raise KeyboardInterrupt
        # A fault in a simulation is a bug in a component, unless it was injected.
        if summary.status == "fault" and not rig.faults:
            raise Fault(f"With the seed {summary.seed}: {summary.reason}")
        if not self._has_started:
            raise InputError(
                f"With the seed {summary.seed}, the run ended before {self._policy} acted: {summary.reason}"
            )
        if transition is None:
            transition = self._runner.take_transition(None)
            if summary.status != "completed" or summary.time_s < (rig.plan.duration or inf):
                transition = transition._replace(ending="terminated")
        return transition._replace(
            info={"status": summary.status, "reason": summary.reason, "metrics": summary.metrics}
        )

    def _finish_tick(self) -> None:
        loop_greenlet = self._loop_greenlet
        self._loop_greenlet = None
        if loop_greenlet:
            loop_greenlet.parent = greenlet.getcurrent()
            loop_greenlet.switch(self._idle_command)

    def reset(self, seed: int) -> Transition:
        """Restart the rig with `seed`, and run it until the policy is first called while active."""
        self._finish_tick()
        self._runner.rig.reset(seed)
        self._loop_greenlet = greenlet(self._run_loop)
        self._has_started = False
        self._last_call_time = 0.0
        return self._resume_loop()

    def step(self, command: PortValues) -> Transition:
        """Apply `command`, and run until the policy's next call or the end of the run."""
        return self._resume_loop(command)

    def wait_until_idle(self) -> None:
        """Do nothing, since virtual time does not advance between calls."""

    def close(self) -> None:
        """Stop and close the rig."""
        self._finish_tick()
        self._runner.rig.close()
