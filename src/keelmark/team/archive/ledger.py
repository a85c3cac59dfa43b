"""Reads the ledgers of all the archive's servers from its storage."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from sqlalchemy import select

from keelmark.events.event import Json
from keelmark.proof.record import Record
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.tables import Machine, Recorded

_NOT_DETAILS = ("time", "kind", "ledger", "by", "session", "sha256", "evidence", "hashes")


def _days(archive: Archive) -> dict[str, list[str]]:
    """The keys of each day's sessions, oldest day first."""
    query = select(Recorded.id, Recorded.key).where(Recorded.readable > 0)
    days: dict[str, list[str]] = {}
    with archive.database.open() as db:
        machines = select(Machine.id).where(Machine.is_ledger)
        for name, key in sorted(db.execute(query.where(Recorded.machine.in_(machines)))):
            days.setdefault(json.loads(name).removeprefix("ledger-"), []).append(key)
    return days


def read_ledger(archive: Archive, since: str = "") -> Iterator[Json]:
    """Every entry that has reached storage, from all processes, checked against the signed heads. Oldest first."""
    for day, keys in _days(archive).items():
        if day >= since[:10]:
            entries = _entries({key: ArchivedSession(archive, key).checked_records() for key in keys})
            yield from (each for each in entries if each["time"] >= since)


def latest_entries(archive: Archive, count: int) -> list[Json]:
    """Newest first. It reads only the ends of the ledgers."""

    def tail(session: ArchivedSession) -> Iterator[Record]:
        start = max(0, session.size() - count)
        return (Record(line, seq) for seq, line in enumerate(session.lines(start), start))

    found: list[Json] = []
    for keys in reversed(_days(archive).values()):
        found += _entries({key: tail(ArchivedSession(archive, key)) for key in keys})[::-1]
        if len(found) >= count:
            break
    return found[:count]


def _entries(ledgers: dict[str, Iterable[Record]]) -> list[Json]:
    """Each gains `time`, `kind` and `ledger`. After a repair, two ledgers can have the same one."""
    entries = {}
    for key, records in ledgers.items():
        for record in records:
            record.parse_body()
            if record.copy_of is None and isinstance(record.value, dict) and "by" in record.value:
                entries[record.time, record.body] = {
                    "time": record.time,
                    "kind": record.kind,
                    "ledger": key,
                } | record.value
    return [entries[each] for each in sorted(entries)]


def details(entry: Json) -> str:
    """In words: what an entry says beyond who did what to which session."""
    said = {name: value for name, value in entry.items() if value and name not in _NOT_DETAILS}
    return ", ".join(f"{name}: {each if isinstance(each, str) else json.dumps(each)}" for name, each in said.items())
