"""A proxy's session on the disk: appended to in batches, signed as it goes, and patient with a failing disk."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from hashlib import sha256

from keelmark.capture.mcp import warn
from keelmark.folders import store_folder
from keelmark.proof.errors import KeelmarkError, explain
from keelmark.proof.line import encode_payload, format_time
from keelmark.store.append import Appender, Entry
from keelmark.store.detach import SETTLE, fork_detached
from keelmark.store.resident import Unwritten
from keelmark.store.spool import spool
from keelmark.store.store import Store

SYNC_SECONDS = 0.03
RETRY_SECONDS = 0.5
FIRST_HEAD_SECONDS = 3
HEAD_SECONDS = 60
BATCH_BYTES = 4 << 20
MAX_HELD_BYTES = 32 << 20  # While the store cannot be written. Later records are counted, and become a gap.

_NEVER = float("inf")


class ProxyLedger:
    def __init__(self, store: str | None, session_id: str) -> None:
        self._store = store_folder(store)
        self._appender = Appender(self._store, session_id, "mcp", sha256)
        self._unwritten = Unwritten(self._appender, "store_unwritable")
        self._write_at = self._head_at = _NEVER
        self._head_pause = FIRST_HEAD_SECONDS
        self._failing = self._warned = False

    def add(self, kind: str, payload: bytes, meta: bytes, when: int) -> None:
        if self._unwritten.lost or (self._failing and self._unwritten.held_bytes > MAX_HELD_BYTES):
            self._unwritten.lose(when)
            return
        self._hold(self._appender.entry(kind, encode_payload(payload)[0], meta, format_time(when)))
        if self._unwritten.held_bytes > BATCH_BYTES and not self._failing:
            self._write()

    def gap(self, kind: str, kept: bytes, when: int) -> None:
        self.add("gap", kept, b'{"gap":"%b"}' % kind.encode(), when)

    def seconds_until_due(self) -> float | None:
        due = min(self._write_at, self._head_at)
        return None if due == _NEVER else max(0, due - time.monotonic())

    def tend(self) -> None:
        if time.monotonic() >= self._write_at:
            self._write()
        if time.monotonic() >= self._head_at:
            self._head_at, self._head_pause = _NEVER, HEAD_SECONDS
            self._settle("Stop")

    def close(self) -> None:
        self._write()
        if self._failing:
            lost = len(self._unwritten.held) + self._unwritten.lost
            warn(f"{lost:,} records of this session could not be written to {self._store}")
            with suppress(OSError):
                spool(self._appender, self._loss(lost))
        self._settle("SessionEnd")

    def _hold(self, entry: Entry) -> None:
        self._unwritten.hold(entry)
        self._write_at = min(self._write_at, time.monotonic() + SYNC_SECONDS)

    def _loss(self, count: int) -> Entry:
        reason = f"The store could not be written, so {count:,} records of traffic that was relayed are missing."
        return self._unwritten.gap(reason)

    def _write(self) -> None:
        try:
            Store(self._store).create()
            if self._failing:
                self._skip_what_was_written()
            self._appender.append(self._unwritten.held)
        except (OSError, KeelmarkError) as error:
            if not self._warned:
                warn(f"cannot record: {explain(error)}. Traffic still flows, and recording resumes when it can")
            self._failing = self._warned = True
            self._write_at = time.monotonic() + RETRY_SECONDS
            return
        self._unwritten.release(len(self._unwritten.held))
        self._failing, self._write_at = False, _NEVER
        self._head_at = min(self._head_at, time.monotonic() + self._head_pause)
        if self._unwritten.lost:
            self._hold(self._loss(self._unwritten.lost))
            self._unwritten.forget_losses()
            self._write()

    def _skip_what_was_written(self) -> None:
        """A failed append may have left some of its records in the ledger."""
        self._appender.append([], durable=False)
        digests = [digest in self._appender.last_opening for _, digest, _ in self._unwritten.held]
        if True in digests:
            self._unwritten.release(digests.index(True) + 1)

    def _settle(self, reason: str) -> None:
        with suppress(OSError):
            os.waitpid(-1, os.WNOHANG)
        with suppress(OSError):
            if os.path.isdir(self._appender.folder):
                fork_detached(SETTLE, self._store, self._appender.folder, reason)
