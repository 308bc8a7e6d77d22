"""Creates a host for each of a plan's components, and runs their life cycles together."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from rigkit._core.compiler.plan import ComponentSpec, ExecutionPlan
from rigkit._core.contract.component import ROLE_METHODS, Actuator, Analyzer, Component
from rigkit._core.contract.errors import Fault, InputError, TickTimeoutError, format_error
from rigkit._core.engine.component_host import ComponentContext, ComponentHost, assign_peers
from rigkit._core.engine.nodes import DeferredAnalyzer, DeferredNode, Node, link_waiting_sensors
from rigkit._core.engine.signal_store import SignalStore

type NodeWrapper = Callable[[Node, SignalStore], None]
"""May replace a node's `method` before the node is bound."""
type HostFactory = Callable[[ComponentSpec, Component, ComponentContext], ComponentHost]


def create_local_host(spec: ComponentSpec, component: Component, context: ComponentContext) -> ComponentHost:
    """Return a host that runs `component` on the loop's thread."""
    return ComponentHost(component, context)


class ComponentManager:
    """Each method acts on every component, and then raises InputError or Fault with all the failures."""

    def __init__(self, plan: ExecutionPlan, realtime: bool, create_host: HostFactory = create_local_host) -> None:
        self._plan = plan
        self._realtime = realtime
        self._host_factory = create_host
        self.hosts: dict[str, ComponentHost] = {}
        for name, spec in plan.parts.items():
            self._add_host(name, spec.acquire_component())

    def _add_host(self, name: str, component: Component) -> None:
        spec = self._plan.parts[name]
        if spec.world_name is not None:
            component.world = self.hosts[spec.world_name].component
        context = ComponentContext.from_component(spec.component, realtime=self._realtime)
        self.hosts[name] = self._host_factory(spec, component, context)

    def _collect_failures(self, names: Iterable[str], action: Callable[[str], object], verb: str) -> list[Exception]:
        failures: list[Exception] = []
        for name in names:
            try:
                action(name)
            except InputError as error:
                failures.append(InputError(f"{self._plan.parts[name].raw_config.origin}: {name}: {error}"))
            except (Exception, TickTimeoutError) as error:
                failures.append(Fault(f"{name} failed to {verb}: {format_error(error)}"))
        return failures

    def _apply_to_all(self, action: Callable[[str], object], verb: str) -> None:
        if failures := self._collect_failures(self.hosts, action, verb):
            messages = self._plan.secrets.redact([str(failure) for failure in failures])
            if all(isinstance(failure, InputError) for failure in failures):
                raise InputError("\n".join(messages))
            raise Fault("; ".join(messages))

    def start(self) -> None:
        self._apply_to_all(lambda name: self.hosts[name].start(), "start")

    def open(self) -> None:
        self._apply_to_all(lambda name: self.hosts[name].open(), "open")

    def open_selected(self, names: list[str], *, check: bool) -> dict[str, str]:
        """Open and reset only `names`, and return the cause of each failure by name."""

        def open_and_reset(name: str) -> None:
            self.hosts[name].open(check=check)
            self.hosts[name].reset(self._plan.parts[name].derive_seed(self._plan.seed))

        failures = {name: self._collect_failures([name], open_and_reset, "open") for name in names}
        return {name: self._plan.secrets.redact(str(errors[0])) for name, errors in failures.items() if errors}

    def reconfigure(self, name: str, settings: object) -> None:
        """Replace a component that is not open by a new instance with `settings`."""
        self._add_host(name, self._plan.parts[name].construct_component(settings))

    def redraw_settings(self, seed: int) -> None:
        """Replace and reopen each component whose random settings `seed` changes, and reopen its devices."""
        replaced_names = set()

        def redraw_one(name: str) -> None:
            spec = self._plan.parts[name]
            host = self.hosts[name]
            settings = spec.redraw and spec.redraw(seed).settings
            if spec.redraw is not None and settings != host.component.settings:
                host.close()
                self.reconfigure(name, settings)
                replaced_names.add(name)
            elif spec.world_name is not None and spec.world_name in replaced_names:
                host.close()
                self._add_host(name, host.component)
            else:
                return
            self.hosts[name].start()
            self.hosts[name].open()

        self._apply_to_all(redraw_one, "open")

    def reset(self, seed: int) -> None:
        assign_peers(host.component for host in self.hosts.values())
        self._apply_to_all(lambda name: self.hosts[name].reset(self._plan.parts[name].derive_seed(seed)), "reset")

    def engage(self) -> None:
        self._apply_to_all(lambda name: self.hosts[name].engage(), "take control")

    def create_nodes(
        self, store: SignalStore, wrappers: Iterable[NodeWrapper], on_result: Callable[[str], None]
    ) -> list[Node]:
        """Return the bound nodes in execution order. `on_result` receives a name when a deferred result arrives."""
        nodes: list[Node] = []
        for name, host in self.hosts.items():
            spec = self._plan.parts[name]
            if isinstance(host, DeferredAnalyzer):
                nodes.append(DeferredNode(spec, self._plan, store, host, on_result))
            else:
                roles = [role for role in ROLE_METHODS if isinstance(host.component, role)]
                nodes += [Node(spec, host.component, role, self._plan, store) for role in roles]
        nodes.sort(key=lambda node: node.role is Actuator)
        link_waiting_sensors(nodes, self._plan)
        for node in nodes:
            for wrap_node in wrappers:
                wrap_node(node, store)
            node.bind_code()
        return nodes

    def collect_metrics(self, failed_component: str) -> tuple[dict[str, Any], set[bool], list[Exception]]:
        """Return the metrics, whether each source saw true state, and the failures except `failed_component`'s."""
        specs = self._plan.parts
        by_analyzer: dict[str, dict[str, Any]] = {}

        def collect_one(name: str) -> None:
            if values := self.hosts[name].get_metrics():
                by_analyzer[name] = values

        failures = []
        for name, host in self.hosts.items():
            if isinstance(host.component, Analyzer):
                errors = self._collect_failures([name], collect_one, "give its metrics")
                failures += errors if name != failed_component else []
        key_counts = Counter(key for values in by_analyzer.values() for key in values)
        metrics = {
            key if key_counts[key] == 1 else f"{name}.{key}": value
            for name, values in by_analyzer.items()
            for key, value in values.items()
        }
        signals = self._plan.signals
        truth_flags = {any(signals[wire.signal].truth for wire in specs[name].wires.values()) for name in by_analyzer}
        return metrics, truth_flags, failures

    def close(self) -> list[Exception]:
        """Close every component in reverse order, and return the failures."""
        return self._collect_failures(reversed(self.hosts), lambda name: self.hosts[name].close(), "close")
