"""The hash that links a wakeprint event to the one before it."""

from __future__ import annotations

import json
import math
from hashlib import sha256
from json.encoder import encode_basestring
from typing import Any

from keelmark.events.event import Json

_older_form = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def hash_holds(event: Json) -> bool:
    """Either form counts. The older one is quicker to make, and for most events the two are the same."""
    fields = {name: value for name, value in event.items() if name != "hash"}
    try:
        return any(sha256(form(fields).encode()).hexdigest() == event.get("hash") for form in (_older_form, _form))
    except (ValueError, RecursionError):
        return False


def _form(value: Any) -> str:
    if isinstance(value, dict):
        names = sorted(value, key=lambda name: name.encode("utf-16-be"))
        return "{" + ",".join(f"{encode_basestring(name)}:{_form(value[name])}" for name in names) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_form, value)) + "]"
    return _number(value) if isinstance(value, float) else _older_form(value)


def _number(value: float) -> str:
    """Unlike RFC 8785, a whole number is written with its exact digits."""
    if not math.isfinite(value):
        raise ValueError("not a JSON number")
    if value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    from decimal import Decimal  # Slow to import.

    return format(Decimal(repr(value)), "f" if 1e-6 <= abs(value) < 1e21 else "e")
