"""The archive's own record of who saw and changed what: a keelmark store, which it pushes to itself.

Each place that runs the archive has its own store and key, so processes need share no disk.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from keelmark.proof.line import encode_payload
from keelmark.proof.record import Record
from keelmark.sources.bookkeeping import OWN_SOURCE
from keelmark.sources.events import Json
from keelmark.store.repair import plan_repair, repair
from keelmark.store.store import Store, now
from keelmark.team.archive.intake import Intake, Sender
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.tables import Machine, Recorded
from keelmark.team.push.destination import Destination
from keelmark.team.push.run import push_through
from keelmark.team.upload import REWRITTEN, UploadError, digest_of

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive

_NOT_DETAILS = ("time", "kind", "ledger", "by", "session", "sha256", "evidence")


class Ledger:
    """It has one session for each day."""

    def __init__(self, archive: Archive, data: Path) -> None:
        self._archive, self._host = archive, socket.gethostname()
        # A data folder that is copied elsewhere must not go on with the same log.
        self.store = Store(data / "ledgers" / digest_of(f"{self._host} {data}".encode(errors="replace"))[:12])
        self.has_news = False

    def append(self, kind: str, entry: Json) -> str:
        """On return it is durable on this disk. Returns its time."""
        when = now()
        appender = self.store.session(f"ledger-{when[:10]}").appender(OWN_SOURCE)
        appender.append([appender.entry(kind, encode_payload(json.dumps(entry).encode())[0], when=when)])
        self.has_news = True
        return when

    def flush(self) -> None:
        """Sign what is new, and put it in the archive's storage."""
        self.has_news = False
        if not self.store.exists():
            return
        # Nothing secret is written here, and a token's hash must not be taken for one.
        destination = Destination("", name=f"archive on {self._host}", include_secrets=True)
        try:
            try:
                pushed = push_through(self.store, Intake(self._archive, Sender()), destination)
                is_sound = not pushed.is_damaged
            except UploadError as refusal:
                if refusal.code != REWRITTEN:
                    raise
                is_sound = False
            if not is_sound:  # That has raised an alert, and the ledger must go on.
                repair(self.store, plan_repair(self.store, restored_backup=True))
                push_through(self.store, Intake(self._archive, Sender()), destination)
        except BaseException:
            self.has_news = True
            raise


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
