"""Reads the sessions that have changed, and writes what the catalogue keeps of them."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from keelmark.catalogue.catalogue import READ_AGAIN, rank_of
from keelmark.catalogue.database import storable
from keelmark.catalogue.investigation import Investigation, StoreHistory, analysis_of
from keelmark.catalogue.phrases import session_name
from keelmark.forensics.anomalies import profile_of
from keelmark.forensics.flags import Rules, load_rules
from keelmark.forensics.links import Earlier
from keelmark.proof.errors import KeelmarkError
from keelmark.session.evidence import StoredSession
from keelmark.session.unread import damaged, unopened
from keelmark.store.check import StoreCheck
from keelmark.store.log import SignedHead
from keelmark.store.lookup import last_active
from keelmark.store.secrets.memory import known_secrets
from keelmark.store.store import Session, Store
from keelmark.store.tracking import Track
from keelmark.store.workers import shared_map
from keelmark.verify.api import load_trust
from keelmark.verify.result import Result

NAME_CHARS = 200
_SESSIONS_PER_WORKER = 4
_COMMIT_SECONDS = 0.3  # Work survives an interruption, and other commands get their turn at the index.
_TABLES = ("sessions", "summaries", "findings", "writes", "reads")
_LINKED = """
SELECT reads.folder FROM writes JOIN reads USING (link)
WHERE {side}.folder = ? AND reads.folder != writes.folder AND writes.time < reads.time
"""
_REMEMBERED = ("id", "source", "name", "project", "started", "active")  # Of a session that was deleted.
_UNSIGNED = "a session was deleted before any of it was signed; only the store's index folder remembers it"
_WRITTEN_OFF = "a session was deleted, and `keelmark repair` recorded the loss"

_Rows = dict[str, list[tuple[Any, ...]]]  # By table.


def update_catalogue(
    store: Store, index: sqlite3.Connection, stamps: dict[str, str], state: dict[str, str], skip: str, track: Track
) -> None:
    """`stamps` were taken before this reads anything, so a session that grows meanwhile is read again next time."""
    with known_secrets(store) as known:  # A fault in the user's files is reported once, not as damage to every session.
        _update(store, index, stamps, state, skip, track, known.marks())


def _update(
    store: Store,
    index: sqlite3.Connection,
    stamps: dict[str, str],
    state: dict[str, str],
    skip: str,
    track: Track,
    secrets: dict[str, str],
) -> None:
    update = _Update(store, index, load_rules())
    check = update.check
    known = {row[0]: row[1:] for row in index.execute("SELECT folder, stamp, heads FROM sessions")}
    log = f"{len(check.log.origins)} {check.log_error} {state['settings']}"
    present = {session.folder.name: session for session in check.sessions if session.folder.name in stamps}
    heads = {name: _heads_mark(check.heads.get(each.hash, []), state["trust"]) for name, each in present.items()}
    marks = {name: (stamps[name], f"{heads[name]} {log} {secrets.get(name, '')}") for name in present}
    changed = [name for name in present if known.get(name) != marks[name]]
    update.list_missing(known.keys() - present.keys())

    def read(names: Iterable[str], label: str, history: StoreHistory | None) -> None:
        """The newest come first, so that a list which is shown meanwhile fills from the top."""
        active = {name: last_active(present[name]) for name in names if name != skip}
        order = sorted(active, key=active.__getitem__, reverse=True)

        def rows_of(name: str) -> _Rows:
            earlier = history.without(present[name]) if history else None
            return update.read(present[name], marks[name], active[name], earlier)

        for rows, name in zip(shared_map(rows_of, order, _SESSIONS_PER_WORKER), track(order, label), strict=True):
            update.add(name, rows, first_pass=history is None)
        update.save()

    read(changed, "Reading sessions", None)
    # Those that read what another session stored are analysed again, now that all the writes are known.
    if stale := {name for (name,) in index.execute("SELECT folder FROM sessions WHERE stamp = ''")} & present.keys():
        with closing(sqlite3.connect(":memory:")) as copy:
            if is_shared := len(stale) >= 2 * _SESSIONS_PER_WORKER:  # A worker may not use a connection to a file.
                index.backup(copy)
            history = StoreHistory(store, update.rules, index=copy if is_shared else index)
            read(stale, "Following values between sessions", history)
    if skip in changed:
        index.execute("UPDATE sessions SET stamp = '' WHERE folder = ?", [skip])
    index.executemany("REPLACE INTO state VALUES (?, ?)", state.items())
    index.commit()


def _heads_mark(heads: list[SignedHead], trust: str) -> str:
    """Anchors, and the user's trust in them, change the grade only of the sessions that they cover."""
    anchors = heads[-1].origin.anchors.by_service if heads else {}
    covering = [service for service, files in anchors.items() if files[-1].size > heads[-1].position]
    return f"{len(heads)} {covering} {trust if covering else ''}"


