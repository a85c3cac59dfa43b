"""`keelmark team check` and `rebuild`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from keelmark.cli.team_commands.opening import operator, storage_options, using_archive
from keelmark.cli.team_commands.without_archive import team_options
from keelmark.cli.terminal import print_json, say
from keelmark.team.archive import inspection
from keelmark.team.archive.inspection import Inspection, check_storage


@click.command(short_help="Compare the storage with the catalogue.")
@team_options
@click.option("--quick", is_flag=True, help="Only list the storage, as the server does each day. Read no object.")
def check(data: Path, quick: bool, as_json: bool) -> int:
    """Report overwrites, delete markers, and objects that are changed, missing or stray. Exits with 1 on any.

    \b
    Example:
      keelmark team check --data ./archive
    """
    with using_archive(data) as archive:
        return _report(check_storage(archive, deep=not quick), as_json)


@click.command(short_help="Rebuild the catalogue from the storage.")
@team_options
@storage_options
def rebuild(data: Path, as_json: bool, **given: Any) -> int:
    """Fill an empty or restored database from the storage, verifying every upload again.

    Machines, sessions, tokens, holds, retention and alerts all come back. It needs the archive's key.
    A server then indexes the sessions in the background.

    \b
    Example:
      keelmark team rebuild --data ./archive --database postgresql://keelmark@db/fresh
    """
    with using_archive(data, rebuilding=True, **given) as archive:
        return _report(inspection.rebuild(archive, operator()), as_json)


def _report(found: Inspection, as_json: bool) -> int:
    problems = [each.reason for each in found.problems]
    if as_json:
        print_json({"ok": not problems, "objects": found.objects, "entered": found.entered, "problems": problems})
    else:
        for problem in problems:
            say(problem, "red")
        say(f"Objects: {found.objects:,}. New to the catalogue: {found.entered:,}. Problems: {len(problems):,}.")
    return 1 if problems else 0


COMMANDS = [check, rebuild]
