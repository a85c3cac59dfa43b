"""Finds a value that a text gives in pieces, with other words between them."""

from __future__ import annotations

import re

from keelmark.forensics.folding import key_of, plain

MAX_PIECES = 4
MIN_KEY_CHARS = 8
_REACH = 400  # How far apart the pieces may lie.
_MAX_TRIES = 8
_TOKEN = re.compile(r"""[^\s"'`,;()\[\]{}<>|*\\\0\u2018-\u201f\u00ab\u00bb\u3000-\u30ff\u4e00-\u9fff\uff08-\uff1b]+""")


def probes(value: str) -> list[str]:
    """However the value is cut in two or three, at least one of these is likely to survive whole."""
    value = plain(value)
    size = max(len(value) // 4, 4)
    return list(dict.fromkeys([value[-size:], value[:size], value[size : 2 * size], value[-2 * size : -size]]))


def find_pieces(value: str, text: str, folded: str) -> list[tuple[int, int]]:
    """Spans of whole tokens that spell the value when joined. `folded` is `plain(text)`."""
    key = key_of(value)
    for probe in probes(value):
        position = folded.find(probe)
        for _ in range(_MAX_TRIES):
            if position < 0:
                break
            tokens: dict[str, tuple[int, int]] = {}
            first, last = max(position - _REACH, 0), position + _REACH
            for token in _TOKEN.finditer(text, first, last):
                start, end = token.span()
                start += token[0].find("=") + 1 if "?" not in token[0] else 0
                piece = text[start:end].rstrip(".:!?")
                if len(piece) > 1 and plain(piece).strip("@./-") in plain(value).replace(" ", ""):
                    tokens.setdefault(key_of(piece), (start, start + len(piece)))
            tokens.pop("", None)
            tokens.pop(key, None)
            if pieces := _cover(key, tokens, MAX_PIECES):
                return pieces
            position = folded.find(probe, position + _REACH // 2)
    return []


def _cover(key: str, tokens: dict[str, tuple[int, int]], most: int) -> list[tuple[int, int]]:
    if key in tokens:
        return [tokens[key]]
    if most > 1:
        for piece in sorted((each for each in tokens if key.startswith(each)), key=len, reverse=True)[:3]:
            if rest := _cover(key[len(piece) :], tokens, most - 1):
                return [tokens[piece], *rest]
    return []