class _Update:
    def __init__(self, store: Store, index: sqlite3.Connection, rules: Rules) -> None:
        self._trust = load_trust()
        self.check = StoreCheck(store, self._trust)
        self.index = index
        self.rules = rules
        self._waiting: list[tuple[str, bool, _Rows]] = []
        self._saved = time.monotonic()

    def read(self, session: Session, marks: tuple[str, str], active: str, earlier: Earlier | None) -> _Rows:
        """It leaves the index alone, so that another process can do it."""
        folder, evidence = session.folder.name, StoredSession(session, check=self.check)
        result = evidence.read_verified(self._trust)
        summary = summary_of(result)
        rows: _Rows = {}
        try:
            summary |= {"active": active or None, "records": result.records or session.size()}
            analysis = analysis_of(evidence, self.rules, earlier)
            if not (result.intact or analysis.damage):  # What fails is not in its records.
                analysis.unread = [*analysis.unread, damaged(result.failure)]
            summary |= gist_of(analysis, summary["active"])
            incidents = json.dumps([incident.to_json() for incident in analysis.incidents])
            rows["findings"] = [(folder, incidents, json.dumps(profile_of(analysis, result.source or "")))]
            rows["writes"] = [(link, when, folder) for link, when in analysis.links.offered().items()]
            rows["reads"] = [(link, when, folder) for link, when in analysis.links.asked.items()]
        except (KeelmarkError, OSError):
            if result.intact:
                raise
        if result.intact is None:
            marks = READ_AGAIN, marks[1]
        return rows | _listing(folder, marks, session.hash.hex(), summary)

    def add(self, folder: str, rows: _Rows, *, first_pass: bool = False) -> None:
        self._waiting.append((folder, first_pass, rows))
        if time.monotonic() - self._saved > _COMMIT_SECONDS:
            self.save()

    def save(self) -> None:
        for folder, first_pass, rows in self._waiting:
            if first_pass:
                self._expire("writes", folder)
            self._forget(folder)
            for table, each in rows.items():
                if each:
                    self.index.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(each[0]))})", each)
            if first_pass:
                self._expire("writes", folder)
                self._expire("reads", folder)
        self.index.commit()
        self._waiting, self._saved = [], time.monotonic()

    def _expire(self, side: str, folder: str) -> None:
        self.index.execute(f"UPDATE sessions SET stamp = '' WHERE folder IN ({_LINKED.format(side=side)})", [folder])

    def _forget(self, folder: str) -> None:
        for table in _TABLES:
            self.index.execute(f"DELETE FROM {table} WHERE folder = ?", [folder])

    def list_missing(self, gone: Iterable[str]) -> None:
        """A session stays listed when its folder is gone, under its id if that is still known."""
        known: dict[str, dict[str, Any]] = {}
        for folder in gone:
            query = "SELECT hash, summary FROM sessions JOIN summaries USING (folder) WHERE folder = ? AND hash != ''"
            for digest, summary in self.index.execute(query, [folder]).fetchall():
                known[digest] = {name: value for name, value in json.loads(summary).items() if name in _REMEMBERED}
            self._expire("writes", folder)
            self._forget(folder)
        missing = [session.hex() for session in self.check.missing()]
        failures = [summary_of(result) for result in self.check.check_store()]
        deleted = dict(zip(missing, failures))
        handovers = [] if self.check.log_error else self.check.log.handovers()
        lost = {digest for handover in handovers for digest in handover.lost}
        for digest in (lost | known.keys()) - deleted.keys() - {each.hash.hex() for each in self.check.ledgers}:
            problem = f"a session was deleted, and {self.check.log_error}" if self.check.log_error else _UNSIGNED
            about = {"id": f"@{digest}", "verdict": "tampered", "written_off": digest in lost}
            deleted[digest] = summary_of(Result(), _WRITTEN_OFF if digest in lost else problem) | about
        for digest, summary in deleted.items():
            self._add_failure(f"/{digest}", digest, summary | known.get(digest, {}))
        for number, summary in enumerate(failures[len(missing) :]):
            self._add_failure(f"/store-{number}", "", summary | {"id": summary["id"] or "(the store)"})
        self.save()

    def _add_failure(self, name: str, digest: str, summary: dict[str, Any]) -> None:
        self._waiting.append((name, False, _listing(name, (None, None), digest, summary)))


def summary_of(result: Result, problem: str = "") -> dict[str, Any]:
    """Of a session whose content has not been read. `gist_of` gives the rest."""
    problem = problem or result.failure
    return {
        "id": result.session,
        "source": result.source,
        "name": "",
        "project": "",
        "started": None,
        "active": None,
        "records": result.records,
        "tool_calls": result.tool_calls,
        "integrity": "intact" if result.intact else "damaged",
        "problem": None if result.intact else problem,
        "verdict": None if result.intact else result.verdict,
        "written_off": False,
        "grade": result.grade,
        "risk": 0,
        "risk_level": "unknown",
        "unread": [unopened(problem or "it has not been indexed yet").to_json()],
        "incidents": 0,
        "flags": 0,
    }


def gist_of(analysis: Investigation, active: str | None) -> dict[str, Any]:
    times = (event.time for event in analysis.events if event.kind not in ("other", "gap"))
    risk = analysis.risk
    return {
        "name": " ".join(analysis.mask(session_name(analysis.events))[: NAME_CHARS * 10].split())[:NAME_CHARS],
        "project": analysis.mask(analysis.folder),
        "started": min(times, default=active),
        "risk": risk.score,
        "risk_level": risk.level,
        "unread": [each.to_json() for each in analysis.unread],
        "incidents": risk.incidents,
        "flags": risk.flags,
    }


def _listing(folder: str, marks: tuple[str | None, str | None], digest: str, summary: dict[str, Any]) -> _Rows:
    texts = [summary["id"], summary["source"] or "", summary["name"].casefold()]
    texts.append(f"{summary['id']}\n{summary['name']}\n{summary['project']}".casefold())
    session, source, name, words = map(storable, texts)
    times = summary["started"], summary["active"] or "~"  # What is too damaged to have a time comes first.
    figures = summary["integrity"], rank_of(summary), summary["tool_calls"]
    row = folder, *marks, digest, session, source, name, *times, *figures, words
    return {"sessions": [row], "summaries": [(folder, json.dumps(summary))]}
