"""Sign what is new in the named sessions."""

from __future__ import annotations

import click

from keelmark.capture.sdk.heads import sign_sessions
from keelmark.cli.options import open_store, store_option
from keelmark.store.lookup import find_session


@click.command("sign")
@click.argument("names", metavar="SESSION...", nargs=-1, required=True)
@store_option
def command(names: tuple[str, ...]) -> None:
    """Add a head for each session, under one checkpoint. The TypeScript SDK runs this when sessions close.

    \b
    Example:
      keelmark sign last
    """
    store = open_store()
    by_folder = {name: store.path / "sessions" / name for name in names if name[:1] == "@" and name[1:].isalnum()}
    sessions = [store.session_at(by_folder[name]) if name in by_folder else find_session(store, name) for name in names]
    for error in sign_sessions(store, sessions).values():
        raise error
