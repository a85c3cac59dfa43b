"""Show what is unusual in a session, against its project's history."""

from __future__ import annotations

from itertools import groupby

import click

from keelmark.cli.findings import COLOURS
from keelmark.cli.options import json_option, open_store, store_option
from keelmark.cli.terminal import print_json, say, track
from keelmark.forensics.anomalies import MIN_HISTORY, TOO_LITTLE, find_anomalies
from keelmark.index.catalogue import all_profiles
from keelmark.store.lookup import find_session


@click.command("anomalies")
@click.argument("name", metavar="[SESSION]", required=False)
@json_option
@store_option
def command(name: str | None, as_json: bool) -> None:
    """Compare a session, or each one, with the earlier sessions of the same project or agent.

    It reports first-seen tools, hosts and recipients, changed tool descriptions, and unusual
    volumes and failure rates. Each finding states its baseline.

    \b
    Examples:
      keelmark anomalies
      keelmark anomalies last
    """
    store = open_store()
    only = find_session(store, name).id if name else None
    profiles = all_profiles(store, track)
    anomalies = find_anomalies(profiles, only)
    if as_json:
        print_json([anomaly.to_json() for anomaly in anomalies])
        return
    shown = [anomaly for anomaly in anomalies if only or anomaly.kind != TOO_LITTLE]
    for (session, group), found in groupby(shown, lambda anomaly: (anomaly.session, anomaly.baseline["group"])):
        say(f"Session {session} ({group})", "cyan")
        for anomaly in found:
            where = "" if anomaly.seq is None else f" (#{anomaly.seq})"
            say(f"  {anomaly.severity or '-':<6}  {anomaly.text}{where}", COLOURS.get(anomaly.severity or ""))
    young = len(anomalies) - len(shown)
    if not shown and (only or len(profiles) > young):
        say("Nothing is unusual.")
    if young or not profiles:
        say(f"{young} of {len(profiles)} sessions have too little history: {MIN_HISTORY} earlier ones are needed.")
