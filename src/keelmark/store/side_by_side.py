"""Runs many small jobs that spend their time waiting for the disk, so that they share its flushes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

DISK_THREADS = 16

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def side_by_side(job: Callable[[Item], Outcome], items: Sequence[Item]) -> Generator[Outcome, None, None]:
    """Like `map`. If the caller stops early, the jobs that have not begun are dropped."""
    if len(items) < DISK_THREADS:
        yield from map(job, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(DISK_THREADS) as pool:
        yield from pool.map(job, items)
