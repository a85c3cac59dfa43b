"""Strict parsers for the small values in signed text. Each value has one valid spelling."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from keelmark.proof.errors import TamperedError, UnreadableError
from keelmark.proof.line import parse_json_with

HASH_BYTES = 32


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def parse_base64(text: str, what: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except ValueError:
        raise TamperedError(f"{what} is not base64") from None
    if to_base64(data) != text:  # b64decode ignores the spare bits of the last character.
        raise TamperedError(f"{what} is not canonical base64")
    return data


def parse_hash(text: str, what: str) -> bytes:
    data = parse_base64(text, what)
    if len(data) != HASH_BYTES:
        raise TamperedError(f"{what} is not {HASH_BYTES} bytes long")
    return data


def parse_count(text: str, what: str) -> int:
    if not re.fullmatch(r"0|[1-9][0-9]{0,18}", text):
        raise TamperedError(f"{what} is not a plain decimal number")
    return int(text)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


scan_strict_json = json.JSONDecoder(parse_constant=_refuse_constant).raw_decode


def parse_strict_json(text: str) -> Any:
    """Parse one strict JSON value that fills `text` and is within the limits, or raise ValueError."""
    return parse_json_with(scan_strict_json, text)


def parse_statement(
    text: str, title: str, fields: dict[str, type], versions: tuple[str, ...] = ("1",)
) -> dict[str, Any]:
    """Parse `keelmark <title> v1`, a newline, and a JSON object that has exactly `fields`.

    The second line starts with a brace, so a statement can never parse as a checkpoint.
    """
    first, _, rest = text.partition("\n")
    version = re.fullmatch(rf"keelmark {title} v([0-9]{{1,9}})", first)
    if not version:
        raise TamperedError(f"the {title} does not start with 'keelmark {title} v1'")
    if version[1] not in versions:
        raise UnreadableError(f"{title} version {version[1]} needs a newer keelmark")
    try:
        value = parse_strict_json(rest.rstrip("\n"))
    except ValueError as error:
        raise TamperedError(f"the {title} is not strict JSON: {error}") from None
    if not isinstance(value, dict) or value.keys() != fields.keys():
        raise TamperedError(f"the {title} must have exactly the fields {', '.join(fields)}")
    for name, kind in fields.items():
        if type(value[name]) is not kind:
            raise TamperedError(f"the {title}'s field {name!r} has the wrong type")
    return value
