"""Adds the heads of closed sessions, in a thread, so that a burst of sessions shares one checkpoint."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from contextlib import suppress

from keelmark.capture.sdk.trouble import warn
from keelmark.store.layout import LIVE_FILE, note_error

BATCH_PAUSE = 1.0  # Seconds between checkpoints while sessions keep closing.
BURST_SESSIONS = 5  # This many closing within that time are a burst.
CLOSE_PATIENCE = 2.0
EXIT_PATIENCE = 30.0
LARGE_LEDGER_BYTES = 4 << 20  # Reading more than this would take too much of the agent's time.


class Signer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[str, dict[str, str]] = {}  # By store and by session id: its folder.
        self._closes: deque[tuple[str, float]] = deque(maxlen=BURST_SESSIONS)
        self._running = self._signing = self._hurry = self._warned = False

    def in_burst(self, store: str) -> bool:
        """Notes that a session has closed. Outside a burst, closing waits for the head, so that it verifies at once."""
        now = time.monotonic()
        with self._changed:
            self._closes.append((store, now))
            return sum(where == store and now - when < BATCH_PAUSE for where, when in self._closes) == BURST_SESSIONS

    def request(self, store: str, session_id: str, folder: str) -> None:
        with self._changed:
            self._due.setdefault(store, {})[session_id] = folder
            if self._running:
                return
            self._running = True
        try:
            threading.Thread(target=self._run, args=(BATCH_PAUSE,), name="keelmark-sign", daemon=True).start()
        except RuntimeError:  # The interpreter is exiting.
            self._run(pause=0)

    def flush(self, patience: float = EXIT_PATIENCE) -> bool:
        with self._changed:
            self._hurry = bool(self._due)
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._due and not self._signing, patience)

    def _run(self, pause: float) -> None:
        while True:
            with self._changed:
                due, self._due, self._hurry = self._due, {}, False
                self._running = self._signing = bool(due)
                if not due:
                    return
            for store, folders in due.items():
                self._sign(store, folders)
            with self._changed:
                self._signing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._hurry, pause)

    def _sign(self, store: str, folders: dict[str, str]) -> None:
        try:
            refused: list[Exception] = list(_add_heads(store, folders).values())
        except Exception as error:
            refused = [error]
            note_error(store, f"closed sessions were not signed: {error}")
        for refusal in refused:
            if not self._warned and not isinstance(refusal, OSError):  # The ledger warns about the disk.
                self._warned = True
                warn(f"a session was recorded but not signed: {refusal}. Run `keelmark sync`.")

    def before_fork(self) -> None:
        """A fork in the middle of signing would inherit locks on half-imported modules."""
        with self._changed:
            self._changed.wait_for(lambda: not self._signing, CLOSE_PATIENCE)


def _add_heads(path: str, folders: dict[str, str]) -> dict[str, Exception]:
    from keelmark.capture.sdk.heads import sign_sessions
    from keelmark.store.detach import SETTLE, spawn_detached
    from keelmark.store.store import Store

    small = []
    for session_id, folder in folders.items():
        with suppress(FileNotFoundError, NotADirectoryError):  # Never written, or removed since.
            is_large = os.path.getsize(f"{folder}/{LIVE_FILE}") >= LARGE_LEDGER_BYTES
            if not (is_large and spawn_detached(SETTLE, path, folder, "closed")):
                small.append(session_id)
    if not small:
        return {}
    store = Store(path)
    return sign_sessions(store, [store.session(session_id) for session_id in small])


signer = Signer()
os.register_at_fork(before=signer.before_fork, after_in_child=signer.reset)
atexit.register(signer.flush)
with suppress(AttributeError, RuntimeError):  # A multiprocessing worker runs these, and not atexit's.
    threading._register_atexit(signer.flush)  # type: ignore[attr-defined]
