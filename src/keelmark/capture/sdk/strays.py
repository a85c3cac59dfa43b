"""Owns up to the calls that ran outside every session, and so were not recorded."""

from __future__ import annotations

import atexit
import os
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from keelmark.capture.sdk.trouble import warn
from keelmark.store.layout import make_folders, note_error

if TYPE_CHECKING:
    from keelmark.capture.sdk.ledger import Ledger

NOTE_PAUSE = 60.0  # Seconds between lines in a store's error log.

_ADVICE = "Make such calls inside a session, or pass the function or generator that makes them to its bind()."


class Strays:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._unnoted: Counter[str] = Counter()  # By store.
        self._note_at: dict[str, float] = {}
        self._last = ""

    def count(self, store: str, what: str, suspects: list[Ledger]) -> None:
        for ledger in suspects:
            ledger.missed_call()
        self._unnoted[store] += 1
        self._last = what
        if store not in self._note_at:
            warn(f"{what} ran outside every session, and was not recorded. {_ADVICE}")
        if time.monotonic() >= self._note_at.get(store, 0):
            self._note(store)

    def at_exit(self) -> None:
        for store in list(self._unnoted):
            self._note(store)

    def _note(self, store: str) -> None:
        self._note_at[store] = time.monotonic() + NOTE_PAUSE
        if count := self._unnoted.pop(store, 0):
            with suppress(OSError):
                make_folders(store)
            calls = self._last if count == 1 else f"{count} more calls, such as {self._last},"
            note_error(store, f"{calls} ran outside every session of the SDK, and went unrecorded. {_ADVICE}")


strays = Strays()
os.register_at_fork(after_in_child=strays.reset)
atexit.register(strays.at_exit)
