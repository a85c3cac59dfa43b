"""The progress bar. On a terminal it appears whenever a command has worked in silence for a moment.

A timer signal draws it, so it moves during one huge session or file too, and needs no thread. Any output erases it
and holds it back until more work is announced, so it never mixes with a result, a question or a server's log.
"""

from __future__ import annotations

import atexit
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

DELAY_SECONDS = 0.5
_FRAME_SECONDS = 0.1
_CELLS = 24
_ERASE = "\r\x1b[K"


class _Bar:
    def __init__(self) -> None:
        self.enabled = self._running = self._drawn = False
        self._began = 0.0
        self._work = ("", 0, 0)

    def show(self, label: str = "Working", done: int = 0, total: int = 0) -> None:
        self._work = (label, done, total)
        if self.enabled and not self._running:
            self._running, self._began = True, time.monotonic()
            signal.setitimer(signal.ITIMER_REAL, DELAY_SECONDS, _FRAME_SECONDS)

    def hide(self) -> None:
        if self._running:
            self._running = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        if self._drawn:
            self._drawn = False
            self._write(_ERASE)

    def draw(self, *_: object) -> None:
        if not self._running:
            return
        (label, done, total), seconds = self._work, time.monotonic() - self._began
        if total > 1:
            cells, count = "#" * (_CELLS * done // total), f" {done:,}/{total:,}"
        else:  # There is no telling how far it is, so a mark goes to and fro.
            reach = _CELLS - 3
            cells, count = " " * abs(int(seconds / _FRAME_SECONDS) % (2 * reach) - reach) + "###", ""
        self._drawn = True
        self._write(_ERASE, f"{label} [{cells:<{_CELLS}}]{count} {int(seconds) // 60}:{int(seconds) % 60:02}")

    def _write(self, control: str, text: str = "") -> None:
        with suppress(OSError):  # The terminal may have gone; the work goes on.
            width = os.get_terminal_size(2).columns or 80  # A line that wrapped could not be erased.
            os.write(2, (control + text[: width - 1]).encode())


class _Stream:
    """Standard output or error, which hides the bar before anything is written to it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        if name in ("write", "writelines", "buffer"):
            _bar.hide()
        return getattr(self._stream, name)


_bar = _Bar()
working = _bar.show  # Announces more work, after some output.


def start_progress() -> None:
    if _bar.enabled or not os.isatty(2) or os.environ.get("TERM") == "dumb":
        return
    _bar.enabled = True
    sys.stdout, sys.stderr = _Stream(sys.stdout), _Stream(sys.stderr)
    signal.signal(signal.SIGALRM, _bar.draw)
    atexit.register(_bar.hide)
    working()


def track(work: list[Any], label: str) -> Iterator[Any]:
    for done, item in enumerate(work):
        working(label, done, len(work))
        yield item
    working()
