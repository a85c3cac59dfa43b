"""A session's records together with the search for their secrets, so that none can be read before it is searched."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from keelmark.masking.masker import Masker
from keelmark.proof.errors import TamperedError
from keelmark.proof.head import Chain, Head, follow_heads, session_hash
from keelmark.proof.line import SALT_BYTES
from keelmark.proof.record import Record
from keelmark.proof.statements import Handover
from keelmark.store.secrets.survey import Lines, SecretSurvey
from keelmark.verify.withheld import Archived, StandIns

_NO_SALT = bytes(SALT_BYTES)


@dataclass(frozen=True)
class Contents:
    """What a location held when it was opened."""

    id: str
    stored_lines: Lines  # By now they may go on past the survey.
    survey: SecretSurvey
    heads: Sequence[Head] = ()
    handovers: Sequence[Handover] = ()
    authorise: Callable[[StandIns], None] | None = None  # Raises unless what was withheld had authority.
    archived: Archived | None = None
    log_error: TamperedError | None = None  # Why the heads could not be read.

    def lines(self) -> Iterator[bytes]:
        """Only those that have been searched for secrets."""
        size = self.survey.size
        # One line too many is read, so that damage right after the last good one is reported.
        return (line for seq, line in enumerate(islice(self.stored_lines(), size + 1)) if seq < size)

    def new_stand_ins(self) -> StandIns:
        return StandIns(self.lines, self.heads, archived=self.archived)

    def unmasked_records(self, stand_ins: StandIns) -> Iterator[Record]:
        """Each record once its digest and link hold, or the copy that stands in for it. Raises TamperedError."""
        yield from stand_ins.apply(follow_heads(Chain(session_hash(self.id)), self.lines(), self.heads))
        if self.log_error:
            raise self.log_error
        if self.authorise:
            self.authorise(stand_ins)

    def records(self, *, include_secrets: bool = False) -> Iterator[Record]:
        """The checked records, with secrets overwritten. A masked record's line no longer matches its digest."""
        stand_ins = self.new_stand_ins()
        for record in self.unmasked_records(stand_ins):
            yield record if include_secrets else self.masked(record, stand_ins)

    def masked(self, record: Record, stand_ins: StandIns) -> Record:
        """Mask a record that `stand_ins` has passed on. One that holds no secret is returned as it is."""
        survey = self.survey
        if record.withheld or not survey.has_masking:
            return record
        if record.copy_of is not None:  # Its content is shown in its original's place, if at all.
            return record.without_content()
        seq = stand_ins.standing.get(record.seq, record.seq)
        if record.seq in survey.withheld and record.seq not in stand_ins.standing:
            survey.add_stand_in(record, seq)  # It is an archive's later statement.
        if seq not in survey.spans:
            if seq == record.seq or record.seq in survey.withheld:
                return record
            survey.add_stand_in(record, seq)  # An erasure has put it there since the survey.
        record.parse_body()
        return record.with_body(survey.masked_body(record, seq, _NO_SALT))


def survey_of(masker: Masker, lines: Lines, statements: Lines = tuple) -> SecretSurvey:
    """An archive's later statements lie outside the records, and may give a secret away too."""
    survey = SecretSurvey(masker, lines).learn()
    with suppress(TamperedError):  # Whoever reads the records is told.
        for line in statements():
            statement = Record(line, 0)
            statement.parse_body()
            masker.learn(statement.payload())
    return survey
