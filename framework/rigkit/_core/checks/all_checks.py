"""Runs every static check on a scenario whose components are connected."""

from rigkit._core.checks.limit_checks import check_satisfiable
from rigkit._core.checks.measure_checks import check_measure
from rigkit._core.checks.role_checks import check_roles
from rigkit._core.checks.signal_checks import check_produced
from rigkit._core.compiler.compiler import Compiler
from rigkit._core.compiler.plan import ComponentSpec, Signal
from rigkit._core.contract.component import World
from rigkit._core.contract.errors import InputError
from rigkit._core.scenario.overlays import Scenario


def _check_exclusive_devices(scenario: Scenario, specs: list[ComponentSpec]) -> None:
    """Add an error for each device of which its world's `exclusive_types` allow only one, after the first."""
    for world in specs:
        if not isinstance(world.component, World):
            continue
        devices = [spec for spec in specs if spec.world_name == world.name]
        for device_type in world.component.exclusive_types:
            exclusive_devices = [device for device in devices if isinstance(device.component, device_type)]
            for device in exclusive_devices[1:]:
                scenario.add_error(
                    device.raw_config.origin,
                    f"{device.name} is a second {device_type.__name__} in the world {world.name}, which takes one and "
                    f"already has {exclusive_devices[0].name}.\n  Give {device.name} its own `world`, or remove it.",
                )


def _run_wiring_checks(scenario: Scenario, specs: dict[str, ComponentSpec], signals: dict[str, Signal]) -> None:
    # A component that failed to compile has not been constructed, and its consumers would miss its notes.
    failed_names = {name for name, spec in specs.items() if not hasattr(spec.component, "settings")}
    for spec in specs.values():
        if failed_names.isdisjoint([spec.name, *(signals[wire.signal].owner for wire in spec.wires.values())]):
            try:
                spec.component.check_wiring()
            except InputError as error:
                scenario.add_error(spec.raw_config.origin, f"{spec.name}: {error}")


def run_checks(compiler: Compiler, emulated_devices: list[ComponentSpec]) -> None:
    """Add an error to the compiler's scenario for everything that would keep a run from working."""
    scenario = compiler.scenario
    valid_limits = []
    for limit in compiler.limits:
        try:
            check_measure(compiler.signals[limit.signal].port.type, limit.name)
            valid_limits.append(limit)
        except InputError as error:
            scenario.add_error(limit.origin, f"limit: {error}")
    # An input with a wiring error is left unwired, and would be reported a second time.
    if not scenario.errors:
        check_produced(scenario, compiler.specs, compiler.signals, valid_limits)
    check_roles(scenario, compiler.specs)
    check_satisfiable(scenario, compiler.specs, compiler.signals, valid_limits, compiler.input_sources)
    _check_exclusive_devices(scenario, [*emulated_devices, *compiler.specs.values()])
    _run_wiring_checks(scenario, compiler.specs, compiler.signals)
