"""Place or release a legal hold, which blocks erasure and expiry."""

from __future__ import annotations

import click

from keelmark.cli.options import asks_for_change, hold_options, json_option, open_store, session_argument, store_option
from keelmark.cli.terminal import print_json, print_table, say
from keelmark.store.erasure.policy import RetentionPolicy, place_hold, release_hold
from keelmark.store.lookup import find_session
from keelmark.store.secrets.known import known_secrets


@click.command("hold")
@session_argument("name", "[SESSION]", required=False)
@hold_options
@json_option
@store_option
def command(name: str | None, everything: bool, reason: str, release: bool, hold_id: str, as_json: bool) -> None:
    """Keep a session, or the whole store, from being erased or expiring. With no argument, list the holds.

    Holds stack: each has an id, and a release lifts only one.
    Each hold and release is signed into the store's log. `keelmark show keelmark-policy` gives the history.

    \b
    Examples:
      keelmark hold 3f2a --reason "case 2027-14"
      keelmark hold 3f2a --release
      keelmark hold --release --id 9c41d07e
    """
    is_change = asks_for_change(name, everything, reason, release, hold_id)
    store = open_store()
    store.require()
    if is_change:
        # A hold outlives its session's folder, and can still be released.
        is_exact = name is None or (
            release and any(hold["session"] == name for hold in RetentionPolicy.load(store).holds)
        )
        session_id = name if is_exact else find_session(store, name or "").id
        if release:
            hold = release_hold(store, session_id, reason, hold_id)
            hold_id, session_id = hold["id"], hold["session"]
        else:
            hold_id = place_hold(store, session_id, reason)
        what = "the whole store" if session_id is None else f"the session {session_id}"
        say(f"{'Released' if release else 'Placed'} the hold {hold_id} on {what}.", err=as_json)
    if holds := RetentionPolicy.load(store).holds:
        with known_secrets(store) as known:
            holds = known.masker_for_store().value(holds)
    if as_json:
        print_json(holds)
    elif holds:
        rows = [
            [each["id"], each["since"][:19], each["session"] or "(every session)", each["reason"]] for each in holds
        ]
        print_table([["ID", "HELD SINCE (UTC)", "SESSION", "REASON"], *rows])
    else:
        say("There are no holds.")
