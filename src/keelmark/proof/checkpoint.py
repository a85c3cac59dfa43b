"""C2SP checkpoints, and the tlog-proof files that tie one entry to a checkpoint."""

from __future__ import annotations

from typing import NamedTuple

from keelmark.proof.errors import TamperedError
from keelmark.proof.merkle import check_inclusion, leaf_hash
from keelmark.proof.note import Key, Note
from keelmark.proof.spelling import parse_base64, parse_count, parse_hash, to_base64

TLOG_PROOF_TITLE = "c2sp.org/tlog-proof@v1"


class Checkpoint(NamedTuple):
    origin: str
    size: int
    root: bytes

    @classmethod
    def parse(cls, text: str) -> Checkpoint:
        """Other logs may add extension lines, which are passed over. Ours never do."""
        lines = text.split("\n")
        if len(lines) < 4 or lines[-1] or not all(lines[:-1]):
            raise TamperedError("a checkpoint needs an origin, a size and a root, each on its own line")
        return cls(lines[0], parse_count(lines[1], "the tree size"), parse_hash(lines[2], "the root"))

    @classmethod
    def open(cls, note: Note, key: Key) -> Checkpoint:
        """Check that the log named by `key` signed this note as its own checkpoint."""
        note.require(key)
        checkpoint = cls.parse(note.text)
        if checkpoint.origin != key.name:
            raise TamperedError(f"the checkpoint is not for the log {key.name}")
        return checkpoint

    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{to_base64(self.root)}\n"


class TlogProof(NamedTuple):
    position: int
    path: list[bytes]
    note: Note

    @classmethod
    def parse(cls, data: bytes) -> TlogProof:
        front, _, note = data.partition(b"\n\n")
        title, *lines = front.decode("ascii", "replace").split("\n")
        if title != TLOG_PROOF_TITLE:
            raise TamperedError(f"the proof does not start with {TLOG_PROOF_TITLE}")
        if lines and lines[0].startswith("extra "):
            parse_base64(lines.pop(0)[6:], "the proof's extra data")
        if not lines or not lines[0].startswith("index "):
            raise TamperedError("the proof has no index line")
        path = [parse_hash(line, "a proof hash") for line in lines[1:]]
        return cls(parse_count(lines[0][6:], "the proof's index"), path, Note.parse(note))

    def encode(self) -> bytes:
        lines = [TLOG_PROOF_TITLE, f"index {self.position}", *map(to_base64, self.path), "", ""]
        return "\n".join(lines).encode() + self.note.encode()

    def check(self, entry: bytes, key: Key) -> Checkpoint:
        """Check that the log named by `key` holds `entry`."""
        checkpoint = Checkpoint.open(self.note, key)
        check_inclusion(self.position, checkpoint.size, leaf_hash(entry), self.path, checkpoint.root)
        return checkpoint
