"""Holds and retention periods. A hold on a session covers each version of it, as a repair may start another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from sqlalchemy import select

from keelmark.proof.errors import KeelmarkError
from keelmark.store.erasure.policy import Policy, check_periods
from keelmark.team.archive.database import Transaction, in_batches
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.tables import Hold, Recorded, StoredObject, StoredPart

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive

HOLDS_AT_ONCE = 8  # Each is a request to the bucket.

Place = tuple[str, int]  # Of an object: its machine, and its number.


def load_policy(archive: Archive) -> Policy:
    """Holds are by the session's key."""
    minimum, maximum = (int(archive.setting(name) or 0) or None for name in ("minimum", "maximum"))
    with archive.database.open() as db:
        holds = [
            {"session": hold.session or None, "reason": hold.reason, "by": hold.by, "since": hold.since}
            for hold in db.scalars(select(Hold).order_by(Hold.since))
        ]
    return Policy(minimum, maximum, {hold["session"]: hold for hold in holds})


def set_retention(archive: Archive, by: str, minimum: int | None, maximum: int | None) -> None:
    check_periods(minimum, maximum)
    with archive.database.exclusive():
        archive.record(by, "retention", minimum=minimum, maximum=maximum)


def holds_on(db: Transaction, machine: str, hashes: Sequence[str]) -> set[str]:
    """The holds that cover any of these sessions of a machine, by key. The empty key is the whole archive's."""
    found = set(db.scalars(select(Hold.session).where(Hold.session == "")))
    on_machine = select(Hold.session).join(Recorded, Recorded.key == Hold.session).where(Recorded.machine == machine)
    for some in in_batches(hashes):
        found.update(db.scalars(on_machine.where(Recorded.hash.in_(some))))
    return found


def holds_on_object(archive: Archive, place: Place) -> set[str]:
    hashes = select(Recorded.hash).join(StoredPart, StoredPart.session == Recorded.key)
    with archive.database.open() as db:
        inside = db.scalars(hashes.where(StoredPart.machine == place[0], StoredPart.number == place[1])).all()
        return holds_on(db, place[0], inside)


def set_hold(archive: Archive, by: str, key: str | None, reason: str, *, release: bool = False) -> None:
    """None is the whole archive. In a bucket, each object with records of the session gets a legal hold too.

    Whichever way it goes, a run that is cut off leaves a hold that can be set or lifted again.
    """
    with archive.database.exclusive():
        if not release:
            archive.record(by, "hold", session=key or "", reason=reason)
            _set_legal_holds(archive, _objects_of(archive, key), True)
            return
        if key not in load_policy(archive).holds:
            raise KeelmarkError("there is no such hold; `keelmark team hold` lists them")

        def lift(objects: set[Any]) -> None:
            free = (each for each in objects if holds_on_object(archive, (each.machine, each.number)) <= {key or ""})
            _set_legal_holds(archive, free, False)

        lift(objects := _objects_of(archive, key))
        archive.record(by, "release", session=key or "", reason=reason)
        lift(_objects_of(archive, key) - objects)  # Pushed meanwhile.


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
            versions = select(Recorded.key).where(Recorded.hash == held.hash, Recorded.machine == held.machine)
            query = query.join(part, (part.machine == stored.machine) & (part.number == stored.number))
            query = query.where(part.session.in_(versions))
        return set(db.execute(query))
