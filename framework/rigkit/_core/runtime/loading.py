"""Compiles a scenario for a run, with its static checks and optional emulators."""

from collections.abc import Iterable

from rigkit._core.checks.all_checks import run_checks
from rigkit._core.compiler.compiler import Compiler
from rigkit._core.emulation import substitution
from rigkit._core.emulation.plan import Plan
from rigkit._core.scenario.overlays import Overrides, ScenarioSource, resolve_scenario
from rigkit._core.scenario.yaml_loader import Origin


def load(
    scenario: ScenarioSource,
    *,
    profiles: Iterable[str] = (),
    settings: Overrides = (),
    seed: int | None = None,
    duration: float | None = None,
    emulate: bool = False,
) -> Plan:
    """Compile a scenario without opening any device.

    Args:
        scenario: A file, an installed scenario's name, or a mapping in which `use` may be a class.
        profiles: The profiles to apply, in order.
        settings: Values such as {"control.force": 8} or ["control.force=8"].
        seed: Replaces the scenario's seed.
        duration: Replaces the scenario's duration, in seconds.
        emulate: Connect each driver to an emulator instead of its device.

    Raises:
        InputError: With every error in the scenario.
    """
    source = resolve_scenario(scenario, profiles, settings)
    for key, value in (("seed", seed), ("duration", duration)):
        if value is not None:
            source.run.put(key, value, Origin(f"--{key}"))
    compiler = Compiler(source)
    emulators = substitution.redirect_drivers(source, compiler.restrictions, compiler.warnings) if emulate else {}
    compiler.construct_components()
    emulated = substitution.attach_emulators(compiler, emulators) if emulate else {}
    compiler.connect_components()
    run_checks(compiler, [driver.device for driver in emulated.values() if driver.device is not None])
    return Plan(**vars(compiler.create_plan()), emulated=emulated)
