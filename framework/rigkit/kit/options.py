"""The arguments and options that commands share, for plugins' commands too."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rigkit


def _add_plugins(files: list[Path] | None) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        for file in files or ():
            rigkit.add_plugin(file)


Scenario = Annotated[str, Argument(metavar="SCENARIO", help="A YAML file, or a name from `rigkit scenarios`.")]
Profiles = Annotated[list[str] | None, Option("--profile", metavar="NAME", help="Apply a profile. They stack.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="COMPONENT.SETTING=VALUE", help="Change a setting. VALUE is YAML."),
]
Emulate = Annotated[bool, Option("--emulate", help="Point the drivers at emulators. No real device is opened.")]
Faults = Annotated[
    list[str] | None,
    Option("--fault", metavar="COMPONENT:KIND@SECONDS", help="Inject a fault, such as freeze or disconnect."),
]
Yes = Annotated[bool, Option("--yes", help="Move real actuators without asking.")]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", callback=_add_plugins, help="Use the components that a file defines."),
]
Workers = Annotated[int | None, Option(metavar="N", help="Processes. Default: one for each core.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler instead.")]
Results = Annotated[Path | None, Option(metavar="DIR", help="A new directory for the report. Default: under runs/.")]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON, and nothing else.")]
