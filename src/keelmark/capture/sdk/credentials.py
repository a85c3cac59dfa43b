"""Keeps API keys out of errors. A server that refuses a key may quote it, and the client's exception quotes that."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable
from typing import Any

MIN_KEY_CHARS = 8

_CREDENTIAL_HEADER = "auth|key|token|secret|cookie"
_quoted: deque[str] = deque(maxlen=100)  # The exception is recorded later, with no request at hand.


def keys_in_request(request: Any) -> list[str]:
    values = [value for name, value in request.headers.items() if re.search(_CREDENTIAL_HEADER, name)]
    values += [request.url.password, *request.url.params.values()]
    return [word for value in values for word in value.split()]


def keys_in_environment() -> list[str]:
    """Where a framework's own client finds its key."""
    return [os.environ.get(name, "") for name in list(os.environ) if name.endswith(("_API_KEY", "_AUTH_TOKEN"))]


def without_keys(text: str, keys: Iterable[str]) -> str:
    _quoted.extend([key for key in keys if len(key) >= MIN_KEY_CHARS and key in text and key not in _quoted])
    for key in list(_quoted):
        text = text.replace(key, "*" * len(key))
    return text
