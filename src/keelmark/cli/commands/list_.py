"""List the sessions, most recent first."""

from __future__ import annotations

from os.path import commonprefix
from typing import Any

import click

from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.terminal import print_json, print_table, say, track
from keelmark.index.catalogue import list_sessions

SHORT_ID_CHARS = 8


@click.command("list")
@click.option("--source", help="Only sessions from this source.")
@click.option("--limit", "-n", type=click.IntRange(1), help="Only the most recent N.")
@json_option
@store_option
def command(source: str | None, limit: int | None, as_json: bool) -> None:
    """List the sessions, most recently active first. Times are in UTC.

    \b
    Example:
      keelmark list -n 10
    """
    store = open_store()
    every = list_sessions(store, track)
    sessions = [each for each in every if source in (None, each["source"])][:limit]
    if as_json:
        print_json(sessions)
    elif not sessions:
        hint = "" if every else " Run `keelmark init` to start recording."
        say(f"There are no {f'{source} ' if source else ''}sessions in {store.path}.{hint}")
    else:
        short = _short_ids([each["id"] for each in every])
        heading = ["ID", "STARTED", "SOURCE", "CALLS", "GRADE", "INTEGRITY", "NAME"]
        colours = ["red" if each["problem"] else None for each in sessions]
        print_table([heading, *(_row(each, short[each["id"]]) for each in sessions)], colours)


def _row(session: dict[str, Any], short_id: str) -> list[str]:
    started = (session["started"] or "")[:16].replace("T", " ")
    counts = [f"{session['tool_calls']:,}", session["grade"], session["integrity"]]
    return [short_id, started, session["source"] or "", *counts, session["problem"] or session["name"]]


def _short_ids(ids: list[str]) -> dict[str, str]:
    """Each id, cut to a prefix that still names it alone. Short ids stay whole."""
    ordered = ["", *sorted(ids), ""]
    short = {}
    for before, each, after in zip(ordered, ordered[1:], ordered[2:]):
        shared = max(len(commonprefix([each, other])) for other in (before, after))  # noqa: RUF071
        short[each] = each if len(each) <= 3 * SHORT_ID_CHARS else each[: max(SHORT_ID_CHARS, shared + 1)]
    return short
