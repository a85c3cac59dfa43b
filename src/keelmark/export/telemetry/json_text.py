"""Spells recorded values as JSON that every reader accepts, and that does nothing to a terminal."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec.json  # Not orjson, whose writer overruns its buffer on some lists of numbers.

Block = tuple[int, bytes]  # A part of an export, with the number of records or spans in it.
Blocks = Iterator[Block]

# JSON allows these raw: C1 controls, the marks that change the direction of text, and Unicode's line breaks.
# They are kept apart by their first byte in UTF-8, which is many times quicker to look for than any of them.
_ACTIVE = {
    b"\xc2": re.compile(rb"\xc2[\x80-\x9f]"),
    b"\xd8": re.compile(rb"\xd8\x9c"),
    b"\xe2": re.compile(rb"\xe2(?:\x80[\x8e\x8f\xa8-\xae]|\x81[\xa6-\xa9])"),
}


def well_formed(text: str) -> str:
    """A lone surrogate is not Unicode, so it is spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def json_bytes(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which is spelled out.
        finite = json.loads(json.dumps(value), parse_constant=lambda name: None)
        text = json.dumps(finite, ensure_ascii=False, separators=(",", ":"))
        return re.sub("[\ud800-\udfff]", lambda char: f"\\\\u{ord(char[0]):04x}", text).encode()


def inert(data: bytes) -> bytes:
    """The same JSON, with the characters that could act on a terminal or split a line as escapes."""
    for first, pattern in _ACTIVE.items():
        if first in data:
            data = pattern.sub(lambda char: b"\\u%04x" % ord(char[0].decode()), data)
    return data


def json_lines(values: Iterable[Any]) -> Block:
    lines = [*map(json_bytes, values)]
    return len(lines), inert(b"\n".join([*lines, b""]))
