"""An appender for a process that stays: it keeps the ledger open, and remembers where it ends."""

import os
import time
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from hashlib import sha256

from keelmark.proof.line import SALT_BYTES, format_time
from keelmark.store.append import Appender, Entry
from keelmark.store.layout import LIVE_FILE, make_folders, sync_folder
from keelmark.store.lock import FileLock

SALTS_AT_ONCE = 64  # One system call yields them all.

_LOCK_AT_ONCE = LOCK_EX | LOCK_NB


class ResidentAppender(Appender):
    """Other processes may append to the session, or replace its live file, at any time. For one thread at a time."""

    def __init__(self, store: str, session_id: str, source: str) -> None:
        super().__init__(store, session_id, source, sha256)
        self._file = self._lock_file = -1
        self._live = os.fsencode(f"{self.folder}/{LIVE_FILE}")
        self._salts: list[bytes] = []
        self._second = self._second_text = ""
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
        for path in (f"{self.folder}/{LIVE_FILE}", *folders):
            sync_folder(path)  # It syncs a file just as well.
        if self._unsynced_folders == folders:
            self._unsynced_folders = []

    def add_quickly(self, kind: str, members: bytes) -> bool:
        """Append a record if the lock is free and the ledger is as we left it. If not, call `add`.

        `members` is all of the body after the salt and its comma, without the last brace.
        """
        lock = self._lock_file
        if lock < 0:
            return False
        now = str(time.time_ns()).zfill(10)
        if now[:-9] != self._second:
            self._second_text = format_time(int(now))[:19]
            self._second = now[:-9]
        if not self._salts:
            self._salts = os.urandom(SALT_BYTES * SALTS_AT_ONCE).hex(" ", SALT_BYTES).encode().split()
        body = b"".join((b',"salt":"', self._salts.pop(), b'",', members, b"}"))
        header = (
            f'{{"v":1,"seq":{self._seq},"time":"{self._second_text}.{now[-9:-3]}Z","source":"{self.source}",'
            f'"kind":"{kind}","prev":"{self._prev.decode()}","digest":"{sha256(body).hexdigest()}"'
        ).encode()
        line = b"".join((header, body, b"\n"))
        try:
            flock(lock, _LOCK_AT_ONCE)
            # By name: a replaced file can live on under another link, such as a backup's.
            found, end = os.stat(self._live), self._end
            if found.st_size != end or found.st_ino != self._inode:
                return False
            if os.pwrite(self._file, line, end) != len(line):
                os.ftruncate(self._file, end)
                return False
            self._seq += 1
            self._prev = sha256(b"\0" + header).hexdigest().encode()
            self._end = end + len(line)  # Last: if a signal comes before this, the sizes differ and we look again.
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
        """A fork must call this, so that it shares neither its parent's lock nor its salts."""
        files, self._file, self._lock_file = (self._file, self._lock_file), -1, -1
        self._salts = []
        for file in files:
            if file >= 0:
                os.close(file)
