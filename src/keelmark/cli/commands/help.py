"""Show the help of a command."""

from __future__ import annotations

import click

from keelmark.cli.options import store_option
from keelmark.cli.terminal import write


@click.command("help")
@click.argument("names", metavar="[COMMAND]...", nargs=-1)
@store_option
@click.pass_context
def command(context: click.Context, names: tuple[str, ...]) -> None:
    """Show the help of a command, as its --help does.

    \b
    Example:
      keelmark help mcp install
    """
    context = context.find_root()
    for name in names:
        group = context.command
        found = group.get_command(context, name) if isinstance(group, click.Group) else None
        if found is None:
            context.fail(f"No such command {name!r}.")
        context = click.Context(found, context, name)
    write(context.get_help() + "\n")
