"""Files of a witness's signed heads: this machine's journal, and those that others publish."""

from __future__ import annotations

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from keelmark.folders import state_path
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import Key, Note
from keelmark.store.anchor_memory import state_name
from keelmark.store.layout import make_folders, sync_folder
from keelmark.store.lock import FileLock

_HEAD = re.compile(
    "^(?:# from (?P<source>.*)\n)?(?P<note>\\S+\n[0-9]+\n\\S{44}\n(?:.+\n)*+\n(?:\u2014 \\S+ \\S+\n)+)".encode(),
    re.MULTILINE,
)
_FILLER = re.compile(rb"(?:(?:#.*)?\n)*")


class Seen(NamedTuple):
    """A signed head, not yet checked, and where it was seen."""

    note: Note
    source: str

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint.parse(self.note.text)


def append_heads(path: Path, heads: Iterable[Seen]) -> None:
    """On return the heads are durable. Each follows a blank line, so a write that a crash tore harms no other."""
    text = "".join(f"\n\n# from {' '.join(source.split())}\n{note.encode().decode()}" for note, source in heads)
    with open(path, "ab") as file:
        file.write(text.encode(errors="replace"))
        file.flush()
        os.fsync(file.fileno())
    sync_folder(str(path.parent))


def parse_heads(data: bytes, source: str) -> list[Seen]:
    """Reads signed checkpoints one after another, with any blank lines and comments between them."""
    data = b"".join(line.rstrip() + b"\n" for line in data.removeprefix(BOM_UTF8).split(b"\n"))
    heads, at = [], 0
    with suppress(TamperedError):
        while (filler := _FILLER.match(data, at)) and (at := filler.end()) < len(data):
            if not (found := _HEAD.match(data, at)):
                break
            head = Seen(Note.parse(found["note"]), source)
            Checkpoint.parse(head.note.text)
            heads.append(head)
            at = found.end()
    if at < len(data) or not heads:
        line = data.count(b"\n", 0, at) + 1 if at < len(data) else 1
        raise UnreadableError(f"{source}, line {line}: expected a signed head, as a witness serves it at /checkpoint")
    return heads


class HeadJournal:
    """Every signed head of one witness's log that this machine has seen. It is never pruned."""

    def __init__(self, witness: Key) -> None:
        self.folder = Path(state_path("witnesses", state_name(str(witness))))
        self.path = self.folder / "heads.txt"

    def _lock(self) -> FileLock:
        make_folders(str(self.folder))
        return FileLock(str(self.folder / "heads.lock"), 30)

    def add(self, heads: list[Seen]) -> None:
        with self._lock():
            append_heads(self.path, heads)

    def read(self, offset: int = 0) -> tuple[list[Seen], int]:
        """Returns the heads from a byte offset on, and the offset to go on from."""
        if not self.path.exists():
            return [], 0
        with self._lock(), open(self.path, "rb") as file:
            offset = file.seek(offset if offset <= self.path.stat().st_size else 0)
            data = file.read()
        heads = []
        for found in _HEAD.finditer(data):
            with suppress(TamperedError):  # Torn by a crash.
                heads.append(Seen(Note.parse(found["note"]), (found["source"] or b"").decode(errors="replace")))
        return heads, offset + len(data)
