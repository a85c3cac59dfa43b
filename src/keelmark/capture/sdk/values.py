"""Turns any Python value into strict JSON, within the limits of a record, without raising."""

from __future__ import annotations

import json
import math
from binascii import b2a_base64
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum
from json.encoder import encode_basestring
from typing import Any

import orjson

from keelmark.capture.sdk.credentials import keys_in_environment, without_keys
from keelmark.proof.line import MAX_JSON_DEPTH

MAX_DEPTH = MAX_JSON_DEPTH - 20  # Leaves room for the record around the value.
MAX_INTEGER_BITS = 2000  # Python can be set to refuse integers of more than 640 digits.
MAX_VALUES = 5_000_000  # Bounds the walk over a structure that shares its parts many times over.

_SCALARS = frozenset((str, int, bool, type(None)))  # Not float: orjson writes NaN as null.
_WRITTEN_AS_TEXT = ("datetime", "uuid", "decimal", "pathlib", "ipaddress")  # The types of these modules.
# What frameworks pass to a tool beside its arguments. It holds the whole run, and the program's own clients.
_RUN_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")


def encode(value: object) -> bytes:
    return _encode_flat(value) or _Walk().encode(value)


def _encode_flat(value: Any) -> bytes:
    """A scalar, or a dict of them, or else nothing. Given lists, orjson 3.13 can write past its buffer and crash."""
    try:
        kind = type(value)
        if kind in _SCALARS or (kind is dict and _SCALARS.issuperset(map(type, value.values()))):
            return orjson.dumps(value)
        return orjson.dumps(value) if kind is float and math.isfinite(value) else b""
    except Exception:  # A lone surrogate, an integer past 64 bits, or a key that is no string.
        return b""


def _quote(text: str) -> bytes:
    """A lone surrogate becomes the escape that JSON has for it."""
    return _encode_flat(text) or encode_basestring(text).encode("utf-8", "backslashreplace")


def describe(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__} whose repr failed>"


def describe_error(error: BaseException) -> dict[str, str]:
    try:
        message = str(error)
    except Exception:
        message = describe(error)
    return {"type": type(error).__name__, "message": without_keys(message, keys_in_environment())}


class _Walk:
    """Reads values and never advances them: an iterator or a file is only named."""

    def __init__(self) -> None:
        self._within: set[int] = set()
        self._left = MAX_VALUES

    def encode(self, value: Any) -> bytes:
        if id(value) in self._within:
            return b'"<cycle>"'
        if len(self._within) >= MAX_DEPTH:
            return b'"<too deep>"'
        self._within.add(id(value))
        try:
            return self._convert(value)
        except Exception:
            return _quote(describe(value))
        finally:
            self._within.discard(id(value))

    def _convert(self, value: Any) -> bytes:
        kind = type(value)  # Not isinstance(), which a proxy or a mock can answer falsely.
        if kind is dict:
            return self._object(value)
        if issubclass(kind, (list, tuple, set, frozenset, deque)):
            return b"[%b]" % self._join((b"", each) for each in list(value))
        if issubclass(kind, Enum):
            return self.encode(value.value)
        if issubclass(kind, str):
            return _quote(str.__str__(value))
        if issubclass(kind, int):
            number = int.__int__(value)  # As with str, whatever a subclass overrides.
            return b"%d" % number if number.bit_length() <= MAX_INTEGER_BITS else _quote(hex(number))
        if issubclass(kind, float):
            return _encode_flat(float.__float__(value)) or _quote(json.dumps(value))
        if issubclass(kind, (bytes, bytearray, memoryview)):
            return encode(_plain_bytes(bytes(value)))
        if issubclass(kind, Mapping):
            return self._object(value)
        if kind.__name__ in _RUN_CONTEXTS and kind.__module__.startswith(("agents.", "pydantic_ai.", "langgraph.")):
            return _quote(f"<{kind.__name__}>")
        if hasattr(kind, "model_fields") and hasattr(kind, "model_dump"):
            # Field by field: model_dump() would run serialisers, and use up an iterable field.
            hidden = [name for name, field in kind.model_fields.items() if not field.repr]
            return self._object({name: each for name, each in value if name not in hidden})
        if hasattr(kind, "__dataclass_fields__"):
            from dataclasses import fields  # Slow to import, but whoever made the value has done so.

            shown = [field.name for field in fields(kind) if field.repr]
            return self._object({name: getattr(value, name, None) for name in shown})
        if issubclass(kind, BaseException):
            return encode(describe_error(value))
        if kind.__module__.partition(".")[0] in _WRITTEN_AS_TEXT:
            return _quote(value.isoformat() if hasattr(kind, "isoformat") else str(value))
        if kind.__module__ == "numpy" and hasattr(kind, "tolist"):
            return self.encode(value.tolist())
        return _quote(describe(value))

    def _object(self, value: Mapping[Any, Any]) -> bytes:
        named: dict[str, Any] = {}
        for key, each in list(value.items()):
            name = key if type(key) is str else str.__str__(key if issubclass(type(key), str) else describe(key))
            while name in named:  # Such as 1 and "1".
                name = f"{name} ({len(named)})"
            named[name] = each
        return b"{%b}" % self._join((_quote(name) + b":", each) for name, each in named.items())

    def _join(self, members: Iterable[tuple[bytes, object]]) -> bytes:
        text = bytearray()  # Not a list of pieces: orjson keeps a whole page of memory for each.
        for label, each in members:
            self._left -= 1
            if self._left < 0:
                return bytes(text + label + b'"<too many values>"')
            text += label
            text += _encode_flat(each) or self.encode(each)
            text += b","
        return bytes(text[:-1])


def _plain_bytes(data: bytes) -> dict[str, str]:
    """Text stays readable, so that it can be searched and its secrets masked."""
    try:
        return {"$bytes": data.decode()}
    except UnicodeDecodeError:
        return {"$base64": b2a_base64(data, newline=False).decode()}
