"""Shares the reading of many sessions among the machine's cores."""

from __future__ import annotations

import fcntl
import os
import pickle
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO, NoReturn, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

ITEMS_PER_WORKER = 16  # Fewer do not repay starting one.
_MAX_WORKERS = 4  # Each holds a whole session in memory.
_PIPE_BYTES = 1 << 20  # So that a worker can run ahead while another is busy with a long session.
_TIDYING_SECONDS = 0.2  # For a worker that Ctrl-C has reached too.


def shared_map(
    work: Callable[[Item], Outcome], items: Sequence[Item], per_worker: int = ITEMS_PER_WORKER
) -> Iterator[Outcome]:
    """As `map`. What a worker fails to deliver is done here, so errors are raised as if there were no workers."""
    with ExitStack() as cleanup:
        count, pipes = _worker_count(len(items) // per_worker), list[BinaryIO]()
        for number in range(count):
            reading, writing = os.pipe()
            pipes.append(os.fdopen(reading, "rb"))
            with suppress(OSError):
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            try:
                if (worker := os.fork()) == 0:
                    _serve(work, items[number::count], writing, pipes)
                cleanup.callback(os.waitpid, worker, 0)
            except OSError:
                pass
            finally:
                os.close(writing)
                cleanup.enter_context(pipes[-1])  # Closing it ends the worker.
        for number, item in enumerate(items):
            try:
                delivered = pickle.load(pipes[number % count]) if pipes else []
            except (EOFError, pickle.UnpicklingError):
                delivered = []
            yield delivered[0] if delivered else work(item)


def _worker_count(wanted: int) -> int:
    if sys.platform != "linux" or threading.active_count() > 1:  # Elsewhere, or beside a thread, a fork is not safe.
        return 0
    count = min(len(os.sched_getaffinity(0)), _MAX_WORKERS, wanted)
    return count if count > 1 else 0


def _serve(work: Callable[[Item], Outcome], items: Sequence[Item], writing: int, others: list[BinaryIO]) -> NoReturn:
    try:
        for pipe in others:
            pipe.close()
        threading.Thread(target=_exit_once_unread, args=(writing,), daemon=True).start()
        with os.fdopen(writing, "wb") as results:
            for item in items:
                results.write(pickle.dumps([work(item)]))
                results.flush()
    finally:
        os._exit(0)


def _exit_once_unread(writing: int) -> None:
    """One item can take minutes, and a command that was stopped or killed must not go on writing to the store."""
    hangup = select.poll()
    hangup.register(writing, select.POLLERR)
    hangup.poll()
    time.sleep(_TIDYING_SECONDS)
    os._exit(0)
