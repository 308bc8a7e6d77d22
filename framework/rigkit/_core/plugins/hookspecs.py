"""The hooks of a plugin's entry point, and the descriptors that they return. Nothing here imports a component.

A `target` of the form "module:name" is imported on first use. A descriptor whose `api` is not API_VERSION raises
InputError when it is used.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pluggy

API_VERSION = 1

hookimpl = pluggy.HookimplMarker("rigkit")
hookspec = pluggy.HookspecMarker("rigkit")


class ComponentInfo(NamedTuple):
    """Registers the class `target`, or "module:Class", for `use: name`. `rigkit plugins` lists `summary`."""

    name: str
    role: str
    """"sensor", "actuator", "policy", "analyzer" or "world". A device that is both is an "actuator"."""
    summary: str
    target: str | type
    api: int = 1


class ReaderInfo(NamedTuple):
    """Registers the `rigkit.kit.reader.Reader` at `target`, "module:name", for the signal type `name`."""

    name: str
    target: str
    api: int = 1


class ExporterInfo(NamedTuple):
    """Registers the format `--to name`. `target`, "module:function", takes a `Recording` and an empty directory."""

    name: str
    target: str
    api: int = 1


class SectionInfo(NamedTuple):
    """Registers a section of a run's report, with the heading `name`."""

    name: str
    target: str
    """A "module:function" that takes a `Recording`, and returns a note and images by caption, or None to omit it."""
    api: int = 1


class EmulatorInfo(NamedTuple):
    """Registers the `Emulator` subclass `target`, or "module:Class", for the driver `name`."""

    name: str
    target: str | type
    api: int = 1


class CommandInfo(NamedTuple):
    """Registers the command `rigkit name`. Typer derives its options from `target`, "module:function"."""

    name: str
    """A trainer is "train NAME", and an evaluation "evaluate NAME"."""
    summary: str
    target: str
    api: int = 1


class ScenarioInfo(NamedTuple):
    """Registers the scenario file `path` under `name`. `rigkit scenarios` lists `summary`."""

    name: str
    summary: str
    path: Path
    api: int = 1


@hookspec
def rigkit_components() -> Iterable[ComponentInfo]:
    """Return the components that this plugin provides."""
    return ()


@hookspec
def rigkit_readers() -> Iterable[ReaderInfo]:
    """Return the readers that turn files into inputs for `rigkit analyze`."""
    return ()


@hookspec
def rigkit_scenarios() -> Iterable[ScenarioInfo]:
    """Return the scenarios that can be run by name."""
    return ()


@hookspec
def rigkit_exporters() -> Iterable[ExporterInfo]:
    """Return the formats of `rigkit export`."""
    return ()


@hookspec
def rigkit_emulators() -> Iterable[EmulatorInfo]:
    """Return the emulators that `--emulate` starts."""
    return ()


@hookspec
def rigkit_commands() -> Iterable[CommandInfo]:
    """Return the commands that this plugin adds to `rigkit`."""
    return ()


@hookspec
def rigkit_sections() -> Iterable[SectionInfo]:
    """Return the sections that this plugin adds to reports."""
    return ()
