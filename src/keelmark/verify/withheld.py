"""Withheld records: who erased them, and which masked copies stand in for them and count."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from keelmark.events.bookkeeping import ERASURE_KIND, ERASURE_REASONS, OWN_SOURCE
from keelmark.events.event import Json, text_field
from keelmark.proof.errors import BadRecordError, TamperedError
from keelmark.proof.head import Head
from keelmark.proof.record import Record, is_copy, is_withheld, parse_padded_json
from keelmark.proof.spelling import Seqs
from keelmark.verify.manifest import ERASURES_MEMBER, STATEMENTS_MEMBER


# In a store, a body may be withheld only if a later, signed erasure record says so.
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


COPIES_MEMBER = "copies.jsonl"

_COPIES_IN_MEMORY = 16 << 20
_BAD_STATEMENT = f"{STATEMENTS_MEMBER} has a line that is damaged, out of order, or not about a withheld record"


class FirstHeads:
    """A masked copy counts only if it is the first copy, and the head that first signed its original signed it too.

    An anchor covers records only through a head, so then none covers the original without the copy.
    """

    def __init__(self, heads: Iterable[Head]) -> None:
        self._heads = sorted(heads, key=lambda head: (head.size, -head.start))
        self._sizes = [head.size for head in self._heads]

    def covering(self, original: int, copy: int) -> Head | None:
        """The head that first signed `original`, if it signed `copy` too."""
        number = bisect_right(self._sizes, original)
        if number == len(self._heads):
            return None
        head = self._heads[number]
        return head if head.start <= original and copy < head.size else None


class StandIns:
    """A copy comes after its original, so it is fetched ahead of the chain, and checked when the chain reaches it.

    `copies` is a bundle's list of them. Without it, the first withheld record has `lines` read once more.
    `archived` is given if a team archive holds the records, or sealed them.
    """

    def __init__(
        self,
        lines: Callable[[], Iterable[bytes]],
        heads: Iterable[Head],
        copies: bytes | None = None,
        archived: Archived | None = None,
    ) -> None:
        self.withheld: dict[int, str] = {}  # Every record whose body is out, with the reason.
        self.unreadable: list[int] = []  # Originals that no copy stands in for.
        self.masked: dict[int, int] = {}  # Originals that are read as a copy that counts, with that copy.
        self.statements: dict[int, int] = {}  # Those that are read as any other copy.
        self.standing: dict[int, int] = {}  # Both together.
        self.restated: list[int] = []  # Originals that are read as an archive's later statement.
        self.erasures: list[Record] = []
        self._archived = archived
        self._erasure_withheld = False
        self._lines, self._listed = lines, copies
        self._first_heads = FirstHeads(heads)
        self._places: dict[int, tuple[int, int]] = {}  # Of each fetched copy, by its original.
        self._awaited: dict[int, bytes] = {}  # By withheld original: the leaf of the copy that was used, if any.
        self._passed_over: set[int] = set()  # Those whose first copy is withheld too.

    def apply(self, records: Iterable[Record]) -> Iterator[Record]:
        """`records` have been checked against the chain."""
        with ExitStack() as cleanup:
            copies = None if self._listed is None else self._read_list(self._listed)
            statements = (Record(line, 0) for line in (self._archived.statements() if self._archived else ()))
            statement = _next_statement(statements)
            for record in records:
                if record.copy_of is not None:
                    self._check_copy(record, record.copy_of)
                if record.withheld:
                    self.withheld[record.seq] = record.withheld
                    self._erasure_withheld |= is_erasure(record)
                    if record.copy_of is None:
                        copies = copies or self._collect(cleanup)
                        record = self._stand_in(record, copies)
                elif record.source == OWN_SOURCE and is_erasure(record):
                    self.erasures.append(record)
                if statement and statement.copy_of == record.seq and record.withheld:
                    record, statement = self._restate(record, statement), _next_statement(statements)
                yield record
        unmet = [seq for seq, leaf in self._awaited.items() if leaf]
        for original in unmet + (list(self._places) if self._listed else []):
            raise self._mismatch(original)
        if statement:
            raise TamperedError(_BAD_STATEMENT)

    def erased(self) -> list[Erasure]:
        """Who erased content, and when. Complete once all records are read."""
        place = "archive" if self._archived and not self._erasure_withheld else "store"
        return list_erasures(self.withheld, self.erasures, self._archived.erasures if self._archived else [], place)

    def _restate(self, original: Record, statement: Record) -> Record:
        if original.copy_of is not None:
            raise TamperedError(_BAD_STATEMENT)
        self.restated.append(self.unreadable.pop())
        return original.with_body(statement.body)

    def _check_copy(self, copy: Record, original: int) -> None:
        if original >= copy.seq:
            raise BadRecordError(copy.seq, "it claims to be a copy of a record that does not come before it")
        if original not in self._awaited:
            return
        if copy.withheld:
            self._passed_over.add(original)
        elif self._awaited.pop(original) != copy.leaf:
            raise self._mismatch(original)
        elif original not in self._passed_over and self._first_heads.covering(original, copy.seq):
            self.masked[original] = self.statements.pop(original)

    def _mismatch(self, original: int) -> BadRecordError:
        if self._listed is None:
            return BadRecordError(original, "its masked copy changed while the records were being read; try again")
        return BadRecordError(original, f"{COPIES_MEMBER} does not give the copy that stands in for it")

    def _read_list(self, listed: bytes) -> IO[bytes]:
        copies = io.BytesIO(listed)
        for line in copies:
            copy = None
            with suppress(BadRecordError):
                copy = Record(line, 0)
            if not copy or copy.copy_of is None or copy.withheld or copy.copy_of in self._places:
                raise TamperedError(f"{COPIES_MEMBER} has a line that is not the one readable copy of a record")
            self._places[copy.copy_of] = copies.tell() - len(line), len(line)
        return copies

    def _collect(self, cleanup: ExitStack) -> IO[bytes]:
        copies = cleanup.enter_context(SpooledTemporaryFile(_COPIES_IN_MEMORY))  # noqa: SIM115
        lacking = set()
        with suppress(TamperedError):  # The chain names the first bad record when it gets there.
            for seq, line in enumerate(self._lines()):
                if is_withheld(line):
                    lacking.add(seq)
                elif is_copy(line) and (original := Record(line, seq).copy_of) in lacking:
                    lacking.remove(original)
                    self._places[original] = copies.tell(), len(line)
                    copies.write(line)
        return copies

    def _stand_in(self, original: Record, copies: IO[bytes]) -> Record:
        if original.seq not in self._places:
            self._awaited[original.seq] = b""
            self.unreadable.append(original.seq)
            return original
        offset, length = self._places.pop(original.seq)
        copies.seek(offset)
        copy = Record(copies.read(length), original.seq)
        self._awaited[original.seq] = copy.leaf
        self.standing[original.seq] = self.statements[original.seq] = copy.seq  # Until it is shown to count.
        return original.with_body(copy.body)


def _next_statement(statements: Iterator[Record]) -> Record | None:
    try:
        statement = next(statements, None)
    except BadRecordError:
        raise TamperedError(_BAD_STATEMENT) from None
    if statement and statement.withheld:
        raise TamperedError(_BAD_STATEMENT)
    return statement
