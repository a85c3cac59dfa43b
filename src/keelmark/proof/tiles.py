"""C2SP tlog-tiles: how a log's hashes and entries are cut into files."""

from __future__ import annotations

import re
from typing import NamedTuple

from keelmark.proof.errors import TamperedError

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
