"""How long the archive has surely held each upload, by the readings of its servers' clocks."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import func, or_, select

from keelmark.proof.line import format_time
from keelmark.store.clock import ClockTime, ages_of, doubt_about, read_clock
from keelmark.store.erasure.policy import time_ago
from keelmark.store.store import now
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.tables import ClockReading, StoredPart

READING_SERVES = 3600  # Seconds for which uploads are timed from one reading, while the clock runs evenly.
_SLACK = 600  # From the reading to the receipt, which an upload gets once it has been checked.


def _as_reading(row: ClockReading) -> ClockTime:
    return ClockTime(row.wall, row.boot, row.uptime, row.is_trusted)


def note_time(archive: Archive, *, is_trusted: bool = False) -> None:
    """Before each upload. It adds a reading only if this machine has no recent one that the clock still agrees with."""
    present = read_clock(is_trusted=is_trusted)
    with archive.database.open() as db:
        own = select(ClockReading).where(ClockReading.boot == present.boot)
        last = db.scalar(own.order_by(ClockReading.id.desc()).limit(1))
    if is_trusted or not (
        last and present.follows_evenly(_as_reading(last)) and present.wall < last.wall + READING_SERVES
    ):
        with archive.database.change() as db:
            db.add(ClockReading(**present._asdict()))


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


class UploadAges:
    """With `trusting`, they are as they would be once a person had vouched for the clock."""

    def __init__(self, archive: Archive, *, trusting: bool = False) -> None:
        self._archive, self._trusting = archive, trusting

    @cached_property
    def _readings(self) -> list[ClockTime]:
        """The first stands for the uploads from before there were any: after an upgrade, or a rebuild."""
        with self._archive.database.open() as db:
            readings = [_as_reading(row) for row in db.scalars(select(ClockReading).order_by(ClockReading.id))]
            readings.append(read_clock(is_trusted=self._trusting))
            earlier = StoredPart.received < format_time(int(readings[0].wall * 1e9))
            newest = db.scalar(select(func.max(StoredPart.received)).where(earlier))
        return [ClockTime(_seconds(newest) if newest else readings[0].wall), *readings]

    @cached_property
    def _ages(self) -> list[float]:
        return ages_of(self._readings)

    @cached_property
    def _by_wall(self) -> list[tuple[float, float]]:
        return sorted((reading.wall, age) for reading, age in zip(self._readings[1:], self._ages[1:]))

    def of(self, part: Any) -> float:
        """In seconds. If a clock showed the same time twice, the later counts."""
        received, by_wall = _seconds(part.received), self._by_wall
        near = by_wall[
            bisect_left(by_wall, (received - READING_SERVES - _SLACK,)) : bisect_right(by_wall, (received + 1,))
        ]
        if near:
            return max(0, min(age - (received - wall) for wall, age in near))
        before = StoredPart.machine == part.machine, StoredPart.number <= part.number
        with self._archive.database.open() as db:  # None is older than an earlier upload from its machine.
            latest = _seconds(db.scalar(select(func.max(StoredPart.received)).where(*before)) or part.received)
        newest = self._readings[0].wall
        return self._ages[1] if latest > newest else self._ages[0] + newest - latest

    def older_than(self, seconds: int | None, key: str | None = None) -> dict[str, int]:
        """By session, if it has uploads that are and have yet to expire: how many of its records, from the first."""
        if seconds is None:
            return {}
        seems_due = or_(StoredPart.expires_from < time_ago(seconds), StoredPart.expires_from > now())
        query = select(StoredPart).where(seems_due, *([StoredPart.session == key] if key else []))
        with self._archive.database.open() as db:
            parts = db.scalars(query.order_by(StoredPart.stop)).all()
        return {part.session: part.stop for part in parts if self.of(part) > seconds}

    def doubt(self, period: int) -> float:
        return doubt_about(self._readings, period)
