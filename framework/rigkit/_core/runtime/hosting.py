"""Chooses where each of a plan's components runs."""

from rigkit._core.compiler.plan import ComponentSpec
from rigkit._core.contract.component import Component
from rigkit._core.emulation.client import Emulation
from rigkit._core.emulation.plan import Plan
from rigkit._core.engine.component_host import ComponentContext, ComponentHost
from rigkit._core.engine.component_manager import ComponentManager
from rigkit._core.runtime.worker import WorkerHost


def create_manager(plan: Plan, *, realtime: bool, emulation: Emulation | None) -> ComponentManager:
    """Return a manager with proxies for what `emulation` simulates, and on wall time workers for slow analyzers."""

    def create_host(spec: ComponentSpec, component: Component, context: ComponentContext) -> ComponentHost:
        if emulation is not None and spec.name in emulation.proxies:
            return ComponentHost(emulation.proxies[spec.name], context)
        host_class = WorkerHost if realtime and spec.runs_in_worker and not spec.is_substitute else ComponentHost
        return host_class(component, context)

    return ComponentManager(plan, realtime, create_host)
