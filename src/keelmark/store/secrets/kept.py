"""Keeps a value known while any record holds it, and no longer, when the record that gave it away is erased."""

from __future__ import annotations

from collections.abc import Iterable

from keelmark.proof.errors import KeelmarkError
from keelmark.store.secrets.copies import records_at
from keelmark.store.secrets.memory import Memory
from keelmark.store.secrets.register import KEPT_SECRETS, Notes, Values, read_kept, register_lock, write_kept
from keelmark.store.secrets.survey import Survey, stored_payload
from keelmark.store.store import WORK_PATIENCE, Session

_MIN_PIECE_BYTES = 9  # A shorter stretch is part of a value that was recorded in chunks.


def keep_secrets(session: Session) -> None:
    """Before an erasure, which may take the only record in which a rule can tell that a value is secret."""
    store, memory = session.store, Memory(session.store)
    memory.learn([session.folder.name])
    register = memory.register
    if given := register.notes.get(session.folder.name, Notes()).given.keys() & register.values:
        write_kept(store.path, read_kept(store.path) | {value: register.values[value] for value in given})
    register.save()


def prune_kept_secrets(session: Session) -> None:
    """After an erasure: forget each value that no readable record holds any more."""
    store = session.store
    with register_lock(store, WORK_PATIENCE):
        if beside := read_kept(session.folder):
            write_kept(store.path, read_kept(store.path) | beside)
        (session.folder / KEPT_SECRETS).unlink(missing_ok=True)
        memory = Memory(store)
        register = memory.register
        register.note(session.folder.name, None)
        memory.look()
        orphans = register.values.keys() - {value for notes in register.notes.values() for value in notes.given}
        kept = _remains(memory, orphans) if orphans else {}
        write_kept(store.path, kept)
        register.add(kept)
        register.erase(orphans - kept.keys())


def _remains(memory: Memory, orphans: set[bytes]) -> Values:
    """Those of the values that some record holds. Where only pieces of one are left, those pieces."""
    memory.search(memory.register.notes)
    kinds, remains = memory.register.values, Values()
    for name, notes in memory.register.notes.items():
        session = memory.store.session_in(name)
        if held := {value: kinds[value] for value in notes.held & orphans if value not in remains}:
            verbatim = _stretches(memory, session, held)
            for value, kind in held.items():
                found = {value} if value in verbatim else _stretches(memory, session, {value: kind})
                remains |= dict.fromkeys(found if _are_pieces(found, value) else [value], kind)
    return remains


def _are_pieces(stretches: Iterable[bytes], value: bytes) -> bool:
    return all(len(each) >= _MIN_PIECE_BYTES and each in value for each in stretches)


def _stretches(memory: Memory, session: Session, values: Values) -> set[bytes]:
    """The stored bytes in which these values are met. An empty one stands for any that cannot be told."""
    masker, notes = memory.masker_of(values, detects=False), memory.register.notes[session.folder.name]
    try:
        survey = Survey(masker, session.lines).limit(notes.size, notes.holders, are_all=True).locate()
        found = {b""} if survey.is_cut_short else set()
        for record in records_at(session, set(survey.spans)):
            payload = stored_payload(record)
            found.update([payload[span.start : span.end] for span in survey.spans[record.seq]] or [b""])
    except (KeelmarkError, OSError):
        return {b""}
    return found
