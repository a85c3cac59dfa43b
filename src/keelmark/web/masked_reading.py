"""Reads a stored session masked. For a long one, another process does so while the server's own is verifying it."""

from __future__ import annotations

import gc
import pickle
import subprocess
import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keelmark.index.evidence import StoredSession
from keelmark.proof.errors import KeelmarkError
from keelmark.sources.timeline import Timeline
from keelmark.store.store import Session, Store

MANY_RECORDS = 8000  # Fewer are read in about the time that it takes to start a process.


class MaskedReading(NamedTuple):
    """The last leaf and what was withheld say which records it is of, since the files may have changed."""

    timeline: Timeline
    last_leaf: bytes
    withheld: dict[int, str]


def read_masked(evidence: StoredSession, size: int) -> MaskedReading | None:
    """Of the first `size` records. None if they do not hold."""
    timeline, leaf = Timeline(evidence.id), b""
    with suppress(KeelmarkError):
        for record in islice(evidence.records(), size):
            timeline.add(record)
            leaf = record.leaf
        return MaskedReading(timeline, leaf, evidence.stand_ins.withheld)
    return None


class ReadingApart:
    """`read_masked`, begun at once in another process."""

    def __init__(self, session: Session, size: int) -> None:
        command = [sys.executable, "-P", "-m", __name__, str(session.store.path), str(session.folder), str(size)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def wait(self) -> MaskedReading | None:
        """None also if the process failed."""
        with self._process, suppress(EOFError, pickle.UnpicklingError):
            assert self._process.stdout
            fields = pickle.load(self._process.stdout)
            return MaskedReading(*fields) if fields else None
        return None

    def cancel(self) -> None:
        with self._process:
            self._process.kill()


if __name__ == "__main__":
    gc.disable()
    store_path, folder, size = sys.argv[1:]
    reading = read_masked(StoredSession(Store(store_path).session_at(Path(folder))), int(size))
    pickle.dump(tuple(reading or ()), sys.stdout.buffer)
