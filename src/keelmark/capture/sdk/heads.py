"""Signs the SDKs' sessions. Imported only when the first one closes, since signing needs libraries."""

from __future__ import annotations

import time
from contextlib import suppress

from keelmark.proof.errors import KeelmarkError
from keelmark.store.erasure.expiry import start_expiry
from keelmark.store.failures import describe
from keelmark.store.heads import add_heads
from keelmark.store.layout import LIVE_FILE
from keelmark.store.log import StoreLog
from keelmark.store.store import Session, Store

COMPRESS_FROM_BYTES = 256 << 10


def sign_sessions(store: Store, sessions: list[Session]) -> dict[str, Exception]:
    """Returns, by id, why any was refused, and leaves word of it for `keelmark status`."""
    sessions = list({session.id: session for session in sessions}.values())
    for session in sessions:
        with suppress(KeelmarkError, OSError):  # What is in the ledger can be signed all the same.
            if session.spooled() or (session.folder / LIVE_FILE).stat().st_size >= COMPRESS_FROM_BYTES:
                from keelmark.capture.settle import catch_up

                catch_up(session)
    refused = add_heads(store, sessions, hurried=True)
    for session_id, error in refused.items():
        store.note_error(f"session {session_id} was not signed: {describe(error)}")
    start_expiry(store)
    return refused


def await_head(path: str, session_id: str, size: int, deadline: float) -> bool:
    """Wait for another process to sign the session's first `size` records."""
    with suppress(KeelmarkError, OSError):
        store = Store(path)
        while not (last := StoreLog(store).last_head(store.session(session_id).hash)) or last.head.size < size:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True
    return False
