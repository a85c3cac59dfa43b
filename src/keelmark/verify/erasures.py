"""Says who erased what, and when.

In a store, a body may be withheld only if a later, signed erasure record says so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from keelmark.events.bookkeeping import ERASURE_KIND, ERASURE_REASONS, OWN_SOURCE
from keelmark.events.event import Json, text_field
from keelmark.proof.errors import BadRecordError, TamperedError
from keelmark.proof.record import Record, parse_padded_json
from keelmark.proof.seqs import Seqs
from keelmark.verify.manifest import ERASURES_MEMBER


class Erasure(NamedTuple):
    """`time` and `by` are the eraser's own word, and empty where they were not recorded."""

    time: str
    by: str
    place: str  # "store" or "archive".
    reason: str  # One of ERASURE_REASONS.
    scope: str
    records: str  # As `Seqs` spells them.
    seq: int | None = None  # Its record, in a store.

    def describe(self) -> str:
        place = "the team archive" if self.place == "archive" else "the store"
        by = f" by {self.by[:100]}" if self.by else ""
        when = f" on {self.time[:19].replace('T', ' at ')} UTC" if self.time else ""
        if self.reason == "expired":
            return f"expired in {place}{when}, under its retention period"
        return f"erased in {place}{by}{when}"


class Archived(NamedTuple):
    """What a team archive says of the records that it erased."""

    erasures: list[Erasure]
    statements: Callable[[], Iterable[bytes]]


def _erasure_of(fields: Json, place: str, seq: int | None = None) -> Erasure:
    """Raises ValueError."""
    time, by, reason, scope = (text_field(fields, name) for name in ("time", "by", "reason", "scope"))
    if reason not in ERASURE_REASONS:
        raise ValueError(reason)
    return Erasure(time, by, place, reason, scope, str(Seqs.parse(fields.get("records"))), seq)


def parse_archive_erasures(listed: bytes) -> list[Erasure]:
    lines = map(parse_padded_json, listed.splitlines())
    try:
        return [_erasure_of(line if isinstance(line, dict) else {}, "archive") for line in lines]
    except ValueError:
        raise TamperedError(f"{ERASURES_MEMBER} has a line that is not an erasure") from None


def _stored_erasures(records: list[Record]) -> Iterator[Erasure]:
    for record in records:
        record.parse_body()
        if isinstance(record.value, dict):
            with suppress(ValueError):  # It then accounts for no record.
                yield _erasure_of({**record.value, "time": record.time}, "store", record.seq)


def list_erasures(withheld: dict[int, str], records: list[Record], others: list[Erasure], place: str) -> list[Erasure]:
    """Oldest first. What was erased and is named by none of them is put down to `place`, with no name or time."""
    found = sorted([*_stored_erasures(records), *others], key=lambda erasure: erasure.time)
    named = Seqs(span for erasure in found for span in Seqs.parse(erasure.records).ranges)
    for reason in ERASURE_REASONS:
        if rest := Seqs.of(seq for seq, why in withheld.items() if why == reason and seq not in named):
            found.append(Erasure("", "", place, reason, "", str(rest)))
    return found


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
