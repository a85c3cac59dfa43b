"""Expires content that is past the maximum period: on request, after a turn, or in a process that an SDK starts.

Every closing session asks whether that is due, so what does the work is imported only then.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from keelmark.proof.errors import explain
from keelmark.store.store import Store

if TYPE_CHECKING:
    from keelmark.store.erasure.ages import Ages
    from keelmark.store.erasure.erase import Eraser
    from keelmark.store.erasure.outcome import Outcome
    from keelmark.store.erasure.policy import Policy

_STAMP = "expiry.stamp"  # Its time of modification is when the next look is due.
_LONGEST_PAUSE = 3600  # Seconds.


def due_to_expire(store: Store, policy: Policy, eraser: Eraser, ages: Ages) -> list[Outcome]:
    from keelmark.store.erasure.plan import Request

    outcomes = []
    for session in store.sessions():
        if policy.maximum and not policy.is_held(session.id) and (until := ages.older_than(session, policy.maximum)):
            outcomes.append(eraser.preview(session, Request(until=until), policy))
    return [outcome for outcome in outcomes if not outcome.is_empty]


def enforce(store: Store, *, in_background: bool = False) -> list[Outcome]:
    """Finish erasures that were cut off, and expire what is due. In the background, it pauses between looks."""
    if in_background and _is_paused(store):
        return []
    from keelmark.store.erasure.ages import Ages, note_time, sign_abandoned
    from keelmark.store.erasure.erase import Eraser, finish_erasures
    from keelmark.store.erasure.policy import Policy

    finish_erasures(store)
    if not store.policy_ledger().folder.is_dir():
        return []
    policy = Policy.load(store)
    _pause(store, min(_LONGEST_PAUSE, policy.maximum / 10) if policy.maximum else _LONGEST_PAUSE)
    if policy.maximum:
        sign_abandoned(store)
    if policy.minimum or policy.maximum:
        with suppress(OSError):
            note_time(store)
    ages = Ages(store)
    eraser = Eraser(store, ages=ages)
    return eraser.carry_out(due_to_expire(store, policy, eraser, ages))


def uncounted_time(store: Store) -> float:
    """Seconds that hold an expiry back, and will not count unless a person vouches for the clock."""
    from keelmark.store.clock import LONGEST_JUMP
    from keelmark.store.erasure.ages import Ages
    from keelmark.store.erasure.policy import Policy

    maximum = store.policy_ledger().folder.is_dir() and Policy.load(store).maximum
    doubt = Ages(store).doubt(maximum) if maximum else 0
    return doubt if doubt > LONGEST_JUMP else 0


def start_expiry(store: Store) -> None:
    """For a writer that must not be kept waiting. Never raises."""
    with suppress(OSError):
        if store.policy_ledger().folder.is_dir() and not _is_paused(store):
            from keelmark.store.detach import spawn_detached

            _pause(store, _LONGEST_PAUSE)  # So that a burst of sessions starts one process.
            if not spawn_detached(__name__, str(store.path)):
                store.note_error("this program has no Python to apply the retention period with; run `keelmark sync`")


def _is_paused(store: Store) -> bool:
    try:
        return 0 < os.stat(store.path / _STAMP).st_mtime - time.time() <= _LONGEST_PAUSE
    except FileNotFoundError:
        return False


def _pause(store: Store, seconds: float) -> None:
    with suppress(OSError):  # A store that cannot be written still tells its periods.
        (store.path / _STAMP).touch(0o600)
        os.utime(store.path / _STAMP, (time.time() + seconds,) * 2)


def _main(path: str) -> None:
    os.nice(10)
    store = Store(path)
    try:
        for outcome in enforce(store):
            if outcome.problem:
                store.note_error(f"session {outcome.session} did not expire: {outcome.problem}")
    except Exception as error:
        store.note_error(f"the retention period was not applied: {explain(error)}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
