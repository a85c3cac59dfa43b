"""Keeps a value known while any record holds it, and no longer, when the record that gave it away is erased."""

from __future__ import annotations

from collections.abc import Iterable

from keelmark.proof.errors import KeelmarkError
from keelmark.store.secrets.copies import records_at
from keelmark.store.secrets.memory import KnownSecrets
from keelmark.store.secrets.register import KEPT_SECRETS, SessionNotes, Values, cache_lock, read_kept, write_kept
from keelmark.store.secrets.survey import SecretSurvey, stored_payload
from keelmark.store.store import WORK_PATIENCE, Session

_MIN_PIECE_BYTES = 9  # A shorter stretch is part of a value that was recorded in chunks.


def keep_secrets(session: Session) -> None:
    """Before an erasure, which may take the only record in which a rule can tell that a value is secret."""
    store, known = session.store, KnownSecrets(session.store)
    known.learn([session.folder.name])
    cache = known.cache
    if given := cache.notes.get(session.folder.name, SessionNotes()).given.keys() & cache.values:
        write_kept(store.path, read_kept(store.path) | {value: cache.values[value] for value in given})
    cache.save()


def prune_kept_secrets(session: Session) -> None:
    """After an erasure: forget each value that no readable record holds any more."""
    store = session.store
    with cache_lock(store, WORK_PATIENCE):
        if beside := read_kept(session.folder):
            write_kept(store.path, read_kept(store.path) | beside)
        (session.folder / KEPT_SECRETS).unlink(missing_ok=True)
        known = KnownSecrets(store)
        cache = known.cache
        cache.note(session.folder.name, None)
        known.look()
        orphans = cache.values.keys() - {value for notes in cache.notes.values() for value in notes.given}
        kept = _remains(known, orphans) if orphans else {}
        write_kept(store.path, kept)
        cache.add(kept)
        cache.erase(orphans - kept.keys())


def _remains(known: KnownSecrets, orphans: set[bytes]) -> Values:
    """Those of the values that some record holds. Where only pieces of one are left, those pieces."""
    known.search(known.cache.notes)
    kinds, remains = known.cache.values, Values()
    for name, notes in known.cache.notes.items():
        session = known.store.session_in(name)
        if held := {value: kinds[value] for value in notes.held & orphans if value not in remains}:
            verbatim = _stretches(known, session, held)
            for value, kind in held.items():
                found = {value} if value in verbatim else _stretches(known, session, {value: kind})
                remains |= dict.fromkeys(found if _are_pieces(found, value) else [value], kind)
    return remains


def _are_pieces(stretches: Iterable[bytes], value: bytes) -> bool:
    return all(len(each) >= _MIN_PIECE_BYTES and each in value for each in stretches)


def _stretches(known: KnownSecrets, session: Session, values: Values) -> set[bytes]:
    """The stored bytes in which these values are met. An empty one stands for any that cannot be told."""
    masker, notes = known.masker_of(values, detects=False), known.cache.notes[session.folder.name]
    try:
        survey = SecretSurvey(masker, session.lines).limit(notes.size, notes.holders, are_all=True).locate()
        found = {b""} if survey.is_cut_short else set()
        for record in records_at(session, set(survey.spans)):
            payload = stored_payload(record)
            found.update([payload[span.start : span.end] for span in survey.spans[record.seq]] or [b""])
    except (KeelmarkError, OSError):
        return {b""}
    return found
