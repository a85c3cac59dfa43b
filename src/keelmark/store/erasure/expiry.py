"""Expires content that is past the maximum period: on request, after a turn, or in a process that an SDK starts."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from keelmark.store.background import start_job
from keelmark.store.clock import LONGEST_JUMP
from keelmark.store.erasure.ages import StoreAges, note_time, sign_abandoned
from keelmark.store.erasure.erase import Eraser, finish_erasures
from keelmark.store.erasure.outcome import ErasureOutcome
from keelmark.store.erasure.plan import ErasureTarget
from keelmark.store.erasure.policy import RetentionPolicy
from keelmark.store.store import Store

_STAMP = "expiry.stamp"  # Its time of modification is when the next look is due.
_LONGEST_PAUSE = 3600  # Seconds.


def due_to_expire(store: Store, policy: RetentionPolicy, eraser: Eraser, ages: StoreAges) -> list[ErasureOutcome]:
    outcomes = []
    for session in store.sessions():
        if policy.maximum and not policy.is_held(session.id) and (until := ages.older_than(session, policy.maximum)):
            outcomes.append(eraser.preview(session, ErasureTarget(until=until), policy))
    return [outcome for outcome in outcomes if not outcome.is_empty]


def enforce(store: Store, *, in_background: bool = False) -> list[ErasureOutcome]:
    """Finish erasures that were cut off, and expire what is due. In the background, it pauses between looks."""
    if in_background and _is_paused(store):
        return []
    finish_erasures(store)
    if not store.policy_ledger().folder.is_dir():
        return []
    policy = RetentionPolicy.load(store)
    _pause(store, min(_LONGEST_PAUSE, policy.maximum / 10) if policy.maximum else _LONGEST_PAUSE)
    if policy.maximum:
        sign_abandoned(store)
    if policy.minimum or policy.maximum:
        with suppress(OSError):
            note_time(store)
    ages = StoreAges(store)
    eraser = Eraser(store, ages=ages)
    return eraser.carry_out(due_to_expire(store, policy, eraser, ages))


def uncounted_time(store: Store) -> float:
    """Seconds that hold an expiry back, and will not count unless a person vouches for the clock."""
    maximum = store.policy_ledger().folder.is_dir() and RetentionPolicy.load(store).maximum
    doubt = StoreAges(store).doubt(maximum) if maximum else 0
    return doubt if doubt > LONGEST_JUMP else 0


def start_expiry(store: Store) -> None:
    """Start the expiry job if it is due, for a writer that must not be kept waiting. This never raises."""
    with suppress(OSError):
        if store.policy_ledger().folder.is_dir() and not _is_paused(store):
            _pause(store, _LONGEST_PAUSE)  # So that a burst of sessions starts one process.
            start_job(store, "expiry")


def expire_what_is_due(store: Store) -> None:
    """The background job."""
    for outcome in enforce(store):
        if outcome.problem:
            store.note_error(f"session {outcome.session} did not expire: {outcome.problem}")


def _is_paused(store: Store) -> bool:
    try:
        return 0 < os.stat(store.path / _STAMP).st_mtime - time.time() <= _LONGEST_PAUSE
    except FileNotFoundError:
        return False


def _pause(store: Store, seconds: float) -> None:
    with suppress(OSError):  # A store that cannot be written still tells its periods.
        (store.path / _STAMP).touch(0o600)
        os.utime(store.path / _STAMP, (time.time() + seconds,) * 2)
