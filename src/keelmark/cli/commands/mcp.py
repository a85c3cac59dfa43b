"""Record any MCP client: wrap a server, proxy a remote one, or edit the clients' configuration."""

from __future__ import annotations

from importlib import import_module

import click

from keelmark.capture.mcp import stdio
from keelmark.cli.options import group_json_option, store_option, store_path

_IN_THEIR_OWN_MODULES = ["install", "serve"]


class _Subcommands(click.Group):
    """A client waits for `wrap` to start, so it loads neither the HTTP libraries nor the installer."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_IN_THEIR_OWN_MODULES, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _IN_THEIR_OWN_MODULES:
            return self.commands.get(cmd_name)
        found: click.Command = import_module(f"keelmark.cli.mcp_commands.{cmd_name}").command
        return found


@click.group("mcp", cls=_Subcommands)
@group_json_option
@store_option
def command() -> None:
    """Record what passes between any MCP client and its servers.

    \b
    Example:
      keelmark mcp install --apply
    """


@command.command(context_settings={"allow_interspersed_args": False})
@click.option("--name", metavar="NAME", help="What to call the server in the record.")
@store_option
@click.argument("server", metavar="-- CMD...", nargs=-1, required=True)
def wrap(name: str | None, server: tuple[str, ...]) -> None:
    """Run a stdio server, and record its traffic. A client starts this in the server's place.

    \b
    Example:
      keelmark mcp wrap --name files -- npx -y @modelcontextprotocol/server-filesystem ~/notes
    """
    stdio.wrap(list(server), name, store_path())
