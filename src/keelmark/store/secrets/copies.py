"""Finds or appends the masked copy that can stand in for each record that holds something to hide."""

from __future__ import annotations

import os
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice

from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.proof.line import SALT_BYTES, build_stamp
from keelmark.proof.record import Record
from keelmark.store.append import Appender, Entry
from keelmark.store.secrets.survey import SecretSurvey, stored_payload
from keelmark.store.store import Records, now

FOR_SECRETS, ON_REQUEST = "masked", "statement"  # The kinds of a copy.

_BATCH_BYTES = 1 << 20  # Per append, so that a hook never waits long for the lock.


def records_at(session: Records, seqs: set[int]) -> Iterator[Record]:
    first, last = min(seqs, default=0), max(seqs, default=-1)
    for seq, line in enumerate(islice(session.lines(first), last + 1 - first), first):
        if seq in seqs:
            record = Record(line, seq)
            record.parse_body()
            yield record


class MaskedCopies:
    """The masked copies that a survey calls for. To append, the caller holds the session's masking lock."""

    def __init__(self, session: Records, survey: SecretSurvey, within: set[int] | None = None) -> None:
        self.chosen: dict[int, int] = {}  # By original: the copy to show in its place.
        self._session, self._survey = session, survey
        # By the record that readers now get, which is a copy where the original was erased: its original.
        self.wanted = {
            seq: original for original, seq in survey.read_as().items() if within is None or original in within
        }
        self._reuse()

    def _reuse(self) -> None:
        """The copy made for secrets will do if it hides enough, since only it can count. Another must be exact."""
        survey = self._survey
        bases = {original: seq for seq, original in self.wanted.items() if survey.copies.get(original, [0])[-1] > seq}
        exact: dict[int, bytes] = {}
        compared = {seq for each, base in bases.items() for seq in (base, *survey.copies[each])}
        for record in records_at(self._session, compared):
            original = record.seq if record.copy_of is None else record.copy_of
            base = bases[original]
            if record.seq == base:
                exact[original] = sha256(survey.masked_payload(record, base)).digest()
            elif original not in self.chosen and not survey.has_secret_meta(record):
                payload = stored_payload(record)
                is_first = record.kind == FOR_SECRETS and record.seq == survey.copies[original][0]
                if sha256(payload).digest() == exact[original] or (is_first and survey.is_hidden_in(payload, base)):
                    self.chosen[original] = record.seq

    def append_missing(self, kind: str, appender: Appender) -> int:
        """Append the copies that are wanted and not yet there, and return their number."""
        missing = {seq for seq, original in self.wanted.items() if original not in self.chosen}
        batch: dict[int, Entry] = {}
        size = 0
        for count, record in enumerate(records_at(self._session, missing), 1):
            original = self.wanted[record.seq]
            stamp = build_stamp(now(), OWN_SOURCE, kind, copy_of=original)
            batch[original] = appender.entry_of(
                stamp, self._survey.masked_body(record, record.seq, os.urandom(SALT_BYTES))
            )
            size += len(record.line)
            if size >= _BATCH_BYTES or count == len(missing):
                end = appender.append(list(batch.values()), durable=False)
                self.chosen.update(zip(batch, range(end - len(batch), end)))
                batch, size = {}, 0
        return len(missing)
