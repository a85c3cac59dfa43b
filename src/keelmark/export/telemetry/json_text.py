"""Spells recorded values as JSON that every reader accepts, and that does nothing to a terminal."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

Blocks = Iterator[tuple[int, bytes]]  # The parts of an export, each with the number of records or spans in it.

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_SURROGATE = re.compile("[\ud800-\udfff]")
# JSON allows these raw: C1 controls, the marks that change the direction of text, and Unicode's line breaks.
_ACTIVE = re.compile("[\x80-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def well_formed(text: str) -> str:
    """A lone surrogate is not Unicode, so it is spelled out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def json_text(value: Any) -> str:
    """NaN and the infinities, which JSON lacks, become null. A lone surrogate is spelled out."""
    try:
        text = _encode(value)
    except ValueError:
        text = _encode(json.loads(json.dumps(value), parse_constant=lambda name: None))
    return text if text.isascii() else _SURROGATE.sub(lambda char: f"\\\\u{ord(char[0]):04x}", text)


def json_bytes(value: Any) -> bytes:
    """As `json_text`, with the characters that could act on a terminal or split a line as escapes."""
    text = json_text(value)
    return (text if text.isascii() else _ACTIVE.sub(lambda char: f"\\u{ord(char[0]):04x}", text)).encode()
