"""A C2SP log: its checkpoints, the proofs that tie an entry to one, and its tiles."""

from __future__ import annotations

import re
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


TILE_HEIGHT = 8
TILE_WIDTH = 1 << TILE_HEIGHT
ENTRIES_LEVEL = -1

_TILE_PATH = re.compile(r"tile/(entries|[0-9]{1,2})/((?:x[0-9]{3}/){0,6}[0-9]{3})(?:\.p/([0-9]{1,3}))?")


class Tile(NamedTuple):
    level: int
    number: int
    width: int = TILE_WIDTH

    @classmethod
    def parse(cls, path: str) -> Tile | None:
        """None unless the path is the one spelling of a tile."""
        parts = _TILE_PATH.fullmatch(path)
        if not parts:
            return None
        level = ENTRIES_LEVEL if parts[1] == "entries" else int(parts[1])
        tile = cls(level, int(re.sub(r"\D", "", parts[2])), int(parts[3] or TILE_WIDTH))
        return tile if 0 < tile.width <= TILE_WIDTH and tile.path() == path else None

    @classmethod
    def within(cls, size: int, level: int, number: int) -> Tile:
        """The tile as wide as it is in a tree of `size`."""
        return cls(level, number, min((size >> TILE_HEIGHT * max(level, 0)) - number * TILE_WIDTH, TILE_WIDTH))

    def path(self) -> str:
        groups = [group.zfill(3) for group in f"{self.number:,}".split(",")]
        number = "".join(f"x{group}/" for group in groups[:-1]) + groups[-1]
        partial = f".p/{self.width}" if self.width < TILE_WIDTH else ""
        return f"tile/{'entries' if self.level == ENTRIES_LEVEL else self.level}/{number}{partial}"

    def last_leaves(self) -> range:
        """For each item in the tile, the position of the last leaf below it."""
        span, first = 1 << TILE_HEIGHT * max(self.level, 0), self.number * TILE_WIDTH
        return range((first + 1) * span - 1, (first + self.width) * span, span)


def join_entries(entries: list[bytes]) -> bytes:
    return b"".join(len(entry).to_bytes(2, "big") + entry for entry in entries)


def split_entries(data: bytes) -> list[bytes]:
    entries: list[bytes] = []
    at = 0
    while at < len(data):
        start, at = at + 2, at + 2 + int.from_bytes(data[at : at + 2], "big")
        if at > len(data) or len(entries) == TILE_WIDTH:
            raise TamperedError("a tile of entries is malformed")
        entries.append(data[start:at])
    return entries
