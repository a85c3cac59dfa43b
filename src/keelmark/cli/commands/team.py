"""Run an archive that your team's machines push to."""

from __future__ import annotations

import click

from keelmark.cli.options import group_json_option, store_option
from keelmark.cli.team_commands import access, records, serve, storage


@click.group("team", commands=[*serve.COMMANDS, *access.COMMANDS, *records.COMMANDS, *storage.COMMANDS])
@group_json_option
@store_option
def command() -> None:
    """An archive verifies what machines push, keeps it in write-once storage, and shows it to the team.

    Every subcommand works on the data folder, whether or not a server is running.

    \b
    Example:
      keelmark team token --data ./archive --role writer --owner jo@example.com
      keelmark team serve --data ./archive
    """
