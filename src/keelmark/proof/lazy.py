"""Puts off what a run may never need. On a small input, starting up takes longer than the work."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(*self._arguments), name)
        setattr(self, name, found)  # Later uses go straight to the compiled pattern's method.
        return found


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, but on first use. Call its methods; the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))


def load_class(place: str) -> Any:
    """The class at "module:name". The one-file verifier holds every such module, and so imports nothing."""
    module, _, name = place.partition(":")
    return globals().get(name) or getattr(import_module(module), name)
