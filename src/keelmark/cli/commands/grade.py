"""Grade a bundle or a session, and say what would lift the grade."""

from __future__ import annotations

import click

from keelmark.cli.commands.verify import min_grade_option, verify_one
from keelmark.cli.options import json_option, session_argument, store_option, trust_options
from keelmark.verify.trust import Trust


@click.command("grade")
@session_argument("target", "BUNDLE|SESSION")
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
    return verify_one(target, trust, min_grade, as_json, checks=False)
