"""Show what is unusual in a session, against its project's history."""

from __future__ import annotations

from itertools import groupby

import click

from keelmark.catalogue.catalogue import all_profiles, unread_sessions
from keelmark.catalogue.history import investigate
from keelmark.cli.findings import COLOURS, unread_of, warn_of_damage
from keelmark.cli.options import json_option, open_store, say_if_blank, session_argument, store_option, store_path
from keelmark.cli.progress import track
from keelmark.cli.terminal import print_json, say
from keelmark.cli.unread import say_unread
from keelmark.forensics.anomalies import MIN_HISTORY, TOO_LITTLE, find_anomalies, profile_of
from keelmark.session import InBundle, locate, read
from keelmark.session.phrases import unread_text


@click.command("anomalies")
@session_argument("name", "[SESSION|BUNDLE]", required=False)
@json_option
@store_option
def command(name: str | None, as_json: bool) -> int:
    """Compare a session, or each one, with the earlier sessions of the same project or agent.

    It reports first-seen tools, hosts and recipients, changed tool descriptions, and unusual
    volumes and failure rates. Each finding states its baseline. A bundle is compared with your store.

    \b
    Examples:
      keelmark anomalies
      keelmark anomalies last
    """
    store = open_store()
    if not name and say_if_blank(store, as_json):
        return 0
    status, only = 0, None
    profiles = all_profiles(store, track) if store.exists() or not name else []
    if name:
        reading = read(locate(name, store_path()), only="unmasked")
        analysis = investigate(reading, None)
        status, only, unread = warn_of_damage(analysis), reading.id, unread_of(analysis)
        if isinstance(reading.location, InBundle):  # It is compared with all that the store has, but for itself.
            profiles = [*(each for each in profiles if each[0] != only), (only, profile_of(analysis, reading.source))]
    else:
        unread = {each["id"]: unread_text(each["unread"]) for each in unread_sessions(store)}
    anomalies = find_anomalies(profiles, only)
    if as_json:
        print_json([anomaly.to_json() for anomaly in anomalies])
        say_unread(unread, err=True)
        return status
    shown = [anomaly for anomaly in anomalies if only or anomaly.kind != TOO_LITTLE]
    for (session, group), found in groupby(shown, lambda anomaly: (anomaly.session, anomaly.baseline["group"])):
        say(f"Session {session} ({group})", "cyan")
        for anomaly in found:
            where = "" if anomaly.seq is None else f" (#{anomaly.seq})"
            say(f"  {anomaly.severity or '-':<6}  {anomaly.text}{where}", COLOURS.get(anomaly.severity or ""))
    young = len(anomalies) - len(shown)
    if not shown and (only or len(profiles) > young):
        say("What could be read shows nothing unusual." if unread else "Nothing is unusual.")
    if young or not profiles:
        say(f"{young} of {len(profiles)} sessions have too little history: {MIN_HISTORY} earlier ones are needed.")
    say_unread(unread, err=False)
    return status
