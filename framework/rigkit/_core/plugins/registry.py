"""Discovers plugins through their entry points, each in isolation, and imports a class only when it is used."""

import functools
import pkgutil
from importlib.metadata import Distribution, entry_points
from pathlib import Path
from typing import Any

import pluggy

from rigkit._core.contract.errors import InputError, format_error, format_suggestion
from rigkit._core.plugins import hookspecs
from rigkit._core.plugins.hookspecs import (
    API_VERSION,
    CommandInfo,
    ComponentInfo,
    EmulatorInfo,
    ExporterInfo,
    ReaderInfo,
    ScenarioInfo,
    SectionInfo,
)


def _import_target(target: str) -> object:
    module = target.partition(":")[0]
    if "-" in module:
        raise InputError(
            f'"{module}" is not a valid module name, which cannot have a hyphen. Use "{module.replace("-", "_")}", '
            "and rename the package's directory to match."
        )
    return pkgutil.resolve_name(target)


class PluginIndex[
    Info: (CommandInfo, SectionInfo, ComponentInfo, EmulatorInfo, ExporterInfo, ReaderInfo, ScenarioInfo)
]:
    """The descriptors of class `info_type` that plugins provide, by name. Messages call each a `label`."""

    def __init__(self, info_type: type[Info], label: str, load_errors: dict[str, str]) -> None:
        self.info_type: type[Info] = info_type
        self.claims: dict[str, list[tuple[str, Info]]] = {}
        """For each name, the plugins that register it, with their descriptors."""
        self._label = label
        self._load_errors = load_errors

    def find_error(self, name: str) -> str | None:
        """Return why the registered `name` cannot be used, or None."""
        (plugin, info), *other_claims = self.claims[name]
        if other_claims:
            plugins = " and ".join(plugin for plugin, _ in self.claims[name])
            return f'The {self._label} "{name}" is claimed by {plugins}. Uninstall one, or rename it.'
        if info.api != API_VERSION:
            return (
                f'The {self._label} "{name}" of {plugin} is written for plugin API {info.api}, '
                f"and this rigkit has API {API_VERSION}."
            )
        return None

    def __getitem__(self, name: str) -> Info:
        """Return the descriptor of `name`. Raises InputError if it is unknown, ambiguous or for another API."""
        if name not in self.claims:
            hint = "".join(f"\n  The plugin {key} failed to load: {error}" for key, error in self._load_errors.items())
            raise InputError(f'There is no {self._label} "{name}". {format_suggestion(name, self.claims)}{hint}')
        if error := self.find_error(name):
            raise InputError(error)
        return self.claims[name][0][1]

    def replace_claims(self, plugin: str, infos: list[Info]) -> None:
        """Register `infos` instead of the previous descriptors of `plugin`."""
        retained = {name: [claim for claim in claims if claim[0] != plugin] for name, claims in self.claims.items()}
        self.claims = {name: claims for name, claims in retained.items() if claims}
        for info in infos:
            self.claims.setdefault(info.name, []).append((plugin, info))

    def get_plugin_name(self, name: str) -> str:
        return self.claims[name][0][0]

    def load(self: PluginIndex[Any], name: str) -> Any:
        """Import and return the target of `name`. Raises InputError if that fails."""
        target = self[name].target
        try:
            return _import_target(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise InputError(
                f'The {self._label} "{name}" of {self.get_plugin_name(name)} cannot be imported. {format_error(error)}'
            ) from error


class Registry:
    """What the plugins provide, in one `PluginIndex` for each hook."""

    def __init__(self) -> None:
        self.load_errors: dict[str, str] = {}
        """The error message of each plugin that failed to load."""
        self.files: list[Path] = []
        """The files passed to `add_plugin`, which a worker process must add too."""
        self.components = PluginIndex(ComponentInfo, "component", self.load_errors)
        self.readers = PluginIndex(ReaderInfo, "reader", self.load_errors)
        self.exporters = PluginIndex(ExporterInfo, "export format", self.load_errors)
        self.scenarios = PluginIndex(ScenarioInfo, "scenario", self.load_errors)
        self.emulators = PluginIndex(EmulatorInfo, "emulator", self.load_errors)
        self.commands = PluginIndex(CommandInfo, "command", self.load_errors)
        self.sections = PluginIndex(SectionInfo, "report section", self.load_errors)

    def register_plugin(self, plugin: str, module: object) -> None:
        """Register the descriptors from the hooks of `module` under the name `plugin`, or none if a hook raises."""
        # One manager for each plugin, so that an exception in one hook cannot discard other plugins' results.
        manager = pluggy.PluginManager("rigkit")
        manager.add_hookspecs(hookspecs)
        manager.register(module)
        manager.check_pending()
        indexes = {f"rigkit_{name}": index for name, index in vars(self).items() if isinstance(index, PluginIndex)}
        infos = {}
        for hook_name, index in indexes.items():
            infos[hook_name] = [info for result in getattr(manager.hook, hook_name)() for info in result]
            if not all(isinstance(info, index.info_type) for info in infos[hook_name]):
                raise InputError(f"{hook_name} must return a list of rigkit.{index.info_type.__name__}")
        if not any(infos.values()):
            raise InputError("it describes nothing. Are its hooks marked with @rigkit.hookimpl?")
        for hook_name, index in indexes.items():
            index.replace_claims(plugin, infos[hook_name])


@functools.cache
def installed() -> Registry:
    """Return the registry of the entry point group `rigkit`. A plugin that fails to load is skipped."""
    registry = Registry()
    labels: dict[Distribution | None, str] = {None: ""}
    for entry in entry_points(group="rigkit"):
        if entry.dist is not None and entry.dist not in labels:
            metadata = entry.dist.metadata
            labels[entry.dist] = f" ({metadata['Name']} {metadata['Version']})"
        plugin = entry.name + labels[entry.dist]
        try:
            registry.register_plugin(plugin, _import_target(entry.value))
        except (Exception, SystemExit) as error:
            registry.load_errors[plugin] = format_error(error)
    return registry
