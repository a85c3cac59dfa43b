"""One session's way to the disk. It serves any thread, survives a fork, and never raises."""

from __future__ import annotations

import os
import threading
import time
import weakref
from contextlib import suppress

from keelmark.capture.sdk.trouble import warn
from keelmark.capture.sdk.values import encode
from keelmark.proof.line import MAX_JSON_PARTS, MAX_PAYLOAD_BYTES, encode_payload
from keelmark.store.append import DamagedTailError, Entry
from keelmark.store.layout import note_error, write_file
from keelmark.store.resident import ResidentAppender
from keelmark.store.spool import mark_loss, spool_path

LOCK_PATIENCE = 0.25  # Seconds. After that, events wait in the spool instead of the agent waiting.
SYNC_PAUSE = 0.1
MAX_OPEN_LEDGERS = 32  # Each takes two of the agent's file descriptors.


class Ledger:
    def __init__(self, store: str, session_id: str) -> None:
        self._store = store
        self._appender = ResidentAppender(store, session_id, "sdk")
        self.folder = self._appender.folder
        self._opening: list[Entry] = []
        self._warned = False
        self.reset()
        _ledgers.add(self)

    def reset(self) -> None:
        """Also in a fork, which must not share its parent's lock or report its parent's losses."""
        self._appender.close()
        self._mutex = threading.RLock()
        self._writing = self._unsynced = False
        self._deferred: list[Entry] = []
        self._patience = LOCK_PATIENCE
        self._lost, self._cause, self._appender.loss_mark = 0, "", ""

    def record(self, kind: str, members: bytes) -> bool:
        """True if the record will survive `kill -9`. `members` is `"json":…`, after any `"meta":…,`."""
        if len(members) > MAX_JSON_PARTS:
            if len(members) > MAX_PAYLOAD_BYTES:
                return self._record_oversized(members)
            if members.startswith(b'"json":') and sum(map(members.count, (b"[", b"{", b","))) >= MAX_JSON_PARTS:
                return self._record_crowded(kind, members[7:])
        with self._mutex:
            if self._writing:  # A signal handler or a finaliser has interrupted this thread's own write.
                self._deferred.append(self._appender.entry(kind, members))
                return False
            self._writing = True
            try:
                kept = self._appender.add_quickly(kind, members) or self._add(self._appender.entry(kind, members))
                while self._deferred:
                    self._add(self._deferred.pop(0))
            finally:
                self._writing = False
            if not self._unsynced:
                self._unsynced = True
                _syncer.watch(self)
            return kept

    def record_fields(self, kind: str, fields: object) -> None:
        self.record(kind, b'"json":' + encode(fields))

    def _record_crowded(self, kind: str, payload: bytes) -> bool:
        """Readers refuse JSON with this many values, so it is kept as text."""
        return self.record(kind, encode_payload(payload + b"\n")[0])

    def _record_oversized(self, members: bytes) -> bool:
        self.warn_once(f"an event is larger than {MAX_PAYLOAD_BYTES >> 20} MiB, so it is kept in parts")
        step = MAX_PAYLOAD_BYTES // 8
        for at in range(0, len(members), step):
            self.gap("oversized_event", members[at : at + step])
        return False

    def gap(self, kind: str, kept: bytes) -> None:
        body = self._appender.gap(kind, kept)[2]
        self.record("gap", body[body.index(b'"meta"') : -1])

    def failed(self, what: str, error: Exception) -> None:
        """For a fault in the recorder itself."""
        reason = f"The recorder could not record {what}: {type(error).__name__}."
        self.warn_once(reason)
        self.gap("recorder_error", reason.encode())

    def warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warn(message)
            note_error(self._store, message)

    def _add(self, entry: Entry | None) -> bool:
        """The slow way: for the first record, after another writer, and while anything is wrong."""
        try:
            self._catch_up()
            self._write([entry] if entry else [])
        except Exception as error:
            self._appender.close()
            if entry:
                self._lose(entry, error)
            return False
        self._cause = ""
        if not _syncer.has_room(self):
            self._appender.close()
        return True

    def _catch_up(self) -> None:
        while self._opening:
            self._write(self._opening[:1])
            del self._opening[0]
        if self._lost:
            reason = f"{self._lost} of the session's events could not be written: {self._cause}."
            self._write([self._appender.gap("events_lost", reason.encode(errors="replace"))])
            self._lost = 0
        if self._appender.loss_mark:
            with suppress(OSError):
                os.unlink(self._appender.loss_mark)
            self._appender.loss_mark = ""

    def _write(self, entries: list[Entry]) -> None:
        try:
            self._appender.add(entries, self._patience)
            self._patience = LOCK_PATIENCE
        except (TimeoutError, DamagedTailError) as error:
            self._patience = 0
            if isinstance(error, DamagedTailError):
                self.warn_once(f"events are waiting beside {self.folder}, because {error.strerror}")
            for stamp, _, body in entries:
                write_file(spool_path(self._appender), stamp + b"\n" + body, durable=False)

    def _lose(self, entry: Entry, error: Exception) -> None:
        if entry[0].endswith((b'"session.start"', b'"config"')) and len(self._opening) < 2:
            self._opening.append(entry)  # Later records would mean little without these.
        else:
            self._lost += 1
        self._cause = getattr(error, "strerror", None) or repr(error)
        self.warn_once(f"cannot write to {self.folder}: {self._cause}. The agent goes on; a gap will be recorded.")
        self._mark_loss()

    def _mark_loss(self) -> None:
        """If this process dies before the disk is back, the next writer records the gap."""
        if self._lost and not self._appender.loss_mark:
            with suppress(OSError):
                self._appender.loss_mark = mark_loss(self._appender)

    def sync(self) -> None:
        """Make every record so far survive a power cut. Writers do not wait for the disk meanwhile."""
        with self._mutex:
            if (self._cause or not self._patience) and not self._writing:
                self._writing = True
                try:
                    self._add(None)
                    self._mark_loss()
                finally:
                    self._writing = False
            self._unsynced = False
        try:
            self._appender.sync()
        except (FileNotFoundError, NotADirectoryError):
            pass  # Nothing was written, which has had its warning.
        except OSError as error:
            self.warn_once(f"cannot sync {self.folder}: {error.strerror}")

    def rest(self) -> bool:
        """Close the files, unless there is more to do. The next record opens them again."""
        with self._mutex:
            if self._unsynced or self._writing:
                return False
            self._appender.close()
            _syncer.open.discard(self)
            return True

    def __del__(self) -> None:
        with suppress(Exception):
            self._appender.close()


class _Syncer:
    """Syncs the ledgers that were written to, in one thread that lives only while there are any."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.open: weakref.WeakSet[Ledger] = weakref.WeakSet()
        self._due: list[Ledger] = []
        self._running = threading.Lock()

    def has_room(self, ledger: Ledger) -> bool:
        if len(self.open) < MAX_OPEN_LEDGERS:
            self.open.add(ledger)
        return ledger in self.open

    def watch(self, ledger: Ledger) -> None:
        self._due.append(ledger)
        self._start()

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
                ledger = self._due.pop(0)
                if ledger._unsynced:
                    ledger.sync()
                idle_since[ledger] = time.monotonic()
            for ledger, since in list(idle_since.items()):
                if ledger not in self.open or (time.monotonic() - since > 5 and ledger.rest()):
                    del idle_since[ledger]
        self._running.release()
        self._start()


_ledgers: weakref.WeakSet[Ledger] = weakref.WeakSet()
_syncer = _Syncer()


def _after_fork() -> None:
    _syncer.reset()
    for ledger in _ledgers:
        ledger._opening.clear()
        ledger.reset()


os.register_at_fork(after_in_child=_after_fork)
