"""Works out each session's summary, findings and search text, after its push has been answered."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import case, delete, insert, select, update

from keelmark.catalogue.catalogue import RISK_LEVELS, rank_of
from keelmark.catalogue.cataloguing import gist_of, summary_of
from keelmark.catalogue.investigation import Investigation
from keelmark.catalogue.search import storable
from keelmark.catalogue.search_update import SearchRow, searchable_rows
from keelmark.events.event import Event, Json
from keelmark.forensics.anomalies import find_anomalies, profile_of
from keelmark.forensics.flags import load_rules
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.handover import Handover
from keelmark.proof.note import Note
from keelmark.store.erasure.policy import parse_period
from keelmark.team.archive.alerts import Notice
from keelmark.team.archive.database import Transaction, in_batches
from keelmark.team.archive.history import MachineHistory, index_readers_again, save_links
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.sealing import ArchivedEvidence
from keelmark.team.archive.search import add_events, compare_events, forget_events, with_words
from keelmark.team.archive.sweeping import sweep
from keelmark.team.archive.tables import Finding, Listed, Log, Recorded, Summary
from keelmark.team.upload import digest_of
from keelmark.verify.examine import Examine
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.verify.verdict import grade

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive

LEASE = 60  # Seconds after which a session that a killed process was indexing is taken again,
SLOWEST_RATE = 200  # and one more for each so many of its records.
REST_FACTOR = 10  # A session that keeps growing gets at most a tenth of one process's time.
HISTORY = 200  # How many earlier sessions of the same project a session is compared with.
EVENTS_AT_ONCE = 200


class _OvertakenError(Exception):
    """An erasure, or another indexer, has taken the session since it was read."""


class _ReadOnce(ArchivedEvidence):
    """One pass gives the grade, the analysis and, unless something must be masked, the text to search."""

    _kept: list[Event] | None = None

    def _verify_with(self, trust: Trust, min_grade: str | None, examine: Examine) -> Result:
        """Up to D2, which needs no bundle. A higher grade depends on whom the reader trusts."""
        session, result, exam = self.session, Result(), examine(self.id)
        with self._ledger() as ledger:
            exam.archived = ledger.archived
        found = exam.run(session.masked_lines, self.heads)
        with session.archive.database.open() as db:
            repairs = Log.machine == session.row.machine, Log.handover.contains(session.row.hash)
            notes = [] if session.row.superseded else db.scalars(select(Log.handover).where(*repairs)).all()
        result.session = session.id
        grade(result, exam, found, [Handover.open(Note.parse(note.encode())) for note in notes], session.size())
        return result

    def unmasked_events(self, *, keep_other: bool = True) -> list[Event]:
        if self._kept is None:
            self._kept = super().unmasked_events()
        return self._kept if keep_other else [event for event in self._kept if event.kind != "other"]


@dataclass
class _Gist:
    summary: Json
    profile: Json = field(default_factory=dict)
    incidents: list[Json] = field(default_factory=list)
    rows: list[tuple[int, SearchRow]] = field(default_factory=list)
    links: dict[tuple[bool, int], str] = field(default_factory=dict)


def _work_out(evidence: _ReadOnce, history: MachineHistory) -> _Gist:
    summary, analysis = summary_of(evidence.read_verified(Trust())), history.analyse(evidence)
    assert isinstance(analysis, Investigation)
    times = (event.time for event in analysis.events if event.kind not in ("other", "gap"))
    summary["active"] = max(times, default=None) or max((each.time for each in analysis.events), default=None)
    summary |= gist_of(analysis, summary["active"])
    incidents = [incident.to_json() for incident in analysis.incidents]
    sides = {True: analysis.links.offered(), False: analysis.links.asked}
    links = {(side, link): when for side in sides for link, when in sides[side].items()}
    rows = searchable_rows(evidence, evidence.events())
    return _Gist(summary, profile_of(analysis, summary["source"] or ""), incidents, rows, links)


class Indexer:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._rules = load_rules()
        self._search_period = parse_period(archive.settings.search_period)

    def index_next(self, *, impatient: bool = False) -> bool:
        """False if nothing is due. With `impatient`, even those that are resting are."""
        present = time.time()
        is_due = [Recorded.due > 0, Recorded.claimed_until < present]
        is_due += [] if impatient else [Recorded.rest_until <= present]
        with self._archive.database.open() as db:
            found = db.scalar(select(Recorded).where(*is_due).order_by(Recorded.due).limit(1))
        if found is None:
            return False
        claim = present + LEASE + found.readable / SLOWEST_RATE
        with self._archive.database.change() as db:
            still_due = update(Recorded).where(Recorded.key == found.key, *is_due)
            is_mine = db.connection().execute(still_due.values(claimed_until=claim)).rowcount
        if is_mine:
            with suppress(TamperedError):  # Reading it again says what is wrong.
                sweep(self._archive, found.machine, [found.hash])
            with suppress(_OvertakenError):
                self._index(found.key, claim)
        return True

    @contextmanager
    def _writing(self, key: str, claim: float, **changes: Any) -> Iterator[Transaction]:
        """It locks the session's row, so that an erasure comes wholly before or wholly after."""
        with self._archive.database.change() as db:
            mine = update(Recorded).where(Recorded.key == key, Recorded.claimed_until == claim)
            if not db.connection().execute(mine.values({"claimed_until": claim} | changes)).rowcount:
                raise _OvertakenError
            yield db

    def _index(self, key: str, claim: float) -> None:
        started, session = time.thread_time(), ArchivedSession(self._archive, key)
        row, history = session.row, MachineHistory(self._archive, session.row.machine, self._rules)
        try:
            gist = _work_out(_ReadOnce(session), history)
        except (TamperedError, UnreadableError) as error:
            gist = _Gist(summary_of(Result(), str(error)) | {"id": session.id, "records": session.size()})
            text = f"The archive's copy of the session {key} cannot be read: {error}."
            self._archive.alert(Notice("storage", "high", row.machine, text, about=key))
        findings = {"incident": gist.incidents, "anomaly": self._anomalies(key, gist.summary, gist.profile)}
        self._save_events(row, claim, gist.rows)
        rest_until = time.time() + REST_FACTOR * (time.thread_time() - started)
        due = case((Recorded.due == row.due, None), else_=Recorded.due)
        with self._writing(key, claim, indexed=row.readable, due=due, rest_until=rest_until, claimed_until=0) as db:
            _save_summary(db, key, gist.summary, gist.profile)
            _save_findings(db, row, findings, gist.summary["started"] or "")
            offers = save_links(db, row, gist.links, history.read)
        # Only now, so that of two indexers with linked sessions, at least one sees what the other wrote.
        is_outdated = history.is_outdated()
        with self._archive.database.change() as db:
            index_readers_again(db, row, offers, row.readable > row.indexed)
            if is_outdated:
                db.execute(update(Recorded).where(Recorded.key == key).values(due=time.time()))

    def _save_events(self, session: Recorded, claim: float, rows: list[tuple[int, SearchRow]]) -> None:
        """In short transactions, with the work done between them, since SQLite makes pushes wait for each."""
        with self._archive.database.open() as db:
            stale, new = compare_events(db, session.key, rows, self._search_period)
        if stale:
            with self._writing(session.key, claim) as db:
                forget_events(db, session.key, stale)
        for some in in_batches(new, EVENTS_AT_ONCE):
            events = with_words(session.key, session.machine, some)
            with self._writing(session.key, claim) as db:
                add_events(db, events)

    def _anomalies(self, key: str, summary: Json, profile: Json) -> list[Json]:
        if not profile:
            return []
        peers = (
            Summary.peers == _peers(profile),
            Summary.started < storable(summary["started"] or ""),
            Summary.key != key,
        )
        with self._archive.database.open() as db:
            query = select(Summary.profile).where(*peers).order_by(Summary.started.desc()).limit(HISTORY)
            earlier = json.loads(f"[{','.join(db.scalars(query))}]")
        found = find_anomalies([*(("", each) for each in reversed(earlier)), (key, profile)], key)
        return [anomaly.to_json() for anomaly in found if anomaly.severity]


