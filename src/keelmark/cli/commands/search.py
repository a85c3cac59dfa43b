"""Search every session for some text."""

from __future__ import annotations

import re
from datetime import datetime
from itertools import pairwise

import click

from keelmark.catalogue.fulltext import Filters, Hit
from keelmark.catalogue.search import search
from keelmark.cli.options import (
    complete_session,
    json_option,
    limit_option,
    open_store,
    say_if_blank,
    since_option,
    store_option,
    until_option,
)
from keelmark.cli.progress import track
from keelmark.cli.terminal import print_json, print_table, say
from keelmark.cli.unread import say_unread
from keelmark.events.event import EVENT_KINDS
from keelmark.store.lookup import find_session


class _FreeText(click.Command):
    """Text that starts with a dash, such as -rf, is text unless it is exactly one of the options.

    So is -n with no number after it, as in `grep -n main`.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # A shell is completing a word.
            return super().parse_args(ctx, args)
        options = {name: each for each in self.get_params(ctx) if isinstance(each, click.Option) for name in each.opts}
        named, text, rest = [], [], iter(args)
        if not any(word == "-n" and after.isdecimal() for word, after in pairwise(args)):
            del options["-n"]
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
@click.option(
    "--session", "names", metavar="SESSION", multiple=True, shell_complete=complete_session, help="Only this session."
)
@since_option
@until_option
@limit_option(50)
@json_option
@store_option
def command(
    words: tuple[str, ...],
    sources: tuple[str, ...],
    tools: tuple[str, ...],
    kinds: tuple[str, ...],
    names: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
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
    if not names and say_if_blank(store, as_json):
        return
    sessions = [find_session(store, name).id for name in names]
    start = round(since.timestamp() * 1e6) if since else Filters().since
    end = round(until.timestamp() * 1e6) + 1 if until else Filters().until
    filters = Filters(sources, tools, kinds, sessions, start, end)
    found = search(store, " ".join(words), filters, limit, track)
    if as_json:
        print_json([hit._asdict() for hit in found.hits])
    elif found.hits:
        heading = ["TIME (UTC)", "SESSION", "SEQ", "EVENT", "TEXT"]
        print_table([heading, *map(_row, found.hits)], spare=("EVENT", "TIME (UTC)"))
    else:
        none = "What could be read has no match." if found.problems else "Nothing matches."
        say(f"{none} Secrets are not searched: `keelmark erase --value TEXT --dry-run` finds one.", err=True)
    if found.has_more:
        say(f"These are the newest {limit}. Narrow the search, or raise --limit.", err=True)
    say_unread(found.problems, err=True)


def _row(hit: Hit) -> list[str]:
    is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", hit.session)
    session = hit.session[:13] if is_uuid else hit.session
    return [hit.time[:16].replace("T", " "), session, str(hit.seq), hit.kind, hit.snippet]
