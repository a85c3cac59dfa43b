"""Compares content without keeping it."""

from __future__ import annotations

import json
from hashlib import sha256
from typing import Any

_SORTED_JSON = json.JSONEncoder(sort_keys=True, check_circular=False, default=repr)


def fingerprint(value: Any) -> bytes:
    """A fingerprint stands in for content, so that memory does not grow with the size of results."""
    text = "s" + value if type(value) is str else _SORTED_JSON.encode(value)
    return sha256(text.encode("utf-8", "surrogatepass")).digest()


def same_json(one: Any, other: Any) -> bool:
    """Python's own comparison takes 1 for true, and this does not."""
    return bool(one == other) and (type(one) is str or fingerprint(one) == fingerprint(other))
