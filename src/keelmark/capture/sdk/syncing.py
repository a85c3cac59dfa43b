"""Syncs the ledgers that were written to, and closes the files of idle ones, in a thread that lives only meanwhile."""

from __future__ import annotations

import threading
import time
import weakref
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keelmark.capture.sdk.ledger import Ledger

SYNC_PAUSE = 0.1  # Seconds.
REST_AFTER = 5.0
MAX_OPEN_LEDGERS = 32  # Each takes two of the agent's file descriptors.


class Syncer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.open: weakref.WeakSet[Ledger] = weakref.WeakSet()
        self._due: deque[Ledger] = deque()
        self._running = threading.Lock()

    def has_room(self, ledger: Ledger) -> bool:
        """Whether it may keep its files open."""
        if len(self.open) < MAX_OPEN_LEDGERS:
            self.open.add(ledger)
        return ledger in self.open

    def watch(self, ledger: Ledger) -> None:
        self._due.append(ledger)
        self._start()

    def sync_now(self) -> None:
        for ledger in self._due.copy():
            if ledger.unsynced:
                ledger.sync()

    def _start(self) -> None:
        if self._due and self._running.acquire(blocking=False):
            try:
                threading.Thread(target=self._run, name="keelmark-sync", daemon=True).start()
            except RuntimeError:  # The interpreter is exiting. Closing the session syncs it.
                self._running.release()

    def _run(self) -> None:
        idle_since: dict[Ledger, float] = {}
        while self._due or idle_since:
            time.sleep(SYNC_PAUSE)
            for _ in range(len(self._due)):
                if self._due[0].unsynced:
                    self._due[0].sync()
                idle_since[self._due.popleft()] = time.monotonic()
            for ledger, since in list(idle_since.items()):
                if ledger not in self.open or (time.monotonic() - since > REST_AFTER and ledger.rest()):
                    del idle_since[ledger]
        self._running.release()
        self._start()


syncer = Syncer()
