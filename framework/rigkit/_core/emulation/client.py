"""The run's side of `--emulate`: starts the emulation server, and points the drivers and proxies at it."""

from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any, Self

from rigkit._core.compiler.plan import ComponentSpec
from rigkit._core.contract.errors import Fault, InputError, format_error
from rigkit._core.emulation import server
from rigkit._core.emulation.plan import Plan, is_simulated
from rigkit._core.emulation.proxy import REQUEST_TIMEOUT, create_proxy
from rigkit._core.emulation.server import EmulationServer, HostedSpec
from rigkit._core.engine.component_host import ComponentContext
from rigkit._core.engine.component_manager import ComponentManager
from rigkit._core.system.request_reply import ServiceClient

OPEN_TIMEOUT = 180.0
"""Seconds. A first run compiles the simulator."""
ORPHAN_TIMEOUT = 300.0
"""Seconds after the run's death at which the emulators are killed, even if a driver is still backing off."""


def _create_hosted_spec(spec: ComponentSpec, plan: Plan) -> HostedSpec:
    driver = plan.emulated.get(spec.name)
    simulated = spec if driver is None else driver.device
    return HostedSpec(
        context=ComponentContext.from_component((simulated or spec).component, realtime=True),
        component=None if simulated is None else (type(simulated.component), simulated.validated.settings),
        world_name=None if simulated is None else simulated.world_name,
        seed=spec.derive_seed(plan.seed),
        emulator=driver and (driver.emulator, spec.validated.settings),
    )


class Emulation:
    """The emulators of a plan that was loaded with `emulate=True`.

    A rig starts its own. In a `with` block they run alone, and the times of `faults`, such as "wrist:freeze@8", count
    from its start. Raises InputError if `plan` has no emulated driver or a fault is invalid.
    """

    def __init__(self, plan: Plan, faults: Iterable[str] = ()) -> None:
        if not plan.emulated:
            raise InputError(f"{plan.name} has no driver to emulate. Is a --profile missing?")
        self.settings: dict[str, Any] = {}
        """The settings that point the drivers at the emulators, such as {"driver.host": "127.0.0.7"}."""
        self.failure: Fault | None = None
        """Set if an emulator has raised an exception, or the server has exited."""
        self.warnings: list[str] = []
        """The simulated components' warnings, each with its component's name."""
        self.proxies = {name: create_proxy(spec.component) for name, spec in plan.parts.items() if is_simulated(spec)}
        self._plan = plan
        parsed_faults = [plan.parse_fault(text, realtime=True) for text in faults]
        self._faults = [fault for fault in parsed_faults if fault.is_external]
        self._client: ServiceClient[EmulationServer] | None = None

    def open(self, manager: ComponentManager | None = None) -> None:
        """Start the emulators, and give the drivers in `manager` their addresses. Raises InputError or Fault."""
        plan = self._plan
        hosted_specs = [
            _create_hosted_spec(spec, plan)
            for name, spec in plan.parts.items()
            if name in plan.emulated or name in self.proxies
        ]
        self.failure = None
        self._client = ServiceClient(
            partial(EmulationServer, hosted_specs, plan.rate),
            on_event=self._on_notification,
            on_failure=self._on_failure,
            is_realtime=True,
            orphan_timeout=ORPHAN_TIMEOUT,
        )
        for proxy in self.proxies.values():
            proxy.client = self._client
        try:
            addresses = self._client.call(OPEN_TIMEOUT, EmulationServer.get_addresses)
        except InputError:
            raise
        except Exception as error:
            raise Fault(f"the emulators failed to start: {format_error(error)}") from error
        for name in plan.emulated:
            self.settings |= {f"{name}.{key}": value for key, value in addresses[name].items()}
            if manager is not None:
                settings = plan.parts[name].validated.settings
                manager.reconfigure(name, type(settings).model_validate(dict(settings) | addresses[name]))

    def _on_failure(self, error: Exception) -> None:
        self.failure = Fault(f"the emulators failed: {format_error(error)}")

    def _on_notification(self, notification: server.Notification) -> None:
        name = notification.name
        if isinstance(notification, server.ComponentWarnings):
            self.warnings += [f"{name}: {warning}" for warning in notification.warnings]
        elif name in self.proxies:
            self.proxies[name].on_notification(notification)
        elif isinstance(notification, server.ComponentFailure):
            self.failure = Fault(f"the emulator of {name} failed: {format_error(notification.error)}")

    def schedule_faults(self, origin: float) -> None:
        """Count the faults' times from the `time.perf_counter` reading `origin`."""
        assert self._client is not None
        self._client.post(EmulationServer.schedule_faults, self._faults, origin)

    def call(self, name: str, function: Callable[..., Any], *arguments: object) -> Any:
        """Return `function(target, *arguments)`, run between two ticks on the emulator or the world `name`.

        It is for tests: `emulation.call("world", lambda world: world.settings)`. Raises InputError if there is no such
        target, and Fault if `function` raises.
        """
        import cloudpickle

        if self._client is None or not (name in self._plan.emulated or name in self.proxies):
            raise InputError(f'There is no emulator or world "{name}" running.')
        pickled_call = cloudpickle.dumps((function, arguments))
        try:
            return self._client.call(REQUEST_TIMEOUT, EmulationServer.call_function, name, pickled_call)
        except Exception as error:
            raise Fault(f"{name}: {format_error(error)}") from error

    def close(self) -> None:
        """Stop the emulators."""
        client = self._client
        self._client = None
        if client is not None:
            client.post(EmulationServer.shut_down)
            client.close(timeout=1.0)

    def __enter__(self) -> Self:
        try:
            self.open()
        except BaseException:
            self.close()
            raise
        self.schedule_faults(perf_counter())
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
