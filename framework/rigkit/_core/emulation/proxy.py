"""The component that represents, in the run's loop, a world or device in the emulation server."""

from collections import deque
from typing import Any

from rigkit._core.contract.component import ROLE_METHODS, Actuator, Component
from rigkit._core.emulation import server
from rigkit._core.emulation.server import EmulationServer
from rigkit._core.system.latest_sample import Latest
from rigkit._core.system.request_reply import ServiceClient

REQUEST_TIMEOUT = 30.0
STOP_ALLOWANCE = 0.5
"""Seconds added to an actuator's stop deadline for the messages in each direction."""


class Proxy(Component):
    """Has the ports and notes of `original`, and exchanges samples and commands with its copy in the server."""

    real = False
    client: ServiceClient[EmulationServer]

    def __init__(self, original: Component) -> None:
        super().__init__(original.settings)
        self.inputs = original.inputs
        self.outputs = original.outputs
        self.notes = original.notes
        self.stop_deadline = original.stop_deadline + STOP_ALLOWANCE if isinstance(original, Actuator) else 0.0
        self._samples = Latest()
        self._events: deque[dict[str, object]] = deque()
        self._applied_commands: deque[object] = deque(maxlen=1)
        self._write_failure: Exception | None = None
        self._is_stop_requested = False
        self._is_stopped = False

    def on_notification(self, notification: server.Notification) -> None:
        """Store a message from the server. Called on a background thread."""
        match notification:
            case server.StreamSamples(_, values, acquired_at):
                self._samples.put(values, acquired_at)
            case server.EventSamples(_, values):
                self._events.append(values)
            case server.AppliedCommand(_, value):
                self._applied_commands.append(value)
            case server.StopFinished(_, hazard):
                self.stop_hazard = hazard
                self._is_stopped = True
            case server.ComponentFailure(_, error) if isinstance(self, Actuator):
                self._write_failure = error
            case server.ComponentFailure(_, error):
                self._samples.failure = error

    def read(self, now: float) -> object:
        # Events come first, since the samples' failure may be that the world has finished.
        return self._events.popleft() if self._events else self._samples.take(now)

    advance = read

    def engage(self) -> None:
        self.client.call(REQUEST_TIMEOUT, EmulationServer.engage_actuator, self.name)

    def write(self, **inputs: object) -> object:
        if self._write_failure is not None:
            raise self._write_failure
        self.client.post(EmulationServer.write_actuator, self.name, inputs)
        return self._applied_commands.pop() if self._applied_commands else None

    def stop(self, now: float) -> Any:
        if not self._is_stop_requested:
            self._is_stop_requested = self.client.post(EmulationServer.stop_actuator, self.name)
        return self._is_stopped or (self._applied_commands.pop() if self._applied_commands else False)


def create_proxy(original: Component) -> Proxy:
    """Return a proxy with the same roles as `original`."""
    roles = [role for role in ROLE_METHODS if isinstance(original, role)]
    proxy: Proxy = type("Proxy", (Proxy, *roles), {})(original)
    return proxy
