"""The list of a store's sessions. A session is read again only when its files or its head have changed."""

from __future__ import annotations

import json
import os
from typing import Any

from keelmark.index.database import open_index
from keelmark.sources.events import Sighting, text_field
from keelmark.store.check import StoreCheck
from keelmark.store.layout import LIVE_FILE, SEGMENT_SUFFIX, SPOOL_PREFIX
from keelmark.store.lookup import last_active
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track, untracked
from keelmark.verify.result import Result

NAME_CHARS = 200

_SCHEMA = "CREATE TABLE IF NOT EXISTS sessions (hash BLOB PRIMARY KEY, stamp TEXT, summary TEXT)"


def list_sessions(store: Store, track: Track = untracked) -> list[dict[str, Any]]:
    """Most recently active first. Damaged and deleted sessions are listed as such."""
    if not store.exists():
        return []
    check = StoreCheck(store)
    with open_index(store, "catalogue", _SCHEMA) as index:
        known = {session: (stamp, summary) for session, stamp, summary in index.execute("SELECT * FROM sessions")}
        stamps = {session.hash: stamp_of(session, check) for session in check.sessions}
        changed = [session for session in check.sessions if known.get(session.hash, [""])[0] != stamps[session.hash]]
        for session in track(changed, "Reading sessions"):
            known[session.hash] = stamps[session.hash], json.dumps(_summarise(session, check))
        rows = [(session.hash, *known[session.hash]) for session in changed]
        index.executemany("REPLACE INTO sessions VALUES (?, ?, ?)", rows)
    summaries = [json.loads(known[session][1]) for session in stamps]
    for session, result in zip(check.missing(), check.check_store()):
        summary = json.loads(known[session][1]) if session in known else _summary(result)
        summaries.append(summary | {"integrity": "missing", "grade": "D0", "problem": result.failure})
    return sorted(summaries, key=lambda summary: (summary["active"] or "~", summary["id"]), reverse=True)


def stamp_of(session: Session, check: StoreCheck) -> str:
    """Differs whenever the session's verdict could."""
    files = []
    with os.scandir(session.folder) as entries:
        for entry in entries:
            if entry.name.endswith((LIVE_FILE, SEGMENT_SUFFIX)):
                status = entry.stat()
                files.append(f"{entry.name} {status.st_size} {status.st_ctime_ns}")
            elif entry.name.startswith(SPOOL_PREFIX):
                files.append(entry.name)
    heads = len(check.heads.get(session.hash, ()))
    return f"{sorted(files)} {heads} {len(check.log.origins)} {check.log_error}"


class _Gist:
    """Picks out a session's name and start as its records go by."""

    def __init__(self) -> None:
        self.title = self.prompt = self.started = ""

    def see(self, sightings: list[Sighting]) -> None:
        for sighting in sightings:
            data = sighting.data
            if sighting.kind == "other":
                self.title = text_field(data, "title") or self.title
                continue
            if sighting.time and sighting.kind != "gap" and (sighting.time < self.started or not self.started):
                self.started = sighting.time
            if sighting.kind == "session.start":
                self.title = self.title or text_field(data, "name")
            elif sighting.kind == "message" and not self.prompt and data.get("role") == "user":
                self.prompt = text_field(data, "text")


def _summarise(session: Session, check: StoreCheck) -> dict[str, Any]:
    gist = _Gist()
    result = check.check(session, gist.see)
    name = " ".join((gist.title or gist.prompt)[: NAME_CHARS * 10].split())[:NAME_CHARS]
    active = last_active(session) or None
    found = {"name": name, "started": gist.started or active, "active": active}
    return _summary(result) | found | {"records": result.records or session.size()}


def _summary(result: Result) -> dict[str, Any]:
    return {
        "id": result.session,
        "source": result.source,
        "name": "",
        "started": None,
        "active": None,
        "records": result.records,
        "tool_calls": result.tool_calls,
        "integrity": "intact" if result.intact else "damaged",
        "problem": None if result.intact else result.failure,
        "grade": result.grade,
        "risk": None,
    }
