"""The progress bar. On a terminal it appears whenever a command has worked in silence for a moment.

Output hides it until more work is announced, so it never mixes with a result, a question or a server's log.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tqdm import tqdm

DELAY_SECONDS = 0.5
_FRAME_SECONDS = 0.2
_COUNTED, _UNCOUNTED = "{desc} [{bar:24}] {n_fmt}/{total_fmt} {elapsed}", "{desc} {elapsed}"

Item = TypeVar("Item")

tqdm.set_lock(_lock := threading.RLock())  # Its own lock would be one between processes, which may need /dev/shm.
_is_enabled = False
_bar: tqdm[Any] | None = None


@contextmanager
def showing_progress() -> Iterator[None]:
    global _is_enabled
    _is_enabled = os.isatty(2) and os.environ.get("TERM") != "dumb"
    if _is_enabled:
        threading.Thread(target=_keep_moving, daemon=True).start()
    working()
    try:
        yield
    finally:
        _is_enabled = False
        hide_progress()


def _keep_moving() -> None:
    """So that it also moves during one huge session or file."""
    while _is_enabled:
        time.sleep(_FRAME_SECONDS)
        with _lock:
            if _bar is not None:
                _bar.update(0)


def working(label: str = "Working", done: int = 0, total: int = 0) -> None:
    """Announces more work."""
    global _bar
    if not _is_enabled:
        return
    with _lock:
        if _bar is None:
            width = shutil.get_terminal_size().columns - 1  # A line that wrapped could not be erased.
            _bar = tqdm(delay=DELAY_SECONDS, leave=False, ascii=" #", miniters=0, ncols=width, nrows=2)
        _bar.desc, _bar.n, _bar.total = label, done, total
        _bar.bar_format = _COUNTED if total > 1 else _UNCOUNTED


def hide_progress() -> None:
    global _bar
    with _lock, suppress(OSError):  # The terminal may have gone; the work goes on.
        if _bar is not None:
            bar, _bar = _bar, None
            bar.close()


def track(work: Sequence[Item], label: str) -> Iterator[Item]:
    for done, item in enumerate(work):
        working(label, done, len(work))
        yield item
    working()
