"""Lets long work report its progress without knowing about terminals."""

from collections.abc import Callable, Iterable
from typing import Any

Track = Callable[[list[Any], str], Iterable[Any]]  # Wraps a list of work, to show progress under a label.


def untracked(work: list[Any], _label: str) -> Iterable[Any]:
    return work
