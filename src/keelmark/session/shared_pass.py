"""The verifier's pass over some evidence, made to yield its events too, so that no record is parsed twice."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from keelmark.events.event import Sighting
from keelmark.events.timeline import Timeline
from keelmark.proof.head import Head
from keelmark.proof.record import Record
from keelmark.verify.completeness import Completeness
from keelmark.verify.examine import Examination

if TYPE_CHECKING:
    from keelmark.session.evidence import Evidence


class SharedPass(Examination):
    """It is its own onlooker, and passes each record on to the timeline and to whoever watches the evidence."""

    def __init__(self, session_id: str, evidence: Evidence, timeline: Timeline) -> None:
        self.timeline, self.reader, self._evidence = timeline, timeline.reader, evidence
        super().__init__(session_id, weakref.proxy(self))  # In a cycle, its memory would be freed only much later.

    def run(self, lines: Callable[[], Iterable[bytes]], heads: list[Head], copies: bytes | None = None) -> Completeness:
        self._evidence.survey_through(max((head.size for head in heads), default=0))
        return super().run(self._evidence.surveyed_lines(lines), heads, copies)

    def see(self, record: Record, sightings: list[Sighting]) -> None:
        evidence = self._evidence
        evidence.stand_ins = self.stand_ins
        self.timeline.see(record, sightings)
        if evidence.watch:
            evidence.watch(record)
