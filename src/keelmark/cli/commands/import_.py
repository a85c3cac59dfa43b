"""Import transcripts from files or folders."""

from __future__ import annotations

from pathlib import Path

import click

from keelmark.capture.agents import AGENTS
from keelmark.capture.sync import Intake
from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.sync_report import print_sync_report
from keelmark.cli.terminal import track


@click.command("import")
@click.argument("source", type=click.Choice(list(AGENTS)))
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@json_option
@store_option
def command(source: str, paths: tuple[Path, ...], as_json: bool) -> int:
    """Import transcripts. Importing twice adds nothing, and an import grades D1 at most.

    \b
    Example:
      keelmark import claude-code ~/backup/.claude/projects
    """
    return print_sync_report(Intake(open_store(), track).import_paths(AGENTS[source], paths), as_json)
