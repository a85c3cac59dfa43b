"""Show where the arguments of a call, or of every call, came from."""

from __future__ import annotations

import click

from keelmark.cli.findings import analysis_at, close_findings, follow_option, no_calls, print_flows
from keelmark.cli.options import json_option, session_argument, store_option, store_path
from keelmark.cli.terminal import print_json, say
from keelmark.session import locate


@click.command("why")
@session_argument("target", "SESSION|BUNDLE")
@click.argument("seq", type=click.IntRange(0), required=False)
@follow_option
@json_option
@store_option
def command(target: str, seq: int | None, follow: bool, as_json: bool) -> int:
    """For each value in a call's arguments, show where it first appeared.

    That is the user, the system prompt, a tool's result or description, another agent, or nowhere.
    SEQ is a call's record number, as `keelmark show` prints it. Without it, every call is traced.

    \b
    Examples:
      keelmark why last
      keelmark why last 12 --json
    """
    analysis = analysis_at(locate(target, store_path()), follow)
    flows = (flow.to_json() for flow in analysis.each_flow(seq))
    if as_json:
        print_json(flows)
    elif not print_flows(flows):
        say("There are no arguments to trace." if analysis.calls else no_calls(analysis))
    return close_findings(analysis, as_json)
