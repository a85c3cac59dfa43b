"""What this machine has seen, kept outside every store so that rewriting a store does not rewrite it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import Key, Note
from keelmark.store.layout import make_folders, write_file
from keelmark.store.lock import FileLock
from keelmark.store.store import Store
from keelmark.store.user_config import state_folder, store_name


def _file_name(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


class HeadJournal:
    """Every signed head of one witness's log that this machine has seen, one to a line. It is never pruned."""

    def __init__(self, witness: Key) -> None:
        self.folder = state_folder() / "witnesses" / _file_name(str(witness))
        self.path = self.folder / "heads.jsonl"

    def add(self, heads: Iterable[Note], source: str) -> None:
        """On return they are durable."""
        lines = "".join(json.dumps({"head": head.encode().decode(), "from": source}) + "\n" for head in heads)
        make_folders(str(self.folder))
        with FileLock(str(self.folder / "heads.lock"), 30), open(self.path, "a+b") as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * bool(torn) + lines.encode())
            file.flush()
            os.fsync(file.fileno())

    def read(self, offset: int = 0) -> tuple[list[tuple[Note, str]], int]:
        """The heads from a byte offset on, each with where it came from, and the offset to go on from."""
        heads = []
        with suppress(FileNotFoundError), open(self.path, "rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    offset += len(line)
                    with suppress(ValueError, LookupError, TypeError, TamperedError):  # Torn by a crash.
                        fields = json.loads(line)
                        heads.append((Note.parse(fields["head"].encode()), str(fields["from"])))
        return heads, offset


def anchored_folder(store: Store) -> Path:
    return state_folder() / "stores" / _file_name(store_name(store))


def note_anchored(store: Store, note: Note) -> None:
    """Keep the largest anchored checkpoint of each of the store's origins."""
    checkpoint, folder = Checkpoint.parse(note.text), anchored_folder(store)
    make_folders(str(folder))
    with FileLock(str(folder / "lock"), 30):
        before = anchored_checkpoints(store).get(checkpoint.origin)
        if before is None or before.size < checkpoint.size:
            write_file(str(folder / f"{_file_name(checkpoint.origin)}.checkpoint"), note.encode())


def anchored_checkpoints(store: Store) -> dict[str, Checkpoint]:
    found = {}
    for path in sorted(anchored_folder(store).glob("*.checkpoint")):
        try:
            checkpoint = Checkpoint.parse(Note.parse(path.read_bytes()).text)
        except TamperedError:
            raise UnreadableError(f"{path} is damaged; remove it") from None
        found[checkpoint.origin] = checkpoint
    return found
