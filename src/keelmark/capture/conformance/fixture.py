"""Plays one fixture into a scratch store, and reads back what keelmark made of it."""

from __future__ import annotations

import json
from collections.abc import Collection
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from keelmark.capture.importers.run import Import
from keelmark.events.event import Event
from keelmark.events.timeline import read_events
from keelmark.formats.registry import SOURCES
from keelmark.proof.errors import KeelmarkError, UnreadableError
from keelmark.proof.line import build_stamp, encode_payload
from keelmark.proof.record import Record
from keelmark.store.check import StoreCheck
from keelmark.store.heads import add_head
from keelmark.store.store import Session, Store
from keelmark.verify.result import Result

LEDGER, INPUT, EXPECTED = "ledger.jsonl", "input", "expected.json"


class PlayedSession(NamedTuple):
    """One session of a fixture."""

    records: list[Record]
    events: list[Event]
    result: Result

    def of_kind(self, kind: str) -> list[Event]:
        return [event for event in self.events if event.kind == kind]


class Fixture:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.name = folder.name
        self.live = (folder / LEDGER).is_file()
        self._folder, self._scratch = folder, scratch
        try:
            self.expected: dict[str, Any] = dict(json.loads((folder / EXPECTED).read_bytes()))
        except (ValueError, TypeError):
            raise UnreadableError(f"its {EXPECTED} is not a JSON object") from None
        self.sessions = self.replay() if self.live else self._import()

    def _new_store(self) -> Store:
        store = Store(mkdtemp(dir=self._scratch), trust_new_keys=False)
        store.create()
        return store

    def replay(self, without: Collection[int] = ()) -> list[PlayedSession]:
        """A record that is left out gives way to an empty one, as others refer to records by their position."""
        session = self._new_store().session(str(self.expected.get("session", self.name)))
        appender, entries = session.appender(""), []
        with open(self._folder / LEDGER, "rb") as lines:
            for position, line in enumerate(lines):
                record = Record(line, position)
                appender.source = record.source
                kept = appender.entry_of(build_stamp(record.time, record.source, record.kind), record.body)
                entries.append(appender.entry("fragment", encode_payload(b"")[0]) if position in without else kept)
        appender.append(entries, durable=False)
        add_head(session)
        return sessions_in(session.store)

    def _import(self) -> list[PlayedSession]:
        store = self._new_store()
        first, again = (Import(store).run([self._folder / INPUT]) for _ in range(2))
        for problem in first.errors + first.skipped:
            raise KeelmarkError(problem)
        if again.new or again.updated:
            raise KeelmarkError("importing it a second time added records")
        return sessions_in(store)


def sessions_in(store: Store) -> list[PlayedSession]:
    check = StoreCheck(store)
    return [_played(session, check.check(session)) for session in store.sessions()]


def _played(session: Session, result: Result) -> PlayedSession:
    records = [Record(line, position) for position, line in enumerate(session.lines())]
    return PlayedSession(records, read_events(session.id, records, SOURCES), result)
