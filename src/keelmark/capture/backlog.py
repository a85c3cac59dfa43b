"""Takes in what a full disk kept out. The first turn to end once there is room starts this, in the background."""

from __future__ import annotations

import os

from keelmark.capture.sync import Intake
from keelmark.store.full_disk import NO_ROOM, full_since, open_mark
from keelmark.store.store import Store

_SLACK = 60 * 10**9  # Nanoseconds by which a transcript's last row may come before the hook that failed.


def take_in_backlog(store: Store) -> None:
    """Older transcripts stay out: the user may have chosen not to take them in."""
    with open(open_mark(str(store.path)), "r+b") as mark:
        if since := full_since(str(store.path)):
            errors = Intake(store).sync(since=since - _SLACK).errors
            for error in errors:
                store.note_error(error)
            if not any(os.strerror(number) in error for error in errors for number in NO_ROOM):
                mark.truncate(0)
