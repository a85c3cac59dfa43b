"""Locks between processes. The kernel drops one when its holder dies, so none is ever stale."""

import fcntl
import posix
import time


class FileLock:
    """Raises TimeoutError if another holder keeps it for more than `patience` seconds."""

    def __init__(self, path: str, patience: float) -> None:
        self._path = path
        self._patience = patience
        self._file = -1

    def __enter__(self) -> None:
        self._file = posix.open(self._path, posix.O_RDWR | posix.O_CREAT, 0o600)
        deadline, pause = time.monotonic() + self._patience, 0.0001
        while True:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    posix.close(self._file)
                    raise TimeoutError(0, "another keelmark process holds its lock; try again", self._path) from None
                time.sleep(pause)
                pause = min(pause * 2, 0.005)

    def __exit__(self, *_: object) -> None:
        posix.close(self._file)
