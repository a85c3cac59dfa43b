"""Reads a little of a long session, masked as it would be if all of it had been read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

from keelmark.proof.errors import TamperedError
from keelmark.proof.record import Record, is_withheld
from keelmark.session.evidence import Evidence, Ledger, StoredSession
from keelmark.store.secrets.survey import Survey
from keelmark.verify.examine import Examine
from keelmark.verify.result import Result
from keelmark.verify.trust import Trust


class Opening(Evidence):
    """The first records. Whether what they withhold had authority is known only from the whole."""

    def __init__(self, whole: Evidence, size: int) -> None:
        self._whole = whole
        self.include_secrets = whole.include_secrets
        with whole._ledger() as ledger:
            self._lines = list(islice(ledger.lines(), size))
            self._heads = [head for head in ledger.heads if head.size <= len(self._lines)]
        self._archived = ledger.archived and ledger.archived._replace(statements=tuple)
        self.is_all = len(self._lines) < size

    @property
    def id(self) -> str:
        return self._whole.id

    def _verify_with(self, trust: Trust, min_grade: str | None, examine: Examine) -> Result:
        return self._whole.verify(trust, min_grade)

    @contextmanager
    def _ledger(self) -> Iterator[Ledger]:
        yield Ledger(lambda: self._lines, self._heads, lambda stand_ins: None, self._archived)

    @cached_property
    def _survey(self) -> Survey:
        """A value may stand bare in the opening, and be known for a secret only from a later record."""
        return Survey(self._whole.masker, lambda: self._lines).learn()


def has_lost_text(earlier: Evidence, now: Evidence) -> bool:
    """Whether a record that was readable in `earlier`, which has been read to its end, is now withheld."""
    with now._ledger() as ledger:
        lines = enumerate(islice(ledger.lines(), earlier._survey.size))
        withheld = (seq for seq, line in lines if b'"withheld"' in line[-24:] and is_withheld(line))
        return any(seq not in earlier._survey.withheld and seq not in earlier.stand_ins.withheld for seq in withheld)


def record_at(evidence: Evidence, seq: int) -> tuple[Record, Record]:
    """One record as it is stored, and as it reads once masked. `evidence` has been read to its end before."""
    stored = _stored(evidence, seq)
    copy = evidence.stand_ins.standing.get(seq)
    shown = stored if copy is None else stored.with_body(_stored(evidence, copy).body)
    return stored, evidence.masked(shown) if evidence.has_masking else shown


def _stored(evidence: Evidence, seq: int) -> Record:
    if isinstance(evidence, StoredSession):
        line = next(evidence.session.lines(seq), b"")
    else:
        with evidence._ledger() as ledger:
            line = next(islice(ledger.lines(), seq, None), b"")
    record = Record(line, seq)
    if record.seq != seq:
        raise TamperedError(f"record {seq} is no longer where it was")
    return record
