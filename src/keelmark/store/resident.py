"""Serves a writer that outlives its records: keeps its ledger open, and accounts for what it could not write."""

import os
import time
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from functools import lru_cache
from hashlib import sha256

from keelmark.proof.line import format_time
from keelmark.store.append import Appender, Entry
from keelmark.store.layout import LIVE_FILE, make_folders, sync_folder
from keelmark.store.lock import FileLock


def time_now() -> str:
    """The same as `format_time` gives. A busy writer works the date out only once a second."""
    seconds, rest = divmod(time.time_ns(), 1_000_000_000)
    return f"{_whole_second(seconds)}.{rest // 1000:06}Z"


@lru_cache(maxsize=1)
def _whole_second(seconds: int) -> str:
    return format_time(seconds * 1_000_000_000).partition(".")[0]


class ResidentAppender(Appender):
    """Other processes may append to the session, or replace its live file, at any time. For one thread at a time."""

    def __init__(self, store: str, session_id: str, source: str) -> None:
        super().__init__(store, session_id, source, sha256)
        self._file = self._lock_file = -1
        self._live = f"{self.folder}/{LIVE_FILE}"
        self._unsynced_folders: list[str] = []

    def _make_folder(self) -> None:
        parent = os.path.dirname(self.folder)
        make_folders(parent)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        self._unsynced_folders.append(parent)

    def _live_file_made(self) -> None:
        if self.folder not in self._unsynced_folders:
            self._unsynced_folders.append(self.folder)

    def sync(self) -> None:
        """Make the ledger survive a power cut. Any thread may call this, so that the writer need not wait."""
        folders = self._unsynced_folders[:]
        for path in (self._live, *folders):
            sync_folder(path)  # It syncs a file just as well.
        if self._unsynced_folders == folders:
            self._unsynced_folders = []

    def add_quickly(self, entry: Entry) -> bool:
        """Append a record if the lock is free and the ledger is as we left it. If not, call `add`."""
        lock = self._lock_file
        if lock < 0:
            return False
        try:
            flock(lock, LOCK_EX | LOCK_NB)
            # By name: a replaced file can live on under another link, such as a backup's.
            found = os.stat(self._live)
            if found.st_size != self._end or found.st_ino != self._inode:
                return False
            self.write(self._file, [entry])
            return True
        except OSError:
            return False
        finally:
            flock(lock, LOCK_UN)

    def add(self, entries: list[Entry], patience: float) -> None:
        """On return the records survive `kill -9`."""
        self.close()
        self.prepare()
        lock = FileLock(f"{self.folder}/lock", patience)
        with lock:
            self._file = self.open_live()
            self.write(self._file, entries)
            self._inode = os.fstat(self._file).st_ino
            if not lock.shared_with_node:
                self._lock_file = os.open(f"{self.folder}/lock", os.O_RDWR)

    def close(self) -> None:
        """A fork must call this, so that it does not share its parent's lock."""
        files, self._file, self._lock_file = (self._file, self._lock_file), -1, -1
        for file in files:
            if file >= 0:
                os.close(file)


class Unwritten:
    """What a writer owes its ledger: the records that it holds, and a gap for those that it had to let go."""

    def __init__(self, appender: Appender, gap_kind: str) -> None:
        self._appender, self._gap_kind = appender, gap_kind
        self.held: list[Entry] = []
        self.held_bytes = self.lost = self._lost_since = 0

    def hold(self, entry: Entry) -> None:
        self.held.append(entry)
        self.held_bytes += len(entry[2])

    def release(self, count: int) -> None:
        """The oldest `count` of the held records are in the ledger now."""
        self.held_bytes -= sum(len(body) for _, _, body in self.held[:count])
        del self.held[:count]

    def lose(self, when: int) -> None:
        """Count a record of that time, in nanoseconds, as lost."""
        self._lost_since = self._lost_since or when
        self.lost += 1

    def gap(self, reason: str) -> Entry:
        """The gap has the time of the first loss, so that a timeline shows it where the events are missing."""
        when = format_time(self._lost_since or time.time_ns())
        return self._appender.gap(self._gap_kind, reason.encode(errors="replace"), when)

    def forget_losses(self) -> None:
        """Call this once their gap is written or held."""
        self.lost = self._lost_since = 0
