"""Brings a store's catalogue up to date in a process of its own:  python -m keelmark.catalogue.background STORE

That readies the list while the user does something else, and lets a program with threads, which cannot fork workers
itself, use every core. It prints one byte for each session that it has read.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from keelmark.store.detach import spawn_detached
from keelmark.store.store import Store
from keelmark.store.tracking import Track

MANY_SESSIONS = 50  # Fewer are read in about the time that it takes to start another process.

_MANY_BYTES = 1 << 20
_MODULE = "keelmark.catalogue.background"


def start_cataloguing(store: Store, new_sessions: int) -> None:
    """After past sessions were taken in. It does not wait, and whatever is left undone the next reader does."""
    if new_sessions >= MANY_SESSIONS:
        spawn_detached(_MODULE, str(store.path.absolute()), "--unattended")


def is_much(store: Store, folders: list[str]) -> bool:
    """Whether reading these sessions repays starting another process."""
    if len(folders) >= MANY_SESSIONS:
        return True
    with suppress(OSError):  # A file may go at any moment.
        files = (file for folder in folders for file in (store.path / "sessions" / folder).iterdir())
        return sum(file.stat().st_size for file in files) >= _MANY_BYTES
    return False


def catalogue_apart(store: Store, unread: list[str], track: Track) -> None:
    """Returns when the other process has ended, however it fared."""
    command = [sys.executable, "-P", "-m", _MODULE, str(store.path)]
    with suppress(OSError), subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        for _ in track(unread, "Reading sessions"):
            process.stdout.read(1)
        process.stdout.read()


def _report(work: list[Any], _label: str) -> Iterator[Any]:
    for item in work:
        yield item
        os.write(1, b".")  # This also ends the work once nobody is waiting for it.


if __name__ == "__main__":
    import gc

    from keelmark.catalogue.catalogue import with_catalogue

    gc.set_threshold(50_000)
    if "--unattended" in sys.argv[2:]:
        os.nice(10)
    with_catalogue(Store(sys.argv[1]), lambda index: None, _report)
