"""Decides which records the archive hides, and which of the copies that a machine names it shows in their place."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from keelmark.masking.masker import Masker
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.store.secrets.cover import NO_COPY
from keelmark.store.secrets.survey import SecretSurvey
from keelmark.team.archive.archive import Archive
from keelmark.team.archive.database import NotFoundError
from keelmark.team.archive.reading import ArchivedSession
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
