"""Holds, retention periods, and how long the archive has surely held each upload."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import func, or_, select

from keelmark.catalogue.tables import in_batches
from keelmark.events.event import Json
from keelmark.proof.line import format_time
from keelmark.store.clock import ClockTime, ages_of, doubt_about, read_clock
from keelmark.store.erasure.policy import RetentionPolicy, check_periods, hold_of, new_hold_id, time_ago
from keelmark.store.store import now
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.owners import lineage
from keelmark.team.archive.tables import ClockReading, Hold, Log, Machine, Recorded, StoredObject, StoredPart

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


HOLDS_AT_ONCE = 8  # Each is a request to the bucket.

Place = tuple[str, int]  # Of an object: its machine, and its number.


def load_policy(archive: Archive) -> RetentionPolicy:
    """Holds are by the session's key."""
    minimum, maximum = (int(archive.setting(name) or 0) or None for name in ("minimum", "maximum"))
    with archive.database.open() as db:
        holds = [_as_listed(hold) for hold in db.scalars(select(Hold).order_by(Hold.since))]
    return RetentionPolicy(minimum, maximum, holds, "keelmark team hold")


def _as_listed(hold: Hold) -> Json:
    return hold_of({"id": hold.id, "session": hold.session or None, "reason": hold.reason, "by": hold.by}, hold.since)


def set_retention(archive: Archive, by: str, minimum: int | None, maximum: int | None) -> None:
    check_periods(minimum, maximum)
    with archive.database.exclusive():
        archive.record(by, "retention", minimum=minimum, maximum=maximum)


def family(db: Transaction, machine: str) -> list[str]:
    """The machines that began as one store. Each may have its own version of a session."""
    found = newest = lineage(db, machine)
    while newest:
        origins = select(Log.origin).where(Log.machine.in_(newest))
        newest = list(db.scalars(select(Machine.id).where(Machine.follows.in_(origins), Machine.id.not_in(found))))
        found = found + newest
    return found


def holds_on(db: Transaction, machine: str, hashes: Sequence[str]) -> list[Json]:
    """The holds that cover any of these sessions of a machine."""
    found = list(db.scalars(select(Hold).where(Hold.session == "")))
    related = Recorded.machine.in_(family(db, machine))
    on_machine = select(Hold).join(Recorded, Recorded.key == Hold.session).where(related)
    for some in in_batches(hashes):
        found += db.scalars(on_machine.where(Recorded.hash.in_(some)))
    return [_as_listed(hold) for hold in found]


def holds_on_object(archive: Archive, place: Place) -> list[Json]:
    hashes = select(Recorded.hash).join(StoredPart, StoredPart.session == Recorded.key)
    with archive.database.open() as db:
        inside = db.scalars(hashes.where(StoredPart.machine == place[0], StoredPart.number == place[1])).all()
        return holds_on(db, place[0], inside)


def place_hold(archive: Archive, by: str, key: str | None, reason: str) -> str:
    """Returns its id. None is the whole archive. In a bucket, each object with its records gets a legal hold too."""
    with archive.database.exclusive():
        archive.record(by, "hold", id=(hold_id := new_hold_id()), session=key or "", reason=reason)
        _set_legal_holds(archive, _objects_of(archive, key), True)
    return hold_id


def release_hold(archive: Archive, by: str, key: str | None, reason: str, hold_id: str = "") -> Json:
    """A run that is cut off leaves a hold that can be lifted again."""
    with archive.database.exclusive():
        hold = load_policy(archive).hold_to_release(key, hold_id, reason)
        key = hold["session"]

        def lift(objects: set[Any]) -> None:
            others = ((each, holds_on_object(archive, (each.machine, each.number))) for each in objects)
            _set_legal_holds(archive, (each for each, holds in others if all(one == hold for one in holds)), False)

        lift(objects := _objects_of(archive, key))
        with archive.database.open() as db:  # One from before holds had ids has none in the catalogue.
            stored_id = hold["id"] if db.get(Hold, (key or "", hold["id"])) else ""
        archive.record(by, "release", id=stored_id, session=key or "", reason=reason)
        lift(_objects_of(archive, key) - objects)  # Pushed meanwhile.
    return hold


def _set_legal_holds(archive: Archive, objects: Iterable[Any], is_held: bool) -> None:
    def set_one(stored: Any) -> None:
        archive.objects.set_hold(object_name(stored.machine, stored.number), stored.version, is_held)

    with ThreadPoolExecutor(HOLDS_AT_ONCE) as pool:
        for some in in_batches(list(objects)):
            list(pool.map(set_one, some))


def _objects_of(archive: Archive, key: str | None) -> set[Any]:
    if not archive.settings.bucket:  # A file has no lock.
        return set()
    part, stored = StoredPart, StoredObject
    query = select(stored.machine, stored.number, stored.version)
    with archive.database.open() as db:
        if key:
            held = db.get_one(Recorded, key)
            related = Recorded.machine.in_(family(db, held.machine))
            versions = select(Recorded.key).where(Recorded.hash == held.hash, related)
            query = query.join(part, (part.machine == stored.machine) & (part.number == stored.number))
            query = query.where(part.session.in_(versions))
        return set(db.execute(query))
