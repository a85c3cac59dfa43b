"""One pass over a session's record lines: the chain, the signed heads, and completeness."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol

from keelmark.events.event import Sighting
from keelmark.events.reader import SessionReader
from keelmark.proof.chain import Chain, follow_heads
from keelmark.proof.head import Head, session_hash
from keelmark.proof.record import Record
from keelmark.verify.completeness import Completeness, CrossCheck
from keelmark.verify.erasures import Archived
from keelmark.verify.stand_ins import StandIns


class Onlooker(Protocol):
    """Shares the pass, so that no record is parsed twice. A new Timeline is one."""

    reader: SessionReader

    def see(self, record: Record, sightings: list[Sighting]) -> None:
        """Called once the record has been checked and compared."""


class Examination:
    archived: Archived | None = None  # Set it before `run`, for records that come from a team archive.

    def __init__(self, session_id: str, onlooker: Onlooker | None = None) -> None:
        self.chain = Chain(session_hash(session_id))
        self.reader = onlooker.reader if onlooker else SessionReader(session_id)
        self._onlooker = onlooker
        self._cross_check = CrossCheck(self.reader)

    def run(self, lines: Callable[[], Iterable[bytes]], heads: list[Head], copies: bytes | None = None) -> Completeness:
        """Raises TamperedError at the first bad record. The caller decides what may be withheld."""
        self.stand_ins = StandIns(lines, heads, copies, self.archived)
        return self.read(self.stand_ins.apply(follow_heads(self.chain, lines(), heads)))

    def resume(self, lines: Iterable[bytes]) -> Completeness:
        """After `run`: go on with the lines that a live session has gained. The caller checks any newer heads."""
        return self.read(self.stand_ins.apply(map(self.chain.add, lines)))

    def read(self, records: Iterable[Record]) -> Completeness:
        """Takes records that the chain has checked. A live source's session may then go on, with further ones."""
        reader, onlooker, cross_check = self.reader, self._onlooker, self._cross_check
        for record in records:
            sightings = reader.read(record)
            if record.copy_of is None:
                cross_check.add(record, sightings)
            if onlooker:
                onlooker.see(record, sightings)
        return cross_check.finish()


Examine = Callable[[str], Examination]  # Given the session's id.
