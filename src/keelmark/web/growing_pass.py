"""The verifier's pass over a stored session, made to go on where it stopped when more records are appended.

It only ever finds that all is still well. Anything else is left to a new pass, which says what is wrong.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from keelmark.events.event import Sighting
from keelmark.events.timeline import Timeline
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.head import Head
from keelmark.proof.merkle import Tree
from keelmark.proof.record import Record
from keelmark.session.evidence import StoredSession
from keelmark.session.shared_pass import SharedPass
from keelmark.store.check import StoreCheck
from keelmark.store.layout import LIVE_FILE
from keelmark.store.segments import list_segments, seq_of
from keelmark.store.stamps import file_stamp
from keelmark.store.store import Session
from keelmark.verify.anchors import Anchoring
from keelmark.verify.completeness import Completeness
from keelmark.verify.examine import Examination

MAX_NEW_RECORDS = 20_000  # They are held in memory, to be searched for secrets before any is read.


class StartAgainError(Exception):
    """The session has done more than grow."""


class GrowingPass(SharedPass):
    """It keeps each record's leaf and time, by which later heads and anchors, and changed files, are checked."""

    def __init__(self, evidence: StoredSession) -> None:
        super().__init__(evidence.id, evidence, Timeline(evidence.id))
        self.masked_timeline = Timeline(evidence.id)  # It stays empty if masking changes no record.
        self._can_grow = True
        self._stored = evidence
        self._segments = _segment_stamps(evidence.session.folder)  # Taken before they are read.
        self._leaves: list[bytes] = []
        self._times: list[str] = []
        self._heads: list[Head] = []  # Those that `_signed` has been compared with.
        self._signed = Tree()

    def see(self, record: Record, sightings: list[Sighting]) -> None:
        super().see(record, sightings)
        if self._stored.has_masking:  # Most records are passed on as they are, so the timelines share their texts.
            self.masked_timeline.add(self._stored.masked(record))
        self._leaves.append(record.leaf)
        self._times.append(sys.intern(record.time[:19]))

    @property
    def is_live(self) -> bool:
        """Other sources hold events back until the records end, and cannot go on after that."""
        return all(source.capabilities.live_capture for source in self.reader.sources.values())

    def stop_growing(self) -> None:
        """Let go of the timelines. It can still take in new heads and anchors, but no record."""
        self.timeline = self.masked_timeline = Timeline(self._stored.id)
        self._can_grow = False

    def go_on(self, heads: list[Head], anchoring: Anchoring) -> Completeness:
        segments = _segment_stamps(self._stored.session.folder)
        lines = list(islice(self._new_lines(segments), MAX_NEW_RECORDS + 1))
        if lines and not (self._can_grow and len(lines) <= MAX_NEW_RECORDS and self._stored.survey_more(lines)):
            raise StartAgainError
        found = self.read(self.stand_ins.apply(map(self.chain.add, lines)))
        if not self.is_live or heads[: len(self._heads)] != self._heads:
            raise StartAgainError
        for head in heads[len(self._heads) :]:
            for leaf in self._leaves[self._signed.size : head.size]:
                self._signed.append(leaf)
            head.check(self._signed)
        self._heads, self._segments = heads, segments
        for seq, stated in enumerate(self._times):
            anchoring.note_time(seq, stated)
        return found

    def _new_lines(self, segments: list[tuple[int, str]]) -> Iterator[bytes]:
        """First it makes sure that each record in a file that may have changed is still the one that was read."""
        session, size = self._stored.session, len(self._leaves)
        start = 0
        for earlier, now in zip(self._segments, segments):
            if earlier != now:
                break
            start = now[0]  # The last unchanged segment is read too, so that nothing can be slipped in after it.
        start = min(start, _live_start(session.folder), size)
        lines = session.lines(start)
        for seq in range(start, size):
            record = Record(next(lines, b""), seq)
            if (record.leaf, record.withheld) != (self._leaves[seq], self.stand_ins.withheld.get(seq)):
                raise StartAgainError
        return lines


class Recheck(StoreCheck):
    """Given a GrowingPass, it does all of the check again but for the records that that one has seen."""

    def _run(self, exam: Examination, session: Session, heads: list[Head], anchoring: Anchoring) -> Completeness:
        assert isinstance(exam, GrowingPass)
        with suppress(KeelmarkError, OSError):
            return exam.go_on(heads, anchoring)
        raise StartAgainError


def _segment_stamps(folder: Path) -> list[tuple[int, str]]:
    return [(first, file_stamp(path)) for first, path in list_segments(folder)] if folder.is_dir() else []


def _live_start(folder: Path) -> int:
    with open(folder / LIVE_FILE, "rb") as live:
        return seq_of(live.read(64)) or 0
