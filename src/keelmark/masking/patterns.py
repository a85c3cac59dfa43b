"""Compiles patterns over bytes, each once and only when it is needed. Most runs need few of them, or none."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import re2  # type: ignore[import-untyped]

_PATTERN_MEMORY = 1 << 30  # A ceiling. re2 takes what the pattern and the text need.


def _options() -> Any:
    options = re2.Options()
    options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, _PATTERN_MEMORY, False
    return options


def compile_re2(pattern: bytes, *, as_utf8: bool = False) -> Any:
    """For searching text of any length, in linear time. Raises ValueError if re2 cannot read the pattern."""
    options = _options()
    if as_utf8:
        options.encoding = re2.Options.Encoding.UTF8
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None


def compile_set(patterns: Iterable[bytes], *, anchored: bool = False) -> Callable[[bytes], list[int] | None]:
    """Returns a function that says, in one pass, which of the patterns match."""
    compiled = (re2.Set.MatchSet if anchored else re2.Set.SearchSet)(_options())
    for pattern in patterns:
        compiled.Add(pattern)
    compiled.Compile()
    match: Callable[[bytes], list[int] | None] = compiled.Match
    return match


@cache
def compile_own(pattern: str) -> Any:
    """One of the user's patterns, which speaks of characters and not of bytes. Raises ValueError."""
    return compile_re2(pattern.encode(), as_utf8=True)


@cache
def far(pattern: str) -> Any:
    """One of our own patterns, in re2."""
    return compile_re2(pattern.encode())


@cache
def near(pattern: str) -> re.Pattern[bytes]:
    """One of our own patterns, in `re`. It is quicker to call and can look ahead, but may read only a short stretch."""
    return re.compile(pattern.encode())
