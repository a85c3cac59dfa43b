"""Keeps the anchors of one origin's checkpoints, in `log/N/anchors`. Files are only ever added."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from keelmark.proof.checkpoint import Checkpoint
from keelmark.proof.errors import TamperedError
from keelmark.proof.note import Key, Note
from keelmark.store.layout import make_folders, write_file

COSIGNED_SUFFIX, RECEIPT_SUFFIX = ".cosigned", ".receipt"
_ANCHOR_NAME = re.compile(r"([0-9]{1,15})-([0-9]{1,12})-([0-9a-f]{8})(\.tsr|\.cosigned|\.sigstore\.json)")


class AnchorFile(NamedTuple):
    """`seconds` is when it was made, as a guide to choosing among anchors. The verifier never believes it."""

    size: int
    seconds: int
    service: str
    suffix: str

    def name(self, suffix: str = "") -> str:
        return f"{self.size}-{self.seconds}-{self.service}{suffix or self.suffix}"


class AnchorFolder:
    """A snapshot of the names in the folder."""

    def __init__(self, origin_folder: Path) -> None:
        self.path = origin_folder / "anchors"

    @cached_property
    def by_service(self) -> dict[str, list[AnchorFile]]:
        """Smallest checkpoint first."""
        names = map(_ANCHOR_NAME.fullmatch, os.listdir(self.path) if self.path.is_dir() else ())
        services: dict[str, list[AnchorFile]] = {}
        for file in sorted(AnchorFile(int(each[1]), int(each[2]), each[3], each[4]) for each in names if each):
            services.setdefault(file.service, []).append(file)
        return services

    def newest(self, service: str | None = None) -> int:
        """The size of the largest checkpoint that this service, or any, has anchored."""
        return max((files[-1].size for name, files in self.by_service.items() if service in (name, None)), default=0)

    def read(self, name: str) -> bytes:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            raise TamperedError(f"the store has lost its file log/{self.path.parent.name}/anchors/{name}") from None

    def note(self, size: int) -> Note:
        return Note.parse(self.read(f"{size}.checkpoint"))

    def is_cosigned_by(self, file: AnchorFile, witness: Key) -> bool:
        """An address may have had another witness behind it, with another key."""
        return (witness.name, witness.id) in Note.parse(self.read(file.name())).signatures

    def add(self, note: Note, file: AnchorFile, content: bytes, receipt: bytes = b"") -> None:
        """On return it is durable. The anchor is written last, so it is never there without the rest."""
        make_folders(str(self.path))
        checkpoint = self.path / f"{Checkpoint.parse(note.text).size}.checkpoint"
        if not checkpoint.exists():
            write_file(str(checkpoint), note.encode())
        if receipt:
            write_file(str(self.path / file.name(RECEIPT_SUFFIX)), receipt)
        write_file(str(self.path / file.name()), content)
        vars(self).pop("by_service", None)
