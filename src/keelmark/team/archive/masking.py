"""Decides which records the archive hides: those with a secret, and those that would bring back what it has erased."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from sqlalchemy import select, update

from keelmark.catalogue.tables import in_batches
from keelmark.masking.masker import Masker
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.record import Record
from keelmark.proof.spelling import Seqs
from keelmark.store.secrets.copies import NO_COPY
from keelmark.store.secrets.survey import SecretSurvey
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import NotFoundError
from keelmark.team.archive.decisions import ITSELF
from keelmark.team.archive.reading import ArchivedSession
from keelmark.team.archive.retention import family
from keelmark.team.archive.statements import hides_as_much, next_id, read_statements
from keelmark.team.archive.tables import Recorded
from keelmark.team.masked import differences, shown_records
from keelmark.team.upload import Masked


def needed_copies(archive: Archive, key: str, named: Sequence[Masked], copies: dict[int, Record]) -> dict[int, int]:
    """By original. `copies` are those in the same part. One is not needed if its secret is gone here already."""
    if any(each.copy not in copies or copies[each.copy].copy_of != each.original for each in named):
        raise UnreadableError("it names a masked copy that is not a copy of that record")
    needed = {each.original: each.copy for each in named}
    try:
        secrets = {each.original: Seqs.parse(each.secret_at) for each in named if each.secret_at}
    except ValueError as error:
        raise UnreadableError(f"the place of a secret is malformed: {error}") from None
    if secrets:
        with suppress(NotFoundError, TamperedError):  # What cannot be read here is hidden, as the machine asks.
            session = ArchivedSession(archive, key)
            shown = shown_records(session.masked_lines(), secrets)
            for original in (each for each in secrets if each < session.size()):
                if original not in shown or _agree(shown[original], copies[needed[original]], secrets[original]):
                    del needed[original]
    return needed


def uncopied(session: ArchivedSession) -> dict[int, int]:
    """The records in which the archive finds a secret that their machine has sent no copy without.

    Values from other sessions are the machine's to mask. If they spread here, a writer could test guesses against
    what others have pushed, and blank what they did.
    """
    survey = SecretSurvey(Masker(), session.masked_lines).learn().locate()
    return dict.fromkeys(survey.read_as(), NO_COPY)


def _agree(shown: Record, copy: Record, offsets: Seqs) -> bool:
    differing = None if copy.withheld else differences(shown, copy)
    return differing is not None and not any(at in offsets for at in differing)


# It runs after a push, and again before indexing, which follows both a crash and a race with an erasure.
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
