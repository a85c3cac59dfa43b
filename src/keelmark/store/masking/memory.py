"""What is known of a session's secrets, kept beside its ledger so that only new records need be searched."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

from keelmark.proof.errors import KeelmarkError, UnreadableError
from keelmark.proof.record import Record
from keelmark.store.layout import write_file
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.settings import settings_stamp
from keelmark.store.masking.survey import Survey
from keelmark.store.segments import last_line, seq_of
from keelmark.store.store import Session

SECRETS_CACHE = "secrets.cache"
KEPT_SECRETS = "secrets.kept"  # Still in the ledger, though the record that gave them away was erased.


@dataclass
class Memory:
    size: int = 0  # How many records it accounts for.
    values: dict[str, str] = field(default_factory=dict, repr=False)  # In hex, each with its kind.
    chosen: list[tuple[int, int]] = field(default_factory=list)  # (original, the copy to show in its place)
    swept: bool = True  # No value was found after records that were not searched for it.

    @classmethod
    def load(cls, session: Session) -> Memory:
        with suppress(OSError, ValueError, KeelmarkError):
            fields = _read_checked(session.folder / SECRETS_CACHE)
            if fields.pop("stamp") == _stamp(session, fields["size"]):
                return cls(**fields)
        return cls(values=_kept_secrets(session))

    def save(self, session: Session) -> None:
        fields = {**vars(self), "stamp": _stamp(session, self.size)}
        write_file(f"{session.folder}/{SECRETS_CACHE}", _with_checksum(fields), durable=False)

    def teach(self, masker: Masker) -> Masker:
        masker.recall({bytes.fromhex(value): kind for value, kind in self.values.items()})
        return masker


def _with_checksum(fields: dict[str, Any]) -> bytes:
    """Damage that left valid JSON would otherwise lose a secret unnoticed."""
    data = json.dumps(fields).encode()
    return b"%08x %b" % (crc32(data), data)


def _read_checked(path: Path) -> Any:
    checksum, _, data = path.read_bytes().partition(b" ")
    if checksum != b"%08x" % crc32(data):
        raise ValueError("it does not match its checksum")
    return json.loads(data)


def _kept_secrets(session: Session) -> dict[str, str]:
    path = session.folder / KEPT_SECRETS
    try:
        return dict(_read_checked(path))
    except FileNotFoundError:
        return {}
    except ValueError:
        raise UnreadableError(
            f"{path} is damaged. It lists secrets that no rule can find since an erasure. "
            "Restore it, or delete it and hide them with `keelmark erase --value`"
        ) from None


def _stamp(session: Session, size: int) -> str:
    line = last_line(session.folder)  # Mostly the one, and then no segment need be unpacked.
    if seq_of(line) != size - 1:
        line = next(session.lines(size - 1), b"")
    return f"{settings_stamp()} {Record(line, size - 1).leaf.hex()}"


def in_hex(values: dict[bytes, str]) -> dict[str, str]:
    return {value.hex(): kind for value, kind in values.items()}


def survey_session(session: Session) -> Survey:
    """Every secret in a session. This writes nothing and takes no lock."""
    memory = Memory.load(session)
    masker = memory.teach(Masker())
    known = len(masker.values)
    survey = Survey(masker, partial(session.lines, memory.size), memory.size).learn()
    holders = (original for original, _ in memory.chosen)
    survey.reach_back(session.lines, holders, are_all=memory.swept and len(masker.values) == known)
    return survey


def keep_secrets(session: Session) -> None:
    """Before an erasure, which may take the only record in which a rule can tell that a value is secret."""
    if values := survey_session(session).masker.values:
        write_file(str(session.folder / KEPT_SECRETS), _with_checksum(in_hex(values)))


def prune_kept_secrets(session: Session) -> None:
    """After an erasure: keep only those that are still in the ledger, and that no rule finds there."""
    path = session.folder / KEPT_SECRETS
    if path.exists():
        searcher = Memory(values=_kept_secrets(session)).teach(Masker(detects=False))
        holders = Survey(searcher, session.lines).spans

        def lines() -> Iterator[bytes]:
            return (line for seq, line in enumerate(session.lines()) if seq in holders)

        found = Survey(Masker(), lines).learn().masker.values if searcher.met else {}
        if kept := {value: searcher.values[value] for value in searcher.met if value not in found}:
            write_file(str(path), _with_checksum(in_hex(kept)))
        else:
            path.unlink()
