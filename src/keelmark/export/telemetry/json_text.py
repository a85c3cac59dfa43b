"""Spells recorded values as JSON that every reader accepts, and that does nothing to a terminal."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import orjson

Blocks = Iterator[tuple[int, bytes]]  # An export as it is made. Each block has the number of records or spans in it.

_LINES_PER_BLOCK = 256
# JSON allows these raw: C1 controls, the marks that change the direction of text, and Unicode's line breaks.
# Patterns that start with a fixed byte are searched many times faster than one that joins them.
_ACTIVE = [
    re.compile(each)
    for each in (rb"\xc2[\x80-\x9f]", rb"\xd8\x9c", rb"\xe2(?:\x80[\x8e\x8f\xa8-\xae]|\x81[\xa6-\xa9])")
]
_SURROGATE = re.compile("[\ud800-\udfff]")


def well_formed(text: str) -> str:
    """A lone surrogate is not Unicode, so it is spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def json_bytes(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:  # A lone surrogate, a huge integer, or deep nesting.
        finite = json.loads(json.dumps(value), parse_constant=lambda name: None)
        text = json.dumps(finite, ensure_ascii=False, separators=(",", ":"))
        return _SURROGATE.sub(lambda char: f"\\\\u{ord(char[0]):04x}", text).encode()


def inert(data: bytes) -> bytes:
    """The same JSON, with the characters that could act on a terminal or split a line as escapes."""
    for pattern in () if data.isascii() else _ACTIVE:
        data = pattern.sub(lambda char: b"\\u%04x" % ord(char[0].decode()), data)
    return data


def json_lines(values: Iterable[Any]) -> Blocks:
    lines = map(json_bytes, values)
    while block := list(islice(lines, _LINES_PER_BLOCK)):
        yield len(block), inert(b"\n".join(block) + b"\n")
