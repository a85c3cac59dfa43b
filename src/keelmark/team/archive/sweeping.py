"""Keeps what the archive has erased from coming back: as a later masked copy, or in another version of the session.

It runs after a push, and again before indexing, which follows both a crash and a race with an erasure.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from sqlalchemy import select, update

from keelmark.catalogue.tables import in_batches
from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.decisions import ITSELF
from keelmark.team.archive.holds import family
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.statements import hides_as_much, next_id, read_statements
from keelmark.team.archive.tables import Recorded


def sweep(archive: Archive, machine: str, hashes: Sequence[str]) -> list[str]:
    """Hides such records of these sessions at once, and returns the keys concerned. Expiry then destroys them."""
    with archive.database.open() as db:
        related = Recorded.machine.in_(family(db, machine))
    held, swept = select(Recorded).where(related, Recorded.id != ""), []
    for some in in_batches(hashes):
        erased = select(Recorded.hash).where(related, Recorded.hash.in_(some), Recorded.erased != "{}")
        versions = defaultdict(list)
        with archive.database.open() as db:
            for row in db.scalars(held.where(Recorded.hash.in_(erased))):
                versions[row.hash].append(row.key)
        swept += [key for keys in versions.values() for key in keys if _sweep_version(archive, key, keys)]
    return swept


def _sweep_version(archive: Archive, key: str, versions: list[str]) -> bool:
    session, found = ArchivedSession(archive, key, unsigned_too=True), defaultdict(list)
    for reason, seq in _later_copies(session):
        found[reason].append(seq)
    judged = {"after": session.size()}  # So that a copy which may stay is not judged again without its statement.
    for other in (ArchivedSession(archive, each, unsigned_too=True) for each in versions if each != key):
        for reason, seq in _erased_in(other, session):
            found[reason].append(seq)
            judged = {}
    for reason, seqs in found.items():
        how = {"records": str(Seqs.of(seqs)), "reason": reason, "scope": "copies", "id": next_id(session)}
        archive.record(ITSELF, "erase", session=key, **how, **judged)
    if found:  # The records that were just erased may have copies.
        _sweep_version(archive, key, [])
    elif session.row.swept < session.size():
        unchanged = Recorded.key == key, Recorded.erased == session.row.erased
        with archive.database.change() as db:
            db.execute(update(Recorded).where(*unchanged).values(swept=session.size()))
    return bool(found)


def _erasures(session: ArchivedSession) -> dict[str, Seqs]:
    return {reason: Seqs.parse(records) for reason, records in json.loads(session.row.erased).items()}


def _later_copies(session: ArchivedSession) -> Iterator[tuple[str, int]]:
    """A copy that was there at the erasure was left on purpose: it lacks the value that was erased.

    A later one stays only if it hides all that the archive's statement does. The statement goes if it hides less.
    """
    erasures, start = _erasures(session), session.row.swept
    statements = cache(lambda: read_statements(session))
    for seq, line in enumerate(session.lines(start), start) if erasures else ():
        if (original := (copy := Record(line, seq)).copy_of) is None or copy.withheld:
            continue
        for reason in (reason for reason, erased in erasures.items() if original in erased):
            statement = Record(statements()[original], original) if original in statements() else None
            if not (statement and hides_as_much(copy, statement)):
                yield reason, seq
            if statement and not hides_as_much(statement, copy):
                yield reason, original


def _erased_in(other: ArchivedSession, session: ArchivedSession) -> Iterator[tuple[str, int]]:
    """Two versions have the same records up to where they part."""
    erasures = _erasures(other)
    for seq, (theirs, line) in enumerate(zip(other.lines(), session.lines())) if erasures else ():
        if (record := Record(line, seq)).leaf != Record(theirs, seq).leaf:
            return
        yield from ((reason, seq) for reason, erased in erasures.items() if seq in erased and not record.withheld)
