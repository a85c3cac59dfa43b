"""Compares content without keeping it."""

from __future__ import annotations

from _json import encode_basestring_ascii, make_encoder
from hashlib import sha256
from typing import Any

# As `json.dumps(sort_keys=True)`, which would build this anew for each value, at more cost than most values take.
_encode_sorted = make_encoder(None, repr, encode_basestring_ascii, None, ":", ",", True, False, True)


def fingerprint(value: Any) -> bytes:
    """Stands in for content, so that memory does not grow with the size of results."""
    text = "s" + value if type(value) is str else "".join(_encode_sorted(value, 0))
    return sha256(text.encode("utf-8", "surrogatepass")).digest()


def same_json(one: Any, other: Any) -> bool:
    """Python's own comparison takes 1 for true."""
    return bool(one == other) and (type(one) is str or fingerprint(one) == fingerprint(other))
