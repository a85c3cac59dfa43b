"""Reads back what an SDK recorded."""

import subprocess
import sys

from keelmark.events.timeline import read_events
from keelmark.formats.registry import SOURCES
from keelmark.formats.sdk.deltas import Requests
from keelmark.store.store import Store
from support.ledgers import check, records


def stored(session):
    """The store's handle on a session of the default store, given the SDK's session or an id."""
    return Store().session(getattr(session, "id", session))


def events(session, *kinds):
    found = [event.to_json() for event in read_events(stored(session).id, records(stored(session)), SOURCES)]
    return [event for event in found if not kinds or event["kind"] in kinds]


def fields(session, kind, *names):
    """The named fields of each event of a kind."""
    rows = [tuple(event.get(name) for name in names) for event in events(session, kind)]
    return rows if len(names) > 1 else [row[0] for row in rows]


def sent_bodies(session):
    requests = Requests(records(stored(session)))
    return [requests.rebuild(seq) for seq in requests]


def ledger_bytes(session):
    return b"".join(stored(session).lines())


def intact(session):
    result = check(stored(session))
    assert result.grade == "D1", result.to_json()
    return result


def run_python(source, *arguments, status=0):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    return done
