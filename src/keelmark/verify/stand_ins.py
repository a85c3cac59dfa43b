"""Puts a masked copy in the place of its withheld original, and decides whether the copy counts."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import IO

from keelmark.proof.errors import BadRecordError, TamperedError
from keelmark.proof.head import Head
from keelmark.proof.record import Record, is_withheld
from keelmark.verify.erasures import is_erasure

_COPIES_IN_MEMORY = 16 << 20


class StandIns:
    """A copy comes after its original, so the first withheld record has `lines` read once more, for the copies."""

    def __init__(self, lines: Callable[[], Iterable[bytes]], heads: Iterable[Head]) -> None:
        self.withheld: dict[int, str] = {}  # Every record whose body is out, with the reason.
        self.unreadable: list[int] = []  # Originals that no copy stands in for.
        self.masked: dict[int, int] = {}  # Originals that are read as a copy that counts, with that copy.
        self.statements: dict[int, int] = {}  # Those that are read as any other copy.
        self.standing: dict[int, int] = {}  # Both together.
        self.erasures: list[Record] = []
        self._lines = lines
        self._heads = sorted(heads, key=lambda head: (head.size, -head.start))
        self._sizes = [head.size for head in self._heads]
        self._first_copies: dict[int, int] = {}
        self._places: dict[int, tuple[int, int]] = {}  # Of each withheld original's first readable copy.
        self._promised: dict[int, bytes] = {}  # The leaves of copies that were used before the chain reached them.

    def apply(self, records: Iterable[Record]) -> Iterator[Record]:
        """`records` have been checked against the chain."""
        with ExitStack() as cleanup:
            copies = None
            for record in records:
                if record.copy_of is not None:
                    self._check_copy(record, record.copy_of)
                if record.withheld:
                    self.withheld[record.seq] = record.withheld
                    if record.copy_of is None:
                        copies = copies or self._collect(cleanup)
                        record = self._stand_in(record, copies)
                elif is_erasure(record):
                    self.erasures.append(record)
                yield record
        for seq in self._promised:
            raise BadRecordError(seq, "it was written while the records were being read; try again")

    def _check_copy(self, copy: Record, original: int) -> None:
        if original >= copy.seq:
            raise BadRecordError(copy.seq, "it claims to be a copy of a record that does not come before it")
        if self._promised.pop(copy.seq, copy.leaf) != copy.leaf:
            raise BadRecordError(copy.seq, "there are two versions of it")

    def _collect(self, cleanup: ExitStack) -> IO[bytes]:
        from tempfile import SpooledTemporaryFile  # Slow to import, and most evidence withholds nothing.

        copies = cleanup.enter_context(SpooledTemporaryFile(_COPIES_IN_MEMORY))  # noqa: SIM115
        withheld = set()
        with suppress(TamperedError):  # The chain names the first bad record when it gets there.
            for seq, line in enumerate(self._lines()):
                if b',"withheld":"' in line[-24:] and is_withheld(line):
                    withheld.add(seq)
                if b'"copy_of"' in line[:160] and (original := (copy := Record(line, seq)).copy_of) in withheld:
                    self._first_copies.setdefault(original, seq)
                    if not copy.withheld and original not in self._places and copy.seq == seq:
                        self._places[original] = copies.tell(), len(line)
                        copies.write(line)
        return copies

    def _stand_in(self, original: Record, copies: IO[bytes]) -> Record:
        if original.seq not in self._places:
            self.unreadable.append(original.seq)
            return original
        offset, length = self._places.pop(original.seq)
        copies.seek(offset)
        copy = Record(copies.read(length), original.seq)
        self._promised[copy.seq] = copy.leaf
        self.standing[original.seq] = copy.seq
        (self.masked if self._counts(original.seq, copy.seq) else self.statements)[original.seq] = copy.seq
        return original.with_body(copy.body)

    def _counts(self, original: int, copy: int) -> bool:
        """It is the first copy, and the head that first signed the original signed it too.

        An anchor covers records only through a head, so none covers the original without the copy.
        """
        number = bisect_right(self._sizes, original)
        if self._first_copies[original] != copy or number == len(self._heads):
            return False
        return self._heads[number].start <= original and copy < self._heads[number].size
