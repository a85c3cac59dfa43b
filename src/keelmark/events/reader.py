"""Hands each of a session's records to the source that can read it."""

from __future__ import annotations

from keelmark.events.bookkeeping import BOOKKEEPING_KINDS, OWN_SOURCE, read_bookkeeping
from keelmark.events.event import Sighting
from keelmark.events.registry import source_named
from keelmark.events.source import Source
from keelmark.proof.record import Record


class SessionReader:
    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.sources: dict[str, Source] = {}  # In order of first appearance.
        self._last: list[Sighting] = []

    def read(self, record: Record) -> list[Sighting]:
        record.parse_body()
        if record.source == OWN_SOURCE or record.copy_of is not None:
            return read_bookkeeping(record)
        source = self.sources.get(record.source)
        if source is None:
            source = self.sources[record.source] = source_named(record.source)(self.session_id)
        if record.withheld or record.kind in BOOKKEEPING_KINDS:
            return read_bookkeeping(record)
        return source.read(record)

    def finish(self) -> list[Sighting]:
        """What the sources give only once the records have run out. The verifier and a timeline may both ask."""
        if not self._last:
            self._last = [sighting for source in self.sources.values() for sighting in source.finish()]
        return self._last

    @property
    def source_name(self) -> str:
        return next(iter(self.sources), OWN_SOURCE)

    @property
    def source(self) -> Source:
        return self.sources.get(self.source_name) or Source(self.session_id)
