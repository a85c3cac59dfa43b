"""Gets a session's verdict, the events to show and the events to analyse out of one pass over its records."""

from __future__ import annotations

from copy import copy

from keelmark.forensics.analysis import Analysis
from keelmark.index.evidence import Evidence
from keelmark.index.investigation import analyse
from keelmark.proof.record import Record
from keelmark.sources.events import Event, Sighting
from keelmark.sources.timeline import Timeline
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust


class Timelines(Timeline):
    """The records as they are. `masked` is fed the same ones masked, unless there is nothing to mask."""

    def __init__(self, session_id: str, evidence: Evidence) -> None:
        super().__init__(session_id)
        self.masked: Timeline = self
        self._evidence = evidence

    def see(self, record: Record, sightings: list[Sighting]) -> None:
        super().see(record, sightings)
        if record.seq == 0 and self._evidence.has_masking:
            self.masked = Timeline(self.reader.session_id)
        if self.masked is not self:
            self.masked.add(self._evidence.masked(record))


class Reader:
    """Call `verify` first. What it hands out never changes afterwards."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._timelines: Timelines | None = None  # Of a pass that reached the end.

    def verify(self, trust: Trust) -> Result:
        result = self._run_pass(trust)
        if not (result.intact and result.records):
            self._timelines = None
        return result

    def _run_pass(self, trust: Trust) -> Result:
        return self.evidence.read_verified(trust, timeline=self._new_timelines)

    def _new_timelines(self, session_id: str) -> Timelines:
        self._timelines = Timelines(session_id, self.evidence)
        return self._timelines

    def verify_again(self, trust: Trust) -> Result | None:
        """The records are as they were, but the heads, anchors or trust may not be. None if it takes a new reader."""
        result = self.evidence.verify(trust) if not self.evidence.damage else None
        return result if result is not None and result.intact else None

    def catch_up(self, trust: Trust) -> Result | None:
        """As `verify_again`, after the records have changed."""
        return None

    def events(self) -> list[Event]:
        """Masked. Without a whole pass they are read now, as far as the records hold."""
        return self._events_of(self._timelines.masked) if self._timelines else self.evidence.events()

    def analyse(self, shown: list[Event]) -> Analysis:
        """`shown` is what `events` gave."""
        if not self.evidence.has_masking:
            return analyse(self.evidence, events=shown)
        if self._timelines:
            return analyse(self.evidence, events=self._events_of(self._timelines))
        return analyse(copy(self.evidence))  # It knows the same secrets, and leaves alone what requests are reading.

    def _events_of(self, timeline: Timeline) -> list[Event]:
        return self.evidence.events_of(timeline)
