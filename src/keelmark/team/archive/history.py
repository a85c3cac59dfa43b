"""Traces values from one session into the others of its machine, as in a store, and keeps what that needs.

It stays within one machine and one owner, so it shows nobody a session that they may not read.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from sqlalchemy import delete, func, insert, select, update

from keelmark.catalogue.investigation import analysis_of
from keelmark.catalogue.search import storable
from keelmark.events.event import Event
from keelmark.forensics.analysis import Analysis
from keelmark.forensics.flags import Rules
from keelmark.proof.head import session_hash
from keelmark.team.archive.database import Transaction, in_batches
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.sealing import ArchivedEvidence
from keelmark.team.archive.tables import Link, Recorded, Reliance

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive

MAX_WRITERS = 3  # Of one value to files of one name.
KEPT_SESSIONS = 16


def last_erasure(archive: Archive, machine: str) -> str:
    """What was worked out from any of the machine's sessions before this time may quote what is gone."""
    with archive.database.open() as db:
        return db.scalar(select(func.max(Recorded.erased_at)).where(Recorded.machine == machine)) or ""


class MachineHistory:
    """For one analysis. It remembers what it was asked, and which sessions it read."""

    def __init__(self, archive: Archive, machine: str, rules: Rules | None) -> None:
        self._archive, self._machine, self._rules = archive, machine, rules
        self._answers: dict[tuple[int, str, str], list[str]] = {}
        self._named: dict[str, str | None] = {}
        self._load = lru_cache(KEPT_SESSIONS)(self._analyse_key)
        self._owner = self._erasure = ""
        self.damaged: dict[str, str] = {}
        self.read: set[str] = set()

    def analyse(self, evidence: ArchivedEvidence, events: list[Event] | None = None) -> Analysis:
        self._owner = evidence.session.row.owner
        return self._analyse(evidence, events)

    def _analyse(self, evidence: ArchivedEvidence, events: list[Event] | None = None) -> Analysis:
        return analysis_of(evidence, self._rules, _OtherSessions(self, evidence.session.row.hash), events)

    def _analyse_key(self, key: str) -> Analysis:
        if not self.read:
            self._erasure = last_erasure(self._archive, self._machine)
        self.read.add(key)
        analysis = self._analyse(ArchivedEvidence(ArchivedSession(self._archive, key)))
        if analysis.damage:
            self.damaged[analysis.session] = analysis.damage
        return analysis

    def session(self, name: str) -> Analysis | None:
        if name not in self._named:
            self._named[name] = self._find_key(name)
        return self._load(key) if (key := self._named[name]) else None

    def writers(self, link: int, before: str, reader: str) -> Iterator[Analysis]:
        if (question := (link, before, reader)) not in self._answers:
            self._answers[question] = self._find_writers(*question)
        return map(self._load, self._answers[question])

    def is_outdated(self) -> bool:
        """Whether a push, an erasure or another indexer has since changed what it would read."""
        return (
            any(self._find_writers(*asked) != keys for asked, keys in self._answers.items())
            or any(self._find_key(name) != key for name, key in self._named.items())
            or (bool(self.read) and last_erasure(self._archive, self._machine) != self._erasure)
        )

    def _find_key(self, name: str) -> str | None:
        own = Recorded.machine == self._machine, Recorded.owner == self._owner
        present = *own, ~Recorded.superseded, Recorded.readable > 0
        with self._archive.database.open() as db:
            return db.scalar(select(Recorded.key).where(Recorded.hash == session_hash(name).hex(), *present))

    def _find_writers(self, link: int, before: str, reader: str) -> list[str]:
        offers = Link.machine == self._machine, Link.link == link, Link.is_offered, Link.time < storable(before)
        others = Recorded.owner == self._owner, Recorded.hash != reader
        query = select(Link.session).join(Recorded, Recorded.key == Link.session).where(*offers, *others)
        with self._archive.database.open() as db:
            return list(db.scalars(query.order_by(Link.time, Link.session).limit(MAX_WRITERS)))


class _OtherSessions:
    def __init__(self, history: MachineHistory, reader: str) -> None:
        self._history, self._reader = history, reader
        self.session, self.damaged = history.session, history.damaged

    def writers(self, link: int, before: str) -> Iterator[Analysis]:
        return self._history.writers(link, before, self._reader)


def save_links(db: Transaction, session: Recorded, links: dict[tuple[bool, int], str], read: set[str]) -> list[int]:
    """`links` gives the time of each that the session offers (True) or asks for. Returns the offers that are new."""
    own = Link.session == session.key
    known = {(each.is_offered, each.link) for each in db.execute(select(Link.is_offered, Link.link).where(own))}
    place = {"session": session.key, "machine": session.machine}
    new = [
        place | {"is_offered": side, "link": link, "time": storable(when)[:200]}
        for (side, link), when in links.items()
        if (side, link) not in known
    ]
    if new:
        db.connection().execute(insert(Link), new)
    db.execute(delete(Reliance).where(Reliance.session == session.key))
    if read:
        db.connection().execute(insert(Reliance), [{"session": session.key, "other": each} for each in read])
    return [link for side, link in links.keys() - known if side]


def index_readers_again(db: Transaction, session: Recorded, offers: list[int], has_grown: bool) -> None:
    """Those that asked for what the session now offers and, if it has new records, those that read it before."""
    readers = set(db.scalars(select(Reliance.session).where(Reliance.other == session.key)) if has_grown else ())
    for some in in_batches(offers):
        asking = Link.machine == session.machine, Link.link.in_(some), ~Link.is_offered
        readers.update(db.scalars(select(Link.session).where(*asking)))
    for keys in in_batches(sorted(readers - {session.key})):
        db.execute(update(Recorded).where(Recorded.key.in_(keys)).values(due=time.time()))
