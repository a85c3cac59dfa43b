"""The form of a rule, and the ways of reading on from a place that all rules share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from keelmark.store.masking.patterns import near
from keelmark.store.masking.span import MAX_VALUE_BYTES, Span

MIN_VALUE_BYTES = 4
JUDGED_BYTES = 256  # Of a longer value, the start decides.
HARMLESS = ""  # The kind of a span in which a rule need not look again.

QUOTE = r"""\\*["'`]"""
NEWLINE = r"(?:\r?\n|(?:\\+r)?\\+n)"


class Rule(NamedTuple):
    """re2 finds each `cue`. `read` gets the data and the cue's start and end, and looks a bounded way around it."""

    cue: str
    read: Callable[[bytes, int, int], Iterator[Span]]
    is_guess: bool = False  # It gives way to an earlier rule that found a value at the same place.


def run_end(letters: str, data: bytes, at: int, limit: int = MAX_VALUE_BYTES) -> int:
    found = near(f"(?:{letters})*+").match(data, at, at + limit)
    return found.end() if found else at


def quoted_end(data: bytes, at: int, quote: bytes) -> int:
    """A quote inside the value has more backslashes than the one that opened it."""
    depth = len(quote) - 1
    for found in near(r"""(\\*+)(["'`\n]|(?<=\\)n)|\\++""").finditer(data, at, at + MAX_VALUE_BYTES):
        slashes, mark = len(found[1] or b""), found[2]
        if mark == quote[-1:] and slashes % (2 * depth + 2) == depth:
            return found.end() - len(quote)
        if mark == b"\n" or (mark == b"n" and slashes % 2) or (mark == b'"' and slashes < max(depth, 1)):
            return found.start()
    return min(len(data), at + MAX_VALUE_BYTES)


def starts_word(data: bytes, at: int) -> bool:
    """The letter of an escape, such as the n of a newline, is not part of the word after it."""
    before = data[max(0, at - 6) : at]
    escape = r"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[\d*m)$"
    return not before[-1:].isalnum() or bool(near(escape).search(before))
