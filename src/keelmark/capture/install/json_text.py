"""Finds where the values are in the text of a JSON file, which may have comments."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_COMMENT = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|(//[^\r\n]*|/\*.*?\*/)|/\*.*', re.DOTALL)
_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|,(?=\s*+[\]}])')
_BETWEEN = re.compile(r"[\s,:]*")

_decode_at = json.JSONDecoder().raw_decode


class Member(NamedTuple):
    name: str  # Empty unless it is in an object.
    start: int
    value_start: int
    end: int
    value: Any


def without_comments(text: str) -> str:
    """Comments become spaces, so every position stays what it was."""
    return _COMMENT.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)


def without_trailing_commas(plain: str) -> str:
    """They become spaces too."""
    return _TRAILING_COMMA.sub(lambda found: found[1] or " ", plain)


def value_after(plain: str, at: int) -> Member:
    """The next value in valid JSON."""
    start = _skip(plain, at)
    value, end = _decode_at(plain, start)
    return Member("", start, start, end, value)


def members_of(plain: str, start: int) -> Iterator[Member]:
    """Those of the object or array that opens at `start`."""
    at = start + 1
    while plain[_skip(plain, at)] not in "]}":
        member = first = value_after(plain, at)
        if plain[start] == "{":
            member = value_after(plain, first.end)._replace(name=first.value, start=first.start)
        yield member
        at = member.end


def _skip(plain: str, at: int) -> int:
    return _BETWEEN.match(plain, at).end()  # type: ignore[union-attr]
