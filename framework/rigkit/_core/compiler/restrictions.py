"""Carries a component's restrictions to each component that replaces it."""

from dataclasses import dataclass

from rigkit._core.compiler.construction import find_optional_class, format_use
from rigkit._core.contract.component import Settings
from rigkit._core.contract.restriction_marker import SettingPath, find_restrictions, has_setting
from rigkit._core.scenario.overlays import RESERVED_KEYS, Scenario, set_entry
from rigkit._core.scenario.random_settings import is_distribution
from rigkit._core.scenario.yaml_loader import LocatedDict, Origin


@dataclass(frozen=True)
class RestrictionValue:
    """A restriction as the scenario last set it."""

    path: SettingPath
    value: object
    """None if the scenario set it to null, which ends the restriction."""
    origin: Origin


type Restrictions = dict[SettingPath, RestrictionValue]


def _read_value(config: LocatedDict, path: SettingPath) -> RestrictionValue | None:
    """Return what `config` sets at `path`, or at a parent that is null or random. Return None if it sets nothing."""
    name, *rest = path
    if name not in config:
        return None
    value = config[name]
    if not rest or not isinstance(value, LocatedDict) or is_distribution(value):
        return RestrictionValue((name,), value, config.origins[name])
    nested = _read_value(value, tuple(rest))
    return None if nested is None else RestrictionValue((name, *nested.path), nested.value, nested.origin)


def remove_value(config: LocatedDict, path: SettingPath) -> LocatedDict:
    """Return a copy of `config` without the entry at `path`, and without the parents that this leaves empty."""
    name, *rest = path
    result = config.clone()
    if rest and isinstance(config.get(name), LocatedDict):
        result[name] = remove_value(config[name], tuple(rest))
    if name in result and (not rest or not result[name]):
        del result[name]
    return result


def _update_restrictions(restrictions: Restrictions, config: LocatedDict, marked_paths: list[SettingPath]) -> None:
    """Store in `restrictions` the values that `config` sets, for its existing paths and for `marked_paths`."""
    for path in [*restrictions, *marked_paths]:
        restriction = _read_value(config, path)
        if restriction is not None:
            restrictions.pop(path, None)
            restrictions[restriction.path] = restriction


def apply_restrictions(config: LocatedDict, model: type[Settings], restrictions: Restrictions) -> LocatedDict:
    """Return a copy of `config` with each restriction that `model` has, and without the nulls that end the others."""
    for path, restriction in restrictions.items():
        if not has_setting(model, path):
            if restriction.value is None:
                config = remove_value(config, path)
        elif restriction.value is not None:
            config = set_entry(config, list(path), restriction.value, restriction.origin)
    return config


def report_missing_settings(
    scenario: Scenario, name: str, config: LocatedDict, restrictions: Restrictions, subject: str, fix: str
) -> None:
    """Add an error about `subject` for each restriction that it cannot keep. `fix` has a {} for the dotted name."""
    if not restrictions or (cls := find_optional_class(config)) is None:
        return
    for path, restriction in restrictions.items():
        # Validation reports a setting that `config` itself holds.
        if restriction.value is None or has_setting(cls.Settings, path) or _read_value(config, path) is not None:
            continue
        setting = ".".join(path)
        scenario.add_error(
            config.get_origin("use"),
            f'{subject} has no setting "{setting}", so it cannot keep the restriction {name}.{setting} '
            f"from {restriction.origin}.\n  {fix.format(f'{name}.{setting}')}",
        )


def _propagate_restrictions(history: list[LocatedDict]) -> tuple[list[LocatedDict], Restrictions]:
    """Return each configuration in `history` with its predecessors' restrictions, and the last one's restrictions."""
    restrictions: Restrictions = {}
    configs = []
    for config in history:
        # Importing a replaced component's class costs time, so it is skipped when there is nothing to carry.
        if restrictions or config.keys() - set(RESERVED_KEYS):
            cls = find_optional_class(config)
            # A replaced plugin need not be installed. The other components' marks then identify its restrictions.
            classes = filter(None, map(find_optional_class, history)) if cls is None else [cls]
            marked_paths = [path for other in classes for path in find_restrictions(other.Settings)]
            _update_restrictions(restrictions, config, marked_paths)
            if cls is not None:
                config = apply_restrictions(config, cls.Settings, restrictions)
        configs.append(config)
    return configs, restrictions


def carry_restrictions(scenario: Scenario) -> dict[str, Restrictions]:
    """Write into each component of `scenario` the restrictions of the components that had its name before.

    Adds an error for each restriction that cannot be carried. Returns the restrictions of every component that
    replaces another, by name.
    """
    restrictions_by_name = {}
    for name, previous_configs in scenario.previous_configs.items():
        if name in scenario.components:
            configs, restrictions = _propagate_restrictions([*previous_configs, scenario.components[name]])
            previous_configs[:] = configs[:-1]
            scenario.components[name] = configs[-1]
            restrictions_by_name[name] = restrictions
            fix = "Use a component that has this setting, or drop the restriction: set {} to null."
            report_missing_settings(scenario, name, configs[-1], restrictions, format_use(configs[-1]["use"]), fix)
        elif len(previous_configs) > 1:
            # A caller may restore a removed component between the compiler's stages.
            previous_configs[:] = _propagate_restrictions(previous_configs)[0]
    return restrictions_by_name
