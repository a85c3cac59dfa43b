"""Searches a store's older sessions for new secrets in the background, so that a list or a search need not wait."""

from __future__ import annotations

import time
from contextlib import suppress

from keelmark.proof.errors import KeelmarkError
from keelmark.store.background import job_file, job_lock
from keelmark.store.checked_json import read_checked, write_checked
from keelmark.store.secrets.memory import KnownSecrets, known_secrets
from keelmark.store.store import INDEX_FOLDER, Store

REST_FILE = "secrets.rest"

_REST_FACTOR = 10  # In the background, the search gets a tenth of the time at most.
_LEAST_REST = 5.0  # Seconds. A shorter one is not taken.


def look_back(store: Store) -> None:
    """Search older sessions for new secrets in the background, so that a list or a search need not wait."""
    if (store.path / INDEX_FOLDER).is_dir() and not rest_left(store):
        with suppress(KeelmarkError, OSError), job_lock(store, "secrets"), known_secrets(store) as known:
            timed_marks(known)


def timed_marks(known: KnownSecrets) -> dict[str, str]:
    """Return every session's mark. If that takes long, the background rests afterwards."""
    started, marks = time.monotonic(), known.marks()
    if (rest := _REST_FACTOR * (time.monotonic() - started)) >= _LEAST_REST:
        write_checked(job_file(known.store, REST_FILE), [time.time(), rest], durable=False)
    return marks


def rest_left(store: Store) -> float:
    """Return the seconds for which the background still rests."""
    with suppress(OSError, ValueError):
        started, seconds = read_checked(job_file(store, REST_FILE))
        if 0 <= (rested := time.time() - started) < seconds:
            return float(seconds - rested)
    return 0
