"""Erasure and expiry in the archive. What to erase is decided by the same plan as in a store.

An erasure is recorded, which hides the records at once. Then each object that holds them gets a new version
without them, and the old version is destroyed. Whatever is cut off is finished by the next run.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select, update

from keelmark.proof.errors import KeelmarkError, TamperedError, explain
from keelmark.proof.seqs import Seqs
from keelmark.store.erasure.erase import Outcome
from keelmark.store.erasure.plan import Plan, Request
from keelmark.store.erasure.policy import BlockedError, Policy, time_ago
from keelmark.store.store import POLICY_LEDGER
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import ITSELF
from keelmark.team.archive.holds import Place, holds_on, holds_on_object, load_policy
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.receipt import Kept, genuine_versions
from keelmark.team.archive.sweeping import sweep
from keelmark.team.archive.tables import Machine, Recorded, StoredObject, StoredPart
from keelmark.team.upload import digest_of, pack, unpack

BEYOND_REACH = "Beyond its reach: the machine's own store, bundles that were already downloaded, and backups."


def _parts_in(archive: Archive, place: Place) -> Sequence[StoredPart]:
    query = select(StoredPart).where(StoredPart.machine == place[0], StoredPart.number == place[1])
    with archive.database.open() as db:
        return db.scalars(query.order_by(StoredPart.at)).all()


def _parts_with(archive: Archive, key: str, records: Seqs) -> list[StoredPart]:
    with archive.database.open() as db:
        parts = db.scalars(select(StoredPart).where(StoredPart.session == key))
        return [part for part in parts if any(a < part.stop and part.start <= b for a, b in records.ranges)]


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
    return _run([_Erasure(archive, by, key, request) for key in keys], archive, dry_run)


def expire(archive: Archive, maximum: int | None, *, dry_run: bool = False) -> list[Outcome]:
    """Finish erasures that were cut off, and expire what arrived over `maximum` seconds ago."""
    with archive.database.open() as db:
        ends = dict.fromkeys(db.scalars(select(Recorded.key).where(Recorded.erasing.is_not(None))), 0)
        old = select(StoredPart.session, StoredPart.stop).where(StoredPart.expires_from < time_ago(maximum or 0))
        ends |= dict(db.execute(old.order_by(StoredPart.stop)).all()) if maximum else {}
    return _run([_Erasure(archive, ITSELF, key, _Expiry(maximum, end)) for key, end in ends.items()], archive, dry_run)


def _run(erasures: list[_Erasure], archive: Archive, dry_run: bool) -> list[Outcome]:
    outcomes = [outcome for each in erasures if (outcome := each.run(dry_run)).records or outcome.problem]
    if outcomes and not dry_run:
        archive.database.scrub()
    return outcomes


class _Expiry(NamedTuple):
    maximum: int | None  # The period by which
    end: int  # the records before this one are too old.


class _Erasure:
    """Of one session."""

    def __init__(self, archive: Archive, by: str, key: str, what: Request | _Expiry) -> None:
        self._archive, self._by, self._key, self._what = archive, by, key, what
        self._outcome = Outcome(key)

    def run(self, dry_run: bool) -> Outcome:
        try:
            with self._archive.database.exclusive():
                others = self._erase(dry_run)
        except KeelmarkError as error:
            return self._outcome._replace(problem=explain(error))
        for key in others:  # If one cannot go yet it stays hidden, and expiry tries again.
            _Erasure(self._archive, ITSELF, key, _Expiry(None, 0)).run(dry_run)
        return self._outcome

    def _erase(self, dry_run: bool) -> list[str]:
        """Returns the keys of the session's versions that have the same records."""
        archive, what, policy = self._archive, self._what, load_policy(self._archive)
        session = ArchivedSession(archive, self._key, unsigned_too=True)
        with archive.database.open() as db:
            holds = holds_on(db, session.row.machine, [session.row.hash])
        if isinstance(what, _Expiry):
            if holds:
                return []
            if what.maximum != policy.maximum and not dry_run:  # It was changed while other sessions were expiring.
                what = _Expiry(None, 0)
        if not dry_run and sweep(archive, session.row.machine, [session.row.hash]):
            session = ArchivedSession(archive, self._key, unsigned_too=True)
        records = self._plan(session, what)
        going = Seqs([*records.ranges, *_unfinished(session).ranges])
        if going:
            _check_allowed(archive, policy, holds, session, going)
        if dry_run:
            return []
        if records:
            reason, scope = ("expired", "age") if isinstance(what, _Expiry) else ("erased", what.scope)
            how = {"records": str(records), "reason": reason, "scope": scope, "after": session.size()}
            archive.record(self._by, "erase", session=self._key, **how)
        if going:
            archive.ledger.flush()  # The record of it is in storage before anything is destroyed.
        _finish(archive, self._key, going, what.end if isinstance(what, _Expiry) else 0)
        return sweep(archive, session.row.machine, [session.row.hash]) if records else []

    def _plan(self, session: ArchivedSession, what: Request | _Expiry) -> Seqs:
        plan = Plan(session, what if isinstance(what, Request) else Request())
        if isinstance(what, _Expiry):
            plan.whole = {seq for seq in plan.whole if seq < what.end and session.id != POLICY_LEDGER}
        self._outcome = Outcome(self._key, len(plan.whole | plan.masked) or len(list(_unfinished(session))))
        return plan.records() if plan else Seqs()


def _unfinished(session: ArchivedSession) -> Seqs:
    return Seqs.parse(session.row.erasing) if session.row.erasing else Seqs()


def _check_allowed(archive: Archive, policy: Policy, holds: set[str], session: ArchivedSession, records: Seqs) -> None:
    parts = _parts_with(archive, session.key, records)
    with archive.database.open() as db:
        if db.get_one(Machine, session.row.machine).is_ledger or session.id == POLICY_LEDGER:
            raise BlockedError("a record of holds, retention and access cannot be erased")
        places = sorted({(part.machine, part.number) for part in parts}, reverse=True)
        versions = {place: db.get_one(StoredObject, place).version for place in places}
    try:
        # By the archive's clock, not the machine's.
        policy.check(max(holds, default="") or session.key, max((part.received for part in parts), default=""))
    except BlockedError as error:
        raise BlockedError(str(error).replace("keelmark hold", "keelmark team hold")) from None
    for place, version in versions.items():
        until, is_held = archive.objects.protection(object_name(*place), version)
        if until:
            raise BlockedError(f"Object Lock keeps {object_name(*place)} until {until}; it can be erased after that")
        if is_held and not holds_on_object(archive, place):
            raise BlockedError(f"{object_name(*place)} has a legal hold that was not placed through this archive")


def _finish(archive: Archive, key: str, records: Seqs, expired_to: int) -> None:
    session = ArchivedSession(archive, key, unsigned_too=True)
    for place in sorted({(part.machine, part.number) for part in _parts_with(archive, key, records)}):
        _rewrite(archive, session, place, bool(holds_on_object(archive, place)))
    with archive.database.change() as db:
        # A push may have brought more to erase meanwhile.
        db.execute(update(Recorded).where(Recorded.key == key, Recorded.erasing == str(records)).values(erasing=None))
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
