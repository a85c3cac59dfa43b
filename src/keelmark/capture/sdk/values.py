"""Turns any Python value into strict JSON, within the limits of a record, without raising."""

from __future__ import annotations

import json
import math
from binascii import b2a_base64
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

import orjson

from keelmark.capture.sdk.credentials import keys_in_environment, without_keys
from keelmark.proof.line import MAX_JSON_DEPTH

MAX_DEPTH = MAX_JSON_DEPTH - 20  # Leaves room for the record around the value.
MAX_INTEGER_BITS = 2000  # Python can be set to refuse integers of more than 640 digits.
MAX_VALUES = 5_000_000  # Bounds the walk over a structure that shares its parts many times over.

_ORJSON_DEPTH = 254
_PLAIN_TYPES = frozenset((str, bool, type(None)))
# What frameworks pass to a tool beside its arguments. It holds the whole run, and the program's own clients.
_RUN_CONTEXTS = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")
# orjson writes NaN as null. This finds out whether it did, faster than a walk in Python could.
_refuse_nan = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def encode(value: object) -> bytes:
    try:
        if type(value) is str:
            return orjson.dumps(value)
        data = orjson.dumps(value, None, orjson.OPT_PASSTHROUGH_DATACLASS)
        if 0x0A in data:
            raise ValueError("an orjson.Fragment would break the record's line")
        if data.find(b"null") >= 0:  # Twice as fast as `in`.
            _refuse_nan(value)
        if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
            _refuse_depth(value)
    except Exception:
        # A lone surrogate becomes the escape that JSON has for it.
        text = json.dumps(_Walk().plain(value, 0), ensure_ascii=False, separators=(",", ":"))
        data = text.encode("utf-8", "backslashreplace")
    return data


def _refuse_depth(value: object) -> None:
    """orjson has a depth limit of its own. Use up the part of it that a record does not allow."""
    for _ in range(_ORJSON_DEPTH - MAX_DEPTH):
        value = [value]
    orjson.dumps(value)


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

    def plain(self, value: Any, depth: int) -> Any:
        self._left -= 1
        if type(value) in _PLAIN_TYPES:
            return value
        if id(value) in self._within:
            return "<cycle>"
        if depth >= MAX_DEPTH or self._left < 0:
            return "<too deep>" if self._left >= 0 else "<too many values>"
        self._within.add(id(value))
        try:
            return self._convert(value, depth + 1)
        except Exception:
            return describe(value)
        finally:
            self._within.discard(id(value))

    def _convert(self, value: Any, depth: int) -> Any:
        kind = type(value)  # Not isinstance(), which a proxy or a mock can answer falsely.
        if issubclass(kind, Enum):
            return self.plain(value.value, depth)
        if issubclass(kind, str):
            return str.__str__(value)
        if issubclass(kind, int):
            number = int.__int__(value)  # As with str, whatever a subclass overrides.
            return number if number.bit_length() <= MAX_INTEGER_BITS else hex(number)
        if issubclass(kind, float):
            return float.__float__(value) if math.isfinite(value) else json.dumps(value)
        if issubclass(kind, (bytes, bytearray, memoryview)):
            return _plain_bytes(bytes(value))
        if issubclass(kind, Mapping):
            return self._plain_mapping(value, depth)
        if issubclass(kind, (list, tuple, set, frozenset, deque)):
            return [self.plain(each, depth) for each in list(value)]
        if kind.__name__ in _RUN_CONTEXTS and kind.__module__.startswith(("agents.", "pydantic_ai.", "langgraph.")):
            return f"<{kind.__name__}>"
        if hasattr(kind, "model_fields") and hasattr(kind, "model_dump"):
            # Field by field: model_dump() would run serialisers, and use up an iterable field.
            hidden = [name for name, field in kind.model_fields.items() if not field.repr]
            return self._plain_mapping({name: each for name, each in value if name not in hidden}, depth)
        if hasattr(kind, "__dataclass_fields__"):
            shown = [name for name, field in kind.__dataclass_fields__.items() if field.repr]
            return {name: self.plain(getattr(value, name, None), depth) for name in shown}
        if issubclass(kind, BaseException):
            return describe_error(value)
        if kind.__module__.partition(".")[0] in ("datetime", "uuid", "decimal", "pathlib", "ipaddress"):
            return value.isoformat() if hasattr(kind, "isoformat") else str(value)
        if kind.__module__ == "numpy" and hasattr(kind, "tolist"):
            return self.plain(value.tolist(), depth)
        return describe(value)

    def _plain_mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key, each in list(value.items()):
            name = str.__str__(key) if issubclass(type(key), str) else describe(key)
            if name in plain:  # Such as 1 and "1".
                name = f"{name} ({len(plain)})"
            plain[name] = self.plain(each, depth)
        return plain


def _plain_bytes(data: bytes) -> dict[str, str]:
    """Text stays readable, so that it can be searched and its secrets masked."""
    try:
        return {"$bytes": data.decode()}
    except UnicodeDecodeError:
        return {"$base64": b2a_base64(data, newline=False).decode()}
