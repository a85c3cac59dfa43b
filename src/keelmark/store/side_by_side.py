"""Runs many small jobs that spend their time waiting for the disk, so that they share its flushes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, suppress
from typing import TypeVar

DISK_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(job: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Like `map`. If the caller stops early, the jobs that have not begun are dropped."""
    each: Callable[..., Iterator[Result]] = map
    with ExitStack() as cleanup:
        if len(items) >= DISK_THREADS:
            with suppress(RuntimeError):  # The SDK signs while Python exits, when no pool can be loaded or given work.
                pool = cleanup.enter_context(futures.ThreadPoolExecutor(DISK_THREADS))
                pool.submit(lambda: None)
                each = pool.map
        yield from each(job, items)
