"""Indexes in a process of its own, at a low priority, so that no push waits for the analysis of a long session.

The server writes its settings to the process, and then a byte after each push. The process ends with that pipe.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from keelmark.serving import log_event
from keelmark.team.archive.indexing import Indexer
from keelmark.team.archive.opening import open_archive
from keelmark.team.archive.settings import Settings

POLL_SECONDS = 0.5  # For sessions that have rested, or that another server took.


class IndexerProcess:
    def __init__(self, settings: Settings) -> None:
        self._settings = json.dumps(asdict(settings), default=str).encode() + b"\n"
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        """Returns once it has ended."""
        argv = [sys.executable, "-P", "-m", __name__]
        # In its own group, so that Ctrl-C reaches only the server.
        with subprocess.Popen(argv, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0) as process:
            assert process.stdin
            process.stdin.write(self._settings)
            os.set_blocking(process.stdin.fileno(), False)
            self._process = process
            if process.wait():
                log_event({"event": "error", "in": "index", "error": f"it ended with status {process.returncode}"})

    def wake(self) -> None:
        with suppress(OSError, ValueError):  # It has ended, and will be started again.
            if self._process and self._process.stdin:
                self._process.stdin.write(b"\n")


def _serve() -> None:
    fields, news, indexer = json.loads(sys.stdin.buffer.readline() or sys.exit()), threading.Event(), None

    def listen() -> None:
        while os.read(0, 4096):
            news.set()
        os._exit(0)  # A session that is under way is taken again once its claim has run out.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            indexer = indexer or Indexer(open_archive(Settings(**fields | {"data": Path(fields["data"])})))
            news.clear()
            if not indexer.index_next():
                news.wait(POLL_SECONDS)
        except Exception as error:
            log_event({"event": "error", "in": "index", "error": repr(error)[:500]})
            news.wait(2)


if __name__ == "__main__":
    os.nice(5)
    _serve()
