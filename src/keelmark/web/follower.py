"""Keeps up with a running session, by going on with the verifier's pass where it stopped.

It only ever finds that all is still well. Anything else is left to a new reading, which says what is wrong.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from itertools import islice, takewhile
from pathlib import Path

from keelmark.index.evidence import StoredSession
from keelmark.index.shared_pass import SharedPass
from keelmark.proof.errors import KeelmarkError
from keelmark.proof.head import Head
from keelmark.proof.merkle import Tree
from keelmark.proof.record import Record
from keelmark.sources.events import Event, Sighting
from keelmark.sources.timeline import Timeline
from keelmark.store.check import StoreCheck
from keelmark.store.layout import LIVE_FILE
from keelmark.store.masking.settings import settings_stamp
from keelmark.store.segments import list_segments, seq_of
from keelmark.store.stamps import file_stamp
from keelmark.store.store import Session
from keelmark.verify.anchors import Anchoring
from keelmark.verify.completeness import Completeness
from keelmark.verify.examine import Examination
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust
from keelmark.web.masked_reading import MANY_RECORDS, ReadingApart, read_masked
from keelmark.web.reader import Reader

MAX_NEW_RECORDS = 20_000  # They are held in memory, to be searched for secrets before any is read.


class _StartAgainError(Exception):
    """The session has done more than grow."""


class Follower(Reader):
    evidence: StoredSession

    def __init__(self, session: Session) -> None:
        super().__init__(StoredSession(session))
        self._settings = settings_stamp()
        self._pass: _GrowingPass | None = None  # One that found the records intact.
        self._can_go_on = False
        self._growing = threading.Lock()

    def verify(self, trust: Trust) -> Result:
        session = self.evidence.session
        result = StoreCheck(session.store, trust).check(session, self._new_pass)
        if self._pass and result.intact and result.records:
            # Other sources hold events back until the records end, and cannot go on after that.
            self._can_go_on = all(source.capabilities.live_capture for source in self._pass.reader.sources.values())
        else:
            self._drop_pass()
        return result

    def _new_pass(self, session_id: str) -> Examination:
        self._drop_pass()
        self._pass = _GrowingPass(self.evidence)
        return self._pass

    def _drop_pass(self) -> None:
        if self._pass and self._pass.apart:
            self._pass.apart.cancel()
        self._pass, self._can_go_on = None, False

    def events(self) -> list[Event]:
        if self._pass and (timeline := self._pass.masked_timeline()):
            return self._events_of(timeline)
        self._drop_pass()
        return super().events()

    def _unmasked_events(self) -> list[Event]:
        return self._events_of(self._pass.timeline) if self._pass else super()._unmasked_events()

    def _events_of(self, timeline: Timeline) -> list[Event]:
        """Later records change a timeline's events, while requests and the analysis still read these."""
        with self._growing:
            events = self.evidence.events_of(timeline)
            return list(map(_copy_of, events)) if self._can_go_on else events

    def verify_again(self, trust: Trust) -> Result | None:
        return self.catch_up(trust) if self._can_go_on else super().verify_again(trust)

    def catch_up(self, trust: Trust) -> Result | None:
        session, growing = self.evidence.session, self._pass
        with self._growing, suppress(_StartAgainError):
            if growing and self._can_go_on and settings_stamp() == self._settings:
                self._can_go_on = False  # Until it has, for a failure leaves the pass half done.
                result = _Recheck(session.store, trust).check(session, lambda _: growing)
                self._can_go_on = bool(result.intact)
                return result if result.intact else None
        return None


def _copy_of(event: Event) -> Event:
    twin = Event.__new__(Event)
    twin.seq, twin.time, twin.kind = event.seq, event.time, event.kind
    twin.data, twin.records, twin.views = event.data.copy(), event.records[:], event.views[:]
    return twin


class _Recheck(StoreCheck):
    """All of the check is done again, but for the pass over the records."""

    def _run(self, exam: Examination, session: Session, heads: list[Head], anchoring: Anchoring) -> Completeness:
        assert isinstance(exam, _GrowingPass)
        with suppress(KeelmarkError, OSError):
            return exam.go_on(heads, anchoring)
        raise _StartAgainError


class _GrowingPass(SharedPass):
    """It keeps each record's leaf and time, by which later heads and anchors, and changed files, are checked."""

    def __init__(self, evidence: StoredSession) -> None:
        super().__init__(evidence.id, evidence, Timeline(evidence.id))
        self.apart: ReadingApart | None = None
        self._stored = evidence
        self._masked: Timeline | None = None
        self._segments = _segment_stamps(evidence.session.folder)  # Taken before they are read.
        self._leaves: list[bytes] = []
        self._times: list[str] = []
        self._heads: list[Head] = []  # Those that `_signed` has been compared with.
        self._signed = Tree()

    def see(self, record: Record, sightings: list[Sighting]) -> None:
        super().see(record, sightings)
        evidence = self._stored
        if self._masked:
            self._masked.add(evidence.masked(record))
        elif record.seq == 0 and evidence.has_masking and evidence.size > MANY_RECORDS:  # The survey is final now.
            with suppress(OSError):
                self.apart = ReadingApart(evidence.session, evidence.size)
        self._leaves.append(record.leaf)
        self._times.append(sys.intern(record.time[:19]))

    def masked_timeline(self) -> Timeline | None:
        """None if the files have changed since the pass."""
        if not self._stored.has_masking:
            return self.timeline
        if not self._masked:
            apart, self.apart = self.apart, None
            found = (apart and apart.wait()) or read_masked(copy(self._stored), len(self._leaves))
            if found and (found.last_leaf, found.withheld) == (self.chain.last, self.stand_ins.withheld):
                self._masked = found.timeline
        return self._masked

    def go_on(self, heads: list[Head], anchoring: Anchoring) -> Completeness:
        lines = list(islice(self._new_lines(), MAX_NEW_RECORDS + 1))
        if lines and (len(lines) > MAX_NEW_RECORDS or not self._stored.survey_more(lines)):
            raise _StartAgainError
        found = self.read(self.stand_ins.apply(map(self.chain.add, lines)))
        if heads[: len(self._heads)] != self._heads:
            raise _StartAgainError
        for head in heads[len(self._heads) :]:
            for leaf in self._leaves[self._signed.size : head.size]:
                self._signed.append(leaf)
            head.check(self._signed)
        self._heads = heads
        for seq, stated in enumerate(self._times):
            anchoring.note_time(seq, stated)
        return found

    def _new_lines(self) -> Iterator[bytes]:
        """First it makes sure that each record in a file that may have changed is still the one that was read."""
        session, size = self._stored.session, len(self._leaves)
        earlier, self._segments = self._segments, _segment_stamps(session.folder)
        unchanged = [
            first for (first, _), _ in takewhile(lambda pair: pair[0] == pair[1], zip(earlier, self._segments))
        ]
        # The last unchanged segment is read too, so that nothing can be slipped in after it.
        start = min(max(unchanged, default=0), _live_start(session.folder), size)
        lines = session.lines(start)
        for seq in range(start, size):
            record = Record(next(lines, b""), seq)
            if (record.leaf, record.withheld) != (self._leaves[seq], self.stand_ins.withheld.get(seq)):
                raise _StartAgainError
        return lines


def _segment_stamps(folder: Path) -> list[tuple[int, str]]:
    return [(first, file_stamp(path)) for first, path in list_segments(folder)] if folder.is_dir() else []


def _live_start(folder: Path) -> int:
    with open(folder / LIVE_FILE, "rb") as live:
        return seq_of(live.read(64)) or 0
