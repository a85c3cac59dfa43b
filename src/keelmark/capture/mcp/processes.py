"""Ends a server together with whatever it started."""

import os
import time

SIGKILL, SIGTERM = 9, 15  # The `signal` module is slow to import.
TERM_SECONDS = 2.0  # Between asking a process to end and killing it.


def signal_group(group: int, number: int) -> bool:
    """False if no process of the group is left."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies.
        return False
    return True


def end_group(group: int) -> None:
    deadline, alive = time.monotonic() + TERM_SECONDS, signal_group(group, SIGTERM)
    while alive and time.monotonic() < deadline:
        time.sleep(0.01)
        alive = signal_group(group, 0)
    if alive:
        signal_group(group, SIGKILL)
