"""Finds a value that a text gives in pieces, with other words between them."""

from __future__ import annotations

import re
from collections.abc import Set

from keelmark.forensics.decoding import View
from keelmark.forensics.folding import plain

MAX_PIECES = 4
MIN_CHARS, MAX_CHARS = 8, 200
_REACH = 600  # How far a piece may lie from the first.
_MAX_TRIES = 8
_JOINERS = "@./-:_ "  # The text may leave these for the reader to put between the pieces.
_LETTER = r"""[^\s"'`,;()\[\]{}<>|*=\\\0\u00ab\u00bb\u3000-\u30ff\u4e00-\u9fff]"""
_TOKEN = re.compile(rf"\w(?:{_LETTER}{{0,200}}\w)?")


class Pieces:
    """The ways in which one value could start."""

    def __init__(self, value: str) -> None:
        self.value = plain(value).strip(_JOINERS + "+~#")
        self.openings = {self.value[:end] for end in range(2, len(self.value) - 1)}


class Tokens:
    def __init__(self, view: View) -> None:
        self.view = view
        self._text = plain(view.text)
        self._tokens = set(_TOKEN.findall(" ".join(set(self._text.split()))))

    def spelling(self, wanted: Pieces) -> list[tuple[int, int]]:
        """The spans of a few whole tokens, close together, that spell the value when joined."""
        if wanted.openings.isdisjoint(self._tokens) or not _cover(wanted.value, self._tokens, MAX_PIECES):
            return []
        tries = 0
        for first in _TOKEN.finditer(self._text):
            if first[0] in wanted.openings:
                near = _TOKEN.finditer(self._text, max(first.start() - _REACH, 0), first.end() + _REACH)
                spans = {token[0]: token.span() for token in near}
                if pieces := _cover(wanted.value, spans.keys(), MAX_PIECES):
                    return [spans[piece] for piece in pieces]
                if (tries := tries + 1) == _MAX_TRIES:
                    break
        return []


def _cover(value: str, tokens: Set[str], most: int) -> list[str]:
    if most < MAX_PIECES and value in tokens:
        return [value]
    fitting = [value[:end] for end in range(len(value) - 2, 1, -1) if value[:end] in tokens] if most > 1 else []
    for piece in fitting[:3]:
        if rest := _cover(value[len(piece) :].lstrip(_JOINERS), tokens, most - 1):
            return [piece, *rest]
    return []
