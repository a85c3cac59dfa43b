"""Place or release a legal hold, which blocks erasure and expiry."""

from __future__ import annotations

import click

from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.session_names import session_argument
from keelmark.cli.terminal import print_json, print_table, say
from keelmark.store.erasure.policy import Policy, place_hold, release_hold
from keelmark.store.lookup import find_session
from keelmark.store.masking.masker import Masker


@click.command("hold")
@session_argument("name", "[SESSION]", required=False)
@click.option("--all", "whole_store", is_flag=True, help="Every session, including those still to come.")
@click.option("--reason", default="", metavar="TEXT", help="Recorded with the hold or its release.")
@click.option("--release", is_flag=True, help="Lift the hold.")
@json_option
@store_option
def command(name: str | None, whole_store: bool, reason: str, release: bool, as_json: bool) -> None:
    """Keep a session, or the whole store, from being erased or expiring. With no argument, list the holds.

    Each hold and release is signed into the store's log. `keelmark show keelmark-policy` gives the history.

    \b
    Examples:
      keelmark hold 3f2a --reason "case 2027-14"
      keelmark hold 3f2a --release
    """
    if (name is not None and whole_store) or (name is None and not whole_store and (release or reason)):
        raise click.UsageError("Name one session, or give --all.")
    store = open_store()
    store.require()
    if name is not None or whole_store:
        # A hold outlives its session's folder, and can still be released.
        is_exact = name is None or (release and name in Policy.load(store).holds)
        session_id = name if is_exact else find_session(store, name or "").id
        (release_hold if release else place_hold)(store, session_id, reason)
        what = "the whole store" if session_id is None else f"the session {session_id}"
        say(f"{'Released the hold on' if release else 'Placed a hold on'} {what}.", err=as_json)
    holds = Masker().value(list(Policy.load(store).holds.values()))
    if as_json:
        print_json(holds)
    elif holds:
        rows = [[hold["since"][:19], hold["session"] or "(every session)", hold["reason"]] for hold in holds]
        print_table([["HELD SINCE (UTC)", "SESSION", "REASON"], *rows])
    else:
        say("There are no holds.")
