"""Folds text so that spellings which a reader takes for the same compare equal. Positions never move."""

from __future__ import annotations

import re
import unicodedata

INVISIBLE = "\u00ad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufe00-\ufe0f\ufeff"

# Cyrillic, Greek and other letters that are drawn like Latin ones.
LOOK_ALIKES = dict(
    zip(
        "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u04bb\u0501\u051b\u051d\u04cf\u043a\u043c\u0442"
        "\u043d\u0432\u03b1\u03bf\u03c1\u03bd\u03b9\u03ba\u03c4\u03c5\u03c7\u03b5\u03b2\u0131\u0261\u0251\u0578\u057d",
        "aeopcyxijshdqwlkmthbaopviktuxebiganu",
    )
)
_PUNCTUATION = dict(
    zip("\u2010\u2011\u2012\u2013\u2014\u2212\u3002\u2044\u2215\u2018\u2019\u201c\u201d", "------.//''\"\"")
)
_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_ASCII = bytes(range(128))
_FEW_LETTERS = 24
_WORD_BYTES = bytes(ord(chr(code).lower()) if chr(code).isalnum() else 32 for code in range(128)) + bytes(
    range(128, 256)
)
_NOT_WORD_BYTES = bytes(code for code in range(128) if not chr(code).isalnum())

# Many scripts put no space beside a Latin word, so each of their letters counts as a word.
WORD = re.compile(r"[0-9a-z]+|[^ ]")


class _Plain(dict[int, str]):
    def __missing__(self, code: int) -> str:
        letter = unicodedata.normalize("NFKD", chr(code))
        bare = len(letter) == 1 or all(map(unicodedata.combining, letter[1:]))
        letter = (letter[0] if bare else chr(code)).lower()[0]
        digit = str(unicodedata.decimal(letter, ""))
        self[code] = found = digit or LOOK_ALIKES.get(letter) or _PUNCTUATION.get(letter, letter)
        return found


class _Words(dict[int, str]):
    def __missing__(self, code: int) -> str:
        letter = _PLAIN[code]
        self[code] = found = letter if letter.isalnum() else " "
        return found


_PLAIN, _WORDS = _Plain(), _Words()


def beyond_ascii(text: str) -> str:
    """The text without its ASCII."""
    return text.encode(errors="surrogatepass").translate(None, _ASCII).decode(errors="surrogatepass")


def _translated(text: str, table: dict[int, str]) -> str:
    """`translate` looks up each character, and most texts are ASCII but for a few arrows and dashes."""
    letters = dict.fromkeys(beyond_ascii(text))
    if len(letters) > _FEW_LETTERS:
        return text.translate(table)
    for letter in letters:
        text = text.replace(letter, table[ord(letter)])
    return text


def plain(text: str) -> str:
    """Lower case, with no accents, wide forms or look-alikes."""
    return (text if text.isascii() else _translated(text, _PLAIN)).lower()


def words_only(text: str) -> str:
    """As `plain`, with a space for everything but letters and digits."""
    if not text.isascii():
        text = _translated(text, _WORDS)
    return text.encode().translate(_WORD_BYTES).decode()


def key_of(text: str) -> str:
    """What all spellings of a value have in common: its plain letters and digits."""
    if text.isascii():
        return text.encode().translate(_WORD_BYTES, _NOT_WORD_BYTES).decode()
    return words_only(text).replace(" ", "")


def visible(text: str) -> str:
    return text if text.isascii() else _INVISIBLE.sub("", text)


def shared_start(one: str, other: str) -> int:
    """How many letters they begin alike with."""
    return next((at for at, (a, b) in enumerate(zip(one, other)) if a != b), min(len(one), len(other)))
