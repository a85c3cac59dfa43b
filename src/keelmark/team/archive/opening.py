"""Opens an archive, and does what a move to other storage, or an upgrade, has left to be done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from sqlalchemy import delete, func, select

from keelmark.proof.errors import TamperedError
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import set_owner
from keelmark.team.archive.inspection import replay_decisions
from keelmark.team.archive.ledger import read_ledger
from keelmark.team.archive.objects import genuine_versions, object_name
from keelmark.team.archive.settings import Settings
from keelmark.team.archive.tables import Machine, Recorded, Setting, StoredPart


def open_archive(settings: Settings, *, rebuilding: bool = False) -> Archive:
    archive = Archive(settings, rebuilding=rebuilding)
    if archive.is_new and not rebuilding and archive.ledger.store.exists():
        replay_decisions(archive)  # The folder has moved to other storage, and keeps its tokens.
    if archive.setting("owners_unchecked"):
        _restore_owners(archive)
    return archive


def _restore_owners(archive: Archive) -> None:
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
