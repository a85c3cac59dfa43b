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
    from keelmark.store.erasure.erase import Outcome
    from keelmark.store.erasure.plan import Request
    from keelmark.store.erasure.policy import Policy

_STAMP = "expiry.stamp"  # Its time of modification is when the next look is due.
_LONGEST_PAUSE = 3600  # Seconds.


def due_to_expire(store: Store, policy: Policy) -> tuple[list[Outcome], Request]:
    from keelmark.store.erasure.erase import preview
    from keelmark.store.erasure.plan import Request
    from keelmark.store.erasure.policy import time_ago

    if not policy.maximum:
        return [], Request()
    request = Request(before=time_ago(policy.maximum))
    return preview([each for each in store.sessions() if not policy.is_held(each.id)], request, policy), request


def enforce(store: Store, *, in_background: bool = False) -> list[Outcome]:
    """Finish erasures that were cut off, and expire what is due. In the background, it pauses between looks."""
    if in_background and _is_paused(store):
        return []
    from keelmark.store.erasure.erase import erase_each, finish_erasures
    from keelmark.store.erasure.policy import Policy

    finish_erasures(store)
    if not store.policy_ledger().folder.is_dir():
        return []
    policy = Policy.load(store)
    _pause(store, min(_LONGEST_PAUSE, policy.maximum / 10) if policy.maximum else _LONGEST_PAUSE)
    return erase_each(store, *due_to_expire(store, policy))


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
