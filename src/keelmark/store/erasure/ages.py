"""How long a store has surely held each record: the time since the head that first signed it."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import islice

from keelmark.proof.errors import KeelmarkError
from keelmark.proof.record import Record
from keelmark.store.clock import (
    CLOCK_FILE,
    ClockTime,
    Position,
    add_mark,
    ages_of,
    doubt_about,
    mark_line,
    read_clock,
    read_marks,
)
from keelmark.store.heads import add_heads
from keelmark.store.layout import LIVE_FILE, write_file
from keelmark.store.log import StoreLog
from keelmark.store.store import Session, Store

EARLIER_FILE = "clock.earlier"  # Marks for the heads that were signed without one, from their records' times.

_IDLE_SECONDS = 3600
_THIN_FROM_BYTES = 1 << 20
_PRECISION = 1000  # Thinning makes nothing younger by more than this part of its age.


class StoreAges:
    """The ages of records. With `trusting`, they are as they would be once a person had vouched for the clock."""

    def __init__(self, store: Store, *, trusting: bool = False) -> None:
        self._store, self._trusting = store, trusting

    @cached_property
    def _log(self) -> StoreLog:
        return StoreLog(self._store)

    @cached_property
    def _marks(self) -> list[tuple[Position, ClockTime]]:
        end = _end_of(self._log)
        marks = [*read_marks(self._store.path / CLOCK_FILE), (end, read_clock(is_trusted=self._trusting))]
        first, reading = marks[0]
        earlier, latest = [], 0.0
        for position, each in self._earlier_marks(first):
            if position <= first:  # None is older than one that was signed before it.
                latest = max(latest, min(each.wall, reading.wall))
                earlier.append((position, ClockTime(latest)))
        return earlier + marks

    @cached_property
    def _ages(self) -> tuple[list[Position], list[float]]:
        """By rising position. After a log was restored from a backup, the later marks for a position are its own."""
        positions: list[Position] = []
        ages: list[float] = []
        for (position, _), age in zip(self._marks, ages_of([reading for _, reading in self._marks])):
            if positions and positions[-1] > position:
                kept = bisect_left(positions, position)
                del positions[kept:], ages[kept:]
            positions.append(position)
            ages.append(age)
        return positions, ages

    def _earlier_marks(self, end: Position) -> list[tuple[Position, ClockTime]]:
        path = self._store.path / EARLIER_FILE
        marks = list(read_marks(path))
        if end > (1, 0) and not path.exists():
            sessions = [*self._store.sessions(), self._store.policy_ledger()]
            marks = sorted(mark for session in sessions for mark in self._times_of_heads(session, end))
            with suppress(OSError):  # It only saves reading them again.
                write_file(str(path), "".join(mark_line(*mark) for mark in marks).encode())
        return marks

    def _times_of_heads(self, session: Session, end: Position) -> Iterator[tuple[Position, ClockTime]]:
        lines, done, latest = session.lines(), 0, ""
        with suppress(KeelmarkError, OSError, ValueError):  # The heads from there on count from the next mark.
            for position, size in self._heads(session):
                if position > end:
                    return
                latest = max([latest, *(Record(line, 0).time for line in islice(lines, max(0, size - done)))])
                done = max(done, size)
                yield position, ClockTime(datetime.fromisoformat(latest).timestamp())

    def _heads(self, session: Session) -> list[tuple[Position, int]]:
        """Oldest first, each with its size."""
        signed = self._log.heads_of(session.hash)
        return [((each.origin.number, each.position + 1), each.head.size) for each in signed][::-1]

    def _age_at(self, position: Position) -> float:
        positions, ages = self._ages
        return ages[min(bisect_left(positions, position), len(ages) - 1)]

    def of(self, session: Session, seq: int) -> float:
        """In seconds."""
        return next((self._age_at(position) for position, size in self._heads(session) if size > seq), 0)

    def older_than(self, session: Session, seconds: int) -> int:
        """How many of its records are, from the first."""
        return max((size for position, size in self._heads(session) if self._age_at(position) > seconds), default=0)

    def doubt(self, period: int) -> float:
        return doubt_about([reading for _, reading in self._marks], period)


def _end_of(log: StoreLog) -> Position:
    return (log.current.number, log.current.checkpoint.size) if log.origins else (1, 0)


def sign_abandoned(store: Store) -> None:
    """What a killed writer left unsigned would otherwise never grow old. Whoever reads a damaged one reports it."""
    idle_since = time.time() - _IDLE_SECONDS

    def is_idle(session: Session) -> bool:
        with suppress(OSError):
            return (session.folder / LIVE_FILE).stat().st_mtime < idle_since
        return False

    add_heads(store, filter(is_idle, store.sessions()))


def note_time(store: Store, *, is_trusted: bool = False) -> None:
    """A jump's probation runs from the first mark that shows it, so an idle store needs marks too."""
    with StoreLog.locked(store) as log:
        add_mark(store.path, _end_of(log), read_clock(is_trusted=is_trusted))
        if (store.path / CLOCK_FILE).stat().st_size > _THIN_FROM_BYTES:
            marks = _thinned(list(read_marks(store.path / CLOCK_FILE)))
            write_file(str(store.path / CLOCK_FILE), "".join(mark_line(*mark) for mark in marks).encode())


def _thinned(marks: list[tuple[Position, ClockTime]]) -> Iterator[tuple[Position, ClockTime]]:
    """Leaves out a mark where the clock ran evenly from the one before it to the one after."""
    ages, kept = ages_of([reading for _, reading in marks]), 0
    yield marks[0]
    for at in range(1, len(marks) - 1):
        before, this, after = marks[kept][1], marks[at][1], marks[at + 1][1]
        is_even = this.follows_evenly(before) and after.follows_evenly(this)
        if this.is_trusted or not is_even or ages[kept] - ages[at + 1] > ages[at + 1] / _PRECISION:
            kept = at
            yield marks[at]
    yield marks[-1]
