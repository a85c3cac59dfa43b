"""Finds many keys in one pass over a text, so that the work grows with the text and not with the keys.

A key matches any run of whole words whose letters and digits, joined, spell it. That is only a
candidate: `matching.py` decides whether the punctuation between and around the words fits.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from keelmark.forensics.folding import WORD, words_only

MAX_KEY_CHARS = 2048
_HEAD = 8
_CHUNK = 1 << 18  # A huge text is read in parts, to bound the memory for its words.
_OVERLAP = 4 * MAX_KEY_CHARS


class KeySearch:
    def __init__(self) -> None:
        self._keys: set[str] = set()
        # The lengths of the keys that start in a given way: long keys by their head, short ones by their first word.
        self._long: dict[str, tuple[int, ...]] = {}
        self._short: dict[str, tuple[int, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self._keys)

    def add(self, key: str, spelling: str) -> None:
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

    def find(self, text: str) -> Iterator[tuple[str, int, int]]:
        """Each key with its span, from its first letter to its last, in order of position."""
        for base in range(0, len(text), _CHUNK):
            for key, start, end in self._find(text[base : base + _CHUNK + _OVERLAP]):
                if start < _CHUNK:
                    yield key, base + start, base + end

    def _find(self, text: str) -> list[tuple[str, int, int]]:
        folded = words_only(text)
        words = folded.split() if folded.isascii() else WORD.findall(folded)
        joined, long, short, keys = "".join(words), self._long, self._short, self._keys
        offsets = list(accumulate(map(len, words), initial=0))
        starts = [(at, long[head]) for at in offsets if (head := joined[at : at + _HEAD]) in long]
        if not short.keys().isdisjoint(words):
            starts += [(at, short[word]) for at, word in zip(offsets, words) if word in short]
            starts.sort()
        if not starts:
            return []
        numbers = dict(zip(offsets, range(len(offsets))))
        found, position, reached = [], 0, 0
        for at, lengths in starts:
            for length in lengths:
                if at + length in numbers and (key := joined[at : at + length]) in keys:
                    first = numbers[at]
                    for word in words[reached:first]:
                        position = folded.find(word, position) + len(word)
                    reached = first
                    end = start = folded.find(words[first], position)
                    for word in words[first : numbers[at + length]]:
                        end = folded.find(word, end) + len(word)
                    found.append((key, start, end))
        return found
