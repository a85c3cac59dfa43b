"""Signs the SDKs' sessions. Imported only when the first one closes, since signing needs libraries."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from keelmark.capture.settle import catch_up
from keelmark.proof.errors import KeelmarkError
from keelmark.store.detach import SETTLE, spawn_detached
from keelmark.store.erasure.erase import start_expiry
from keelmark.store.failures import describe
from keelmark.store.heads import add_heads
from keelmark.store.layout import LIVE_FILE
from keelmark.store.log import StoreLog
from keelmark.store.store import Session, Store

COMPRESS_FROM_BYTES = 256 << 10
LARGE_LEDGER_BYTES = 4 << 20  # Reading more than this would take too much of the agent's time.


def sign_sessions(store: Store, sessions: list[Session]) -> dict[str, Exception]:
    """Returns, by id, why any was refused, and leaves word of it for `keelmark status`."""
    sessions = list({session.id: session for session in sessions}.values())
    for session in sessions:
        with suppress(KeelmarkError, OSError):  # What is in the ledger can be signed all the same.
            if session.spooled() or (session.folder / LIVE_FILE).stat().st_size >= COMPRESS_FROM_BYTES:
                catch_up(session)
    refused = add_heads(store, sessions, hurried=True)
    for session_id, error in refused.items():
        store.note_error(f"session {session_id} was not signed: {describe(error)}")
    start_expiry(store)
    return refused


def sign_closed(path: str, folders: dict[str, str]) -> tuple[list[Exception], dict[str, Callable[[float], bool]]]:
    """Sign the small sessions among `folders`, which is by id, and hand the large ones to another process.

    Returns the refusals and, for each session that was handed over, a way to wait for its head until a deadline.
    """
    small = []
    refused: list[Exception] = []
    handed_over: dict[str, Callable[[float], bool]] = {}
    for session_id, folder in folders.items():
        try:
            is_large = os.path.getsize(f"{folder}/{LIVE_FILE}") >= LARGE_LEDGER_BYTES
        except OSError as error:  # Never written, or removed since.
            refused.append(error)
            continue
        if is_large and spawn_detached(SETTLE, path, folder, "closed"):
            handed_over[session_id] = partial(_await_head, path, session_id, Store(path).session(session_id).size())
        else:
            small.append(session_id)
    if small:
        store = Store(path)
        refused += sign_sessions(store, list(map(store.session, small))).values()
    return refused, handed_over


def _await_head(path: str, session_id: str, size: int, deadline: float) -> bool:
    """Wait for another process to sign the session's first `size` records."""
    with suppress(KeelmarkError, OSError):
        store = Store(path)
        while not (last := StoreLog(store).last_head(store.session(session_id).hash)) or last.head.size < size:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True
    return False
