"""Remembers, outside the database, how long the witness's own log has been, so that a rollback shows."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from keelmark.witness.database import DatabaseError

_BYTES = 8


class HighWater:
    """It is written after each commit and never synced, so it can be behind the database but not ahead."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._file = path.open("r+b", buffering=0)

    def check(self, size: int) -> None:
        """Inside a transaction, so that no other process commits between the reading of `size` and this."""
        reached = int.from_bytes(os.pread(self._file.fileno(), _BYTES, 0), "big")
        if size < reached:
            raise DatabaseError(
                f"the witness has logged {reached:,} cosignatures, but its database holds only {size:,}. A witness "
                "that forgot what it signed could cosign a fork. Restore the newest state, or start anew in an "
                "empty folder"
            )

    def note(self, size: int) -> None:
        with suppress(OSError):  # The cosignatures are durable already.
            os.pwrite(self._file.fileno(), size.to_bytes(_BYTES, "big"), 0)

    def close(self) -> None:
        self._file.close()
