"""What is known of a session's secrets, kept beside its ledger so that ending a turn reads only that turn."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from keelmark.proof.errors import KeelmarkError
from keelmark.proof.record import Record
from keelmark.store.layout import write_file
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.settings import settings_stamp
from keelmark.store.masking.survey import Survey
from keelmark.store.segments import last_line, seq_of
from keelmark.store.store import Session

SECRETS_CACHE = "secrets.cache"
KEPT_SECRETS = "secrets.kept"  # Still in the ledger, though the record that gave them away was erased.
MIN_REMEMBERED_BYTES = 256 << 10  # Below this, reading the whole ledger is as quick, and saves a file.


@dataclass
class Memory:
    size: int = 0  # How many records it accounts for.
    values: dict[str, str] = field(default_factory=dict, repr=False)  # In hex, each with its kind.
    chosen: list[tuple[int, int]] = field(default_factory=list)  # (original, the copy to show in its place)
    swept: bool = True  # No value was found after records that were not searched for it.

    @classmethod
    def load(cls, session: Session) -> Memory:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, KeelmarkError):
            fields = json.loads((session.folder / SECRETS_CACHE).read_bytes())
            if fields.pop("stamp") == _stamp(session, fields["size"]):
                return cls(**fields)
        try:
            return cls(values=json.loads((session.folder / KEPT_SECRETS).read_bytes()))
        except FileNotFoundError:
            return cls()

    def save(self, session: Session) -> None:
        fields = {**vars(self), "stamp": _stamp(session, self.size)}
        write_file(str(session.folder / SECRETS_CACHE), json.dumps(fields).encode(), durable=False)

    def teach(self, masker: Masker) -> Masker:
        masker.recall({bytes.fromhex(value): kind for value, kind in self.values.items()})
        return masker


def _stamp(session: Session, size: int) -> str:
    line = last_line(session.folder)  # Mostly the one, and then no segment need be unpacked.
    if seq_of(line) != size - 1:
        line = next(session.lines(size - 1), b"")
    return f"{settings_stamp()} {Record(line, size - 1).leaf.hex()}"


def in_hex(values: dict[bytes, str]) -> dict[str, str]:
    return {value.hex(): kind for value, kind in values.items()}


def survey_session(session: Session) -> Survey:
    """Every secret in a session, and where it lies. This writes nothing and takes no lock."""
    memory = Memory.load(session)
    masker = memory.teach(Masker())
    if not masker.values:
        survey = Survey(masker, partial(session.lines, memory.size), memory.size).learn()
        if not masker.values or not memory.size:
            return survey.locate()
    return Survey(masker, session.lines).learn().locate()


def keep_secrets(session: Session) -> None:
    """Before an erasure, which may take the only record in which a rule can tell that a value is secret."""
    memory = Memory.load(session)
    if values := Survey(memory.teach(Masker()), partial(session.lines, memory.size), memory.size).learn().masker.values:
        write_file(str(session.folder / KEPT_SECRETS), json.dumps(in_hex(values)).encode())


def prune_kept_secrets(session: Session) -> None:
    """After an erasure: keep only those that are still in the ledger, and that no rule finds there."""
    path = session.folder / KEPT_SECRETS
    if path.exists():
        searcher = Memory(values=json.loads(path.read_bytes())).teach(Masker(detects=False))
        holders = Survey(searcher, session.lines).locate().spans

        def lines() -> Iterator[bytes]:
            return (line for seq, line in enumerate(session.lines()) if seq in holders)

        found = Survey(Masker(), lines).learn().masker.values if searcher.met else {}
        if kept := {value: searcher.values[value] for value in searcher.met if value not in found}:
            write_file(str(path), json.dumps(in_hex(kept)).encode())
        else:
            path.unlink()
