"""Holds, retention and erasure in the archive. What to erase is decided by the same plan as in a store.

An erasure is recorded, which hides the records at once. Then each object that holds them gets a new version
without them, and the old version is destroyed. Whatever is cut off is finished by the next run.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from sqlalchemy import select, update

from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.proof.seqs import Seqs
from keelmark.store.erasure.erase import Outcome
from keelmark.store.erasure.plan import Plan, Request
from keelmark.store.erasure.policy import BlockedError, Policy, check_periods, time_ago
from keelmark.store.store import POLICY_LEDGER
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import ITSELF
from keelmark.team.archive.indexing import Indexer
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.receipt import Kept, genuine_versions
from keelmark.team.archive.tables import Hold, Machine, Recorded, StoredObject, StoredPart
from keelmark.team.upload import digest_of, pack, unpack

BEYOND_REACH = "Beyond its reach: the machine's own store, bundles that were already downloaded, and backups."

Place = tuple[str, int]  # Of an object: its machine, and its number.


def load_policy(archive: Archive) -> Policy:
    """Holds are by the session's key."""
    minimum, maximum = (int(archive.setting(name) or 0) or None for name in ("minimum", "maximum"))
    with archive.database.open() as db:
        holds: dict[str | None, dict[str, Any]] = {
            hold.session or None: {
                "session": hold.session or None,
                "reason": hold.reason,
                "by": hold.by,
                "since": hold.since,
            }
            for hold in db.scalars(select(Hold).order_by(Hold.since))
        }
    return Policy(minimum, maximum, holds)


def set_retention(archive: Archive, by: str, minimum: int | None, maximum: int | None) -> None:
    check_periods(minimum, maximum)
    with archive.database.exclusive():
        archive.record(by, "retention", minimum=minimum, maximum=maximum)


def set_hold(archive: Archive, by: str, key: str | None, reason: str, *, release: bool = False) -> None:
    """None is the whole archive. In a bucket, each object with records of the session gets a legal hold too."""
    with archive.database.exclusive():
        policy = load_policy(archive)
        if release and policy.holds.pop(key, None) is None:
            raise KeelmarkError("there is no such hold; `keelmark team hold` lists them")
        if not release:  # Whichever way it goes, a run that is cut off leaves a hold that can be set or lifted again.
            archive.record(by, "hold", session=key or "", reason=reason)
        for stored in _objects_of(archive, key) if archive.settings.bucket else ():
            if not release or not _is_held(archive, policy, (stored.machine, stored.number)):
                archive.objects.set_hold(object_name(stored.machine, stored.number), stored.version, not release)
        if release:
            archive.record(by, "release", session=key or "", reason=reason)


def _objects_of(archive: Archive, key: str | None) -> Sequence[Any]:
    part, stored = StoredPart, StoredObject
    query = select(stored.machine, stored.number, stored.version)
    if key:
        query = query.join(part, (part.machine == stored.machine) & (part.number == stored.number))
        query = query.where(part.session == key).distinct()
    with archive.database.open() as db:
        return db.execute(query).all()


def _is_held(archive: Archive, policy: Policy, place: Place) -> bool:
    return None in policy.holds or (
        bool(policy.holds) and any(policy.is_held(p.session) for p in _parts_in(archive, place))
    )


def _parts_in(archive: Archive, place: Place) -> Sequence[StoredPart]:
    query = select(StoredPart).where(StoredPart.machine == place[0], StoredPart.number == place[1])
    with archive.database.open() as db:
        return db.scalars(query.order_by(StoredPart.at)).all()


def _parts_with(archive: Archive, key: str, records: Seqs) -> list[StoredPart]:
    with archive.database.open() as db:
        parts = db.scalars(select(StoredPart).where(StoredPart.session == key))
        return [part for part in parts if any(seq in records for seq in range(part.start, part.stop))]


def all_sessions(archive: Archive) -> Sequence[str]:
    query = (
        select(Recorded.key).join(Machine, Machine.id == Recorded.machine).where(~Machine.is_ledger, Recorded.id != "")
    )
    with archive.database.open() as db:
        return db.scalars(query).all()


def erase(archive: Archive, by: str, keys: Sequence[str], request: Request, *, dry_run: bool = False) -> list[Outcome]:
    """Sessions that it leaves as they are, are left out. One session's failure does not stop the others.

    The archive cannot add a masked copy to a machine's chain, so a record that holds a value goes as a whole.
    """
    outcomes = (_erase_one(archive, by, key, request, None, dry_run) for key in keys)
    return _tidy(archive, [each for each in outcomes if each.records or each.problem], dry_run)


def expire(archive: Archive, maximum: int | None, *, dry_run: bool = False) -> list[Outcome]:
    """Finish erasures that were cut off, and expire what arrived over `maximum` seconds ago."""
    with archive.database.open() as db:
        ends = dict.fromkeys(db.scalars(select(Recorded.key).where(Recorded.erasing.is_not(None))), 0)
        old = select(StoredPart.session, StoredPart.stop).where(StoredPart.expires_from < time_ago(maximum or 0))
        ends |= dict(db.execute(old.order_by(StoredPart.stop)).all()) if maximum else {}
    policy = load_policy(archive)
    due = [key for key in ends if not policy.is_held(key)]
    outcomes = (_erase_one(archive, ITSELF, key, Request(), ends[key], dry_run) for key in due)
    return _tidy(archive, [each for each in outcomes if each.records or each.problem], dry_run)


