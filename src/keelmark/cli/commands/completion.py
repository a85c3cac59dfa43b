"""Print the script that completes commands and session ids in a shell."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from keelmark.cli.options import store_option
from keelmark.cli.terminal import write

SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS)))
@store_option
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for SHELL. Load it from your shell's start-up file.

    \b
    Examples:
      eval "$(keelmark completion bash)"
      keelmark completion fish | source
    """
    write(SHELLS[shell](context.find_root().command, {}, "keelmark", "_KEELMARK_COMPLETE").source())
