"""Finds many keys in one pass over a text, so that the work grows with the text and not with the keys.

A key matches any run of whole words whose letters and digits, joined, spell it. That is only a
candidate: `matching.py` decides whether the punctuation between and around the words fits.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, compress, count

from keelmark.forensics.folding import WORD, words_only

MAX_KEY_CHARS = 2048
_HEAD = 8
_CHUNK = 1 << 18  # A huge text is read in parts, to bound the memory for its words.
_OVERLAP = 4 * MAX_KEY_CHARS
_FEW_WORDS = 24
_KEPT_WORDS = 200_000

Hit = tuple[str, int, int]  # A key, and its span from its first letter to its last.


class _Openers(dict[str, bool]):
    """Whether a key can start with a word. Words recur, so most are then passed over without running any Python."""

    def __init__(self, heads: Iterable[str], short: Iterable[str]) -> None:
        self._starts = {head[:size] for head in heads for size in range(1, _HEAD + 1)}.union(short)

    def __missing__(self, word: str) -> bool:
        if len(self) > _KEPT_WORDS:
            self.clear()
        self[word] = found = word[:_HEAD] in self._starts
        return found


class KeySearch:
    def __init__(self, spellings: Iterable[tuple[str, str]]) -> None:
        """Each is a key, with a text that it was made from."""
        self._keys: set[str] = set()
        # The lengths of the keys that start in a given way: long keys by their head, short ones by their first word.
        self._long: dict[str, tuple[int, ...]] = {}
        self._short: dict[str, tuple[int, ...]] = {}
        for key, spelling in spellings:
            self._add(key, spelling)
        self._opens = _Openers(self._long, self._short).__getitem__

    def _add(self, key: str, spelling: str) -> None:
        self._keys.add(key)
        if len(key) >= _HEAD:
            table, starts = self._long, [key[:_HEAD]]
        else:
            table, starts = self._short, [key, *WORD.findall(words_only(spelling))[:1]]
            starts += [key[:3], key[:4]] if len(key) > 5 else []  # It may be written in two groups.
        for start in starts:
            lengths = table.get(start, ())
            if len(key) not in lengths:
                table[start] = (*lengths, len(key))

    def find(self, text: str) -> list[Hit]:
        """In order of position."""
        if len(text) <= _CHUNK:
            return self._find(text)
        return [
            (key, base + start, base + end)
            for base in range(0, len(text), _CHUNK)
            for key, start, end in self._find(text[base : base + _CHUNK + _OVERLAP])
            if start < _CHUNK
        ]

    def _find(self, text: str) -> list[Hit]:
        folded = words_only(text)
        words = folded.split() if folded.isascii() else WORD.findall(folded)
        openers = list(compress(count(), map(self._opens, words)))
        if not openers:
            return []
        joined, offsets = "".join(words), list(accumulate(map(len, words), initial=0))
        long, short, keys = self._long, self._short, self._keys
        starts = [
            first
            for first in openers
            if joined[offsets[first] : offsets[first] + _HEAD] in long or words[first] in short
        ]
        found, position, placed = [], 0, 0  # The words before `placed` end at `position`.
        ends: list[int] = []
        for first in starts:
            at = offsets[first]
            for length in short.get(words[first], ()) + long.get(joined[at : at + _HEAD], ()):
                key = joined[at : at + length]
                if len(key) != length or key not in keys:
                    continue
                last = bisect_left(offsets, at + length, first)
                if offsets[last] != at + length:
                    continue
                position, placed = _past(words[placed : first + 1], folded, position), first + 1
                if last - first > _FEW_WORDS:  # In a repetitive text, long keys overlap many times over.
                    ends = ends or [word.end() for word in WORD.finditer(folded)]
                    end = ends[last - 1]
                else:
                    end = _past(words[placed:last], folded, position)
                found.append((key, position - len(words[first]), end))
        return found


def _past(words: list[str], folded: str, position: int) -> int:
    """Where the words end that come next after a position."""
    for word in words:
        position = folded.find(word, position) + len(word)
    return position
