"""Grade a bundle or a session, and say what would lift the grade."""

from __future__ import annotations

import click

from keelmark.cli.commands.verify import min_grade_option, print_result
from keelmark.cli.options import json_option, store_option, store_path, trust_options
from keelmark.index.evidence import open_evidence
from keelmark.verify.trust import Trust


@click.command("grade")
@click.argument("target", metavar="BUNDLE|SESSION")
@trust_options
@min_grade_option
@json_option
@store_option
def command(target: str, trust: Trust, min_grade: str | None, as_json: bool) -> int:
    """Grade from D0 to D4. This is `verify` without the list of checks, and has its exit status.

    \b
    Example:
      keelmark grade last
    """
    result = open_evidence(target, store_path()).verify(trust, min_grade)
    return print_result(result, as_json, checks=False)
