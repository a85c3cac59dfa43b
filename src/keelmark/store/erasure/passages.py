"""Finds where a string repeats erased text: whole, cut short, in part, or with its spacing changed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

MIN_ECHO_CHARS = 8  # Of a text that is repeated whole, or of its start before an ellipsis.
MIN_PASSAGE_CHARS = 40  # Of any other part. Shorter ones are common to unrelated texts.
MIN_QUOTE_CHARS = 160  # Of one from the middle, in a string that is not mostly such parts. Code repeats its lines.

_BLOCK = 16  # Every passage that is long enough has one of these at a multiple of its length, on either side.
_FULLY_INDEXED_CHARS = 200_000
_CUT = re.compile(r"\s*(?:…|\.\.\.)\s*$")


def evenly_spaced(text: str) -> str:
    return " ".join(text.split())


def before_ellipsis(text: str) -> str:
    """What a client kept of a text that it cut short, or nothing if it is not such a text."""
    cut = _CUT.search(text, max(0, len(text) - 8))
    return text[: cut.start()] if cut else ""


class Passages:
    def __init__(self, texts: Iterable[str]) -> None:
        self._whole = {evenly_spaced(text) for text in texts} - {""}
        self._text = "\n".join(["", *sorted(self._whole)])  # No text has a newline left.
        # The shorter side is taken at every offset.
        self._stride = _BLOCK if len(self._text) <= _FULLY_INDEXED_CHARS else 1
        offsets = range(0, len(self._text), _BLOCK // self._stride)
        self._blocks = {self._text[at : at + _BLOCK]: at for at in reversed(offsets)}

    def is_whole(self, string: str) -> bool:
        return len(spaced := evenly_spaced(string)) >= MIN_ECHO_CHARS and spaced in self._whole

    def find(self, string: str) -> list[str]:
        """As `string` spells them."""
        kept = evenly_spaced(before_ellipsis(string))
        if self.is_whole(string) or (len(kept) >= MIN_ECHO_CHARS and self._has_start(kept)):
            return [string.strip()]
        spaced = evenly_spaced(string)
        runs = [(a, b) for a, b in self._runs(spaced) if b - a >= MIN_PASSAGE_CHARS and self._is_telling(spaced[a:b])]
        if 2 * sum(end - start for start, end in runs) < len(spaced):  # It is mostly something else.
            runs = [(a, b) for a, b in runs if b - a >= MIN_QUOTE_CHARS or self._has_start(spaced[a:b])]
        places = [found.start() for found in re.finditer(r"\S|(?<=\S)\s", string)] if runs else []
        return [string[places[start] : places[end - 1] + 1].strip() for start, end in runs]

    def _has_start(self, start: str) -> bool:
        return f"\n{start.strip()}" in self._text

    def _is_telling(self, run: str) -> bool:
        """A path, an id or a ruled line is shared by texts that have nothing to do with each other."""
        is_prose = (run.strip().count(" ") > 2 or not run.isascii()) and len(set(run)) > MIN_ECHO_CHARS
        return is_prose or run.strip() in self._whole

    def _runs(self, spaced: str) -> Iterator[tuple[int, int]]:
        at = done = 0
        while at + _BLOCK <= len(spaced):
            there = self._blocks.get(spaced[at : at + _BLOCK])
            if there is None:
                at += self._stride
                continue
            back = 0
            while back < min(at - done, there) and spaced[at - back - 1] == self._text[there - back - 1]:
                back += 1
            end = at + _common_length(spaced, at, self._text, there)
            yield at - back, end
            # A short run may be another place's, and hide the start of a long one.
            at, done = (end, end) if end - at + back >= MIN_PASSAGE_CHARS else (at + self._stride, done)


def _common_length(one: str, here: int, other: str, there: int) -> int:
    length = 0
    for step in (1024, 32, 1):
        while (piece := one[here + length : here + length + step]) and other.startswith(piece, there + length):
            length += len(piece)
    return length
