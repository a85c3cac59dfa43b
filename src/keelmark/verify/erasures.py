"""In a store, a body may be withheld only if a later erasure record says so, and a head has signed that record."""

from __future__ import annotations

from collections import defaultdict

from keelmark.proof.errors import BadRecordError
from keelmark.proof.record import Record
from keelmark.proof.seqs import Seqs
from keelmark.sources.bookkeeping import ERASURE_KIND, ERASURE_REASONS, OWN_SOURCE


def is_erasure(record: Record) -> bool:
    return record.kind == ERASURE_KIND and record.source == OWN_SOURCE and record.copy_of is None


def check_erasures(withheld: dict[int, str], erasures: list[Record], signed: int) -> None:
    ranges: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for record in erasures:
        record.parse_body()
        if record.seq < signed and isinstance(record.value, dict) and record.value.get("reason") in ERASURE_REASONS:
            try:
                named = Seqs.parse(record.value.get("records")).ranges
            except ValueError:
                raise BadRecordError(record.seq, "it is an erasure that does not say which records it covers") from None
            ranges[record.value["reason"]] += [(first, last) for first, last in named if last < record.seq]
    allowed = {reason: Seqs(each) for reason, each in ranges.items()}
    for seq, reason in withheld.items():
        if seq not in allowed.get(reason, ()):
            raise BadRecordError(seq, "its content was taken out, and no signed erasure allows that")
