"""What is known of a session's secrets, kept beside its ledger so that only new records need be searched."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from keelmark.proof.errors import KeelmarkError, UnreadableError
from keelmark.proof.record import Record
from keelmark.store.checked_json import read_checked, write_checked
from keelmark.store.masking.masker import Masker
from keelmark.store.masking.settings import settings_stamp
from keelmark.store.masking.survey import Survey
from keelmark.store.segments import last_line, seq_of
from keelmark.store.store import Session

SECRETS_CACHE = "secrets.cache"
KEPT_SECRETS = "secrets.kept"  # Still in the ledger, though the record that gave them away was erased.


class Memory(NamedTuple):
    values: dict[str, str]  # In hex, each with its kind.
    size: int = 0  # How many records it accounts for.
    chosen: Sequence[tuple[int, int]] = ()  # (original, the copy to show in its place)
    swept: bool = True  # No value was found after records that were not searched for it.

    def __repr__(self) -> str:
        return f"<{len(self.values)} secrets in {self.size} records>"

    @classmethod
    def load(cls, session: Session) -> Memory:
        with suppress(OSError, ValueError, KeelmarkError):
            fields = read_checked(session.folder / SECRETS_CACHE)
            if fields.pop("stamp") == _stamp(session, fields["size"]):
                return cls(**fields)
        return cls(_kept_secrets(session))

    def save(self, session: Session) -> None:
        fields = {**self._asdict(), "stamp": _stamp(session, self.size)}
        write_checked(session.folder / SECRETS_CACHE, fields, durable=False)

    def teach(self, masker: Masker) -> Masker:
        masker.recall({bytes.fromhex(value): kind for value, kind in self.values.items()})
        return masker


def _kept_secrets(session: Session) -> dict[str, str]:
    path = session.folder / KEPT_SECRETS
    try:
        return dict(read_checked(path))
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
        write_checked(session.folder / KEPT_SECRETS, in_hex(values))


def prune_kept_secrets(session: Session) -> None:
    """After an erasure: keep only those that are still in the ledger, and that no rule finds there."""
    path = session.folder / KEPT_SECRETS
    if path.exists():
        searcher = Memory(_kept_secrets(session)).teach(Masker(detects=False))
        holders = Survey(searcher, session.lines).spans

        def lines() -> Iterator[bytes]:
            return (line for seq, line in enumerate(session.lines()) if seq in holders)

        found = Survey(Masker(), lines).learn().masker.values if searcher.met else {}
        if kept := {value: searcher.values[value] for value in searcher.met if value not in found}:
            write_checked(path, in_hex(kept))
        else:
            path.unlink()
