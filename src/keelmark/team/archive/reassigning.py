"""Changes who owns sessions: at an admin's word, or back to whoever pushed them in a catalogue from before owners."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sqlalchemy import delete, func, select

from keelmark.events.event import Json
from keelmark.proof.errors import KeelmarkError, TamperedError
from keelmark.team.archive.ledger_reading import read_ledger
from keelmark.team.archive.listing import find_machine, find_session
from keelmark.team.archive.objects import object_name
from keelmark.team.archive.owners import record_owner, set_owner
from keelmark.team.archive.receipt import genuine_versions
from keelmark.team.archive.tables import Machine, Recorded, Setting, StoredPart
from keelmark.team.roles import owner_name

if TYPE_CHECKING:
    from keelmark.team.archive.archive import Archive


def reassign(
    archive: Archive, by: str, owner: str, session: str = "", machine: str = "", was: str = "", dry_run: bool = False
) -> Json:
    """One session, or a machine's. With `was`, only those of that owner. Returns how many each owner loses."""
    if bool(session) == bool(machine):
        raise KeelmarkError("name either one session or one machine")
    owner = owner_name(owner)
    with archive.database.open() as db:
        tests = [Recorded.owner != owner, *([Recorded.owner == owner_name(was)] if was else [])]
        if session:
            found = find_session(db, None, session)
            machine, tests = found.machine, [*tests, Recorded.hash == found.hash]
        machine = find_machine(db, machine).id
        moving = dict(
            db.execute(select(Recorded.hash, Recorded.owner).where(Recorded.machine == machine, *tests)).all()
        )
    if not dry_run:
        record_owner(archive, by, machine, sorted(moving), owner)
    owners = list(moving.values())
    return {"owner": owner, "from": {each: owners.count(each) for each in sorted(set(owners))}, "dry_run": dry_run}


def restore_owners(archive: Archive) -> None:
    """Moving a machine to another token used to take its past sessions along. The receipts say whose they were."""
    with archive.database.exclusive():
        if not archive.setting("owners_unchecked"):  # Another process has just done it.
            return
        for machine in _moved_machines(archive):
            hashes = defaultdict(list)
            for hashed, owner in _first_owners(archive, machine):
                hashes[owner].append(hashed)
            with archive.database.change() as db:
                for owner in hashes:
                    set_owner(db, machine, hashes[owner], owner)
        with archive.database.change() as db:
            db.execute(delete(Setting).where(Setting.name == "owners_unchecked"))


def _moved_machines(archive: Archive) -> set[str]:
    try:
        return {entry["machine"] for entry in read_ledger(archive) if entry["kind"] == "bind"}
    except TamperedError:  # Then any may have been.
        with archive.database.open() as db:
            return set(db.scalars(select(Machine.id)))


def _first_owners(archive: Archive, machine: str) -> Iterator[tuple[str, str]]:
    firsts = select(Recorded.hash, func.min(StoredPart.number)).join(StoredPart, StoredPart.session == Recorded.key)
    hashes = defaultdict(list)
    with archive.database.open() as db:
        for hashed, number in db.execute(firsts.where(Recorded.machine == machine).group_by(Recorded.hash)):
            hashes[number].append(hashed)
    for number in hashes:
        found = genuine_versions(archive.objects, object_name(machine, number), archive.key.log_key)
        owner = next((kept.receipt.owner for kept in found.values()), "")
        yield from ((hashed, owner) for hashed in hashes[number])
