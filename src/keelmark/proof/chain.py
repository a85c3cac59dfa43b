"""Follows a session's records in order, checking each link and growing the Merkle tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from keelmark.proof.errors import BadRecordError
from keelmark.proof.head import Head
from keelmark.proof.merkle import Tree
from keelmark.proof.record import Record


class Chain:
    def __init__(self, last: bytes, tree: Tree | None = None) -> None:
        """`last` is the SHA-256 of the session id or, when resuming from `tree`, its last leaf."""
        self.last = last
        self.tree = tree or Tree()

    def add(self, line: bytes) -> Record:
        seq = self.tree.size
        record = Record(line, seq)
        if record.seq != seq:
            raise BadRecordError(seq, f"it is missing or out of order: record {record.seq} is in its place")
        if record.prev != self.last.hex():
            if seq == 0:
                raise BadRecordError(0, "it belongs to another session")
            raise BadRecordError(seq - 1, f"its header is not the one that record {seq} links to")
        self.last = record.leaf
        self.tree.append(record.leaf)
        return record


def follow_heads(chain: Chain, lines: Iterable[bytes], heads: Iterable[Head]) -> Iterator[Record]:
    """Yield each record once its link and digest hold. Each head is checked as the chain reaches it."""
    waiting = sorted(heads, key=lambda head: -head.size)
    for record in map(chain.add, lines):
        while waiting and waiting[-1].size == record.seq + 1:
            waiting.pop().check(chain.tree)
        yield record
    if waiting:
        waiting[0].check(chain.tree)
