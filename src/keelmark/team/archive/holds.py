"""Holds and retention periods. A hold covers each version of its session, as a repair or a copy may start another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sqlalchemy import select

from keelmark.catalogue.tables import in_batches
from keelmark.events.event import Json
from keelmark.store.erasure.policy import RetentionPolicy, check_periods, hold_of, new_hold_id
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import Transaction
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.owners import lineage
from keelmark.team.archive.tables import Hold, Log, Machine, Recorded, StoredObject, StoredPart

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
