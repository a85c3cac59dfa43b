"""Erase a session, some events or a value, and keep every proof."""

from __future__ import annotations

from contextlib import suppress

import click

from keelmark.capture.settle import catch_up
from keelmark.cli.erasure_report import print_outcomes, print_problems
from keelmark.cli.options import json_option, open_store, store_option, yes_option
from keelmark.cli.privacy_options import only_option
from keelmark.cli.progress import track
from keelmark.cli.session_names import session_argument
from keelmark.cli.terminal import confirm, print_json, read_values, say
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.seqs import Seqs
from keelmark.store.erasure.erase import BEYOND_REACH, Plans, erase_each, finish_erasures, preview
from keelmark.store.erasure.plan import Request
from keelmark.store.erasure.policy import Policy
from keelmark.store.lookup import find_session


@click.command("erase")
@session_argument("name", "[SESSION]", required=False)
@only_option("Only the events at these records.")
@click.option("--value", "values", metavar="TEXT", multiple=True, help="Only this text. `-` reads a line of input.")
@click.option("--all", "everywhere", is_flag=True, help="With --value: in every session, as when none is named.")
@click.option("--dry-run", is_flag=True, help="Only show what would be erased.")
@yes_option
@json_option
@store_option
def command(
    name: str | None,
    only: Seqs | None,
    values: tuple[str, ...],
    everywhere: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """Take content out of the store for good. The session, and bundles sealed earlier, still verify.

    It shows what would go, asks, and records the erasure. The exit status is 1 if a hold, the minimum
    retention period or damage kept anything from being erased.

    \b
    Examples:
      keelmark erase 3f2a
      keelmark erase 3f2a --only 12,15-17
      keelmark erase --value jo@example.com
    """
    if (name is None and (only or not values)) or (name is not None and everywhere):
        raise click.UsageError("Name one session, or give --value alone to erase it from every session.")
    store = open_store()
    store.require()
    request = Request(only, read_values(values))
    sessions = store.sessions() if name is None else [find_session(store, name)]
    for finished in [] if dry_run else finish_erasures(store):
        say(f"Finished an erasure in {finished} that had been cut off.", err=as_json)
    for session in track(sessions, "Checking sessions"):
        with suppress(KeelmarkError, OSError):  # Rows not copied yet must go too. The preview reports damage.
            catch_up(session)
        if any(value and value in session.id for value in request.values):
            say(f"The value is part of the id {session.id}, which cannot be erased.", "yellow", err=True)
    plans = Plans()
    outcomes = preview(track(sessions, "Reading sessions"), request, Policy.load(store), plans)
    print_outcomes("This would erase:" if dry_run else "This will erase, for good:", outcomes, err=as_json)
    if not outcomes:
        say("There is nothing to erase." + " Case and spacing must match." * bool(values), err=as_json)
    elif not dry_run and not all(outcome.problem for outcome in outcomes):
        confirm("Erase?", yes)
        outcomes = erase_each(store, outcomes, request, plans)
        print_outcomes("Erased, and recorded the erasure:", outcomes, err=as_json)
    if not outcomes or not all(outcome.problem for outcome in outcomes):
        say(BEYOND_REACH, err=as_json)
    if as_json:
        print_json({"dry_run": dry_run, "sessions": [each._asdict() for each in outcomes], "notice": BEYOND_REACH})
    return print_problems(outcomes)
