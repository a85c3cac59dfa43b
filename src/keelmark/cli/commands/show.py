"""Show a session or a bundle as a timeline."""

from __future__ import annotations

import json
from collections.abc import Iterable

import click

from keelmark.cli.options import json_option, secrets_option, session_argument, store_option, store_path
from keelmark.cli.terminal import line_width, print_json, say, shorten
from keelmark.cli.unread import say_unread
from keelmark.events.event import EVENT_KINDS, Event, text_field
from keelmark.session import locate, read
from keelmark.session.phrases import describe_event, unread_text, with_marks
from keelmark.verify.wording import printable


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
    keep_other = bool(everything or as_json or seqs or "other" in kinds)
    reading = read(locate(target, store_path()), only="masked", include_secrets=include_secrets, keep_other=keep_other)
    events = list(reading.events)
    unread = unread_text([each.to_json() for each in reading.unread])
    if errors:
        events = _failures(events)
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
        say("What could be read has no such event." if unread else "No events match.", err=True)
    if unread:
        say_unread({reading.mask(reading.id): unread}, err=as_json)
    if reading.damage:
        say(f"TAMPERED: {reading.damage}. Do not rely on the above; run `keelmark verify`.", "red", err=True)
    return 1 if reading.damage else 0


def _failures(events: list[Event]) -> list[Event]:
    """Gaps, whatever failed, and each call that a failure answers, with its approvals."""
    failed = {event.call for event in events if event.call and event.data.get("error")}
    latest: dict[str, Event] = {}
    kept = []
    for event in events:
        call_id = text_field(event.data, "call_id")
        if event.kind == "tool.call":
            latest[call_id] = event
        subject = latest.get(call_id) if event.kind == "approval" else event
        if event.kind == "gap" or event.data.get("error") or subject in failed:
            kept.append(event)
    return kept


_COLOURS = {"user": "green", "call": "cyan", "failed": "red", "GAP": "red"}
_COLOURS |= dict.fromkeys(("approval", "CHANGED", "user?", "withheld"), "yellow")
_LABEL_WIDTH = 10


def print_timeline(events: Iterable[Event], *, full: bool = False) -> None:
    day, width = "", line_width()
    for event in events:
        label, text = describe_event(event, full=full)
        if not text and event.kind == "llm.response":
            continue
        text = with_marks(event, text, full=full)
        if event.time[:10] != day:
            day = event.time[:10]
            say(f"{day} (UTC)")
        indent = "  | " if event.data.get("agent") else ""
        front = f"{event.seq:>6}  {event.time[11:19]}  {indent}{label:<{_LABEL_WIDTH}} "
        if full:
            first, *rest = text.expandtabs(4).split("\n")
            say(front + first, _COLOURS.get(label))
            for line in rest:
                say(" " * len(front) + line)
        else:
            say(shorten(printable(front + " ".join(text[: width * 4].split())), width), _COLOURS.get(label))
