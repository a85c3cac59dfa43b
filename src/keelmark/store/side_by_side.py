"""Runs many small jobs that spend their time waiting for the disk, so that they share its flushes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

DISK_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(job: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Like `map`. If the caller stops early, the jobs that have not begun are dropped."""
    if len(items) < DISK_THREADS:
        yield from map(job, items)
        return
    with ThreadPoolExecutor(DISK_THREADS) as pool:
        yield from pool.map(job, items)
