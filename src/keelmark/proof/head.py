"""Session heads: the entries of a store's log. Each commits to a session's first `size` records."""

from __future__ import annotations

import re
from hashlib import sha256
from typing import NamedTuple

from keelmark.proof.errors import BadRecordError, TamperedError, UnreadableError
from keelmark.proof.merkle import Tree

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
