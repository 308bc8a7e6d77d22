"""Rewrites a scenario for `--emulate`, so that it contains no real device."""

from rigkit._core.compiler.compiler import Compiler, attach_world
from rigkit._core.compiler.construction import find_optional_class, format_use
from rigkit._core.compiler.plan import ComponentSpec
from rigkit._core.compiler.restrictions import Restrictions, apply_restrictions, remove_value, report_missing_settings
from rigkit._core.contract.component import World
from rigkit._core.contract.emulator import Emulator
from rigkit._core.emulation.plan import EmulatedDriver
from rigkit._core.faults.fault_injection import find_wrench_outputs
from rigkit._core.plugins.registry import installed
from rigkit._core.scenario.overlays import RESERVED_KEYS, Scenario, merge_config, select_keys
from rigkit._core.scenario.secrets import find_variables
from rigkit._core.scenario.yaml_loader import LocatedDict, convert_to_located

TRUE_STATE_MAX_AGE = 5.0
"""Seconds. True state feeds only metrics, so a late sample of it from the server must not stop a run."""


def _find_replaced_simulation(scenario: Scenario, name: str) -> LocatedDict | None:
    """Return the configuration of the simulated component that last had `name`."""
    for config in reversed(scenario.previous_configs.get(name, [])):
        cls = find_optional_class(config)
        if cls is not None and not cls.real:
            return config
    return None


def _restrict_substitute(scenario: Scenario, name: str, config: LocatedDict, restrictions: Restrictions) -> LocatedDict:
    """Return the simulated component's `config` with the `restrictions` of the driver that it substitutes for."""
    cls = find_optional_class(config)
    if cls is None:
        return config
    for path, restriction in restrictions.items():
        if restriction.value is None:
            config = remove_value(config, path)
    config = apply_restrictions(config, cls.Settings, restrictions)
    subject = f"{format_use(config['use'])}, which stands in for {name} under --emulate,"
    fix = "Give the driver an emulator, or emulate without the restriction: --set {}=null."
    report_missing_settings(scenario, name, config, restrictions, subject, fix)
    return config


def redirect_drivers(
    scenario: Scenario, restrictions: dict[str, Restrictions], warnings: list[str]
) -> dict[str, type[Emulator]]:
    """Remove each driver's address, or restore the simulated device that a driver without an emulator replaced.

    Returns the emulator classes by component name, and appends to `warnings`.
    """
    emulators = {}
    emulator_index = installed().emulators
    for name, config in scenario.components.items():
        cls = find_optional_class(config)
        if cls is None or not cls.real:
            continue
        use = config["use"]
        if use in emulator_index.claims:
            emulator = emulators[name] = emulator_index.load(use)
            variable_keys = [key for key in config if key not in RESERVED_KEYS and find_variables(config[key])]
            retained = select_keys(config, [key for key in config if key not in variable_keys])
            scenario.components[name] = retained.update_from(convert_to_located(emulator.address, config.origin))
            for key, field in cls.Settings.model_fields.items():
                if key in variable_keys and key not in emulator.address and "SecretStr" not in str(field.annotation):
                    warnings.append(f"{name}.{key} takes its default: an emulated device reads no variable")
        elif (simulated := _find_replaced_simulation(scenario, name)) is not None:
            substitute = simulated.clone().update_from(select_keys(config, config.keys() & {"inputs", "max_age"}))
            scenario.components[name] = _restrict_substitute(scenario, name, substitute, restrictions[name])
            warnings.append(
                f"{name}: {format_use(use)} has no emulator, so {format_use(simulated['use'])} stands in for it"
            )
    return emulators


def _create_device_spec(compiler: Compiler, driver: ComponentSpec, emulator: type[Emulator]) -> ComponentSpec | None:
    """Return the simulated device behind `emulator`: its default, overlaid with the one that `driver` replaced."""
    config = convert_to_located(emulator.simulated(driver.validated.settings), driver.raw_config.origin)
    replaced = _find_replaced_simulation(compiler.scenario, driver.name)
    if replaced is not None:
        config = replaced if config is None else merge_config(config, replaced)
    return None if config is None else compiler.create_spec(driver.name, config)


def _ensure_world(compiler: Compiler, device: ComponentSpec) -> None:
    """If `device` lacks its world, restore the one that an overlay removed, or add one with default settings."""
    scenario = compiler.scenario
    specs = compiler.specs
    world_type = device.component.world_type
    world_name = device.raw_config.get("world")
    if world_type is None:
        return
    if world_name in specs if world_name else any(isinstance(spec.component, world_type) for spec in specs.values()):
        return
    removed_names = [name for name in scenario.removed if world_name in (None, name)]
    candidates = [(name, scenario.previous_configs[name][-1]) for name in removed_names]
    if not world_name:
        uses = [use for use, [(_, info), *_] in installed().components.claims.items() if info.role == "world"]
        candidates += [("world", convert_to_located({"use": use}, device.raw_config.origin)) for use in uses]
    for name, config in candidates:
        if name not in scenario.components and issubclass(find_optional_class(config) or World, world_type):
            scenario.components.put(name, config, config.origin)
            scenario.removed.pop(name, None)
            if spec := compiler.create_spec(name, config):
                specs[name] = spec
            return


def attach_emulators(compiler: Compiler, emulators: dict[str, type[Emulator]]) -> dict[str, EmulatedDriver]:
    """Create the simulated device of each of `emulators`, and attach it to its world. Return them by driver name."""
    scenario = compiler.scenario
    specs = compiler.specs
    emulated: dict[str, EmulatedDriver] = {}
    for name, spec in specs.items():
        if name in emulators and spec.validated.settings is not None:
            emulated[name] = EmulatedDriver(emulators[name], _create_device_spec(compiler, spec, emulators[name]))
            spec.component.real = False
            for key in emulators[name].address:
                spec.validated.saved.pop(key)
        elif name not in emulators and spec.component.real:
            scenario.add_error(
                spec.raw_config.origin,
                f"{name} cannot be emulated: {spec.use} has no emulator, and it replaces no simulated device.",
            )
    devices = [driver.device for driver in emulated.values() if driver.device is not None]
    for device in [*devices, *specs.values()]:
        # The force sensor of an emulated driver needs something to touch, even if its arm does not.
        has_wrench = device.name in emulated and find_wrench_outputs(specs[device.name].component.outputs)
        if device.component.requires_world or device.raw_config.get("world") or has_wrench:
            _ensure_world(compiler, device)
    for device in devices:
        attach_world(scenario, device, specs)
    if not emulated:
        compiler.warnings.append("no driver is emulated. Is a --profile missing?")
        return emulated
    for spec in specs.values():
        ports = spec.component.outputs.values()
        is_true_state = spec.component.world_type is not None and ports and all(port.truth for port in ports)
        if isinstance(spec.component, World) or is_true_state:
            spec.max_age = spec.max_age or TRUE_STATE_MAX_AGE
    return emulated
