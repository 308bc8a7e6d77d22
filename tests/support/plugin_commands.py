"""Runs a plugin's command in the test's own process, which avoids importing torch again in a child process."""

import pkgutil

import typer
from typer.testing import CliRunner


def invoke_command(plugin, name, *arguments):
    """Run the command `name` that the module `plugin` registers, with command-line `arguments`. Return its stdout."""
    (command,) = (command for command in plugin.rigkit_commands() if command.name == name)
    app = typer.Typer()
    app.command()(pkgutil.resolve_name(command.target))
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
