"""Remembers, outside a store, what was anchored from it."""

from __future__ import annotations

from hashlib import sha256
from pathlib import Path

from keelmark.folders import state_path
from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.note import Note
from keelmark.store.layout import make_folders, write_file
from keelmark.store.lock import FileLock
from keelmark.store.log import COPY, ROTATION, StoreLog
from keelmark.store.origin import Origin
from keelmark.store.place import names_of
from keelmark.store.store import Store


class BehindAnchorError(TamperedError):
    """The log holds together, but it is not the one that was anchored."""


def state_name(text: str) -> str:
    return sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


class AnchorMemory:
    """The largest checkpoint of each origin that was anchored from this machine.

    It is kept outside the store, so that replacing the store with a rewrite or an old backup does not replace it.
    """

    def __init__(self, store: Store) -> None:
        folders = [Path(state_path("stores", state_name(name))) for name in names_of(store)]
        self.folder = next(filter(Path.is_dir, folders), folders[0])

    def path(self, origin: str) -> Path:
        return self.folder / f"{state_name(origin)}.checkpoint"

    def checkpoints(self) -> dict[str, Checkpoint]:
        """By origin."""
        found = {}
        for path in sorted(self.folder.glob("[0-9a-f]" * 32 + ".checkpoint")):
            try:
                checkpoint = Checkpoint.parse(Note.parse(path.read_bytes()).text)
            except TamperedError:
                raise UnreadableError(f"{path} is damaged; remove it") from None
            found[checkpoint.origin] = checkpoint
        return found

    def add(self, note: Note) -> None:
        checkpoint = Checkpoint.parse(note.text)
        make_folders(str(self.folder))
        with FileLock(str(self.folder / "lock"), 30):
            before = self.checkpoints().get(checkpoint.origin)
            if before is None or before.size < checkpoint.size:
                write_file(str(self.path(checkpoint.origin)), note.encode())

    def check_log(self, log: StoreLog) -> None:
        """Keys that a rotation or a copy retired count too. After a repair, the loss is on record."""
        for origin in log.standing() if self.folder.is_dir() else []:
            self.check(origin)
            if origin.handover and origin.handover.reason not in (ROTATION, COPY):
                return

    def check(self, origin: Origin) -> None:
        if remembered := self.checkpoints().get(origin.key.name):
            try:
                origin.check_extends(remembered, "was anchored from this machine")
            except TamperedError as error:
                raise BehindAnchorError(f"{error}. If you restored a backup, run `keelmark repair`") from None
