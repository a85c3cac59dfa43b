"""Send what is new to your team's archive, now and after each turn."""

from __future__ import annotations

from dataclasses import asdict, replace

import click

from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.terminal import print_json, say
from keelmark.proof.note import Key
from keelmark.store.background import start_jobs
from keelmark.store.store import Store
from keelmark.team.push.client import UnreachableError
from keelmark.team.push.destination import choose_destination, configured_destination, remember
from keelmark.team.push.exposure import Exposures, present_exposures, warnings_of
from keelmark.team.push.pusher import Pushed
from keelmark.team.push.run import push, push_turn
from keelmark.verify.user_trust import load_trust
from keelmark.verify.wording import count_of


@click.command("push")
@click.option("--to", "url", metavar="URL", help="The archive. Default: the one that this store last pushed to.")
@click.option("--name", metavar="TEXT", help="What the archive calls this machine. Default: its host name.")
@click.option("--archive-key", "key", metavar="VKEY", help="Demand this key. Default: the one first seen.")
@click.option("--include-secrets/--mask-secrets", default=None, help="Send secrets as they are. Default: masked.")
@click.option("--allow-http", is_flag=True, default=None, help="Allow an address that is not encrypted.")
@click.option("--once", is_flag=True, help="Remember nothing, and do not push in the background.")
@click.option("--off", is_flag=True, help="Stop pushing in the background, and forget the token.")
@click.option("--rotated", is_flag=True, help="Stop warning of the secrets that were pushed so far. Sends nothing.")
@json_option
@store_option
def command(url: str | None, once: bool, off: bool, rotated: bool, as_json: bool, **given: str | bool | None) -> int:
    """Upload the records that the archive lacks, with secrets masked, and keep its cosignature as an anchor.

    The token comes from $KEELMARK_TOKEN. It is saved in your config with the address, and from then on each
    turn is pushed in the background. The exit status is 1 if the archive refuses this store's history or a
    session is damaged, and 2 if the archive cannot be reached or refuses the token.

    \b
    Example:
      KEELMARK_TOKEN=… keelmark push --to https://archive.example.com
    """
    store = open_store()
    if off:
        remember(store, None)
        if as_json:
            print_json({"background": False})
        say("This store no longer pushes. The archive keeps what it has.", err=as_json)
        return 0
    store.require()
    if rotated:
        _dismiss(store, as_json)
        return 0
    known, destination = configured_destination(store), choose_destination(store, url, **given)
    try:
        pushed = push(store, destination)
    except UnreachableError:
        if known and known.url == destination.url and not once:
            start_jobs(store)  # It keeps trying.
        raise
    if not once:
        remember(store, replace(destination, key=pushed.archive))
    exposed = Exposures(store).pending()
    if as_json:
        more = {"url": destination.url, "sessions": len(pushed.sessions), "background": not once}
        print_json(asdict(pushed) | more | {"exposed": [each._asdict() for each in exposed]})
    else:
        _report(pushed, destination.url, is_new=not once and (known is None or known.url != destination.url))
    for line in warnings_of(exposed):
        say(line, "yellow", err=True)
    if pushed.forgotten:
        say(f"Warning: {pushed.forgotten}. What it lacked was sent again.", "yellow", err=True)
    for name, problem in pushed.problems.items():
        say(f"Not pushed in full: {name}: {problem}", "red", err=True)
    if pushed.is_damaged:
        say("The archive has been told. See `keelmark verify --all` and `keelmark repair`.", err=True)
    return 1 if pushed.is_damaged else 2 if pushed.problems else 0


def _dismiss(store: Store, as_json: bool) -> None:
    with push_turn(store):
        exposures = present_exposures(store)
        pending = exposures.pending()
        exposures.dismiss()
        exposures.save()
    if as_json:
        print_json({"rotated": [each._asdict() for each in pending]})
    elif pending:
        say(f"The secrets that were pushed in {count_of(len(pending), 'session')} now count as rotated.")
    else:
        say("There was no warning of a pushed secret.")


def _report(pushed: Pushed, url: str, *, is_new: bool) -> None:
    if pushed.records or pushed.heads:
        say(f"Pushed {count_of(pushed.records, 'record')} of {count_of(len(pushed.sessions), 'session')} to {url}.")
    elif not pushed.problems:
        say(f"{url} is up to date.")
    if is_new:
        say("Each turn is now pushed in the background. `keelmark push --off` stops that.")
        if Key.parse(pushed.archive) not in load_trust().policy.witnesses.values():
            say("The archive cosigns what it takes. To count that as an anchor, check its key with its admin, and run:")
            say(f"  keelmark trust add {pushed.archive}")