def _tidy(archive: Archive, outcomes: list[Outcome], dry_run: bool) -> list[Outcome]:
    erased = [] if dry_run else [each.session for each in outcomes if not each.problem]
    if erased:
        indexer = Indexer(archive)
        for key in erased:
            indexer.index(key)
        archive.database.scrub()
    return outcomes


def _erase_one(archive: Archive, by: str, key: str, request: Request, expire_to: int | None, dry_run: bool) -> Outcome:
    outcome = Outcome(key)
    try:
        with archive.database.exclusive():
            session, policy = ArchivedSession(archive, key, unsigned_too=True), load_policy(archive)
            plan = Plan(session, request)
            if expire_to is not None:
                plan.whole = {seq for seq in plan.whole if seq < expire_to and session.id != POLICY_LEDGER}
            records = plan.records() if plan else Seqs()
            unfinished = Seqs.parse(session.row.erasing) if session.row.erasing else Seqs()
            outcome = Outcome(key, len(plan.whole | plan.masked) or len(list(unfinished)))
            if records or unfinished:
                _check_allowed(archive, policy, session, Seqs([*records.ranges, *unfinished.ranges]))
            if dry_run:
                return outcome
            if records:
                how = (
                    {"reason": "erased", "scope": request.scope}
                    if expire_to is None
                    else {"reason": "expired", "scope": "age"}
                )
                archive.record(by, "erase", session=key, records=str(records), **how)
                archive.ledger.flush()  # The record of it is in storage before anything is destroyed.
            _finish(archive, policy, key, expire_to or 0)
    except KeelmarkError as error:
        return outcome._replace(problem=explain(error))
    return outcome


def _check_allowed(archive: Archive, policy: Policy, session: ArchivedSession, records: Seqs) -> None:
    parts = _parts_with(archive, session.key, records)
    with archive.database.open() as db:
        if db.get_one(Machine, session.row.machine).is_ledger or session.id == POLICY_LEDGER:
            raise BlockedError("a record of holds, retention and access cannot be erased")
        places = sorted({(part.machine, part.number) for part in parts}, reverse=True)
        versions = {place: db.get_one(StoredObject, place).version for place in places}
    try:
        policy.check(session.key, max(part.received for part in parts))  # By the archive's clock, not the machine's.
    except BlockedError as error:
        raise BlockedError(str(error).replace("keelmark hold", "keelmark team hold")) from None
    for place, version in versions.items():
        until, is_held = archive.objects.protection(object_name(*place), version)
        if until:
            raise BlockedError(f"Object Lock keeps {object_name(*place)} until {until}; it can be erased after that")
        if is_held and not _is_held(archive, policy, place):
            raise BlockedError(f"{object_name(*place)} has a legal hold that was not placed through this archive")


def _finish(archive: Archive, policy: Policy, key: str, expired_to: int) -> None:
    session = ArchivedSession(archive, key, unsigned_too=True)
    parts = _parts_with(archive, key, Seqs.parse(session.row.erasing)) if session.row.erasing else []
    for place in sorted({(part.machine, part.number) for part in parts}):
        _rewrite(archive, session, place, _is_held(archive, policy, place))
    with archive.database.change() as db:
        db.execute(update(Recorded).where(Recorded.key == key).values(erasing=None))
        expired = StoredPart.session == key, StoredPart.stop <= expired_to
        db.execute(update(StoredPart).where(*expired).values(expires_from=None))


def _rewrite(archive: Archive, session: ArchivedSession, place: Place, is_held: bool) -> None:
    """An object may also have records of a session that is on hold. Their hold moves to the new version."""
    name, objects, parts = object_name(*place), archive.objects, _parts_in(archive, place)
    with archive.database.open() as db:
        version = db.get_one(StoredObject, place).version
    versions = genuine_versions(objects, name, archive.key.log_key)
    if version not in versions:
        raise TamperedError(f"the object {name} is missing or damaged; see `keelmark team check`")
    kept, frames = versions[version], []
    for part, frame in zip(parts, kept.sections[2:], strict=True):
        if part.session == session.key:
            lines = io.BytesIO(unpack(frame)).readlines()
            left = list(session.erase_from(lines, part.start))
            frame = frame if left == lines else pack(left)
        frames.append(frame)
    if frames != kept.sections[2:]:
        revision = max(each.receipt.revision for each in versions.values()) + 1
        kept = Kept.sign(kept.receipt._replace(revision=revision), [*kept.sections[:2], *frames], archive.key)
        version = objects.revise(name, kept.data, hold=is_held)
        with archive.database.change() as db:
            stored = db.get_one(StoredObject, place)
            stored.version, stored.sha256, stored.size = version, digest_of(kept.data), len(kept.data)
            for part, (at, length) in zip(parts, kept.frame_places()):
                moved = db.get_one(StoredPart, (part.session, part.start))
                moved.at, moved.length = at, length
    for old in versions.keys() - {version}:
        if is_held:
            objects.set_hold(name, old, False)
        objects.destroy(name, old)
