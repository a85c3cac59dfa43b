"""One pass over a session's record lines: the chain, the signed heads, and completeness."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from keelmark.proof.chain import Chain
from keelmark.proof.head import Head, session_hash
from keelmark.proof.record import Record
from keelmark.sources.events import Sighting
from keelmark.sources.reader import SessionReader
from keelmark.verify.completeness import Completeness, CrossCheck
from keelmark.verify.stand_ins import StandIns


def follow_heads(chain: Chain, lines: Iterable[bytes], heads: Iterable[Head]) -> Iterator[Record]:
    """Yield each record once its link and digest hold. Each head is checked as the chain reaches it."""
    waiting = sorted(heads, key=lambda head: -head.size)
    for line in lines:
        record = chain.add(line)
        while waiting and waiting[-1].size == record.seq + 1:
            waiting.pop().check(chain.tree)
        yield record
    if waiting:
        waiting[0].check(chain.tree)


class Examination:
    def __init__(self, session_id: str, watch: Callable[[list[Sighting]], None] | None = None) -> None:
        self.chain = Chain(session_hash(session_id))
        self.reader = SessionReader(session_id)
        self._cross_check = CrossCheck()
        self._watch = watch

    def run(self, lines: Callable[[], Iterable[bytes]], heads: list[Head], copies: bytes | None = None) -> Completeness:
        """Raises TamperedError at the first bad record. The caller decides what may be withheld."""
        reader, cross_check = self.reader, self._cross_check
        self.stand_ins = StandIns(lines, heads, copies)
        for record in self.stand_ins.apply(follow_heads(self.chain, lines(), heads)):
            sightings = reader.read(record)
            if record.copy_of is None:
                cross_check.add(record, sightings, reader.sources.get(record.source) or reader.source)
            if self._watch:
                self._watch(sightings)
        for source in reader.sources.values():
            sightings = source.finish()
            cross_check.add_sightings(sightings, source)
            if self._watch:
                self._watch(sightings)
        return cross_check.finish(reader.source)
