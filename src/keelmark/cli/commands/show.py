"""Show a session or a bundle as a timeline."""

from __future__ import annotations

import json

import click

from keelmark.cli.options import json_option, store_option, store_path
from keelmark.cli.privacy_options import secrets_option
from keelmark.cli.session_names import session_argument
from keelmark.cli.terminal import print_json, say
from keelmark.cli.timeline import print_timeline
from keelmark.index.evidence import open_evidence
from keelmark.sources.events import EVENT_KINDS
from keelmark.verify.wording import count_of


@click.command("show")
@session_argument("target", "SESSION|BUNDLE")
@click.option("--kind", "kinds", type=click.Choice(EVENT_KINDS), metavar="KIND", multiple=True, help="Only this kind.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Only this tool's calls and results.")
@click.option("--grep", metavar="TEXT", help="Only events that contain this text, in any case.")
@click.option("--errors", is_flag=True, help="Only failed calls and gaps.")
@click.option("--seq", "seqs", type=int, multiple=True, help="Only the event in this record, in full.")
@click.option("--tail", type=click.IntRange(1), metavar="N", help="Only the last N events.")
@click.option("--full", is_flag=True, help="Print all of each event, not one line.")
@click.option("--all", "everything", is_flag=True, help="Include the client's bookkeeping, as --json does.")
@secrets_option
@json_option
@store_option
def command(
    target: str,
    kinds: tuple[str, ...],
    tools: tuple[str, ...],
    grep: str | None,
    errors: bool,
    seqs: tuple[int, ...],
    tail: int | None,
    full: bool,
    everything: bool,
    include_secrets: bool,
    as_json: bool,
) -> int:
    """Show what was said and done, in order. The first column is the event's record number.

    Secrets are masked.

    \b
    Examples:
      keelmark show last
      keelmark show last --tool Bash --kind tool.call
    """
    evidence = open_evidence(target, store_path(), include_secrets=include_secrets)
    events = evidence.events(keep_other=bool(everything or as_json or seqs or "other" in kinds))
    if errors:
        failed = {event.data.get("call_id") for event in events if event.data.get("error")} - {None}
        events = [e for e in events if e.kind == "gap" or e.data.get("error") or e.data.get("call_id") in failed]
    if kinds:
        events = [event for event in events if event.kind in kinds]
    if tools:
        wanted = {tool.lower() for tool in tools}
        events = [event for event in events if str(event.data.get("tool")).lower() in wanted]
    if seqs:
        events = [event for event in events if set(seqs).intersection(event.records)]
    if grep:
        needle = json.dumps(grep, ensure_ascii=False)[1:-1].casefold()
        events = [event for event in events if needle in json.dumps(event.data, ensure_ascii=False).casefold()]
    events = events[-tail:] if tail else events
    if as_json:
        print_json(event.to_json() for event in events)
    elif events:
        print_timeline(events, full=full or bool(seqs))
    else:
        say("No events match.", err=True)
    if not as_json and (unreadable := evidence.stand_ins.unreadable):
        reasons = ", ".join(sorted({evidence.stand_ins.withheld[seq] for seq in unreadable}))
        say(f"{count_of(len(unreadable), 'record')} withheld ({reasons}).", "yellow")
    if evidence.damage:
        say(f"TAMPERED: {evidence.damage}. Do not rely on the above; run `keelmark verify`.", "red", err=True)
    return 1 if evidence.damage else 0