def _peers(profile: Json) -> str:
    return digest_of(json.dumps(profile["group"]).encode())[:16] if profile else ""


def _save_summary(db: Transaction, key: str, summary: Json, profile: Json) -> None:
    texts = {name: storable(summary[name])[:200] for name in ("source", "started", "active") if summary[name]}
    words = storable(f"{summary['id']}\n{summary['name']}\n{summary['project']}".casefold())
    figures = {"integrity": summary["integrity"], "risk": rank_of(summary), "calls": summary["tool_calls"]}
    listed = texts | figures | {"name": storable(summary["name"].casefold()), "words": words}
    db.connection().execute(update(Listed).where(Listed.key == key), listed)
    fields = {"summary": json.dumps(summary), "profile": json.dumps(profile), "peers": _peers(profile)}
    db.connection().execute(delete(Summary).where(Summary.key == key))
    db.connection().execute(insert(Summary), fields | {"key": key, "started": texts.get("started", "")})


def _save_findings(db: Transaction, session: Recorded, found: dict[str, list[Json]], started: str) -> None:
    db.connection().execute(delete(Finding).where(Finding.session == session.key))
    rows = [
        {"session": session.key, "machine": session.machine, "number": number, "kind": kind, "body": json.dumps(each)}
        | {"rank": RISK_LEVELS[each["severity"]], "time": storable(each.get("time") or started)[:200]}
        for number, (kind, each) in enumerate((kind, each) for kind in found for each in found[kind])
    ]
    if rows:
        db.connection().execute(insert(Finding), rows)
