"""Whether a match is a whole value, or only part of a longer one, as `u_42` is of `u_421`."""

from __future__ import annotations

import unicodedata

# Scripts that put no spaces between words, or that join their particles on.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


def is_whole(before: str, value: str, after: str) -> bool:
    joiners = "-_" + ("." if "." in value else "")
    goes_back = _goes_on(value[0], before[::-1], joiners + ("+'" if "@" in value else ""))
    return not goes_back and not _goes_on(value[-1], after, joiners + ("" if "@" in value else "@"))


def _goes_on(edge: str, beyond: str, joiners: str) -> bool:
    """`beyond` leads away from the value's character `edge`."""
    near, far = beyond[:1], beyond[1:].lstrip("_")[:1]
    if not _is_letter(edge) or not near:
        return False
    is_number = edge.isdigit() and near == "." and far.isdigit()
    return _is_letter(near) or is_number or (near in joiners and _is_letter(far))


def _is_letter(char: str) -> bool:
    if char.isascii():
        return char.isalnum()
    return unicodedata.category(char)[0] in "LMN" and not unicodedata.name(char, "").startswith(_UNSPACED)
