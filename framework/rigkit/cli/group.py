"""Adds plugins' commands to `rigkit`, and imports one only when it is run."""

from typing import TYPE_CHECKING

import typer
from typer.core import TyperCommand, TyperGroup

import rigkit

if TYPE_CHECKING:
    from typer._click import Command, Context

FALLBACK_COMMAND = "SCENARIO"
"""The name of a command that receives, as its first argument, any word that names no other command in its group."""


class PluginCommandGroup(TyperGroup):
    """A command group that also offers the commands that plugins register under its name."""

    def _get_plugin_commands(self, ctx: Context) -> dict[str, str]:
        """Return the full name of each plugin command in this group, by its last word."""
        group_name = "" if ctx.parent is None else self.name
        names = rigkit.installed().commands.claims
        return {name.rpartition(" ")[2]: name for name in names if name.rpartition(" ")[0] == group_name}

    def list_commands(self, ctx: Context) -> list[str]:
        return [*self.commands, *sorted(self._get_plugin_commands(ctx).keys() - self.commands.keys())]

    def get_command(self, ctx: Context, cmd_name: str) -> Command | None:
        if cmd_name not in self.commands and (name := self._get_plugin_commands(ctx).get(cmd_name)):
            return TyperCommand(cmd_name, help=rigkit.installed().commands.claims[name][0][1].summary)
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: Context, args: list[str]) -> tuple[str | None, Command | None, list[str]]:
        word = args[0]
        if word not in self.commands:
            plugin_commands = self._get_plugin_commands(ctx)
            if name := plugin_commands.get(word) or plugin_commands.get(FALLBACK_COMMAND):
                app = typer.Typer(add_completion=False, rich_markup_mode=None)
                app.command(word)(rigkit.installed().commands.load(name))
                command = typer.main.get_command(app)
                is_named = word in plugin_commands and word != FALLBACK_COMMAND
                return (word, command, args[1:]) if is_named else ("", command, args)
        return super().resolve_command(ctx, args)
