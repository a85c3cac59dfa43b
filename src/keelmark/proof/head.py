"""Session heads, which are the entries of a store's log, and the chain of records that they commit to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from keelmark.proof.errors import BadRecordError, TamperedError, UnreadableError
from keelmark.proof.merkle import Tree
from keelmark.proof.record import Record

HEAD_BYTES = 179  # Sizes are padded, so that a log can be read by position.

_HEAD = re.compile(rb"keelmark head v1 ([0-9a-f]{64}) ([0-9]{15}) ([0-9]{15}) ([0-9a-f]{64})\n")


def session_hash(session_id: str) -> bytes:
    return sha256(session_id.encode("utf-8", "backslashreplace")).digest()


class Head(NamedTuple):
    """`start` is the size of the session's head before this one: the first record that is newly signed."""

    session: bytes
    start: int
    size: int
    root: bytes

    @classmethod
    def parse(cls, entry: bytes) -> Head:
        parts = _HEAD.fullmatch(entry)
        if not parts and re.match(rb"keelmark head v([2-9]|[1-9][0-9]+) ", entry):
            raise UnreadableError("a session head has a version that needs a newer keelmark")
        if not parts or int(parts[2]) >= int(parts[3]):
            raise TamperedError("a session head is malformed")
        return cls(bytes.fromhex(parts[1].decode()), int(parts[2]), int(parts[3]), bytes.fromhex(parts[4].decode()))

    def encode(self) -> bytes:
        return f"keelmark head v1 {self.session.hex()} {self.start:015} {self.size:015} {self.root.hex()}\n".encode()

    def check(self, tree: Tree) -> None:
        """Check the tree of the session's records, read up to this head or to their end."""
        if tree.size < self.size:
            raise BadRecordError(tree.size, f"it is missing: {self.size} records were signed")
        if tree.root() != self.root:
            raise BadRecordError(
                self.size - 1, f"it, or the chain from record {self.start} to it, is not what was signed"
            )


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
