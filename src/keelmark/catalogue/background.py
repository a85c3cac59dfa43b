"""Readies a store's list of sessions in the background, while the user does something else."""

from keelmark.catalogue.catalogue import with_catalogue
from keelmark.store.background import start_job
from keelmark.store.store import Store

MANY_SESSIONS = 50  # Fewer are read in about the time that it takes to start another process.


def start_cataloguing(store: Store, new_sessions: int) -> None:
    """Call it after past sessions were taken in. It does not wait, and the next reader does what is left undone."""
    if new_sessions >= MANY_SESSIONS:
        start_job(store, "catalogue")


def update_in_background(store: Store) -> None:
    with_catalogue(store, lambda index: None)
