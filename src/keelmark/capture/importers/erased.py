"""Keeps erased content from coming back, by the keys that outlive it (docs/format/imports.md)."""

from __future__ import annotations

import json
from contextlib import suppress
from hashlib import sha256

from keelmark.capture.importers.documents import parse_exactly
from keelmark.capture.importers.importer import Piece
from keelmark.events.bookkeeping import OWN_SOURCE
from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.record import Record, is_withheld
from keelmark.store.layout import MAX_SESSION_ID_CHARS, write_file
from keelmark.store.store import Session, Store

KEY_CHARS = 12
NAMED_SESSIONS_FILE = "named-imports.json"
_LOST_KEY = ""


def stored_key(piece: Piece) -> str:
    return sha256(f"{piece.session} {piece.key}".encode(errors="replace")).hexdigest()[:KEY_CHARS]


class Erased:
    """A piece can have been erased in its own session, or in any that the user named. Hold the import lock."""

    def __init__(self, store: Store, into: str | None) -> None:
        self._store, self._into = store, into
        self._by_session: dict[str, set[str]] = {}
        listing = store.path / NAMED_SESSIONS_FILE
        named = parse_exactly(listing.read_bytes()) if listing.exists() else []
        if not isinstance(named, list) or not all(isinstance(session_id, str) for session_id in named):
            raise UnreadableError(
                f"{listing} is damaged, and without it erased content could come back. Restore it, or write into it "
                "a JSON array of the ids that were ever given to --session"
            )
        if into and into not in named:
            write_file(str(listing), json.dumps([*named, into]).encode())
        self._in_named = {key for session_id in named for key in self._keys(session_id)}

    def _keys(self, session_id: str) -> set[str]:
        if session_id not in self._by_session:
            self._by_session[session_id] = set()
            with suppress(TamperedError):  # Importing into that session reports its damage.
                _add_erased_keys(self._store.session(session_id), self._by_session[session_id])
        return self._by_session[session_id]

    def covers(self, piece: Piece) -> bool:
        own = self._keys(piece.session[:MAX_SESSION_ID_CHARS])
        there = self._keys(self._into) if self._into else own
        # What has no key, or has lost it, could be the erased content.
        if _LOST_KEY in there or (piece.kind in ("unreadable", "fragment") and (own or there)):
            return True
        return bool(own or self._in_named) and ((key := stored_key(piece)) in own or key in self._in_named)


def _add_erased_keys(session: Session, erased: set[str]) -> None:
    if not session.folder.exists() or not any(map(is_withheld, session.lines())):
        return
    opening, keys = -1, ""
    for position, line in enumerate(session.lines()):
        record = Record(line, position)
        if record.copy_of is not None or record.source == OWN_SOURCE:
            continue
        if record.kind == "import":
            record.parse_body()
            opening, keys = record.seq, str(record.meta.get("keys", ""))
        elif record.withheld:
            start = (record.seq - opening - 1) * KEY_CHARS
            erased.add(keys[start : start + KEY_CHARS])
