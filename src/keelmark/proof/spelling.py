"""Strict parsers for the small values in signed text, and sets of record numbers."""

from __future__ import annotations

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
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


class Seqs:
    """Holds the ranges and not their members, so that a huge range costs nothing."""

    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self.ranges: list[tuple[int, int]] = []  # (first, last), sorted and apart.
        for first, last in sorted(ranges):
            if self.ranges and first <= self.ranges[-1][1] + 1:
                self.ranges[-1] = self.ranges[-1][0], max(last, self.ranges[-1][1])
            else:
                self.ranges.append((first, last))

    @classmethod
    def of(cls, seqs: Iterable[int]) -> Seqs:
        return seqs if isinstance(seqs, Seqs) else cls((seq, seq) for seq in seqs)

    @classmethod
    def parse(cls, text: object) -> Seqs:
        """Raises ValueError."""
        ranges = []
        for part in text.split(",") if isinstance(text, str) else [""]:
            found = re.fullmatch(r" *([0-9]{1,15})(?:-([0-9]{1,15}))? *", part)
            if not found or int(found[1]) > int(found[2] or found[1]):
                raise ValueError(f"{part[:40]!r} is neither a record number nor a range such as 3-7")
            ranges.append((int(found[1]), int(found[2] or found[1])))
        return cls(ranges)

    def __contains__(self, seq: int) -> bool:
        after = bisect_right(self.ranges, (seq, float("inf")))
        return after > 0 and seq <= self.ranges[after - 1][1]

    def __iter__(self) -> Iterator[int]:
        return (seq for first, last in self.ranges for seq in range(first, last + 1))

    def __bool__(self) -> bool:
        return bool(self.ranges)

    def __str__(self) -> str:
        return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in self.ranges)
