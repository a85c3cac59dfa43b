"""Search every session for some text."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime

import click

from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.terminal import print_json, print_table, say, track
from keelmark.index.search import Filters, Hit, search
from keelmark.sources.events import EVENT_KINDS
from keelmark.store.lookup import find_session

_AGO_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def _parse_time(_context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """In microseconds. A day that ends a period is part of it."""
    if text is None:
        return None
    if ago := re.fullmatch(r"([0-9]{1,5})([smhdwy])", text):
        return int((time.time() - int(ago[1]) * _AGO_SECONDS[ago[2]]) * 1e6)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("write a day or time such as 2027-01-31 or 2027-01-31T09:00, or an age: 7d") from None
    whole_day = 86400 * (option.name == "until" and len(text) <= 10)
    return round((moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + whole_day) * 1e6)


class _FreeText(click.Command):
    """Text that starts with a dash, such as -rf, is text unless it is exactly one of the options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {name: each for each in self.get_params(ctx) if isinstance(each, click.Option) for name in each.opts}
        named, text, rest = [], [], iter(args)
        for word in rest:
            if option := options.get(word.partition("=")[0] if word.startswith("--") else word):
                takes_value = not option.is_flag and "=" not in word
                named += [word, *([next(rest, "")] if takes_value else [])]
            else:
                text += (list(rest) or [word]) if word == "--" else [word]
        return super().parse_args(ctx, [*named, "--", *text])


@click.command("search", cls=_FreeText)
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--source", "sources", metavar="NAME", multiple=True, help="Only this source, such as claude-code.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Only this tool's calls and results.")
@click.option("--kind", "kinds", type=click.Choice(EVENT_KINDS), metavar="KIND", multiple=True, help="Only this kind.")
@click.option("--session", "names", metavar="SESSION", multiple=True, help="Only this session.")
@click.option("--since", metavar="TIME", callback=_parse_time, help="From this day or time (UTC), or age, like 7d.")
@click.option("--until", metavar="TIME", callback=_parse_time, help="Up to this time, or through this day.")
@click.option(
    "--limit", type=click.IntRange(0), default=50, metavar="N", help="At most N hits; 0 for all. Default: 50."
)
@json_option
@store_option
def command(
    words: tuple[str, ...],
    sources: tuple[str, ...],
    tools: tuple[str, ...],
    kinds: tuple[str, ...],
    names: tuple[str, ...],
    since: int | None,
    until: int | None,
    limit: int,
    as_json: bool,
) -> None:
    """Find the events that hold every word of TEXT, in any case, newest first. Secrets are masked.

    A word also finds longer words that start with it. Put "double quotes" around a phrase. Nothing else is syntax.

    \b
    Examples:
      keelmark search rm -rf --tool Bash --since 7d
      keelmark search '"connection refused"' --source codex
    """
    store = open_store()
    sessions = [find_session(store, name).id for name in names]
    filters = Filters(sources, tools, kinds, sessions, since or 0, Filters().until if until is None else until)
    found = search(store, " ".join(words), filters, limit or None, track)
    if as_json:
        print_json([hit._asdict() for hit in found.hits])
    elif found.hits:
        print_table([["TIME (UTC)", "SESSION", "SEQ", "EVENT", "TEXT"], *map(_row, found.hits)])
    else:
        say("Nothing matches. Secrets are not searched: `keelmark erase --value TEXT --dry-run` finds one.", err=True)
    if found.has_more:
        say(f"These are the newest {limit}. Narrow the search, or raise --limit.", err=True)
    for session, problem in found.problems.items():
        say(f"The session {session} was searched only in part: {problem}. Run `keelmark verify`.", "red", err=True)


def _row(hit: Hit) -> list[str]:
    is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", hit.session)
    session = hit.session[:13] if is_uuid else hit.session
    return [hit.time[:16].replace("T", " "), session, str(hit.seq), hit.kind, hit.snippet]
